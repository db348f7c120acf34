"""Scenarios for a tool's arguments, and for what it returns."""

from contextlib import suppress
from typing import Any

from ..._base.errors import RubricError
from ..._gating.decision import Decision, Rejected, Review, Ticket
from ..._gating.policy import Accept, Escalate, Fallback, Reject, Retry
from ..._scoring.criterion import Outcome
from ...checks import tool_call_count
from ...store import Store
from .harness import (
    DONE,
    LOOKUP,
    ORDER,
    STAND_IN,
    Harness,
    Paused,
    Say,
    expect,
    person,
    scenario,
    statuses,
)

ADVICE = "refund at most 100"


def _refund(*amounts: Any) -> Say:
    return Say(calls=[("refund", {"order": "A17", "amount": amount}) for amount in amounts])


def _small(arguments: Any, context: Any) -> Outcome:
    return Outcome(min(1, 100 / arguments["amount"]), ADVICE)


@scenario("tool_call")
def accept_validated_arguments_of_the_named_tool(run: Harness) -> None:
    run.script(LOOKUP, _refund("90"), DONE)
    run.gate(_small, Reject(), tools=["refund"])
    run.expect_answer(DONE)
    run.expect_ran(("lookup", "A17"), ("refund", 90))
    run.expect_decisions(("accept", 1))
    expect(run.decisions[0].result.response, {"order": "A17", "amount": 90}, "what was scored")
    expect((run.decisions[0].tool, run.contexts[0]["tool"]), ("refund", "refund"), "the tool")
    expect(list(run.contexts[0]["sources"]), [ORDER], "the context's sources")


@scenario("tool_call")
def misspelt_tool_is_an_error(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Reject(), tools=["refnud"])
    run.expect_error(RubricError)
    run.expect_ran()


@scenario("tool_call")
def retry_tells_the_model_what_to_fix(run: Harness) -> None:
    run.script(_refund(900), _refund(90), DONE)
    run.gate(_small, Retry(2))
    run.expect_answer(DONE)
    run.expect_told(1, ADVICE)
    run.expect_ran(("refund", 90))
    run.expect_decisions(("accept", 2))


@scenario("tool_call")
def retry_that_never_comes_is_recorded(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Retry(2))
    run.expect_answer(DONE)
    run.expect_decisions(("reject", 1))


@scenario("tool_call", cancels=True)
def cancelled_before_the_retry(run: Harness) -> None:
    run.script(_refund(900), Say(hangs=True))
    run.gate(_small, Retry(2))
    run.cancel_while_the_model_hangs()
    run.expect_decisions(("reject", 1))
    run.expect_ran()


@scenario("tool_call")
def decision_is_on_the_pending_call(run: Harness) -> None:
    run.script(_refund(200), _refund(900), DONE)
    run.gate(_small, Retry(1, then=person(Review.approve())))
    run.expect_answer(DONE)
    ticket = run.decisions[0].ticket
    expect(ticket and ticket.output["amount"], 900, "the amount on the ticket")
    run.expect_ran(("refund", 900))


@scenario("tool_call")
def fallback_is_the_result(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Fallback(STAND_IN))
    run.expect_answer(DONE)
    run.expect_told(1, STAND_IN)
    run.expect_ran()


@scenario("tool_call")
def reject_tells_the_model(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Reject())
    run.expect_answer(DONE)
    run.expect_told(1, "did not run")
    run.expect_told(1, ADVICE)
    run.expect_answer(DONE, "And now?")
    run.expect_ran()


@scenario("tool_call")
def broken_check_runs_nothing(run: Harness) -> None:
    run.script(_refund(0), DONE)
    run.gate(_small, Accept(), on_fail={"good": Reject()})
    run.expect_answer(DONE)
    run.expect_ran()


@scenario("tool_call")
def edit_is_what_runs(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.edit({"order": "A17", "amount": 45})))
    run.expect_answer(DONE)
    run.expect_ran(("refund", 45))
    run.expect_told(1, "which a reviewer or a rule set")


@scenario("tool_call")
def edit_that_does_not_fit_runs_nothing(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.edit({"order": "A17", "amount": "lots"})))
    run.expect_answer(DONE)
    run.expect_ran()


