"""What each criterion stops, and the pass mark that limits it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from rubricgate import Accept, Anchored, Criterion, Gate, Retry, Rubric, checks
from rubricgate.analysis import calibrate, replay, tune

from .support import RUBRIC, RUBRIC_FILE, strict_json


def rows(good, bad=()):
    marks = [(mark, True) for mark in good] + [(mark, False) for mark in bad]
    return [{"quality": mark, "good": is_good} for mark, is_good in marks]


def with_mark(mark):
    return Rubric([replace(RUBRIC.criteria[0], pass_at=mark)])


def test_stops_are_the_shares_of_good_and_of_bad_outputs_that_fail():
    stops = calibrate(with_mark(0.5), rows([0.4, 0.1] + [1] * 18, [0] * 6 + [1] * 2)).stops[
        "quality"
    ]
    assert (stops.good, stops.bad, stops.examples) == (0.1, 0.75, (2, 1))
    expected = stats.binomtest(2, 20).proportion_ci(method="wilson")
    assert stops.good_interval == pytest.approx(tuple(expected), abs=1e-6)


def test_the_rows_of_a_conversation_count_once():
    once = rows([0] * 3 + [1] * 27, [0] * 10)
    fivefold = [row | {"conversation": number} for number, row in enumerate(once)] * 5
    single, repeated = calibrate(RUBRIC, once), calibrate(RUBRIC, fivefold)
    assert repeated.stops["quality"].good_interval == single.stops["quality"].good_interval
    assert repeated.intervals == single.intervals
    assert tune(RUBRIC, fivefold).risk_bound == tune(RUBRIC, once).risk_bound


def test_stops_go_by_tool_and_leave_out_the_tools_that_a_criterion_is_not_about():
    rubric = Rubric([replace(RUBRIC.criteria[0], tools=["refund", "cancel"])])
    marks = {"refund": [0, 1], "cancel": [1, 1], "lookup": [0, 0]}
    found = calibrate(rubric, [r | {"tool": tool} for tool in marks for r in rows(marks[tool])])
    by_tool = {
        tool: [s.good for s in stops.values()] for tool, stops in found.stops_by_tool.items()
    }
    assert (found.stops["quality"].good, found.errors) == (0.25, 0)
    assert by_tool == {"cancel": [0], "lookup": [], "refund": [0.5]}


def test_the_pass_mark_is_the_strictest_that_the_exact_test_allows(run, write):
    sample = rows([n / 100 for n in range(1, 101)], [0.01, 0.02, 0.9, 0.9])
    files = f"{write('r.yaml', RUBRIC_FILE)} {write('d.jsonl', sample)}"
    done = run(f"tune {files} --criterion quality --max-stopped 0.1 --json")
    found = strict_json(done.stdout)
    assert stats.binom.cdf(5, 100, 0.1) <= 0.1 < stats.binom.cdf(6, 100, 0.1)
    assert (done.exit_code, found["pass_at"], found["bad_stopped"]) == (0, 0.06, 0.5)
    assert calibrate(with_mark(found["pass_at"]), sample).stops["quality"].good == 0.05


def test_a_judged_criterion_gets_a_level():
    judged = Criterion("helpful", 1, Anchored({1: "No.", 5: "Yes."}))
    rubric = Rubric([judged], judge=lambda asked: {"helpful": (int(asked.output), "")})
    sample = [{"output": level, "good": True} for level in "2" + "3" * 20 + "5" * 40]
    assert tune(rubric, sample, criterion="helpful", max_stopped=0.1).pass_at == 3


@pytest.mark.parametrize(
    ("sample", "code", "message"),
    [
        (rows([1] * 10), 1, "label about 12 more good outputs"),
        (rows([0] * 20 + [1] * 80), 1, "lowest mark to 20 of 100 good outputs"),
        (rows([], [0]), 2, "is labelled good"),
        (rows([1] * 50 + ["high"]), 2, "1 row could not be scored"),
    ],
)
def test_no_pass_mark_comes_with_the_reason(run, write, sample, code, message):
    files = f"{write('r.yaml', RUBRIC_FILE)} {write('d.jsonl', sample)}"
    done = run(f"tune {files} --criterion quality --max-stopped 0.1 --json")
    found = strict_json(done.stdout)
    assert (done.exit_code, found["pass_at"], message in found["reason"]) == (code, None, True)


@pytest.mark.parametrize(
    "options",
    [{"criterion": "quality"}, {"max_stopped": 0.1}, {"criterion": "qualty", "max_stopped": 0.1}],
)
def test_half_a_question_is_refused(options):
    with pytest.raises(ValueError, match="criterion"):
        tune(RUBRIC, rows([1]), **options)


def test_replayed_rows_need_no_recorded_retries():
    gate = Gate(Rubric([("said", 1, checks.excludes("oops"))]), {1: Accept(), 0: Retry(2)})
    texts = ["fine"] * 30 + ["oops"] * 10
    logs = [{"messages": [{"role": "assistant", "content": text}]} for text in texts]
    replay(gate, logs, output="rows.jsonl")
    found = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    labelled = [row | {"good": row["output"] == "fine"} for row in found]
    tuned = tune(gate, labelled)
    assert (tuned.threshold, tuned.acceptance) == (1, 0.75)
    assert "the guarantee is about first attempts" in tuned.warnings[0]
    assert calibrate(gate, labelled).stops["said"].bad == 1


def test_a_limit_is_printed_as_it_was_given():
    rubric = Rubric([("quality", 1, checks.from_context("quality"))])
    rows = [{"quality": 0.5, "good": True}]
    assert "to show 0.25%;" in tune(rubric, rows, criterion="quality", max_stopped=0.0025).reason
