"""The gate, drafts and tools that these tests share."""

import asyncio

from langchain_core.tools import tool
from pydantic import BaseModel

from rubricgate import Accept, Criterion, Gate, Outcome, Retry, Rubric

GOOD, BAD, SORRY = "It shipped today.", "DRAFT no idea", "We will be in touch."
ADVICE = "say whether it has left"
PROMPT = "Where is my order?"
QUESTION = {"messages": [("user", PROMPT)]}
THREAD = {"configurable": {"thread_id": "1"}}


class Answer(BaseModel):
    text: str


def gate_with(otherwise=None, *, seen=None, **options):
    """Accepts what says "shipped". `seen` collects each output and context that is scored."""

    def answers(output, context):
        if seen is not None:
            seen.append((output, context))
        return Outcome("shipped" in str(output), ADVICE)

    policy = {1: Accept(), 0: otherwise or Retry(2)}
    return Gate(Rubric([Criterion("answers", 1, answers)]), policy, **options)


def lookup_tool(ran, **options):
    @tool(**options)
    def lookup(order: str) -> str:
        """Find an order."""
        ran.append(order)
        return f"{order} left on Monday"

    return lookup


def invoke(runnable, *args, **kwargs):
    return runnable.invoke(*args, **kwargs)


def ainvoke(runnable, *args, **kwargs):
    return asyncio.run(runnable.ainvoke(*args, **kwargs))


def drain(stream, into=None):
    """The items of an async stream. `into` keeps them if it raises."""
    items = [] if into is None else into

    async def read():
        async for item in stream:
            items.append(item)

    asyncio.run(read())
    return items


def texts(messages):
    return [message.text for message in messages]


def refund_tool(ran):
    @tool
    def refund(amount: int, currency: str = "USD") -> str:
        """Pay an amount back."""
        ran.append(amount)
        return f"paid {amount}"

    return refund


def refund_gate(otherwise, *, most=100, name="refund", seen=None, **options):
    """Accepts an amount up to `most`. `seen` collects each call and context that is scored."""

    def small(call, context):
        if seen is not None:
            seen.append((call, context))
        return Outcome(call["amount"] <= most, f"refund at most {most}")

    rubric = Rubric([Criterion("small", 1, small)], name=name)
    return Gate(rubric, {1: Accept(), 0: otherwise}, stage="tool_call", **options)


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]