@scenario("tool_call")
def person_refuses(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.reject(message="Ask for a receipt", note="NOTE-PRIVATE")))
    run.expect_answer(DONE)
    run.expect_told(1, "Ask for a receipt")
    run.expect_told(1, "NOTE-PRIVATE", False)
    run.expect_ran()


@scenario("tool_call")
def meanwhile_is_the_result(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(meanwhile=STAND_IN))
    run.expect_answer(DONE)
    run.expect_told(1, STAND_IN)
    run.expect_ran()


@scenario("tool_call")
def parallel_calls_each_get_a_decision(run: Harness) -> None:
    run.script(_refund(900, 10, 800), _refund(90, 80), DONE)
    run.gate(_small, Retry(1))
    run.expect_answer(DONE)
    run.expect_ran(("refund", 10), ("refund", 80), ("refund", 90))
    run.expect_decisions(("accept", 1), ("accept", 2), ("accept", 2))


@scenario("tool_call")
def insisting_on_a_refused_call_is_bounded(run: Harness) -> None:
    run.script(_refund(900))
    run.gate(_small, Reject())
    run.expect_error(Rejected)
    run.expect_requests(5)
    run.expect_ran()


@scenario("tool_call")
def shadow(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Reject(), shadow=True)
    run.expect_answer(DONE)
    run.expect_ran(("refund", 900))
    run.expect_decisions(("reject", 1))


def _paused(run: Harness, *script: Say, retries: int = 0) -> tuple[Paused, Store]:
    run.script(*script, DONE)
    run.gate(_small, Retry(retries, then=Escalate()), store=(store := run.store()))
    paused = run.ask()
    expect(type(paused), Paused, "what the driver returned")
    return paused, store


def _resume_again(run: Harness, paused: Paused) -> None:
    with suppress(Exception):  # A framework may refuse to resume twice.
        run.finish(paused.resume())


@scenario("tool_call", pauses=True)
def approval_runs_once(run: Harness) -> None:
    paused, store = _paused(run, _refund(900, 10))
    run.expect_ran(("refund", 10))
    [ticket] = store.tickets()
    expect((ticket.stage, ticket.tool), ("tool_call", "refund"), "the ticket's stage and tool")
    store.resolve(ticket.id, Review.approve())
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    _resume_again(run, paused)
    run.expect_ran(("refund", 10), ("refund", 900))
    expect(len(run.contexts), 2, "the number of times that a call was scored")


@scenario("tool_call", pauses=True)
def edit_after_a_retry_runs_once(run: Harness) -> None:
    paused, store = _paused(run, _refund(200), _refund(900), retries=1)
    [ticket] = store.tickets()
    with suppress(ValueError):
        store.resolve(ticket.id, Review.edit({"order": "A17", "amount": "lots"}))
    expect(store.ticket(ticket.id).status, "open", "the ticket after an edit that does not fit")
    store.resolve(ticket.id, Review.edit({"order": "A17", "amount": 450}))
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    _resume_again(run, paused)
    run.expect_ran(("refund", 450))


@scenario("tool_call", pauses=True)
def resuming_with_no_review_runs_nothing(run: Harness) -> None:
    paused, store = _paused(run, _refund(900))
    paused = run.finish(paused.resume())
    expect(type(paused), Paused, "what resuming returned")
    [ticket] = store.tickets()
    store.resolve(ticket.id, Review.reject())
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    run.expect_ran()


@scenario("tool_call", pauses=True)
def approval_stays_in_its_conversation(run: Harness) -> None:
    run.gate(_small, Escalate(), store=(store := run.store()))
    run.expect_a_review_for_each_conversation(_refund(900), store)
    run.expect_ran()


@scenario("tool_call")
def capped_arguments_run(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, Fallback(using=lambda _: {"order": "A17", "amount": 100}, then=Reject()))
    contexts = run.watch()
    run.expect_answer(DONE)
    run.expect_ran(("refund", 100))
    [call] = contexts[-1]["tool_history"]
    expect(call["args"]["amount"], 100, "the amount in tool_history")
    expect(list(contexts[-1]["sources"]), ["RESULT-REFUND paid 100"], "sources")


