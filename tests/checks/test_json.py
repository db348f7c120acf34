"""JSON, schemas and types, and values that come from the cells of a table."""

import csv
import json
import socket
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field

from rubricgate import Criterion, Rubric, analysis, checks

from .helpers import passes, result, status

SCHEMA = {
    "type": "object",
    "required": ["total"],
    "properties": {"total": {"type": "number"}, "sku": {"pattern": "^[A-Z]+$"}},
}


class Order(BaseModel):
    total: float
    order_id: int = Field(0, alias="orderId")


@pytest.mark.parametrize(
    "text",
    ['{"total": NaN}', "[Infinity]", "[-Infinity]", "[1,]", "{'a': 1}", "", "Here: {}", "{} {}"],
)
def test_only_strict_json_passes(text):
    assert not passes(checks.is_json(allow_fence=True), text)


@pytest.mark.parametrize("text", ["[" * 100_000, "9" * 100_000], ids=["deep", "long"])
def test_json_past_the_parsers_limits_fails(text):
    assert not passes(checks.is_json(), text)


@pytest.mark.parametrize("tip", ["end with , ] or ~~~", "use ```json\n{}\n``` here"])
@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```", " ~~~\r\n{}\r\n~~~\n"])
def test_strings_survive_the_removal_of_a_fence(tip, wrapping):
    check = checks.is_json({"const": {"tip": tip}}, allow_fence=True)
    assert passes(check, wrapping.format(json.dumps({"tip": tip})))


def test_a_fence_fails_unless_allowed():
    assert "fence" in result(checks.is_json(), "```json\n{}\n```").reason


@pytest.mark.parametrize("schema", [SCHEMA, Order])
def test_text_and_structured_outputs_are_held_to_the_schema(schema):
    check = checks.is_json(schema)
    for output in ['{"total": 3}', {"total": 3}, Order(total=3)]:
        assert passes(check, output)
    for output in ["{}", {"total": "much"}, {"total": float("nan")}, {"total": object()}]:
        assert not passes(check, output)
    assert "total" in result(check, "{}").reason


def test_a_generic_type_serves_as_a_schema():
    assert passes(checks.is_json(list[Order]), '[{"total": 1}]')
    assert not passes(checks.is_json(list[Order]), "[1]")


def test_a_reason_gives_the_place_and_the_rule_but_not_the_value():
    reason = result(checks.is_json(SCHEMA), {"total": 1, "sku": "kim@example.org"}).reason
    assert reason == '$.sku: must satisfy pattern "^[A-Z]+$"'


@pytest.mark.parametrize(
    ("items", "is_unique"), [([{"a": 1}, {"a": 1.0}], False), ([1, True, [0], [False]], True)]
)
def test_unique_items(items, is_unique):
    assert passes(checks.is_json({"uniqueItems": True}), items) is is_unique


def test_a_remote_reference_is_an_error_and_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/order.json"
        found = result(checks.is_json({"$ref": address}), "{}")
        with pytest.raises(BlockingIOError):
            server.accept()
    assert found.status == "error"
    assert "$defs" in found.reason


class Invoice(BaseModel):
    total: int = Field(serialization_alias="grandTotal")


class Ticket(BaseModel):
    team: str = Field(validation_alias="assignedTeam")


class Basket(BaseModel):
    model_config = ConfigDict(extra="forbid")
    prices: list[int]

    @computed_field
    @property
    def total(self) -> int:
        return sum(self.prices)


class Address(BaseModel):
    kind: Literal["post"] = "post"
    city: str
    postcode: str


class Locker(BaseModel):
    kind: Literal["locker"]


class Customer(BaseModel):
    address: Locker | Address | None


@pytest.mark.parametrize(
    "output", [Invoice(total=40), Ticket(assignedTeam="billing"), Basket(prices=[5, 7])]
)
def test_a_valid_model_fits_its_own_type(output):
    assert passes(checks.is_json(type(output)), output)
    assert passes(checks.is_json(list[type(output)]), [output])


def test_an_invalid_model_or_a_dict_without_the_alias_does_not():
    assert not passes(checks.is_json(Invoice), Invoice.model_construct())
    assert not passes(checks.is_json(Ticket), {"team": "billing"})
    assert not passes(checks.is_json(Ticket), Invoice(total=40))


@pytest.mark.parametrize(
    ("number", "step", "fits"),
    [
        ("19.99", 0.01, True),
        ("0.07", 0.01, True),
        ("0.3", 0.1, True),
        ("1e30", 0.01, True),
        ("19.995", 0.01, False),
        ("7", 2, False),
        ("1e999", 2, False),
    ],
)
def test_multiples_are_decimal(number, step, fits):
    assert passes(checks.is_json({"multipleOf": step}), number) is fits


@pytest.mark.parametrize(
    ("address", "named"),
    [
        ({"kind": "post", "city": "Leeds"}, "'postcode' is a required"),
        ({"kind": "post", "city": 7, "postcode": "AB1 2CD"}, "$.address.city"),
        (7, "$.address"),
    ],
)
def test_a_fault_inside_a_union_is_named(address, named):
    assert (
        named in result(checks.is_json(Customer.model_json_schema()), {"address": address}).reason
    )


@pytest.mark.parametrize(("name", "fits"), [("Zoë", True), ("Z03", False)])
def test_a_schema_may_use_unicode_classes(name, fits):
    letters = r"^\p{L}+$"
    assert passes(checks.is_json({"pattern": letters}), json.dumps(name)) is fits
    keys = checks.is_json(
        {"patternProperties": {letters: {"type": "integer"}}, "additionalProperties": False}
    )
    assert passes(keys, {name: 1}) is fits
    assert not passes(keys, {name: "one"})


def table_status(check, folder, **cells):
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([cells, cells.values()])
    (row,) = analysis.score(Rubric([Criterion("it", 1, check)]), folder / "rows.csv")
    return row.result.criteria["it"].status


@pytest.mark.parametrize("factory", [checks.equals, checks.similar_to])
@pytest.mark.parametrize("cell", ['{"team": "billing"}', "[3, 5]"])
def test_json_in_a_table_equals_the_same_json_beside_it(factory, cell, tmp_path):
    check = factory(checks.Ref("expected"))
    assert table_status(check, tmp_path, output=cell, expected=cell) == "passed"
    assert table_status(check, tmp_path, output=cell, expected='{"team": 1}') == "failed"
    assert passes(check, cell.replace(" ", ""), expected=json.loads(cell))


def test_a_limit_may_come_from_a_table(tmp_path):
    check = checks.word_count(max=checks.Ref("most"))
    assert table_status(check, tmp_path, output="one two", most="2") == "passed"
    assert table_status(check, tmp_path, output="one two", most="1.0") == "failed"


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (" 12.5 ", "passed"),
        ("12,5", "passed"),
        ("1,200", "passed"),
        ("12", "failed"),
        ("", "error"),
        ("nan", "error"),
    ],
)
def test_a_limit_in_text_is_read_as_a_number(limit, expected):
    assert status(checks.in_range(max=checks.Ref("most")), 12.5, most=limit) == expected
