from pathlib import Path

import pytest

from rubricgate import Criterion, Rubric, checks
from rubricgate.analysis import check, score

from .support import RUBRIC, RUBRIC_FILE, TWO, rated, strict_json

FROZEN = Path(__file__).parents[1] / "fixtures" / "baseline_format_1.jsonl"


@pytest.mark.parametrize(
    ("scores", "code", "expected"),
    [
        ([0.9, 0.7], 0, {"passed": True, "mean": 0.8, "scored": 2, "errors": 0}),
        ([0.9, 0.6], 1, {"passed": False, "mean": 0.75, "scored": 2, "errors": 0}),
        ([0.9, None, "oops"], 2, {"passed": False, "mean": 0.9, "scored": 1, "errors": 2}),
        ([None, None], 2, {"passed": False, "mean": None, "scored": 0, "errors": 2}),
        ([], 2, {"passed": False, "mean": None, "scored": 0, "errors": 0}),
    ],
)
def test_exit_codes_tell_poor_quality_from_no_answer(write, run, scores, code, expected):
    files = f"{write('r.yaml', RUBRIC_FILE)} {write('d.jsonl', rated(*scores))}"
    result = run(f"check {files} --min-mean 0.8 --json")
    assert result.exit_code == code
    assert strict_json(result.stdout).items() >= expected.items()
    assert run(f"check {files} --min-mean 0.8").exit_code == code


def test_nan_from_a_check_is_an_error_that_neither_lifts_nor_poisons_the_mean():
    rubric = Rubric([("own", 1, lambda output, context: float(output))])
    result = check(rubric, ["0.9", "nan", "nan"], min_mean=0.8)
    assert not result
    assert result.mean == 0.9
    assert "1 of 3 rows scored" in result.advice


def test_a_long_sum_leaves_no_float_dust():
    assert check(RUBRIC, rated(*[0.7] * 5000), min_mean=0.7).passed


def test_a_veto_fails_a_good_mean_and_is_named():
    private = Criterion("private", 0, checks.no_pii(), required=True)
    rubric = Rubric([("said", 1, checks.not_blank()), private])
    result = check(rubric, ["Hello.", "Write to kim@example.org"], min_mean=0.8)
    assert (result.passed, result.complete, result.mean) == (False, True, 1)
    assert [row.id for row in result.vetoed] == [2]
    assert "kim@" not in str(result)


def test_a_failure_names_the_lowest_rows_first():
    result = check(RUBRIC, rated(*[0.6] * 20, 0.1, 0.3), min_mean=0.9)
    assert [row.id for row in result.lowest[:3]] == ["r20", "r21", "r0"]
    assert len(result.lowest) == 10


@pytest.mark.parametrize(
    ("bar", "message"),
    [
        ({}, "nothing could fail.*--min-mean or --baseline"),
        ({"max_drop": 0.1}, "needs a baseline"),
        ({"min_mean": 80}, "0.8"),
    ],
)
def test_a_bar_that_makes_no_sense_is_refused(bar, message):
    with pytest.raises(ValueError, match=message):
        check(RUBRIC, rated(1), **bar)


def test_a_drop_names_the_criteria_and_rows_that_slipped():
    before = [{"id": n, "tone": 0.5, "facts": 1} for n in range(4)]
    after = [row | {"facts": 0.2 if row["id"] == 2 else 1} for row in reversed(before)]
    baseline = list(score(TWO, before))
    result = check(TWO, after, baseline=baseline, max_drop=0.09)
    assert (result.passed, result.change) == (False, -0.1)
    assert [(s.id, s.before, s.after, s.criteria) for s in result.slipped] == [
        ("2", 0.75, 0.35, ("facts",))
    ]
    assert result.advice.endswith("look first at facts.")
    assert check(TWO, after, baseline=baseline, max_drop=0.1).passed


def test_saved_scores_are_a_baseline_until_the_rubric_changes(write, run):
    write("r.yaml", "version: 1\ncriteria:\n  has: {weight: 1, check: {matches: 'a+'}}")
    write("d.jsonl", [{"id": 1, "output": "ab"}])
    write("d.csv", "id,output\n1,ab\n")
    write("base.json", run("score r.yaml d.jsonl --json").stdout)
    assert run("check r.yaml d.csv --baseline base.json").exit_code == 0
    write("r.yaml", "version: 1\ncriteria:\n  has: {weight: 1, check: {matches: 'b+'}}")
    stale = run("check r.yaml d.csv --baseline base.json --max-drop 0.5")
    assert stale.exit_code == 2
    assert "the baseline is stale" in stale.stderr


def test_losing_a_baselines_rows_never_passes():
    result = check(RUBRIC, rated(1), baseline=score(RUBRIC, rated(1, 0.2)))
    assert (result.passed, result.complete) == (False, False)
    assert "lacks 1 id of the baseline's (r1)" in result.advice


