"""Scenarios for what a tool returns."""

from typing import Any

from ..._gating import Escalate, Fallback, Reject, Retry, Review
from ..._scoring import RubricError
from .model import Say
from .scenario import ORDER, STAND_IN, Session, expect, person, scenario
from .trial import Paused

STAGE = "tool_result"
DONE = "It shipped."
LOOKUP = Say(calls=[("lookup", {"order": "A17"})])


def _never(result: Any, context: Any) -> bool:
    return False


def _expect_withheld(run: Session, told: str) -> None:
    run.expect_ran(("lookup", "A17"))
    run.expect_told(1, told)
    run.expect_answer(DONE, "And now?")
    for request in (1, 2):
        run.expect_told(request, "RESULT-ORDER", False)
    run.expect_hidden("RESULT-ORDER")


@scenario()
def accept_the_named_tool(run: Session) -> None:
    run.script(LOOKUP, Say(calls=[("refund", {"order": "A17", "amount": 9})]), DONE)
    run.gate(lambda result, _: result == ORDER, Reject(), tools=["lookup"])
    run.expect_answer(DONE)
    run.expect_told(2, "RESULT-ORDER")
    run.expect_told(2, "RESULT-REFUND")
    run.expect_decisions(("accept", 1))
    expect(run.decisions[0].tool, "lookup", "the decision's tool")


@scenario()
def retry_is_an_error(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Retry())
    run.expect_error(RubricError)
    run.expect_requests(0)


@scenario()
def fallback_replaces_it(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Fallback(STAND_IN))
    run.expect_answer(DONE)
    _expect_withheld(run, STAND_IN)


@scenario()
def reject_withholds_it(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Reject())
    run.expect_answer(DONE)
    _expect_withheld(run, "withheld")


@scenario()
def approval_lets_it_through(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, person(Review.approve()))
    run.expect_answer(DONE)
    run.expect_told(1, "RESULT-ORDER")


@scenario()
def edit_replaces_it(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, person(Review.edit(STAND_IN)))
    run.expect_answer(DONE)
    _expect_withheld(run, STAND_IN)


@scenario()
def meanwhile_replaces_it(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, person(meanwhile=STAND_IN))
    run.expect_answer(DONE)
    _expect_withheld(run, STAND_IN)


@scenario()
def shadow(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Reject(), shadow=True)
    run.expect_answer(DONE)
    run.expect_told(1, "RESULT-ORDER")
    run.expect_decisions(("reject", 1))


@scenario(pauses=True)
def resuming_does_not_run_the_tool_again(run: Session) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Escalate(), store=(store := run.store()))
    paused = run.ask()
    expect(type(paused), Paused, "what the driver returned")
    run.expect_hidden("RESULT-ORDER")
    [ticket] = store.tickets()
    store.resolve(ticket.id, Review.approve())
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    run.expect_told(1, "RESULT-ORDER")
    run.expect_ran(("lookup", "A17"))


@scenario(pauses=True)
def approval_stays_in_its_conversation(run: Session) -> None:
    run.gate(_never, Escalate(), store=(store := run.store()))
    run.expect_a_review_for_each_conversation(LOOKUP, store)
    run.expect_hidden("RESULT-ORDER")
