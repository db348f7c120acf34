from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import pytest
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    computed_field,
    field_validator,
)
from typing_extensions import TypedDict

from rubricgate import Escalated, Review
from rubricgate._base.values import to_plain, to_type
from rubricgate.store import Store
from rubricgate.store._edits import UnfitEdit

from .helpers import escalate, escalation, everything_in, gate_on, recorder_on


class Line(BaseModel):
    price: Decimal | None = Field(None, gt=0, decimal_places=2)


class Refund(BaseModel):
    amount: Decimal = Field(ge=0)
    at: time
    due: datetime
    order: UUID
    size: float | str
    lines: list[Line] = []
    note: str | None = None
    paid: AwareDatetime | None = None
    since: date | None = Field(None, ge=date(2020, 1, 1))
    grace: timedelta | None = None
    receipt: HttpUrl | None = None
    extras: dict[str, Any] = {}


GOOD = {
    "amount": "39.80",
    "at": "14:30:00",
    "due": "2026-01-31T10:00:00",
    "order": "12345678-1234-5678-1234-567812345678",
    "size": "large",
}
MISFITS = [
    ({"amount": "39,80"}, "amount"),
    ({"amount": "-17.50"}, "amount"),
    ({"amount": -17.5}, "amount"),
    ({"amount": "NaN"}, "amount"),
    ({"at": "2:30 PM"}, "at"),
    ({"due": "2026-01-32T10:00:00"}, "due"),
    ({"order": GOOD["order"][:-1]}, "order"),
    ({"ntoe": "sorry"}, "'ntoe'; did you mean 'note'"),
    ({"lines": [{"price": "0"}]}, "lines.0.price"),
    ({"lines": [{"prise": "1"}]}, "'prise'"),
    ({"grace": "a while"}, "grace"),
    ({"receipt": "not a link"}, "receipt"),
]
BEYOND_JSON_SCHEMA = [
    ({"lines": [{"price": "1.005"}]}, "lines.0.price"),
    ({"paid": "2026-01-01T10:00:00"}, "paid"),
    ({"since": "2019-12-31"}, "since"),
    ({"receipt": "ftp://host.test/a"}, "receipt"),
]
FITS = [
    {"amount": 5},
    {"amount": "0", "at": "09:05", "due": "2026-02-28 10:00Z", "size": "small"},
    {"lines": [{"price": None}, {"price": "1.50"}], "extras": {"anything": 1}},
    {"since": "2020-01-01", "grace": "P1D", "receipt": "https://host.test/a", "note": None},
]


@pytest.fixture
def url():
    return ":memory:"


def output_ticket(store):
    return escalate(store, Refund(**GOOD)).id


def tool_ticket(store):
    decision = escalation(GOOD, stage="tool_call", tool="refund")
    recorder_on(store).open_ticket(decision, wait=0, schema=Refund.model_json_schema()).result(30)
    return decision.id


@pytest.mark.parametrize(
    ("make", "misfits"), [(output_ticket, MISFITS + BEYOND_JSON_SCHEMA), (tool_ticket, MISFITS)]
)
def test_a_misfit_is_refused_by_name_and_the_ticket_stays_open(store, make, misfits, monkeypatch):
    # As in a review app, which has only the stored schema.
    monkeypatch.setattr("rubricgate.store._edits.type_behind", lambda schema: None)
    id = make(store)
    for change, field in misfits:
        with pytest.raises(ValueError, match=f"does not fit.*{field}"):
            store.resolve(id, Review.edit(GOOD | change))
    assert store.ticket(id).status == "open"


@pytest.mark.parametrize("make", [output_ticket, tool_ticket])
def test_what_the_type_takes_is_accepted(store, make):
    for change in FITS:
        edited = store.resolve(make(store), Review.edit(GOOD | change)).final_output
        assert to_type(edited, Refund) == Refund(**GOOD | change)


def test_a_types_own_validators_run_where_the_type_is_loaded(store):
    class Order(BaseModel):
        code: str

        @field_validator("code")
        @classmethod
        def has_prefix(cls, code):
            if not code.startswith("A-"):
                raise ValueError("it must start with A-")
            return code

    id = escalate(store, Order(code="A-1")).id
    with pytest.raises(ValueError, match=r"code: .*must start with A-"):
        store.resolve(id, Review.edit({"code": "1"}))
    assert store.resolve(id, Review.edit({"code": "A-2"})).final_output == {"code": "A-2"}


