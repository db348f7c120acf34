"""The form with a field for each part of an output, and what it says before an edit is sent."""

import re
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from markupsafe import Markup
from pydantic import BaseModel, field_validator

from rubricgate import Accept, Criterion, Escalate, Escalated, Review, Rubric, checks
from rubricgate.store import Store
from tests.web.helpers import audit, escalate, gate_on, on_both_databases, words

SMALL = Criterion("small", 1, checks.in_range(max=100), field="amount")
ESCALATE = {1: Accept(), 0: Escalate()}


class Line(BaseModel):
    item: str
    price: Decimal


class Invoice(BaseModel):
    id: str
    due: date
    lines: list[Line]
    is_paid: bool = False
    comment: str | None = None

    @field_validator("id")
    @classmethod
    def has_prefix(cls, id):
        assert id.startswith("ORD-"), "it must start with ORD-"
        return id


INVOICE = Invoice(
    id="ORD-1",
    due="2027-01-05",
    lines=[Line(item="jug", price="19.90"), Line(item="lid", price="2.00")],
)


def held_refund(store, *criteria, **options):
    @gate_on(store, Rubric(criteria or [SMALL]), ESCALATE, **options).before
    def refund(order: str, amount: float, currency: Literal["USD", "EUR"] = "USD"):
        raise AssertionError("the tool ran")

    with pytest.raises(Escalated) as raised:
        refund("A-77120", 489.0, "EUR")
    return raised.value.ticket.id


def check(client, id, **fields):
    form = {name.replace("__", "."): text for name, text in fields.items()}
    answer = client.post(f"/tickets/{id}/check", data={"action": "edit", **form}).json()
    return answer | {"summary": Markup(answer.get("summary", "")).striptags()}


def controls(response):
    return re.findall(r'<(input|select|textarea) id="(output[^"]*)"', response.text)


@on_both_databases
def test_each_argument_has_a_field_and_the_others_keep_their_values(store, client):
    id = held_refund(store)
    assert controls(client.get(f"/tickets/{id}")) == [
        ("input", "output.order"),
        ("input", "output.amount"),
        ("select", "output.currency"),
    ]
    client.post(f"/tickets/{id}", data={"action": "edit", "output.amount": " 45.50"})
    assert store.ticket(id).final_output == {"order": "A-77120", "amount": 45.5, "currency": "EUR"}
    shown = words(client.get("/inbox?status=resolved"))
    assert "amount: 45.5" in shown
    assert "amount was 489" in shown


@pytest.mark.parametrize("slip", ["$45.50", "45,50", "45.50 USD", "", "nan", "1e999", "٤٥"])
def test_a_slip_in_a_number_is_named_at_its_field(store, client, slip):
    id = held_refund(store)
    [(name, message)] = check(client, id, output__amount=slip)["mistakes"].items()
    assert name == "output.amount"
    assert re.match("Amount (must be a number, such as 45.50|cannot be empty)", message)
    page = client.post(f"/tickets/{id}", data={"action": "edit", "output.amount": slip})
    assert page.status_code == 422
    assert f'value="{slip}"' in page.text
    assert store.ticket(id).status == "open"


def test_an_edit_is_summed_up_with_the_rules_that_it_still_fails(store, client):
    id = held_refund(store, SMALL, Criterion("own", 0, lambda call, _: False))
    answer = check(client, id, output__amount="4550")
    assert answer["is_doubtful"]
    assert re.match(r"amount 489 → 4550 Your edit fails the rule small: .*100", answer["summary"])
    assert "cannot tell whether it now passes own" in answer["summary"]
    assert not check(client, id, output__amount="45.50")["is_doubtful"]
    assert store.ticket(id).status == "open"


def test_rules_are_rerun_with_references_and_nested_checks(store, client):
    rule = checks.all_of(checks.contains(checks.Ref("order")), checks.excludes(["guarantee"]))
    id = escalate(store, "I guarantee it.", {"order": "A-17"}, scored_by=Rubric([("ok", 1, rule)]))
    assert check(client, id, output="It ships soon.")["is_doubtful"]
    assert not check(client, id, output="A-17 ships soon.")["is_doubtful"]


