"""Scenarios for a tool's arguments."""

from contextlib import suppress
from typing import Any

from ..._gating import Accept, Escalate, Fallback, Reject, Rejected, Retry, Review
from ..._scoring import Outcome, RubricError
from ...store import Store
from .model import Say
from .scenario import ORDER, STAND_IN, Session, expect, person, scenario
from .trial import Paused

STAGE = "tool_call"
DONE, ADVICE = "That is done.", "refund at most 100"


def _refund(*amounts: Any) -> Say:
    return Say(calls=[("refund", {"order": "A17", "amount": amount}) for amount in amounts])


def _small(arguments: Any, context: Any) -> Outcome:
    return Outcome(min(1, 100 / arguments["amount"]), ADVICE)


@scenario()
def accept_validated_arguments_of_the_named_tool(run: Session) -> None:
    run.script(Say(calls=[("lookup", {"order": "A17"})]), _refund("90"), DONE)
    run.gate(_small, Reject(), tools=["refund"])
    run.expect_answer(DONE)
    run.expect_ran(("lookup", "A17"), ("refund", 90))
    run.expect_decisions(("accept", 1))
    expect(run.decisions[0].result.response, {"order": "A17", "amount": 90}, "what was scored")
    expect((run.decisions[0].tool, run.contexts[0]["tool"]), ("refund", "refund"), "the tool")
    expect(list(run.contexts[0]["sources"]), [ORDER], "the context's sources")


@scenario()
def misspelt_tool_is_an_error(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Reject(), tools=["refnud"])
    run.expect_error(RubricError)
    run.expect_ran()


@scenario()
def retry_tells_the_model_what_to_fix(run: Session) -> None:
    run.script(_refund(900), _refund(90), DONE)
    run.gate(_small, Retry(2))
    run.expect_answer(DONE)
    run.expect_told(1, ADVICE)
    run.expect_ran(("refund", 90))
    run.expect_decisions(("accept", 2))


@scenario()
def retry_that_never_comes_is_recorded(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Retry(2))
    run.expect_answer(DONE)
    run.expect_decisions(("reject", 1))


@scenario(cancels=True)
def cancelled_before_the_retry(run: Session) -> None:
    run.script(_refund(900), Say(hangs=True))
    run.gate(_small, Retry(2))
    run.cancel_while_the_model_hangs()
    run.expect_decisions(("reject", 1))
    run.expect_ran()


@scenario()
def ruling_is_on_the_pending_call(run: Session) -> None:
    run.script(_refund(200), _refund(900), DONE)
    run.gate(_small, Retry(1, then=person(Review.approve())))
    run.expect_answer(DONE)
    ticket = run.decisions[0].ticket
    expect(ticket and ticket.output["amount"], 900, "the amount on the ticket")
    run.expect_ran(("refund", 900))


@scenario()
def fallback_is_the_result(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Fallback(STAND_IN))
    run.expect_answer(DONE)
    run.expect_told(1, STAND_IN)
    run.expect_ran()


@scenario()
def reject_tells_the_model(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Reject())
    run.expect_answer(DONE)
    run.expect_told(1, "refused")
    run.expect_answer(DONE, "And now?")
    run.expect_ran()


@scenario()
def broken_check_runs_nothing(run: Session) -> None:
    run.script(_refund(0), DONE)
    run.gate(_small, Accept(), on_fail={"good": Reject()})
    run.expect_answer(DONE)
    run.expect_ran()


@scenario()
def edit_is_what_runs(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.edit({"order": "A17", "amount": 45})))
    run.expect_answer(DONE)
    run.expect_ran(("refund", 45))


@scenario()
def edit_that_does_not_fit_runs_nothing(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.edit({"order": "A17", "amount": "lots"})))
    run.expect_answer(DONE)
    run.expect_ran()


@scenario()
def person_refuses(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.reject()))
    run.expect_answer(DONE)
    run.expect_ran()


@scenario()
def meanwhile_is_the_result(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(meanwhile=STAND_IN))
    run.expect_answer(DONE)
    run.expect_told(1, STAND_IN)
    run.expect_ran()


@scenario()
def parallel_calls_each_get_a_ruling(run: Session) -> None:
    run.script(_refund(900, 10, 800), _refund(90, 80), DONE)
    run.gate(_small, Retry(1))
    run.expect_answer(DONE)
    run.expect_ran(("refund", 10), ("refund", 80), ("refund", 90))
    run.expect_decisions(("accept", 1), ("accept", 2), ("accept", 2))


@scenario()
def insisting_on_a_refused_call_is_bounded(run: Session) -> None:
    run.script(_refund(900))
    run.gate(_small, Reject())
    run.expect_error(Rejected)
    run.expect_requests(5)
    run.expect_ran()


@scenario()
def shadow(run: Session) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Reject(), shadow=True)
    run.expect_answer(DONE)
    run.expect_ran(("refund", 900))
    run.expect_decisions(("reject", 1))


def _paused(run: Session, *script: Say, retries: int = 0) -> tuple[Paused, Store]:
    run.script(*script, DONE)
    run.gate(_small, Retry(retries, then=Escalate()), store=(store := run.store()))
    paused = run.ask()
    expect(type(paused), Paused, "what the driver returned")
    return paused, store


def _resume_again(run: Session, paused: Paused) -> None:
    with suppress(Exception):  # A framework may refuse to resume twice.
        run.finish(paused.resume())


@scenario(pauses=True)
def approval_runs_once(run: Session) -> None:
    paused, store = _paused(run, _refund(900, 10))
    run.expect_ran(("refund", 10))
    [ticket] = store.tickets()
    expect((ticket.stage, ticket.tool), (STAGE, "refund"), "the ticket's stage and tool")
    store.resolve(ticket.id, Review.approve())
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    _resume_again(run, paused)
    run.expect_ran(("refund", 10), ("refund", 900))
    expect(len(run.contexts), 2, "the number of times that a call was scored")


@scenario(pauses=True)
def edit_after_a_retry_runs_once(run: Session) -> None:
    paused, store = _paused(run, _refund(200), _refund(900), retries=1)
    [ticket] = store.tickets()
    with suppress(ValueError):
        store.resolve(ticket.id, Review.edit({"order": "A17", "amount": "lots"}))
    expect(store.ticket(ticket.id).status, "open", "the ticket after an edit that does not fit")
    store.resolve(ticket.id, Review.edit({"order": "A17", "amount": 450}))
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    _resume_again(run, paused)
    run.expect_ran(("refund", 450))


@scenario(pauses=True)
def resuming_with_no_review_runs_nothing(run: Session) -> None:
    paused, store = _paused(run, _refund(900))
    paused = run.finish(paused.resume())
    expect(type(paused), Paused, "what resuming returned")
    [ticket] = store.tickets()
    store.resolve(ticket.id, Review.reject())
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    run.expect_ran()


@scenario(pauses=True)
def approval_stays_in_its_conversation(run: Session) -> None:
    run.gate(_small, Escalate(), store=(store := run.store()))
    run.expect_a_review_for_each_conversation(_refund(900), store)
    run.expect_ran()
