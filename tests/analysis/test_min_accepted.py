"""`check` with a gate: what its policy would do with the rows."""

import json

import pytest

from rubricgate import Accept, Criterion, Escalate, Gate, Reject, Retry, Rubric, analysis, checks
from rubricgate.testing import assert_quality

from .support import RUBRIC, RUBRIC_FILE, rated

ROWS = rated(1, 1, 0.8, 0.2)


def test_check_says_what_share_the_gate_would_hold_back(run, write):
    write("r.yaml", RUBRIC_FILE + "policy: {0.9: accept, 0: reject}\n"), write("d.jsonl", ROWS)
    result = run("check r.yaml d.jsonl --min-mean 0.7")
    assert result.exit_code == 0
    assert "the gate would accept 50%, reject 50%" in result.stdout
    assert "would not accept 50% of them" in result.stdout


@pytest.mark.parametrize(("share", "code"), [(0.5, 0), (0.51, 1), (50, 2)])
def test_min_accepted(run, write, share, code):
    write("r.yaml", RUBRIC_FILE + "policy: {0.9: accept, 0: reject}\n"), write("d.jsonl", ROWS)
    result = run(f"check r.yaml d.jsonl --min-accepted {share} --json")
    assert result.exit_code == code
    assert code == 2 or json.loads(result.stdout)["actions"]["accept"] == 0.5


def test_no_action_is_run_and_a_retry_is_not_an_acceptance():
    tickets = []
    gate = Gate(RUBRIC, {0.9: Accept(), 0.5: Retry(1, then=Accept()), 0: Escalate(tickets.append)})
    actions = analysis.check(gate, ROWS, min_accepted=0.5).actions
    assert actions == {"accept": 0.5, "retry": 0.25, "fallback": 0, "escalate": 0.25, "reject": 0}
    assert tickets == []


def test_a_veto_counts_against_the_share_and_still_fails_any_other_bar():
    gate = Gate(Rubric([Criterion("says", 1, checks.not_blank(), required=True)]), {1: Accept()})
    rows = ["a", "b", "c", " "]
    assert assert_quality(gate, rows, min_accepted=0.75).vetoes == 1
    assert not analysis.check(gate, rows, min_accepted=0.75, min_mean=0.1)


def test_a_row_that_cannot_be_scored_never_passes():
    result = analysis.check(Gate(RUBRIC, {0.9: Accept()}), [*ROWS, {"id": "x"}], min_accepted=0.1)
    assert (result.passed, result.complete) == (False, False)


def test_min_accepted_needs_a_policy():
    with pytest.raises(ValueError, match="needs a policy"):
        analysis.check(RUBRIC, ROWS, min_accepted=0.5)
    assert analysis.check(RUBRIC, ROWS, min_mean=0.5).actions is None


def test_score_and_compare_take_a_gate():
    gate = Gate(RUBRIC, {0.9: Accept()})
    assert [row.result.score for row in analysis.score(gate, ROWS)] == [1, 1, 0.8, 0.2]
    assert analysis.compare(gate, ROWS, ROWS).difference == 0


def test_tables_line_up_with_wide_characters():
    rubric = Rubric([(name, 0.5, checks.not_blank()) for name in ("丁寧さです", "abcdefghij")])
    lines = str(analysis.check(rubric, ["a"], min_mean=0)).splitlines()
    assert lines[1].replace("丁寧さです", "abcdefghij") == lines[2]


def test_a_share_is_never_rounded_to_none_or_all():
    gate = Gate(RUBRIC, {1: Accept(), 0: Reject()})
    result = analysis.check(gate, rated(0, *[1] * 2500), min_accepted=0.5)
    assert "accept >99.9%, reject <0.1%" in str(result)


def test_the_advice_names_a_failed_criterion_that_has_no_weight():
    rubric = Rubric([("any", 1, lambda *_: True), ("quality", 0, checks.from_context("quality"))])
    gate = Gate(rubric, {0: Accept()}, on_fail={"quality": Reject()})
    rows = [{"output": "a", "quality": 0}]
    assert analysis.check(gate, rows, min_accepted=1).advice.endswith("look first at quality.")
