import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import BaseModel

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Retry,
    Rubric,
    checks,
)
from rubricgate.analysis import lint
from rubricgate.files import json_schema, load_gate
from rubricgate.testing import ScriptedJudge

from .support import strict_json

SCALE = Anchored({1: "Bad.", 3: "Fair.", 5: "Good."})
BANDS = {0.9: Accept(), 0.6: Retry(), 0.3: Reject()}


def judged(*scales, **options):
    criteria = [Criterion(f"c{number}", 1, scale) for number, scale in enumerate(scales)]
    return Rubric(criteria, normalize=True, **{"judge": ScriptedJudge(3)} | options)


def halves(second, **options):
    return Rubric([("a", 0.5, checks.contains("order")), Criterion("b", 0.5, second, **options)])


def guarded(check, **options):
    return Rubric([("a", 1, checks.contains("order")), Criterion("safe", 0, check, **options)])


@pytest.mark.parametrize(
    ("subject", "codes"),
    [
        (Gate(judged(SCALE), {0.5: Retry(then=Escalate()), 0: Escalate()}), ["never-accepts"]),
        (Gate(judged(SCALE), {0: Retry(then=Accept())}), []),
        (Gate(judged(SCALE), {0.9: Accept(), 0.5: Retry(then=Accept())}), []),
        (Gate(judged(SCALE), {0.9: Reject(), 0: Accept()}), ["inverted-policy"]),
        (Gate(judged(SCALE), {0.9: Retry(), 0.5: Retry(then=Accept())}), ["inverted-policy"]),
        (guarded(checks.no_pii()), ["unenforced-safety-check"]),
        (guarded(checks.excludes("x")), ["unenforced-safety-check"]),
        (
            guarded(checks.all_of(checks.no_secrets(), checks.not_blank())),
            ["unenforced-safety-check"],
        ),
        (guarded(checks.no_pii(), required=True), []),
        (guarded(checks.word_count(max=9)), []),
        (Gate(guarded(checks.no_pii()), {1: Accept()}, on_fail={"safe": Reject()}), []),
        (judged(SCALE), []),
        (judged(SCALE, judge=None), ["no-judge"]),
        (judged(SCALE, share=[]), ["judge-sees-no-input"]),
        (judged(Anchored({1: "Bad.", 5: "Good."})), ["anchor-gap"]),
        (judged(*[SCALE] * 6), ["many-judged-criteria"]),
        (
            Rubric([("private", 0.5, checks.no_pii()), ("short", 0.5, checks.length(max=99))]),
            ["accepts-blank", "accepts-refusal"],
        ),
        (
            Rubric([("a", 1, checks.numbers_grounded("order"))]),
            ["accepts-blank", "accepts-refusal"],
        ),
        (Rubric([("a", 1, checks.word_count(min=3))]), ["accepts-refusal"]),
        (Rubric([("a", 1, checks.equals(checks.Ref("expected")))]), []),
        (
            Gate(halves(checks.length(max=99)), {0.5: Accept()}),
            ["accepts-blank", "accepts-refusal"],
        ),
        (Gate(halves(checks.contains("x")), BANDS), ["unreachable-band"]),
        (Gate(halves(checks.contains(["x", "y"], partial=True)), BANDS), []),
        (Gate(halves(lambda output, context: 0), BANDS), []),
        (
            Gate(
                halves(checks.from_context("x"), required=True, pass_at=0.9),
                {0.9: Accept(), 0.6: Retry()},
            ),
            ["unreachable-band"],
        ),
    ],
)
def test_lint_finds_each_flaw_and_no_others(subject, codes):
    assert [flaw.code for flaw in lint(subject)] == codes


@dataclass
class Item:
    sku: str


class Triage(BaseModel):
    priority: str
    items: Annotated[list[Item], "bought"] | None = None
    notes: dict[str, Any] = {}

    @property
    def is_urgent(self):
        return self.priority == "high"


def typed(field="priority", kind=Triage):
    return Rubric([Criterion("a", 1, checks.not_blank(), field=field)], output_type=kind)


@pytest.mark.parametrize(
    ("field", "remedy"),
    [
        ("priorty", "did you mean 'priority'?"),
        ("items.0.skus", "did you mean 'sku'?"),
        ("items.sku", "as in 0.sku"),
        ("priority.level", "has no parts"),
    ],
)
def test_lint_names_a_field_that_the_output_type_lacks(field, remedy):
    (flaw,) = lint(typed(field))
    assert (flaw.code, flaw.message.endswith(remedy)) == ("unknown-field", True)


def test_lint_allows_every_field_that_an_output_may_have():
    for field in ("priority", "items.-1.sku", "notes.any.thing", "is_urgent"):
        assert lint(typed(field)) == []
    for kind in (Triage | Item, dict, None):
        assert lint(typed("sku", kind)) == []


