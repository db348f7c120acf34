"""Short runs of benchmarks/simulations.py."""

import pytest

from benchmarks import simulations


@pytest.mark.parametrize("shape", ["pass or fail", "five levels"])
def test_compare_rarely_calls_equal_variants_different_on_50_rows(shape):
    assert simulations.false_verdicts(shape, rows=50, runs=100) <= 0.05


@pytest.mark.parametrize("retries", [{}, {"attempts": 3}, {"attempts": 3, "gamed": True}], ids=str)
def test_tune_keeps_its_promise_and_mostly_finds_a_threshold(retries):
    broken, found = simulations.broken_promises(labels=150, runs=30, **retries)
    assert broken <= 1 - simulations.CONFIDENCE
    assert found > 0.5


def test_a_threshold_tuned_on_first_attempts_breaks_under_retries():
    assert simulations.broken_promises(150, 20, attempts=3, gamed=True, replay=False)[0] > 0.3


def test_drift_is_quiet_on_stable_streams():
    assert simulations.false_alarms("pass or fail", criteria=2, runs=40) <= 0.05


@pytest.mark.parametrize(("shape", "criteria"), [("pass or fail", 3), ("five levels", 1)])
def test_drift_catches_a_drop_of_a_tenth_within_300_calls(shape, criteria):
    assert simulations.median_delay(shape, criteria, runs=15) <= 300
