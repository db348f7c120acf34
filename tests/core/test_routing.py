import time

import pytest
import tenacity

from rubricgate import (
    Accept,
    Anchored,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Retry,
    Rubric,
    RubricError,
)
from rubricgate.testing import ScriptedAgent

from .helpers import RUBRIC, scoring

POLICY = {0.8: Accept(), 0.5: Fallback("spare")}


def run(policy, *outputs, **options):
    return Gate(RUBRIC, policy, **options).run(ScriptedAgent(*outputs))


@pytest.mark.parametrize(
    ("score", "action"),
    [(1, "accept"), (0.8, "accept"), (0.79, "fallback"), (0.5, "fallback"), (0.49, "reject")],
)
def test_a_score_takes_the_highest_floor_that_it_reaches(score, action):
    assert run(POLICY, scoring(score)).action == action


def test_a_third_meets_a_floor_of_a_third():
    rubric = Rubric([(n, 1, lambda o, c, n=n: n == "a") for n in "abc"], normalize=True)
    assert Gate(rubric, {1 / 3: Accept()}).decide("x").action == "accept"


@pytest.mark.parametrize("value", ["", None, 0])
def test_zeros_and_empty_values_are_honoured(value):
    assert run({0: Accept()}, scoring(0)).action == "accept"
    decision = run({1: Accept(), 0: Retry(0, then=Fallback(value))}, scoring(0))
    assert (len(decision.attempts), decision.unwrap()) == (1, value)


def test_the_best_attempt_is_offered_and_not_the_last():
    outputs = scoring(0.7), scoring(1, safe=False), scoring(0.1)
    decision = run({0.8: Accept(), 0: Retry(2)}, *outputs)
    assert (decision.action, decision.output, decision.score) == ("reject", None, 0.7)
    assert [attempt.output for attempt in decision.attempts] == list(outputs)


def test_best_of_n_returns_the_earliest_of_the_best():
    outputs = scoring(0.2), scoring(0.6), scoring(0.6)
    assert run({1: Accept(), 0: Retry(2, then=Accept())}, *outputs).output is outputs[1]


def test_a_worse_retry_does_not_drop_the_call_into_a_lower_band():
    decision = run({0.9: Accept(), 0.5: Retry(2, then=Fallback("x"))}, scoring(0.6), scoring(0))
    assert (decision.action, len(decision.attempts)) == ("fallback", 3)


@pytest.mark.parametrize("action", [Accept(), Retry(1, then=Accept())])
@pytest.mark.parametrize("safe", [False, "boom"])
def test_no_policy_accepts_past_a_required_criterion(action, safe):
    assert run({0: action}, scoring(1, safe=safe), on_error=action).action == "reject"


def test_a_veto_acts_as_a_score_of_zero():
    assert run({0.5: Accept(), 0: Fallback("low")}, scoring(1, safe=False)).output == "low"


def test_on_fail_goes_first_and_in_its_own_order():
    on_fail = {"watched": Fallback("first"), "minor": Fallback("second")}
    output = {"main": "boom", "minor": False, "watched": False}
    assert run(POLICY, output, on_fail=on_fail).output == "first"


def test_an_attempt_caught_by_on_fail_is_never_the_best():
    outputs = scoring(1, watched=False), scoring(0.6)
    policy = {1: Accept(), 0: Retry(1, then=Accept())}
    assert run(policy, *outputs, on_fail={"watched": Retry(1)}).output is outputs[1]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"minor": "boom"}, "accept"),
        ({"main": 0, "minor": "boom"}, "reject"),
        ({"main": 0.9, "minor": "boom"}, "on_error"),
        ({"safe": "boom"}, "on_error"),
        ({"watched": "boom"}, "on_error"),
    ],
)
def test_on_error_acts_only_where_the_error_matters(output, expected):
    decision = run(POLICY, output, on_error=Fallback("on_error"), on_fail={"watched": Reject()})
    assert (decision.output if decision.action == "fallback" else decision.action) == expected


def test_equal_actions_in_neighbouring_bands_leave_no_doubt():
    assert run({0.9: Fallback("x"), 0: Fallback("x")}, {"main": "boom"}).output == "x"


