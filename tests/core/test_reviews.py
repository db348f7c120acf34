"""What a review can and cannot deliver: binding criteria, types, expiry, keys and credentials."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NotRequired, TypedDict

import pytest
from pydantic import BaseModel, SecretStr

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Escalated,
    Gate,
    Rejected,
    Review,
    Rubric,
    checks,
)
from rubricgate.integrations.kit import AgentGates, GateHook, PendingCall, run_sync
from rubricgate.store import Store

SMALL = Criterion("small", 1, checks.in_range(max=100), field="amount")
COVERED = Criterion(
    "covered", 0, lambda args, context: args["amount"] <= context["balance"], binding=True
)
NEVER = Rubric([("never", 1, lambda output, context: False)])


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as opened:
        yield opened


def escalating(rubric, review=None, **options):
    handler = None if review is None else lambda ticket: review
    return Gate(rubric, {1: Accept(), 0: Escalate(handler)}, **options)


@pytest.mark.parametrize(
    ("amount", "review", "paid"),
    [
        (400, Review.approve(), 400),
        (900, Review.approve(), None),
        (900, Review.edit({"amount": 450}), 450),
        (400, Review.edit({"amount": 90_000}), None),
    ],
)
def test_a_binding_criterion_binds_the_reviewer(amount, review, paid):
    gate = escalating(Rubric([SMALL, COVERED]), review, stage="tool_call")
    decision = gate.decide({"amount": amount}, {"tool": "refund", "balance": 500})
    assert decision.output == (paid and {"amount": paid})
    assert paid or "binding criterion 'covered'" in decision.reason


def rule(gate, arguments, conform_edit=None, **context):
    """A paused tool call, as a new process would rule on it."""
    gates = AgentGates([GateHook(gate, context=context)], list, sync=True)
    call = PendingCall("refund", arguments, key="call-1", conform_edit=conform_edit)
    return run_sync(gates.before_tool(call))


def test_a_resumed_approval_meets_the_context_that_the_call_has_then(store):
    gate = escalating(Rubric([SMALL, COVERED]), stage="tool_call", store=store)
    store.resolve(rule(gate, {"amount": 400}, balance=500).ticket.id, Review.approve())

    verdict = rule(gate, {"amount": 400}, balance=300)

    assert verdict.action == "wait"
    assert "covered" in store.ticket(verdict.ticket.id).reopened


def test_the_store_refuses_an_approval_that_a_binding_criterion_rules_out(store):
    gate = escalating(Rubric([SMALL, COVERED]), stage="tool_call", store=store)
    with pytest.raises(ValueError, match="binding criterion 'covered'"):
        store.resolve(rule(gate, {"amount": 900}, balance=500).ticket.id, Review.approve())


class Line(BaseModel):
    sku: str


class Order(TypedDict):
    lines: list[Line]
    note: NotRequired[str]


def orders() -> "list[Order]":
    return [{"lines": [Line(sku="A")]}]


def test_an_edit_arrives_as_the_functions_return_type():
    edit = Review.edit([{"lines": [{"sku": "B"}]}])
    assert escalating(NEVER, edit)(orders)() == [{"lines": [Line(sku="B")]}]
    with pytest.raises(Rejected, match="the edit could not be used"):
        escalating(NEVER, Review.edit([{"line": []}]))(orders)()


def test_an_edit_that_the_caller_refuses_opens_the_ticket_again(store):
    def picky(edit):
        raise ValueError("we do not sell that")

    gate = escalating(NEVER, stage="tool_call", store=store)
    ticket = rule(gate, {"sku": "A"}).ticket
    store.resolve(ticket.id, Review.edit({"sku": "B"}))

    assert rule(gate, {"sku": "A"}, picky).action == "wait"
    assert store.ticket(ticket.id).reopened == "The edit does not fit: we do not sell that"


@pytest.mark.parametrize("has_store", [False, True])
def test_nothing_runs_on_a_review_that_comes_after_the_expiry(store, has_store):
    def slow_reviewer(ticket):
        time.sleep(0.1)
        return Review.approve()

    action = Escalate(slow_reviewer, expires=0.05, meanwhile="A person will look.")
    gate = Gate(NEVER, {1: Accept(), 0: action}, store=store if has_store else None)
    with pytest.raises(Rejected, match="its ticket expired"):
        gate.before(pytest.fail)("it ran")


def test_a_withdrawn_ticket_delivers_nothing_to_a_repeat(store):
    gate = escalating(NEVER, store=store)
    with pytest.raises(Escalated) as waiting:
        gate.decide("draft", id=1).unwrap()
    store.withdraw(waiting.value.ticket.id)
    with pytest.raises(Rejected, match="was withdrawn"):
        gate.decide("draft", id=1).unwrap()


@pytest.mark.parametrize("keep_text", ["tickets", "none"])
def test_a_refusal_stands_under_a_rubric_that_would_now_accept(tmp_path, keep_text):
    with Store(tmp_path / "gate.db", keep_text=keep_text) as store:
        store.resolve(escalating(NEVER, store=store).decide("draft", id=1).id, Review.reject())
        lenient = escalating(Rubric([("a", 1, checks.no_pii()), ("b", 0, max)]), store=store)

        assert lenient.decide("draft", id=1).reason == "a reviewer rejected it"
        assert lenient.decide("another", id=1).action == "accept"


def test_an_approval_does_not_pass_to_another_tool(store):
    gate = escalating(Rubric([SMALL]), stage="tool_call", store=store)
    store.resolve(gate.decide({"amount": 900}, {"tool": "refund"}, id=1).id, Review.approve())
    assert not gate.decide({"amount": 900}, {"tool": "charge"}, id=1).delivered
    assert gate.decide({"amount": 900}, {"tool": "refund"}, id=1).delivered


def test_a_set_has_the_same_plain_form_in_every_process():
    code = "from rubricgate._base.values import to_plain; print(to_plain({'a', 'b', 'c', 'd', 1}))"
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert (
        len({subprocess.check_output([sys.executable, "-c", code], env=e) for e in environments})
        == 1
    )


URL = "postgresql://app:Zq81hunter2@db/app"
SEEN = {"amount": 900, "token": "ETH", "dsn": "postgresql://app:[redacted password]@db/app"}


@pytest.mark.parametrize("review", [Review.approve(), Review.edit(SEEN | {"amount": 5})])
def test_credential_arguments_reach_only_the_tool(store, review):
    asked = []
    scale = Criterion("fair", 1, Anchored({0: "No.", 1: "Yes."}))
    rubric = Rubric([scale], judge=lambda request: asked.append(request) or {"fair": (0, "")})

    @escalating(rubric, review, store=store).before
    def pay(amount: int, token: str, dsn: str, api_key: str, password: SecretStr):
        return amount, dsn, api_key, password.get_secret_value()

    paid = pay(900, "ETH", URL, "hunter2-key", SecretStr("hunter2"))

    assert paid == (900 if review.action == "approve" else 5, URL, "hunter2-key", "hunter2")
    ticket = store.ticket(store.decisions()[0].id)
    assert asked[0].output == ticket.output == SEEN
    assert "hunter2" not in str([asked, ticket.context])


@pytest.mark.parametrize("review", [Review.approve(), Review.edit({"amount": 5})])
def test_a_resumed_call_gets_its_credentials_back(store, review):
    gate = escalating(Rubric([SMALL]), stage="tool_call", store=store)
    arguments = {"amount": 900, "api_key": "hunter2"}
    store.resolve(rule(gate, arguments).ticket.id, review)
    assert rule(gate, arguments).value == arguments | (review.output or {})


def test_a_waiting_call_goes_on_waiting_after_an_edit_that_it_refuses(store, tmp_path):
    policy = {1: Accept(), 0: Escalate(timeout=30)}
    gate = Gate(Rubric([SMALL, COVERED]), policy, stage="tool_call", store=store)
    context, reasons = {"tool": "refund", "balance": 500}, []

    # The reviewer's process has no gate, so only the caller can check the edit.
    with Store(tmp_path / "gate.db") as inbox, ThreadPoolExecutor() as pool:
        waiting = pool.submit(gate.decide, {"amount": 900}, context)
        for amount in (800, 450):
            while not (tickets := inbox.tickets()) and not waiting.done():
                time.sleep(0.02)
            reasons.append(tickets[0].reopened)
            inbox.resolve(tickets[0].id, Review.edit({"amount": amount}))

    assert waiting.result().output == {"amount": 450}
    assert reasons == [None, "It fails the binding criterion 'covered'"]


@pytest.mark.parametrize(("edit", "delivered"), [("Ask kim@example.org", False), ("Ask us", True)])
def test_an_inner_gates_binding_criterion_binds_the_outer_gates_reviewer(edit, delivered):
    inner = Gate(Rubric([Criterion("private", 1, checks.no_pii(), binding=True)]), {1: Accept()})
    policy = {1: Accept(), 0: Escalate(lambda ticket: Review.edit(edit))}
    outer = Gate(Rubric([("long", 1, checks.word_count(min=9))]), policy)
    assert outer.run(inner(lambda: "Hello")).delivered is delivered


KEY = "Zq81hunter2xyzAB"


@pytest.mark.parametrize(
    "arguments",
    [
        {"headers": [("X-Api-Key", KEY)]},
        {"env": [{"name": "DB_PASSWORD", "value": KEY}]},
        {"passcode": KEY, "cvv": KEY, "passwords": [KEY], "new_password_confirm": KEY},
        {"smtp_pass": KEY, "stripe_key": KEY, "token": KEY[:12]},
    ],
)
def test_a_credential_in_another_shape_reaches_only_the_tool(arguments):
    tickets, deciding = [], {"s3_key": "reports/Q3-2024.pdf", "tags": ["password", "reset"]}
    policy = {1: Accept(), 0: Escalate(lambda ticket: tickets.append(ticket) or Review.approve())}
    tool = Gate(Rubric([("never", 1, lambda *_: False)]), policy).before(lambda **given: given)

    assert tool(**arguments, **deciding) == arguments | deciding
    assert "hunter2" not in str([tickets[0].output, tickets[0].context])
    assert tickets[0].output.items() >= deciding.items()
