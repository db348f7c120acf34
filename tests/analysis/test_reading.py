import csv
import json
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from rubricgate import Criterion, Escalate, Gate, Review, Rubric, checks
from rubricgate._datasets.rows import RowReader
from rubricgate.analysis import score
from rubricgate.store import Store

from .support import RUBRIC

READER = RowReader(scores={"tone": 1}, labelled=True)
EXPECTED = [("a", "Hi, you", 0.75, {"overall": 4.5}, True), ("b", "Bye", 1, {}, False)]
ROWS = [
    {"id": "a", "output": "Hi, you", "tone": 0.75, "human": {"overall": 4.5}, "good": True},
    {"id": "b", "output": "Bye", "tone": 1, "human": {"overall": None}, "good": False},
]
HEADER = "id,output,tone,human.overall,good\n"
BODY = 'a,"Hi, you",0.75,4.5,true\nb,Bye,1,,false\n'
SAVED_AS = {
    "plain.csv": HEADER + BODY,
    "marked.csv": "\ufeff" + HEADER + BODY,
    "windows.csv": (HEADER + BODY).replace("\n", "\r\n"),
    "german.csv": "sep=;\nid;output;tone;human.overall;good\na;Hi, you;0,75;4,5;1\nb;Bye;1;;0\n",
    "tabs.txt": HEADER.replace(",", "\t") + "a\tHi, you\t.75\t4.5\tYes\nb\tBye\t1\tN/A\tno",
    "shouting.csv": " ID , Output ,TONE, Human.Overall ,Good\n" + BODY,
    "titled.csv": "Support outputs, March,,,\n\n" + HEADER + "\n,,,,\n" + BODY + "\n\n",
    "joined.csv": HEADER + BODY.replace("b,", HEADER + "b,"),
    "indexed.csv": f',{HEADER}0,a,"Hi, you",0.75,4.5,True\n1,b,Bye,1,NaN,False\n',
    "cells.csv": 'id,output,tone,human,good\na,"Hi, you",0.75,"{""overall"": 4.5}",1\nb,Bye,1,,0',
    "lines.jsonl": "\ufeff" + "\n\n".join(map(json.dumps, ROWS)),
    "lines.json": "\n".join(map(json.dumps, ROWS)).replace("null", "NaN"),
    "array.json": json.dumps(ROWS, indent=2),
    "no_suffix": json.dumps(ROWS),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_reads_alike_however_it_was_saved(write, name):
    rows = list(READER.rows(write(name, SAVED_AS[name])))
    assert [(r.id, r.output, r.context["tone"], r.human, r.good) for r in rows] == EXPECTED
    assert all(len(row.context) == 1 for row in rows)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"output": "a"}\n\n{"output": oops}\n', "line 3: the row is not valid JSON"),
        ("a.jsonl", '{"output": "a"}\n{"output": "cut', "line 2: the row is not valid JSON"),
        ("a.jsonl", '{"output": "a"}\n{"outptu": "b"}\n', "line 2: .* did you mean 'outptu'"),
        ("a.jsonl", '{"output": "a"}\n7\n', "line 2: a row must be an object"),
        ("a.jsonl", '{"output": ' + "[" * 200_000, "line 1: the row is nested too deeply"),
        ("a.jsonl", '{"output": "a", "good": "maybe"}', "line 1: good is 'maybe'"),
        ("a.json", '[\n{"output": "a"},\n', "line 3: the file ends before"),
        ("a.csv", 'id,output\n1,"two\nlines"\n2,one, two\n', "line 4: the row has 3 cells"),
        ("a.csv", 'Title\nid,output\n1,"open\n2,b\n', "line 3: a quote is out of place"),
        ("a.csv", "id,answer\n1,a\n", "no header with a column 'output'; choose from: id, answer"),
        ("a.csv", "id,output\n1\n", "line 2: the row has 1 cell and"),
        ("a.csv", "output,Output\na,b\n", "2 columns are named 'output'"),
        ("a.csv", "output,human.tone\na,4\nb,high\n", "line 3: human.tone is 'high'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_by_its_line(write, name, text, message):
    with pytest.raises(ValueError, match=message):
        list(READER.rows(write(name, text)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding):
    Path("a.csv").write_text("output\ncafé, s'il vous plaît\n", encoding=encoding)
    with pytest.raises(ValueError, match="--encoding"):
        list(RowReader().rows("a.csv"))
    assert next(RowReader(encoding=encoding).rows("a.csv")).output == "café, s'il vous plaît"


@pytest.mark.parametrize("form", ['id,output\n1,"{}"\n', '[{{"output": "{}"}}]'])
def test_a_huge_cell_is_read_up_to_the_limit(write, form):
    name, usual = write("big", form.format("x" * 1_000_000)), csv.field_size_limit()
    assert len(next(RowReader().rows(name)).output) == 1_000_000
    with pytest.raises(ValueError, match="over 200,000 characters"):
        next(RowReader(limit=200_000).rows(name))
    assert csv.field_size_limit() == usual


def test_line_numbers_hold_across_many_reads(write):
    name = write("long.jsonl", [{"output": "é" * (n % 97)} for n in range(5000)])
    assert [row.where for row in RowReader().rows(name)][-1] == "long.jsonl, line 5000"


@settings(max_examples=40)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r")), min_size=1))
def test_any_text_survives_a_table(tmp_path_factory, outputs):
    text = StringIO()
    csv.writer(text, delimiter=";").writerows([("id", "output"), *enumerate(outputs)])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.getvalue().encode())
    assert [row.output for row in RowReader().rows(path)] == outputs


def test_labels_are_never_context():
    seen = []
    rubric = Rubric([("look", 1, lambda output, context: seen.append(dict(context)))])
    list(score(rubric, [{"output": "a", "Human": {"x": 1}, "human.y": 2, "good": 1, "q": "?"}]))
    assert seen == [{"q": "?"}]


def test_options_remap_the_fields(write):
    rubric = Rubric([("echo", 1, checks.equals(checks.Ref("human")))])
    name = write("a.csv", "Case,Reply,human\nk1,007,007\n")
    (row,) = score(rubric, name, id_field="case", output_field="reply", human_field="marks")
    assert (row.id, row.result.score) == ("k1", 1)


def test_a_misspelled_id_field_is_refused():
    with pytest.raises(ValueError, match=r"row 1: .* did you mean 'case'"):
        list(score(RUBRIC, [{"case": "k1", "quality": 1}], id_field="caes"))


def test_context_can_be_json_in_a_cell_or_dotted_columns(write):
    rubric = Rubric([("ids", 1, lambda _, c: c["order"]["id"] == 7 and c["user"]["name"] == "Al")])
    (row,) = score(rubric, write("a.csv", 'output,Order,User.Name\nhi,"{""id"": 7}",Al\n'))
    assert row.result.score == 1


@pytest.mark.parametrize(
    "rows", ['id,output\n1,"{""sku"": ""X1""}"\n', [{"output": '{"sku": "X1"}'}]]
)
def test_json_text_is_parsed_only_for_a_rubric_that_reads_its_parts(write, rows):
    name = write("data", rows)
    whole = Rubric([("text", 1, checks.starts_with("{", whole_words=False))])
    part = Rubric([Criterion("sku", 1, checks.equals("X1"), field="sku")])
    assert [next(score(rubric, name)).result.score for rubric in (whole, part)] == [1, 1]


@pytest.mark.parametrize(
    ("rows", "remedy"),
    [
        ("sku\nX1\n", "in columns named output.NAME"),
        ([{"sku": "X1"}], "in an object under 'output'"),
    ],
)
def test_an_outputs_parts_at_the_top_of_a_row_get_their_remedy(write, rows, remedy):
    with pytest.raises(ValueError, match=remedy):
        list(RowReader(output_paths=["sku"]).rows(write("data", rows)))


def test_output_type_restores_the_type_and_a_misfit_is_an_error():
    class Order(BaseModel):
        count: int

    rubric = Rubric([("some", 1, lambda order, _: order.count > 0)], output_type=Order)
    fit, misfit = score(rubric, [{"output": {"count": 2}}, {"output": {"count": "many"}}])
    assert fit.result.score == 1
    reason = misfit.result.criteria["some"].reason
    assert reason.startswith("the output is not a valid Order (count: Input should be a valid int")


def test_a_comma_that_could_mark_thousands_is_refused(write):
    name = write("a.csv", "id;quality\n1;1,250\n")
    small = Rubric([("quality", 1, checks.from_context("quality", scale=(0, 5)))])
    large = Rubric([("quality", 1, checks.from_context("quality", scale=(0, 5000)))])
    assert next(score(small, name)).result.score == 0.25
    with pytest.raises(ValueError, match="line 2: quality is '1,250', which could be"):
        next(score(large, name))


def test_the_callers_rows_are_left_alone():
    rows = [{"id": 1, "quality": "0,5", "human": {"overall": 1}}]
    assert next(score(RUBRIC, rows)).result.score == 0.5
    assert rows == [{"id": 1, "quality": "0,5", "human": {"overall": 1}}]


@pytest.mark.parametrize("name", ["reviews.jsonl", "reviews.csv"])
def test_an_export_gives_back_the_calls_context_and_no_hint_of_its_review(run, name):
    context = {"id": "A-17", "kind": "refund", "good": "socks"}
    with Store("gate.db") as store:
        gate = Gate(Rubric([("said", 1, checks.not_blank())]), {0: Escalate()}, store=store)
        ticket = store.resolve(gate.decide("Hello", context).ticket.id, Review.reject())
    assert run(f"export --store gate.db -o {name}").exit_code == 0
    (row,) = READER.rows(name)
    assert (row.id, row.context, row.good, row.is_escalation) == (ticket.id, context, False, True)


def as_table(rows):
    text = StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


MESSAGE = {"role": "assistant", "content": "On Friday."}


@pytest.mark.parametrize("spell", [None, json.dumps, repr])
@pytest.mark.parametrize(
    "output",
    [
        MESSAGE,
        [{"role": "user", "content": "When?"}, MESSAGE],
        {"role": "assistant", "content": [{"type": "text", "text": "On Friday."}]},
        {"choices": [{"message": MESSAGE}], "model": "m"},
        {
            "messages": [
                {"type": "human", "content": "When?"},
                {"type": "ai", "content": "On Friday."},
            ]
        },
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "On Friday."}]}}]},
    ],
)
def test_an_exported_chat_message_is_read_as_its_text(write, output, spell):
    content = as_table([{"output": spell(output)}]) if spell else [{"output": output}]
    assert [row.output for row in RowReader().rows(write("traces", content))] == ["On Friday."]


