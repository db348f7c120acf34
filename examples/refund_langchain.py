"""A LangChain support agent: small refunds run, and large ones wait for a person.

The amount must come from an order that the agent has looked up.

    python refund_langchain.py case-1 "Please refund order 2077."
    rubricgate review --store refunds.db
    python refund_langchain.py case-1

Needs langchain-openai and langgraph-checkpoint-sqlite. Set OPENAI_API_KEY, and optionally
OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import os
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Gate,
    NotAccepted,
    Outcome,
    Retry,
    Rubric,
    add_context,
    checks,
)
from rubricgate.integrations.langchain import GateMiddleware
from rubricgate.store import Store

TOTALS = {1042: 35, 2077: 900}


def find_order(order: int) -> str:
    """Look up an order by its number."""
    if order not in TOTALS:
        return "There is no such order."
    add_context(**{f"total_of_{order}": TOTALS[order]})
    return f"Order {order} cost {TOTALS[order]} dollars."


def refund(order: int, amount: int) -> str:
    """Pay back the amount of an order."""
    print(f"Refunded {amount} dollars of order {order}.")
    return "The refund is paid."


def is_the_orders_total(call, context):
    total = context.get(f"total_of_{call['order']}")
    return Outcome(call["amount"] == total, "look the order up, and refund what it cost")


def refund_gate(store: Store) -> GateMiddleware:
    rubric = Rubric(
        [
            Criterion("from_the_order", 0, is_the_orders_total, required=True),
            Criterion("small", 1, checks.in_range(max=100), field="amount"),
        ],
        name="refund",
    )
    policy = {1: Accept(), 0: Escalate()}
    gate = Gate(rubric, policy, on_fail={"from_the_order": Retry(2)}, store=store)
    return GateMiddleware(gate, stage="tool_call", tools=["refund"], interrupt=True)


def main(case: str, request: str | None = None) -> None:
    """Start a case with the customer's request, or with none go on after a review."""
    with Store("refunds.db") as store, SqliteSaver.from_conn_string("cases.db") as saver:
        agent = create_agent(
            ChatOpenAI(model=os.environ.get("RUBRICGATE_MODEL", "gpt-6.1-terra"), max_tokens=80),
            tools=[find_order, refund],
            system_prompt="Look the order up, then refund what it cost.",
            middleware=[refund_gate(store)],
            checkpointer=saver,
        )
        input = None if request is None else {"messages": [("user", request)]}
        try:
            state = agent.invoke(input, {"configurable": {"thread_id": case}})
        except NotAccepted:
            print("The model kept asking for a refund that was refused.")
            return
    for pause in state.get("__interrupt__", ()):
        print(f"Ticket {pause.value['ticket']} waits for a review: {pause.value['output']}")
    if "__interrupt__" not in state:
        print(state["messages"][-1].text)


if __name__ == "__main__":
    main(*sys.argv[1:] or ["case-1", "Please refund order 1042."])
