"""A pydantic-ai support agent: small refunds run, and large ones wait for a person.

The amount must come from an order that the agent has looked up.

    python refund_pydantic_ai.py case-1 "Please refund order 2077."
    rubricgate review --store refunds.db
    python refund_pydantic_ai.py case-1

Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import os
import sys
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests, ModelMessagesTypeAdapter

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Gate,
    NotAccepted,
    Outcome,
    Retry,
    Rubric,
    checks,
)
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

TOTALS = {1042: 35, 2077: 900}


def find_order(order: int) -> dict[str, int] | str:
    """Look up an order by its number."""
    return {"order": order, "amount": TOTALS[order]} if order in TOTALS else "No such order."


def refund(order: int, amount: int) -> str:
    """Pay back the amount of an order."""
    print(f"Refunded {amount} dollars of order {order}.")
    return "The refund is paid."


def was_looked_up(call, context):
    orders = [result["content"] for result in context["tool_results"]]
    return Outcome(call in orders, "look the order up, and refund what it cost")


def refund_gate(store: Store) -> GateCapability:
    rubric = Rubric(
        [
            Criterion("from_the_order", 0, was_looked_up, required=True),
            Criterion("small", 1, checks.in_range(max=100), field="amount"),
        ],
        name="refund",
    )
    policy = {1: Accept(), 0: Escalate()}
    gate = Gate(rubric, policy, on_fail={"from_the_order": Retry(2)}, store=store)
    return GateCapability(gate, stage="tool_call", tools=["refund"])


def main(case: str, request: str | None = None) -> None:
    """Start a case with the customer's request, or with none go on after a review."""
    saved = Path(f"{case}.json")
    history = [] if request else ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
    with Store("refunds.db") as store:
        agent = Agent(
            f"openai-chat:{os.environ.get('RUBRICGATE_MODEL', 'gpt-6.1-terra')}",
            instructions="Look the order up, then refund what it cost.",
            tools=[find_order, refund],
            output_type=[str, DeferredToolRequests],
            model_settings={"max_tokens": 80},
            capabilities=[refund_gate(store)],
        )
        try:
            result = agent.run_sync(request, message_history=history)
        except NotAccepted:
            print("The model kept asking for a refund that was refused.")
            return
    saved.write_bytes(result.all_messages_json())
    if isinstance(result.output, DeferredToolRequests):
        for pause in result.output.metadata.values():
            print(f"Ticket {pause['ticket']} waits for a review.")
    else:
        print(result.output)


if __name__ == "__main__":
    main(*sys.argv[1:] or ["case-1", "Please refund order 1042."])