def test_a_message_stays_whole_for_a_rubric_that_reads_its_fields():
    assert next(RowReader(output_paths=["content"]).rows([{"output": MESSAGE}])).output == MESSAGE


def test_a_message_that_only_calls_tools_is_not_scored():
    call = {"id": "a", "function": {"name": "refund", "arguments": "{}"}}
    rows = [{"output": {"role": "assistant", "content": None, "tool_calls": [call]}}]
    (row,) = score(Rubric([("private", 1, checks.no_pii())]), rows)
    assert "only calls tools" in row.result.criteria["private"].reason


@pytest.mark.parametrize("is_table", [False, True])
def test_fields_may_be_nested_and_leave_the_context(write, is_table):
    row = {"run": {"id": "k", "ok": True}, "outputs": [{"answer": "Yes", "why": "So"}]}
    content = as_table([{name: json.dumps(v) for name, v in row.items()}]) if is_table else [row]
    reader = RowReader(
        id_field="run.id", good_field="run.ok", output_field="outputs.0.answer", labelled=True
    )
    (found,) = reader.rows(write("traces", content))
    assert (found.id, found.good, found.output) == ("k", True, "Yes")
    assert found.context == {"run": {}, "outputs": [{"why": "So"}]}


@pytest.mark.parametrize(
    ("rows", "outputs"),
    [
        ([{"id": '"a"', "output": '"billing"'}, {"id": '"b"', "output": "null"}], ["billing", ""]),
        ([{"id": "a", "output": '"One\\nTwo"'}, {"id": "b", "output": '"3"'}], ["One\nTwo", "3"]),
        ([{"id": "a", "output": '"A quotation"'}], ['"A quotation"']),
        ([{"id": "a", "output": '""'}, {"id": "b", "output": "Plain"}], ['""', "Plain"]),
    ],
)
def test_a_column_of_json_text_is_decoded(write, rows, outputs):
    for content in (rows, as_table(rows)):
        assert [row.output for row in RowReader().rows(write("traces", content))] == outputs


@pytest.mark.parametrize("cell", [7, 7.0, " 7 "])
@pytest.mark.parametrize("column", ["conversation", "Conversation"])
def test_a_conversation_is_found_however_a_spreadsheet_saves_it(column, cell):
    assert next(RowReader().rows([{"output": "a", column: cell}])).conversation == "7"