@scenario("tool_call")
def arguments_capped_in_place_go_back_to_the_other_gates(run: Harness) -> None:
    def cap(decision: Decision) -> Any:
        decision.attempt.output["amount"] = 100
        return decision.attempt.output

    run.script(_refund(900), DONE)
    contexts = run.watch("tool_call")
    run.gate(_small, Fallback(using=cap, then=Reject()))
    run.expect_answer(DONE)
    run.expect_ran(("refund", 100))
    expect(len(contexts), 2, "the number of times that the first gate scored the call")


@scenario("tool_call")
def a_binding_criterion_binds_the_reviewer(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_small, person(Review.approve()), binding=True)
    run.expect_answer(DONE)
    run.expect_ran()


@scenario("tool_call")
def a_call_that_did_not_run_is_marked(run: Harness) -> None:
    run.script(LOOKUP, _refund(900), DONE)
    run.gate(lambda arguments, context: False, Fallback(STAND_IN), tools=["lookup"])
    run.gate(_small, Reject(), tools=["refund"])
    contexts = run.watch()
    run.expect_answer(DONE)
    run.expect_answer(DONE, "And now?")
    for context in contexts:
        expect(statuses(context), [("lookup", "refused"), ("refund", "refused")], "tool_history")
        expect((list(context["sources"]), dict(context["results"])), ([], {}), "what tools gave")


@scenario("tool_call")
def a_pending_call_is_not_in_its_context(run: Harness) -> None:
    run.script(LOOKUP, DONE, _refund(10, 20), DONE)
    run.gate(_small, Reject(), tools=["refund"])
    run.expect_answer(DONE)
    run.expect_answer(DONE, "Refund it.")
    for context in run.contexts:
        expect(statuses(context), [("lookup", "ran")], "tool_history")
        expect((context["tool_calls"], context["prompt"]), ([], "Refund it."), "this turn")


@scenario("tool_call")
def the_same_tools_last_call_is_in_the_context(run: Harness) -> None:
    run.script(_refund(10), _refund(20), DONE)
    run.gate(_small, Reject())
    run.expect_answer(DONE)
    expect([statuses(each) for each in run.contexts], [[], [("refund", "ran")]], "tool_history")


@scenario("tool_call")
def one_call_of_several_runs(run: Harness) -> None:
    run.script(_refund(10, 10, 10), _refund(10), DONE, _refund(10), DONE)
    run.gate(tool_call_count("refund", max=1, scope="conversation"), Reject())
    run.expect_answer(DONE)
    run.expect_answer(DONE, "Once more.")
    run.expect_ran(("refund", 10))


def _not_900(arguments: Any, context: Any) -> bool:
    return bool(arguments["amount"] != 900)


@scenario("tool_call")
def an_approval_does_not_cover_another_gates_edit(run: Harness) -> None:
    asked = []

    def approve_900(ticket: Ticket) -> Review:
        asked.append(amount := ticket.output["amount"])
        return Review.approve() if amount == 900 else Review.reject()

    run.script(_refund(900), DONE)
    run.gate(_small, Escalate(to=approve_900))
    run.gate(_not_900, person(Review.edit({"order": "A17", "amount": 90000})))
    run.expect_answer(DONE)
    run.expect_ran()
    expect(asked, [900, 90000], "the amounts that the first gate's reviewer saw")


@scenario("tool_call", pauses=True)
def each_gates_reviewer_sees_what_runs(run: Harness) -> None:
    paused, store = None, run.store()
    run.script(_refund(900), DONE)
    run.gate(_small, Escalate(), store=store)
    run.gate(_not_900, Escalate(), store=store)
    edit = Review.edit({"order": "A17", "amount": 800})
    for amount, review in [(900, Review.approve()), (900, edit), (800, Review.approve())]:
        paused = run.ask() if paused is None else run.finish(paused.resume())
        expect(type(paused), Paused, "what the driver returned")
        [ticket] = store.tickets()
        expect(ticket.output["amount"], amount, "the amount on the ticket")
        store.resolve(ticket.id, review)
    assert paused is not None
    run.expect_ran()
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    _resume_again(run, paused)
    run.expect_ran(("refund", 800))


