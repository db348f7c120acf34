"""An agent with a refund tool. Run as a script, it resumes a saved case in another process."""

import os
import sys
from pathlib import Path

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ToolCallPart,
    ToolReturnPart,
)

from rubricgate import Accept, Criterion, Escalate, Gate, Rubric, checks
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

from .models import Script


def refund_call(amount, id=None):
    return ToolCallPart("refund", {"amount": amount}, tool_call_id=id or f"call-{amount}")


def limit(otherwise, most=100, field="amount", name="refund", **options):
    rubric = Rubric([Criterion("small", 1, checks.in_range(max=most), field=field)], name=name)
    gate = Gate(rubric, {1: Accept(), 0: otherwise}, **options)
    return GateCapability(gate, stage="tool_call")


def desk(script, paid, *capabilities, **options):
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    options = {"tools": [refund], "output_type": [str, DeferredToolRequests], **options}
    return Agent(script.model, capabilities=capabilities, **options)


def reloaded(result):
    return ModelMessagesTypeAdapter.validate_json(result.all_messages_json())


def results_in(result):
    parts = [part for message in result.all_messages() for part in message.parts]
    return [(part.outcome, part.content) for part in parts if isinstance(part, ToolReturnPart)]


class Ledger:
    def append(self, amount):
        with Path("paid.txt").open("a") as file:
            print(amount, file=file)
        if "--die-in-the-tool" in sys.argv:
            os._exit(9)


if __name__ == "__main__":
    with Store("gate.db") as store:
        history = ModelMessagesTypeAdapter.validate_json(Path("case.json").read_bytes())
        agent = desk(Script("Done."), Ledger(), limit(Escalate(), store=store))
        agent.run_sync(message_history=history)
