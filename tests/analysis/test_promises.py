"""Short runs of the simulations in benchmarks/."""

import pytest

from benchmarks import simulate_drift, simulate_labels, simulate_risk, simulations
from rubricgate.analysis._risk import lowest_bound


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


def test_a_pass_mark_keeps_its_promise_only_if_a_conversation_counts_once():
    broken, found = simulations.too_strict_marks(50, longest=12, runs=100)
    assert (broken <= 0.1, found) == (True, 1)
    assert simulations.too_strict_marks(50, longest=12, runs=50, clustered=False)[0] > 0.15


def test_drift_is_quiet_on_stable_streams():
    assert simulate_drift.false_alarms("pass or fail", criteria=2, runs=40) <= 0.05


@pytest.mark.parametrize(("shape", "criteria"), [("pass or fail", 3), ("five levels", 1)])
def test_drift_catches_a_drop_of_a_tenth_within_300_calls(shape, criteria):
    assert simulate_drift.median_delay(shape, criteria, runs=15) <= 300


def test_drift_reports_the_latest_change_and_lets_a_blip_go():
    found = simulate_drift.blip_then_fault(runs=10)
    assert (found.still_alarming <= 0.1, found.caught, found.onset_error <= 2) == (True, 1, True)


@pytest.mark.parametrize("skipping", [0, 0.5])
def test_risk_holds_at_every_look(skipping):
    assert simulate_risk.ever_too_low(0.05, runs=2000, reviews=500, skipping=skipping) <= 0.05


def test_a_bound_for_a_fixed_sample_would_not():
    assert simulate_risk.fixed_sample_ever_too_low(0.05, runs=2000, reviews=500) > 0.1


def test_risk_certifies_a_rate_of_1_percent_under_5_within_300_reviews():
    assert simulate_risk.reviews_to_certify(0.01, 0.05, runs=2000, reviews=500) <= 300


def test_the_simulations_shortcut_agrees_with_the_bound_that_users_get():
    most = simulate_risk.most_bad(0.05, 500)
    for size in (84, 200, 500):
        labels = [False] * most[size - 1] + [True] * (size - most[size - 1])
        assert lowest_bound(labels, 0.95)[0] <= 0.05 < lowest_bound([False, *labels[:-1]], 0.95)[0]


def test_calibrate_seldom_trusts_a_weak_score_or_a_random_judge():
    assert simulate_labels.verdicts(0.7, good=170, bad=30, runs=40)["trusted"] <= 0.05
    assert simulate_labels.with_a_judge(follows=False, runs=20)["trusted"] <= 0.05