@pytest.mark.parametrize(
    ("action", "is_unfit"),
    [
        (Fallback("Sorry"), True),
        (Retry(then=Fallback({"team": "cards"})), True),
        (Escalate(meanwhile="wait"), True),
        (Fallback({"priority": "low"}), False),
        (Fallback(using=str), False),
        (Escalate(meanwhile=Triage(priority="low")), False),
        (Escalate(), False),
    ],
)
def test_lint_holds_fixed_substitutes_to_the_output_type(action, is_unfit):
    gate = Gate(typed(), {1: Accept(), 0: action}, on_error=action)
    assert [flaw.code for flaw in lint(gate)] == ["unfit-substitute"] * is_unfit
    assert lint(Gate(typed(kind=None), gate.policy)) == []


def test_lint_never_calls_the_judge_and_reads_the_calibration_set(write):
    rubric = judged(SCALE, calibration_set=write("d.jsonl", [{"output": "a", "human": {"c0": 1}}]))
    assert [flaw.code for flaw in lint(rubric)] == ["judge-sees-no-input"]
    assert rubric.judge.requests == []


def test_lint_exits_1_on_a_flaw(write, run):
    write("r.yaml", "criteria:\n  a: {weight: 1, check: no_pii}\npolicy: {1: accept, 0: escalate}")
    result = run("lint r.yaml --json")
    assert (result.exit_code, strict_json(result.stdout)["flaws"][0]["code"]) == (
        1,
        "accepts-blank",
    )


def test_the_starter_gates_lints_clean_and_is_never_overwritten(run):
    assert (run("init").exit_code, run("lint rubric.yaml").exit_code) == (0, 0)
    assert load_gate("rubric.yaml").decide("It ships on Friday.").action == "accept"
    Path("rubric.yaml").write_text("mine")
    assert (run("init").exit_code, Path("rubric.yaml").read_text()) == (2, "mine")


def test_schema_prints_the_rubric_files_schema(run):
    assert strict_json(run("schema").stdout) == json_schema()


WITHOUT_SCIPY = """
import sys
sys.modules["scipy"] = sys.modules["numpy"] = None
from click.testing import CliRunner
from rubricgate.cli import main
from rubricgate.files import load_gate
from rubricgate.store import Store

def run(line):
    result = CliRunner().invoke(main, line)
    print(result.exit_code, "rubricgate[stats]" in result.stderr)

run("init")
with Store("gate.db") as store:
    load_gate("rubric.yaml", store=store).decide("Hello.")
for line in sys.argv[1:]:
    run(line.replace("FILES", "rubric.yaml d.csv"))
"""


def test_only_the_statistics_need_the_extra(write):
    write("d.csv", "output\nHello.")
    base = ["score FILES", "check FILES --min-mean 1", "lint rubric.yaml", "schema"]
    base += ["report --store gate.db", "drift --store gate.db"]
    extra = ["compare FILES d.csv", "calibrate FILES", "tune FILES"]
    shown = subprocess.check_output([sys.executable, "-c", WITHOUT_SCIPY, *base, *extra], text=True)
    assert shown.splitlines() == ["0 False"] * 7 + ["2 True"] * 3


@pytest.mark.parametrize(
    ("check", "is_flawed"),
    [
        (r'{matches: "\bfree\b"}', True),
        (r'{not_: {matches: "\bfree"}}', True),
        (r"{matches: '\bfree\b'}", False),
        (r'{matches: "\\bfree"}', False),
    ],
)
def test_a_backspace_in_a_pattern(run, write, check, is_flawed):
    write("r.yaml", f"criteria:\n  free: {{weight: 1, check: {check}}}\n")
    assert ("backspace-in-pattern: 'free'" in run("lint r.yaml").stdout) == is_flawed


class Citation(BaseModel):
    doc: str


class Answer(BaseModel):
    citations: list[Citation]
    by_topic: dict[str, Citation]
    best: Citation | None


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("citations.*.doc", None),
        ("by_topic.*.doc", None),
        ("best?.doc", None),
        ("citations?.*?.doc?", None),
        ("citations.*.dok", "always fails; did you mean 'doc'"),
        ("citations.doc", "*.doc"),
        ("bset?.doc", "never checks that part; did you mean 'best'"),
        ("best?.dok", "did you mean 'doc'"),
        ("best.*", "Citation is not a list"),
    ],
)
def test_paths_are_held_to_the_output_type(field, message):
    rubric = Rubric([Criterion("a", 1, checks.not_blank(), field=field)], output_type=Answer)
    found = [flaw.message for flaw in lint(rubric) if flaw.code == "unknown-field"]
    assert [message in each for each in found] == ([True] if message else [])
