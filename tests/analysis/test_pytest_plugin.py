import os
import subprocess
import sys
from pathlib import Path

import pytest

from rubricgate import Criterion, Rubric, checks
from rubricgate.testing import assert_quality, assert_score

from .support import RUBRIC, rated

SUITE = """
import os, sys

def test_the_plugin_imports_nothing_until_used():
    assert "rubricgate" not in sys.modules

def test_replies(assert_quality):
    from rubricgate import Rubric, checks

    rubric = Rubric([("brief", 1, checks.word_count(max=2))])
    assert_quality(rubric, ["Yes.", os.environ["REPLY"]], baseline="base.jsonl", min_mean=0.6)
"""


def run_suite(reply, *flags):
    command = [sys.executable, "-m", "pytest", "-p", "_rubricgate_pytest", *flags]
    environment = os.environ | {"REPLY": reply, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def test_the_fixture_saves_a_baseline_and_then_holds_a_suite_to_it(write):
    write("test_suite.py", SUITE)
    saved = run_suite("No.", "--rubricgate-save-baselines")
    assert "test_replies: Saved 2 rows to base.jsonl." in saved
    assert "2 passed" in saved
    baseline = Path("base.jsonl").read_text()
    failed = run_suite("Not this time.")
    assert "1 failed, 1 passed" in failed
    assert "the mean fell by 0.5" in failed
    assert "1 failed" in run_suite("Not this time.", "--rubricgate-save-baselines")
    assert Path("base.jsonl").read_text() == baseline


def test_installing_the_package_installs_the_plugin(assert_quality):
    assert assert_quality(RUBRIC, rated(0.9), min_mean=0.8).mean == 0.9


@pytest.mark.parametrize(
    ("scores", "message"),
    [([0.5], r"below 0.8(?s:.*)quality +1.00 +0.500"), ([], "no rows"), ([1, None], "1 of 2 rows")],
)
def test_assert_quality_fails_with_the_table(scores, message):
    with pytest.raises(AssertionError, match=message):
        assert_quality(RUBRIC, rated(*scores), min_mean=0.8)


@pytest.mark.parametrize(
    ("output", "message"),
    [("one two three", "below 0.5\nFAIL +brief"), ("", "required"), (7, "could not be scored")],
)
def test_assert_score_fails_with_the_table(output, message):
    said = Criterion("said", 0, checks.not_blank(), required=True)
    rubric = Rubric([("brief", 1, checks.word_count(max=2)), said])
    assert assert_score(rubric, "one").score == 1
    with pytest.raises(AssertionError, match=message):
        assert_score(rubric, output, at_least=0.5)
