"""`@gate.before`: nothing runs with arguments that were neither accepted nor approved."""

import asyncio
import functools
import inspect
import threading
import time
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Escalated,
    Fallback,
    Gate,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    capture,
    checks,
)
from rubricgate.store import Store

SMALL = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")], name="refund")


class ToolContext:
    secret = "not for tickets"


def refund_under(otherwise, **options):
    ran = []

    @Gate(SMALL, {1: Accept(), 0: otherwise}, **options).before
    def refund(context: ToolContext, amount: Decimal, /, *, due: date | None = None) -> str:
        """Pay back."""
        ran.append((amount, due))
        return "paid"

    return lambda *args, **kwargs: refund(ToolContext(), *args, **kwargs), ran


def person(review):
    return Escalate(lambda ticket: review)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store


def test_accepted_arguments_run_and_are_recorded_by_name(logs):
    refund, ran = refund_under(Reject())
    with capture() as decisions:
        assert refund(90) == "paid"
    assert ran == [(90, None)]
    assert decisions[0].result.response == {"amount": 90, "due": None}
    assert (logs[0]["stage"], logs[0]["tool"]) == ("tool_call", "refund")


@pytest.mark.parametrize(
    ("action", "outcome"),
    [
        (Reject(), Rejected),
        (Retry(2), Rejected),
        (Retry(2, then=Fallback("no")), "no"),
        (Fallback(using=lambda decision: "no"), "no"),
        (person(None), Escalated),
        (Escalate(lambda ticket: None, meanwhile="no"), "no"),
        (person(Review.reject()), Rejected),
        (person(Review.edit({"amount": "lots"})), Rejected),
        (person(Review.edit({"amount": 5, "deu": None})), Rejected),
        (person(Review.edit({"amount": 5, "context": None})), Rejected),
        (person(Review.edit({})), Rejected),
    ],
)
def test_the_function_does_not_run(action, outcome):
    refund, ran = refund_under(action)
    if isinstance(outcome, str):
        assert refund(900) == outcome
    else:
        with pytest.raises(outcome):
            refund(900)
    assert ran == []


def test_an_edit_runs_in_the_types_of_the_signature():
    refund, ran = refund_under(person(Review.edit({"amount": "45.50", "due": "2027-01-31"})))
    assert refund(900) == "paid"
    assert ran == [(Decimal("45.50"), date(2027, 1, 31))]


def test_an_approval_within_the_timeout_runs_once_and_a_misfit_is_refused_at_review(store):
    refund, ran = refund_under(Escalate(timeout=30), store=store)
    caller = threading.Thread(target=refund, args=[900])
    caller.start()
    while not (tickets := store.tickets()):
        time.sleep(0.01)

    with pytest.raises(ValueError, match="amount"):
        store.resolve(tickets[0].id, Review.edit({"amount": "lots"}))
    store.resolve(tickets[0].id, Review.approve())
    caller.join()

    assert ran == [(900, None)]
    assert "not for tickets" not in repr((tickets[0].output, tickets[0].context))
    assert not store.claim(tickets[0].id)


def test_an_approval_that_another_caller_claimed_runs_nothing(store):
    def claim_first(ticket):
        store.resolve(ticket.id, Review.approve())
        assert store.claim(ticket.id)

    refund, ran = refund_under(Escalate(claim_first, timeout=30), store=store)
    with pytest.raises(Rejected, match="claimed"):
        refund(900)
    assert ran == []


def test_arguments_that_change_during_the_review_do_not_run():
    payees = ["Kim"]

    def slow_person(ticket):
        payees.append("somebody else")
        return Review.approve()

    gate = Gate(SMALL, {1: Accept(), 0: Escalate(slow_person)})
    with pytest.raises(Rejected, match="changed"):
        gate.before(lambda amount, payees: pytest.fail("it ran"))(900, payees)


def test_a_broken_check_runs_nothing_and_a_shadow_gate_stops_nothing():
    refund, ran = refund_under(Accept(), on_fail={"small": Reject()})
    with pytest.raises(Rejected):
        refund(object())
    assert ran == []
    assert refund_under(Reject(), shadow=True)[0](900) == "paid"


def test_arguments_that_look_like_an_sdks_tool_turn_are_still_scored():
    gate = Gate(SMALL, {1: Accept()})
    message = {"role": "assistant", "content": [{"toolUse": {"name": "x", "input": {}}}]}
    with pytest.raises(Rejected):
        gate.before(lambda **arguments: None)(
            amount=900, output={"message": message}, stopReason="tool_use"
        )


def test_methods_coroutines_and_generators_keep_their_kind_and_signature():
    gate = Gate(SMALL, {1: Accept(), 0: Fallback("no")})

    class Bank:
        @gate.before
        async def pay(self, amount: int) -> str:
            return "paid"

        @gate.before
        def steps(self, amount):
            yield from ["checked", "paid"]

    assert [asyncio.run(Bank().pay(amount)) for amount in (9, 900)] == ["paid", "no"]
    assert [list(Bank().steps(amount)) for amount in (9, 900)] == [["checked", "paid"], ["no"]]
    assert str(inspect.signature(Bank.pay)) == "(self, amount: int) -> str"


def test_a_gate_serves_only_its_own_stage():
    with pytest.raises(RubricError, match="one gate serves one stage"):
        Gate(SMALL, {1: Accept()}, stage="tool_call")(str)
    with pytest.raises(RubricError, match="did you mean 'tool_call'"):
        Gate(SMALL, {1: Accept()}, stage="tool_calls")
    with pytest.raises(RubricError, match="a list of one or more names"):
        Gate(SMALL, {1: Accept()}, stage="tool_call", tools="refund")


def stacked(outer_review, inner_review, store=None):
    """A payment under two gates that escalate it, with the amounts that the outer one showed."""
    rubric = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")])
    shown, paid = [], []

    def show(ticket):
        shown.append(ticket.output["amount"])
        return outer_review(ticket.output["amount"])

    @Gate(rubric, {1: Accept(), 0: Escalate(show)}, name="outer", store=store).before
    @Gate(rubric, {1: Accept(), 0: Escalate(inner_review)}, name="inner", store=store).before
    def pay(amount: int):
        paid.append(amount)

    return pay, shown, paid


@pytest.mark.parametrize(("limit", "expected"), [(1000, []), (100_000, [90_000])])
def test_an_inner_gates_edit_goes_back_to_the_outer_gate(limit, expected):
    with Store(":memory:") as store, suppress(Rejected):
        pay, shown, paid = stacked(
            lambda amount: Review.approve() if amount < limit else Review.reject(),
            lambda ticket: Review.edit({"amount": 90_000}),
            store,
        )
        pay(500)
    assert (shown, paid) == ([500, 90_000], expected)


def test_gates_that_keep_editing_run_nothing():
    pay, _, paid = stacked(
        lambda amount: Review.edit({"amount": 200}), lambda ticket: Review.edit({"amount": 300})
    )
    with pytest.raises(Rejected, match="keep changing"):
        pay(500)
    assert paid == []


def test_another_decorator_between_two_gates_hides_no_change():
    def amount(**limits):
        return Rubric([Criterion("amount", 1, checks.in_range(**limits), field="amount")])

    def traced(fn):
        return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))

    cap = Fallback(using=lambda decision: {"amount": 100}, then=Reject())

    @Gate(amount(min=200), {1: Accept()}).before
    @traced
    @Gate(amount(max=100), {1: Accept(), 0: cap}).before
    def pay(amount: int):
        return amount

    with pytest.raises(Rejected):
        pay(500)