def test_new_rows_that_pull_the_mean_down_fail_until_they_are_in_the_baseline(write, run):
    write("r.yaml", RUBRIC_FILE), write("old", rated(0.8, 0.8)), write("d", rated(0.8, 0.8, 0.2))
    write("base", run("score r.yaml old --json").stdout)
    failed = run("check r.yaml d --baseline base --max-drop 0.19")
    assert failed.exit_code == 1
    assert "new rows (1 id that the baseline lacks) bring the mean from 0.8 to 0.6" in failed.stdout
    assert "rubricgate score RUBRIC DATA --json" in failed.stdout
    assert run("check r.yaml d --baseline base --max-drop 0.2").exit_code == 0
    write("base", run("score r.yaml d --json").stdout)
    assert run("check r.yaml d --baseline base").exit_code == 0


@pytest.mark.parametrize("new", [0, 1])
def test_new_rows_neither_hide_a_drop_in_the_old_nor_take_the_blame(new):
    result = check(RUBRIC, rated(0.4, new), baseline=score(RUBRIC, rated(0.5)))
    assert result.advice.startswith("Failed: the mean fell by 0.1 from the baseline, more than 0;")


@pytest.mark.parametrize("command", ["check", "calibrate"])
@pytest.mark.parametrize("name", ["base.txt", "base.jsonl"])
def test_a_baseline_saved_without_json_gets_its_remedy(write, run, command, name):
    files = f"{write('r.yaml', RUBRIC_FILE)} {write('d', rated(1))}"
    shown = run(f"{command} {files} --baseline {write(name, run(f'score {files}').stdout)}").stderr
    assert f"{name} is not a baseline" in shown
    assert "--json > FILE" in shown


def test_new_and_repeated_ids_are_allowed_and_said():
    result = check(RUBRIC, rated(1, 1) + rated(0), baseline=score(RUBRIC, rated(0.5)))
    assert (result.passed, result.change) == (True, 0)
    assert len(result.warnings) == 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "has no rows"),
        ([{"passed": True}], "line 1 is not a line of a baseline"),
        ([row.to_dict() for row in score(RUBRIC, rated(None))], "a row with no score"),
        ([row.to_dict() | {"format": 2} for row in score(RUBRIC, rated(1))], "a newer rubricgate"),
    ],
)
def test_an_unfit_baseline_is_refused(write, lines, message):
    with pytest.raises(ValueError, match=message):
        check(RUBRIC, rated(1), baseline=write("base.jsonl", lines))


def test_a_baseline_of_the_first_format_is_still_read():
    rows = [{"id": "a", "tone": 1, "facts": 1}, {"id": 7, "tone": 0.25, "facts": 0}]
    result = check(TWO, rows, baseline=FROZEN)
    assert (result.change, result.criteria["tone"].change) == (-0.0625, -0.125)


def test_score_prints_one_json_line_a_row_and_nothing_else(write, run):
    result = run(f"score {write('r.yaml', RUBRIC_FILE)} {write('d', rated(1, None))} --json")
    first, second = map(strict_json, result.stdout.splitlines())
    assert (first["id"], first["score"], first["fingerprint"]) == ("r0", 1, RUBRIC.fingerprint)
    assert second["criteria"]["quality"]["status"] == "error"
    assert result.exit_code == 2
    assert result.stderr.startswith("Incomplete: 1 of 2 rows scored")
    assert "d, line 2" in result.stderr


@pytest.mark.parametrize("command", ["score", "check --min-mean 1"])
def test_a_rows_text_cannot_drive_the_terminal(write, run, command):
    rows = [{"id": "\x1b]0;owned\x07[red]x", "quality": 0.5}]
    shown = run(f"{command} {write('r.yaml', RUBRIC_FILE)} {write('d.jsonl', rows)}").output
    assert r"\x1b]0;owned\x07[red]x" in shown
    assert "\x1b" not in shown


def test_a_rubric_can_come_from_a_module(write, run, monkeypatch):
    monkeypatch.syspath_prepend(".")
    write(
        "own_rubric.py", "import rubricgate as r\nyes = r.Rubric([('y', 1, lambda o, c: o == 'y')])"
    )
    write("d.csv", "output\ny")
    assert run("check own_rubric:yes d.csv --min-mean 1").exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score d.jsonl r.yaml", "give the rubric first"),
        ("score typo.yaml d.jsonl", "there is no rubric file typo.yaml"),
        ("score app.py d.jsonl", "as in app:rubric"),
        ("score app.py:rubric d.jsonl", "package.module:attribute"),
        ("score own.yaml d.jsonl", "module:attribute"),
        ("lint fenced.yaml", "inside a Markdown fence"),
        ("init missing/r.yaml", "Error: missing/r.yaml: No such file"),
    ],
)
def test_a_slip_on_the_command_line_gets_its_remedy(write, run, line, message):
    write("d.jsonl", rated(1)), write("r.yaml", RUBRIC_FILE), write("app.py", "")
    write("fenced.yaml", f"```yaml\n{RUBRIC_FILE}```\n")
    write("own.yaml", "criteria: {kind: {weight: 1, check: polite}}")
    result = run(line)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_criterion_about_other_tools_is_out_of_its_mean_and_of_the_baseline():
    rubric = Rubric([Criterion("small", 1, checks.from_context("small"), tools=["refund"])])
    rows = [{"tool": "refund", "small": 0.5}, {"tool": "lookup"}]
    result = check(rubric, rows, baseline=[row.to_dict() for row in score(rubric, rows)])
    assert (result.passed, result.mean, result.criteria["small"].mean) == (True, 0.75, 0.5)
