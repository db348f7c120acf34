"""Tables as pandas writes them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from rubricgate import Criterion, Rubric, checks
from rubricgate._datasets.cells import from_python
from rubricgate._datasets.rows import RowReader
from rubricgate.analysis import score

TERMS = ["guarantee", "promise"]


def saved(frame, form):
    if form == "csv":
        frame.to_csv("d.csv")
        return "d.csv"
    if form == "jsonl":
        frame.to_json("d.jsonl", orient="records", lines=True)
        return "d.jsonl"
    return frame.to_dict("records")


@pytest.mark.parametrize("form", ["csv", "records"])
@pytest.mark.parametrize("terms", [TERMS, tuple(TERMS), np.array(TERMS), list(np.array(TERMS))])
def test_a_list_of_terms_is_read_as_a_list(form, terms):
    rubric = Rubric([Criterion("safe", 1, checks.excludes(checks.Ref("banned")), required=True)])
    frame = pd.DataFrame({"output": ["We guarantee it.", "Maybe."], "banned": [terms, terms]})
    assert [row.result.vetoed for row in score(rubric, saved(frame, form))] == [True, False]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"paid": True, "note": None, "sum": -1.5}, {"paid": True, "note": None, "sum": -1.5}),
        ([{"on": datetime.date(2026, 1, 2)}], [{"on": "2026-01-02"}]),
        ({"a": np.array(["x", "y"], dtype=object)}, {"a": ["x", "y"]}),
        ([np.float64(0.5), np.True_, float("nan")], [0.5, True, None]),
        (np.array([[1.0, -2.0], [3.0, 4.0]]), [[1, -2], [3, 4]]),
        (np.array(["it's a term"] * 20), ["it's a term"] * 20),
        ({"only"}, ["only"]),
        ("[see note 1]", "[see note 1]"),
        ("(1, 2)", "(1, 2)"),
        ("{name}", "{name}"),
        ('{"a": 1, ...}', '{"a": 1, ...}'),
    ],
)
def test_a_cell_comes_back_as_it_was(value, expected):
    [row] = RowReader().rows(saved(pd.DataFrame({"output": ["a"], "cell": [value]}), "csv"))
    assert row.context["cell"] == expected


@settings(max_examples=60)
@given(
    st.lists(
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.text(),
            lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
            max_leaves=5,
        )
    )
)
def test_any_list_survives_its_repr(value):
    assert from_python(repr(value), "cell") == value


@pytest.mark.parametrize("value", [np.array(["a"] * 2000), ["a", object()]])
def test_a_list_that_cannot_be_read_whole_is_refused_by_name(value):
    frame = pd.DataFrame({"output": ["a"], "banned": [value]})
    with pytest.raises(ValueError, match="line 2: the column 'banned' holds a Python list"):
        list(RowReader().rows(saved(frame, "csv")))


class Refund(BaseModel):
    amount: int
    reason: str = "none"


class Answer(BaseModel):
    text: str
    tags: list[str] = []
    refund: Refund | None = None


@pytest.mark.parametrize("form", ["csv", "jsonl", "records"])
@pytest.mark.parametrize("without", [{"refund": None}, {}])
def test_json_normalize_with_an_optional_object(form, without):
    outputs = [
        {"text": "Done.", "tags": ["a"], "refund": {"amount": 12, "reason": "late"}},
        {"text": "No.", **without},
    ]
    frame = pd.json_normalize([{"output": each, "order": {"id": "A"}} for each in outputs])
    rubric = Rubric(
        [("a", 1, lambda _, context: context["order"]["id"] == "A")], output_type=Answer
    )
    results = [row.result for row in score(rubric, saved(frame, form))]
    assert [each.response for each in results] == [Answer(**each) for each in outputs]
    assert [each.score for each in results] == [1, 1]


@pytest.mark.parametrize("form", ["csv", "jsonl", "records"])
@pytest.mark.parametrize(("without", "path"), [({"refund": None}, "text"), ({}, "refund?.sum")])
def test_an_absent_object_is_none_without_a_type(form, without, path):
    outputs = [{"text": "No.", **without}, {"text": "Done.", "refund": {"sum": 12}}]
    frame = pd.json_normalize([{"output": each} for each in outputs])
    first, second = RowReader(output_paths=[path]).rows(saved(frame, form))
    assert first.output == {"text": "No.", "refund": None}
    assert float(second.output["refund"]["sum"]) == 12


def test_a_dict_in_the_output_column_is_an_object_if_the_rubric_reads_parts():
    data = saved(pd.DataFrame({"output": [{"text": "Hi", "refund": None}]}), "csv")
    assert next(RowReader(output_paths=["text"]).rows(data)).output == {
        "text": "Hi",
        "refund": None,
    }
    assert next(RowReader().rows(data)).output == "{'text': 'Hi', 'refund': None}"


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_a_table_saved_as_one_object_is_refused(orient):
    pd.DataFrame({"output": ["a", "b"]}).to_json("d.json", orient=orient)
    with pytest.raises(ValueError, match='orient="records"'):
        list(RowReader().rows("d.json"))


def test_a_missing_label_in_records_is_no_label():
    frame = pd.DataFrame({"output": ["a", "b"], "good": pd.array([True, None], dtype="boolean")})
    assert [row.good for row in RowReader(labelled=True).rows(saved(frame, "records"))] == [
        True,
        None,
    ]