def test_an_auditor_learns_nothing_of_the_rules_from_an_edit(store, client):
    assert check(client, audit(store), output="bad")["summary"] == "good → bad"


def test_a_binding_rule_cannot_be_overridden(url, client):
    with Store(url) as elsewhere:  # So that the app's own store does not know the gate.
        id = held_refund(elsewhere, Criterion("cap", 1, SMALL.check, field="amount", binding=True))
    page = client.get(f"/tickets/{id}")
    assert "No review can override cap" in words(page)
    assert re.search(r'value="approve"[^>]* disabled', page.text)
    assert "binding criterion 'cap'" in check(client, id, output__amount="101")["mistakes"][""]
    edit = {"action": "edit", "output": {"order": "A17", "amount": 101}}
    refusal = client.post(f"/api/tickets/{id}/review", json=edit)
    assert (refusal.status_code, "binding" in refusal.json()["error"]) == (422, True)
    assert "mistakes" not in check(client, id, output__amount="100")


def test_nested_fields_are_changed_added_and_removed(store, client):
    id = escalate(store, INVOICE)
    form = {
        "remove.output.lines.0": "on",
        "output.lines.2.item": "mug",
        "output.lines.2.price": "7.50",
        "output.is_paid": "true",
        "output.comment": "Swapped.",
    }
    assert check(client, id, **form)["summary"].startswith(
        "lines 1 item jug → mug lines 1 price 19.90 → 7.50 is paid no → yes "
        "comment (none) → Swapped."
    )
    client.post(f"/tickets/{id}", data={"action": "edit", **form})
    assert Invoice(**store.ticket(id).final_output) == INVOICE.model_copy(
        update={
            "lines": [INVOICE.lines[1], Line(item="mug", price="7.50")],
            "is_paid": True,
            "comment": "Swapped.",
        }
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("output.due", "20270106", "such as 2027-01-06"),
        ("output.due", "2027-02-30", "Due"),
        ("output.lines.1.price", "17,50", "Lines 2 price must be a number"),
        ("output.id", "ORD2", "must start with ORD-"),
        ("output.is_paid", "maybe", "must be one of"),
    ],
)
def test_a_mistake_in_a_model_is_named_at_its_field(store, client, name, text, message):
    assert message in check(client, escalate(store, INVOICE), **{name: text})["mistakes"][name]


def test_json_is_for_what_no_form_can_hold(store, client):
    id = escalate(store, {"reply": "شكرا لك على رسالتك", "extra": {}, "a.b": [1]})
    page = client.get(f"/tickets/{id}")
    assert [name for _, name in controls(page)][:3] == [
        "output.reply",
        "output.extra",
        "output.a%2Eb.0",
    ]
    whole = client.get(f"/tickets/{id}?editor=json")
    assert '<textarea id="output" name="output" dir="ltr"' in whole.text
    twice = check(client, id, output='{"reply": "a", "reply": "b"}')
    assert "'reply' twice" in twice["mistakes"]["output"]
    assert (
        "near line 2" in check(client, id, output__extra='{\n"a": 4,5}')["mistakes"]["output.extra"]
    )


def test_a_whole_number_with_no_stated_type_can_become_a_fraction(store, client):
    assert "mistakes" not in check(client, escalate(store, {"amount": 489}), output__amount="45.50")


def test_a_recursive_type_has_a_form_of_bounded_size(store, client):
    class Node(BaseModel):
        name: str
        left: "Node | None" = None
        children: list["Node"] = []

    assert len(controls(client.get(f"/tickets/{escalate(store, Node(name='a'))}"))) < 12


def test_a_rejection_can_carry_a_message_for_the_agent(store, client):
    id, message = held_refund(store), "Refund only the jug."
    approval = client.post(f"/tickets/{id}", data={"action": "approve", "message": message})
    assert "only if you reject" in words(approval)
    client.post(f"/tickets/{id}", data={"action": "reject", "message": message, "note": "Odd."})
    assert store.ticket(id).review == Review.reject(message=message, note="Odd.")
    assert f"Message for the agent {message}" in words(client.get(f"/tickets/{id}"))