@pytest.mark.parametrize("on_error", [Accept(), Retry(1, then=Accept())])
def test_failing_open_stops_at_the_ceiling(on_error):
    policy = {0.9: Accept(), 0.5: Fallback("spare")}
    assert run(policy, {"main": "boom"}, on_error=on_error).action == "accept"
    assert run(policy, {"main": "boom", "minor": 0}, on_error=on_error).action == "fallback"


def test_one_counter_serves_every_retry():
    policy = {0.9: Accept(), 0.5: Retry(2, then=Fallback("mid")), 0: Retry(5)}
    decision = run(policy, scoring(0), scoring(0), scoring(0.6))
    assert (decision.output, len(decision.attempts)) == ("mid", 3)


def test_a_listed_exception_is_one_failed_attempt():
    policy = {0.8: Accept(), 0: Retry(3, on=ValueError)}
    decision = run(policy, scoring(0.1), ValueError("{oops"), scoring(1))
    assert decision.action == "accept"
    assert [attempt.error for attempt in decision.attempts] == [None, "ValueError", None]


def test_any_other_exception_propagates_at_once():
    agent = ScriptedAgent(KeyError("x"), scoring(1))
    with pytest.raises(KeyError):
        Gate(RUBRIC, {0.8: Accept(), 0: Retry(on=(ValueError,))}).run(agent)
    assert agent.calls == 1


def test_with_no_output_at_all_a_fallback_applies_or_the_exception_is_raised():
    assert run({0: Retry(on=ValueError, then=Fallback("x"))}, ValueError()).output == "x"
    for then in (Accept(), Reject(), Escalate(print)):
        with pytest.raises(ValueError, match="down"):
            run({0: Retry(on=ValueError, then=then)}, ValueError("down"))


def test_an_earlier_output_outlives_later_exceptions():
    policy = {1: Accept(), 0: Retry(on=ValueError, then=Accept())}
    assert run(policy, scoring(0.5), ValueError()).output == scoring(0.5)


@pytest.mark.parametrize(
    ("wait", "pauses"), [(2, [2, 2, 2]), (tenacity.wait_exponential(), [1, 2, 4]), (None, [])]
)
def test_waits_are_seconds_or_a_tenacity_strategy(wait, pauses, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    run({1: Accept(), 0: Retry(3, wait=wait)}, scoring(0))
    assert slept == pauses


def test_no_retry_starts_after_within():
    decision = run({1: Accept(), 0: Retry(9, wait=60, within=30, then=Fallback("x"))}, scoring(0))
    assert (decision.output, len(decision.attempts)) == ("x", 1)


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (lambda: Gate(RUBRIC, {}), "for example"),
        (lambda: Gate(RUBRIC, {80: Accept()}), "write 0.8"),
        (lambda: Gate(RUBRIC, {-0.1: Accept()}), "from 0 to 1"),
        (lambda: Gate(RUBRIC, {0.8: Accept}), "parentheses"),
        (lambda: Gate(RUBRIC, {0.8: "accept"}), r"Accept\(\)"),
        (lambda: Gate(RUBRIC, POLICY, on_fail={"save": Reject()}), "did you mean 'safe'"),
        (lambda: Gate(RUBRIC, POLICY, on_fail={"safe": Retry(then=Accept())}), "leave it out"),
        (lambda: Gate(RUBRIC, POLICY, audit=2), "write 0.02"),
        (lambda: Gate(RUBRIC, POLICY, audit=0.1), "store="),
        (lambda: Gate(RUBRIC, POLICY, store="gate.db"), r"Store\("),
        (lambda: Gate(RUBRIC, POLICY, hooks=print), r"hooks=\[hook\]"),
        (lambda: Gate(Rubric([("a", 1, True)]), POLICY), "fixed bool"),
        (lambda: Gate(Rubric([("a", 1, Anchored({0: "No.", 1: "Yes."}))]), POLICY), "no judge"),
        (lambda: Gate(RUBRIC, {0: Escalate()}).run(pytest.fail), "to=handler"),
        (lambda: Retry(-1), "0 or more"),
        (lambda: Retry(then=Retry()), "raise `retries`"),
        (lambda: Retry(on=(KeyboardInterrupt,)), "Exception types"),
        (lambda: Fallback(), "either"),
        (lambda: Fallback(print), "using="),
        (lambda: Escalate(timeout=-1), "seconds"),
    ],
)
def test_a_mistake_fails_before_any_call_and_names_the_remedy(build, remedy):
    with pytest.raises(RubricError, match=remedy):
        build()