@scenario("tool_call", pauses=True)
def a_withdrawn_call_does_not_run(run: Harness) -> None:
    paused, store = _paused(run, _refund(900))
    store.withdraw(store.tickets()[0].id)
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    run.expect_told(1, "withdrawn")
    run.expect_ran()


def _never(result: Any, context: Any) -> bool:
    return False


def _expect_withheld(run: Harness, told: str) -> None:
    run.expect_ran(("lookup", "A17"))
    run.expect_told(1, told)
    run.expect_answer(DONE, "And now?")
    for request in (1, 2):
        run.expect_told(request, "RESULT-ORDER", False)
    run.expect_hidden("RESULT-ORDER")


@scenario("tool_result")
def accept_the_named_tool(run: Harness) -> None:
    run.script(LOOKUP, Say(calls=[("refund", {"order": "A17", "amount": 9})]), DONE)
    run.gate(lambda result, _: result == ORDER, Reject(), tools=["lookup"])
    run.expect_answer(DONE)
    run.expect_told(2, "RESULT-ORDER")
    run.expect_told(2, "RESULT-REFUND")
    run.expect_decisions(("accept", 1))
    expect(run.decisions[0].tool, "lookup", "the decision's tool")


@scenario("tool_result")
def retrying_a_result_is_an_error(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Retry())
    run.expect_error(RubricError)
    run.expect_requests(0)


@scenario("tool_result")
def fallback_replaces_it(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Fallback(STAND_IN))
    run.expect_answer(DONE)
    _expect_withheld(run, STAND_IN)


@scenario("tool_result")
def reject_withholds_it(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Reject())
    run.expect_answer(DONE)
    _expect_withheld(run, "withheld")


@scenario("tool_result")
def approval_lets_it_through(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, person(Review.approve()))
    run.expect_answer(DONE)
    run.expect_told(1, "RESULT-ORDER")


@scenario("tool_result")
def edit_replaces_it(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, person(Review.edit(STAND_IN)))
    run.expect_answer(DONE)
    _expect_withheld(run, STAND_IN)


@scenario("tool_result")
def meanwhile_replaces_it(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, person(meanwhile=STAND_IN))
    run.expect_answer(DONE)
    _expect_withheld(run, STAND_IN)


@scenario("tool_result")
def shadow_for_a_result(run: Harness) -> None:
    run.script(LOOKUP, DONE)
    run.gate(_never, Reject(), shadow=True)
    run.expect_answer(DONE)
    run.expect_told(1, "RESULT-ORDER")
    run.expect_decisions(("reject", 1))


@scenario("tool_result", pauses=True)
def resuming_does_not_run_the_tool_again(run: Harness) -> None:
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


@scenario("tool_result", pauses=True)
def approved_result_stays_in_its_conversation(run: Harness) -> None:
    run.gate(_never, Escalate(), store=(store := run.store()))
    run.expect_a_review_for_each_conversation(LOOKUP, store)
    run.expect_hidden("RESULT-ORDER")


@scenario("tool_result")
def a_withheld_result_is_no_source(run: Harness) -> None:
    run.script(LOOKUP, _refund(900), DONE)
    run.gate(_never, Reject())
    run.gate(_small, Reject(), tools=["refund"], stage="tool_call")
    contexts = run.watch()
    run.expect_answer(DONE)
    run.expect_told(2, ADVICE)  # A gate's own words are not scored as a result.
    expect(statuses(contexts[-1]), [("lookup", "ran"), ("refund", "refused")], "tool_history")
    expect(list(contexts[-1]["sources"]), [], "sources")


@scenario("tool_result", pauses=True)
def an_edit_is_told_after_a_pause_on_the_result(run: Harness) -> None:
    run.script(_refund(900), DONE)
    run.gate(_never, Escalate(), store=(store := run.store()))
    run.gate(_small, person(Review.edit({"order": "A17", "amount": 45})), stage="tool_call")
    contexts = run.watch()
    paused = run.ask()
    store.resolve(store.tickets()[0].id, Review.approve())
    expect(run.finish(paused.resume()), DONE, "the answer after resuming")
    run.expect_ran(("refund", 45))
    expect(contexts[-1]["tool_history"][-1]["args"]["amount"], 45, "the amount in tool_history")
