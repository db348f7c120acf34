"""Checks that read the context: grounding, tools and scores from elsewhere."""

from datetime import date
from decimal import Decimal

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage

from rubricgate import checks

from .helpers import passes, result, status


@pytest.mark.parametrize(
    ("text", "source", "is_grounded"),
    [
        ("It costs $1,200.50.", {"total": 1200.5}, True),
        ("It costs 1.200,50 €", {"total": Decimal("1200.50")}, True),
        ("It costs 1\u202f200", "1200", True),
        ("It costs $120.", "1200", False),
        ("It costs 5", "2.5", False),
        ("It costs 2.5", "2 or 5", False),
        ("$5,000 and 122.5", "$ 5 , 000 and 122 . 5", True),
        ("It was 2019. 5 came.", "5 came in 2019", True),
        ("1.2 million", "1,200,000", True),
        ("15%", {"rate": 0.15}, True),
        ("3 items, 21 days, 250 people", "three, twenty-one, two hundred and fifty", True),
        ("3-5 days", "three to five days", True),
        ("They won 3-1", "4-1, with three late goals", False),
        ("more than 100 people", "116 people", True),
        ("more than 100 people", "96 people", False),
        ("over 30 days", "35 days", False),
        ("On 5 March 2024", {"due": date(2024, 3, 5)}, True),
        ("Order A-1042", [{"id": "A-1042"}], True),
        ("Order A-1043", [{"id": "A-1042"}], False),
        ("1. Wait [2]\n2. Retry", "nothing", True),
        ("共１２件", "12", True),
        ("9" * 40, "9" * 39 + "8", False),
        ("42", [Document("It is 42")], True),
        ("42", [AIMessage("hello", response_metadata={"tokens": 42})], False),
        ("42", None, False),
    ],
)
def test_numbers_are_compared_by_value(text, source, is_grounded):
    assert passes(checks.numbers_grounded("source"), text, source=source) is is_grounded


def test_a_reason_names_the_ungrounded_number_and_several_keys_may_ground():
    check = checks.numbers_grounded(["order.total", "question"])
    reason = result(check, "7, 8 or 9", order={"total": 7}, question="8?").reason
    assert '"9"' in reason
    assert '"8"' not in reason


@pytest.mark.parametrize(
    ("text", "is_grounded"),
    [
        ("It says “returns aren’t accepted,” sadly.", True),
        ('It says "Returns ... after [about] 30 days".', True),
        ('It says "30 days ... returns".', False),
        ('It says "returns are accepted".', False),
        ("It says ‘turns aren’t’.", False),
        ("> Returns are free", False),
        ("他说「不退款」", True),
        ("A 12\" and a 14\" pan aren't Kim's.", True),
    ],
)
def test_quotations_must_be_word_for_word(text, is_grounded):
    source = ["Returns aren't\naccepted after 30 days.", "我们不退款。"]
    assert passes(checks.quotes_grounded("source"), text, source=source) is is_grounded


@pytest.mark.parametrize(
    "check",
    [
        checks.numbers_grounded("source"),
        checks.quotes_grounded("source"),
        checks.called_tool("search"),
        checks.tool_call_count(max=1),
        checks.from_context("a.b"),
        checks.contains(checks.Ref("terms")),
    ],
    ids=repr,
)
def test_a_missing_context_key_is_an_error(check):
    found = result(check, "plain words")
    assert found.status == "error"
    assert "no key" in found.reason


def test_tool_calls():
    calls = [{"name": "search", "args": {}, "id": "1"}, {"function": {"name": "search"}}, "pay"]
    assert passes(checks.called_tool("pay"), "", tool_calls=calls)
    assert not passes(checks.called_tool("refund"), "", tool_calls=calls)
    assert passes(checks.tool_call_count(min=3, max=3), "", tool_calls=calls)
    found = result(checks.tool_call_count("search", max=1), "", tool_calls=calls)
    assert found.reason == '2 tool calls to "search"; at most 1'
    assert status(checks.called_tool("pay"), "", tool_calls="pay") == "error"
    assert status(checks.called_tool("pay"), "", tool_calls=[{}]) == "error"


@pytest.mark.parametrize(
    ("scale", "value", "mark"),
    [((0, 1), 0.25, 0.25), ((1, 5), "4", 0.75), ((1, 0), 0.1, 0.9), ((0, 1), True, 1)],
)
def test_a_score_from_elsewhere_is_scaled(scale, value, mark):
    assert result(checks.from_context("a.b", scale), "", a={"b": value}).value == mark


@pytest.mark.parametrize("value", [1.5, -1, float("nan"), None, "high"])
def test_a_score_off_its_scale_is_an_error(value):
    assert status(checks.from_context("score"), "", score=value) == "error"