def test_computed_fields_and_allowed_extras_are_no_misspellings(store):
    class Sum(BaseModel):
        part: int

        @computed_field
        def total(self) -> int:
            return self.part

    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")
        part: int

    for output, edit in [(Sum(part=1), {"total": 2}), (Open(part=1), {"more": 2})]:
        assert store.resolve(escalate(store, output).id, Review.edit({"part": 2} | edit)).review


def test_dataclasses_and_bare_values_are_checked_in_any_process(tmp_path):
    @dataclass
    class Slot:
        at: time
        room: str = ""

    with Store(tmp_path / "gate.db") as store, Store(tmp_path / "gate.db") as inbox:
        slot, amount = escalate(store, Slot(time(9))), escalate(store, Decimal(5))
        for ticket, edit in [(slot, '{"at": "10:00", "rom": "B"}'), (amount, "39,80")]:
            with pytest.raises(ValueError, match="does not fit"):
                inbox.resolve(ticket.id, Review.edit(edit))
        assert inbox.resolve(amount.id, Review.edit("39.80")).final_output == "39.80"


def problems(store, id, edit):
    with pytest.raises(UnfitEdit) as refused:
        store.resolve(id, Review.edit(edit))
    return dict(refused.value.problems)


class Payment(BaseModel):
    amount: float
    count: int = 1
    currency: Literal["USD", "EUR"] = "USD"
    due: date | None = None
    line: Line | None = None


PAYMENT = {"amount": 489.0, "count": 1, "currency": "EUR", "due": None, "line": {"price": "1"}}


@pytest.mark.parametrize("is_tool", [False, True])
def test_every_slip_is_named_at_its_field_in_plain_words(store, is_tool):
    decision = escalation(Payment(**PAYMENT))
    schema = Payment.model_json_schema() if is_tool else None
    recorder_on(store).open_ticket(decision, wait=0, schema=schema).result(30)
    slips = {"amount": "$45.50", "count": 1.5, "currency": "eur", "due": "20270106"}
    assert problems(store, decision.id, slips | {"line": {"price": "17,50", "amount": 1}}) == {
        ("amount",): "must be a number, such as 45.50",
        ("count",): "must be a whole number, such as 12",
        ("currency",): "must be one of USD, EUR",
        ("due",): "must be a date, such as 2026-01-31",
        ("line", "price"): "must be a number, such as 45.50",
        ("line", "amount"): "there is no field 'amount'; choose from: price",
    }
    assert problems(store, decision.id, {}) == {
        ("amount",): "is missing",
        ("currency",): "is missing, which would change it from 'EUR' to 'USD'",
    }
    assert problems(store, decision.id, '{"amount": 1, "amount": 2}') == {
        ("amount",): "is given twice"
    }
    assert ("amount",) in problems(store, decision.id, '{"amount": NaN, "currency": "EUR"}')


class Order(TypedDict):
    price: float
    order_id: int


@pytest.mark.parametrize(
    ("kind", "output", "slip", "fields"),
    [
        (list[Line], [], [{"price": "17,50"}], [(0, "price")]),
        (Any, [Line(price=1)], [{"price": "1"}, {"price": "17,50"}], [(1, "price")]),
        (Order, {"price": 1, "order_id": 1}, {"price": 1, "order_id": 1.5}, [("order_id",)]),
        (
            Any,
            {"price": Decimal(1), "order_id": 1, "lines": [{"count": 1}]},
            {"price": "17,50", "orderid": 1, "lines": [{"count": "one"}], "note": "new"},
            [("price",), ("lines", 0, "count"), ("orderid",)],
        ),
    ],
)
def test_lists_and_dicts_are_checked_by_their_annotation_or_their_values(
    store, kind, output, slip, fields
):
    def answer():
        return output

    answer.__annotations__["return"] = kind
    with pytest.raises(Escalated) as held:
        gate_on(store)(answer)()
    assert list(problems(store, held.value.ticket.id, slip)) == fields
    assert store.resolve(held.value.ticket.id, Review.edit(to_plain(output))).review


def test_with_no_text_kept_a_dicts_keys_are_not_stored_in_its_schema():
    with Store(":memory:", keep_text="none") as store:
        escalate(store, {"ana@example.com": 1})
        assert "ana@" not in everything_in(store)
