"""A seeded property of the tool_call stage, over scripted models."""

import random

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from rubricgate import (
    Escalate,
    Fallback,
    Reject,
    Retry,
    Review,
)
from rubricgate.integrations.langchain import GateMiddleware

from .models import scripted
from .support import (
    GOOD,
    QUESTION,
    SORRY,
    THREAD,
    refund_gate,
    refund_tool,
)


def agent_of(tools, *middleware, script, **options):
    return create_agent(scripted(*script, GOOD), tools, middleware=middleware, **options)


def test_no_tool_runs_with_arguments_that_were_neither_accepted_nor_approved(run, store):
    ran = [amount for seed in range(8) for amount in checked_random_run(run, store, seed)]

    assert min(ran) <= 60 < 150 < max(ran)  # Some were accepted, and some needed both approvals.


def checked_random_run(run, store, seed):
    """Two gates with random policies, parallel calls, and random reviews in a random order."""
    draw, amounts = random.Random(seed), iter(random.Random(seed).sample(range(1, 300), 200))

    def turn():
        drawn = [next(amounts) for _ in range(draw.randint(1, 3))]
        written = [draw.choice([amount, amount, str(amount), "lots"]) for amount in drawn]
        made = [
            {"name": "refund", "args": {"amount": a}, "id": f"c{i}"} for i, a in enumerate(written)
        ]
        return AIMessage("", tool_calls=made)

    def gate(name, most):
        ending = draw.choice([Reject(), Fallback(SORRY), Escalate(), Escalate(), Escalate()])
        built = refund_gate(
            Retry(draw.randint(0, 1), then=ending), most=most, name=name, store=store
        )
        return GateMiddleware(built, interrupt=True)

    ran, limits, approved = [], {"first": 150, "second": 60}, set()
    gates = [gate(*each) for each in draw.sample(sorted(limits.items()), 2)]
    script = [turn() for _ in range(3)]
    agent = agent_of([refund_tool(ran)], *gates, script=script, checkpointer=InMemorySaver())

    state = run(agent, QUESTION, THREAD)
    while "__interrupt__" in state:
        ticket = draw.choice([store.ticket(p.value["ticket"]) for p in state["__interrupt__"]])
        edit = Review.edit({"amount": next(amounts)})
        review = draw.choice([Review.approve(), Review.approve(), Review.reject(), edit])
        if final := store.resolve(ticket.id, review).final_output:
            approved.add((ticket.gate, final["amount"]))
        state = run(agent, None, THREAD)

    assert len(ran) == len(set(ran))
    for amount in ran:
        assert all(amount <= most or (name, amount) in approved for name, most in limits.items())
    return ran
