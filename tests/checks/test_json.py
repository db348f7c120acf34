import json
import socket

import pytest
from pydantic import BaseModel, Field

from rubricgate import checks

from .helpers import passes, result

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
