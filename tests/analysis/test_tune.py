import json
import random
from pathlib import Path

import pytest

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Retry,
    Rubric,
    analysis,
    checks,
)
from rubricgate.analysis import tune

from .support import RUBRIC, RUBRIC_FILE, strict_json

RETRYING = Gate(RUBRIC, {0.9: Accept(), 0: Retry(1)})


def sample(*groups):
    """Each group is a score, and how many good and bad outputs have it."""
    return [
        {"quality": score, "good": number < good}
        for score, good, bad in groups
        for number in range(good + bad)
    ]


def episodes(*groups):
    """Each group is a count, and the (score, good) of each attempt."""
    calls = [attempts for count, *attempts in groups for _ in range(count)]
    return [
        {"episode": episode, "attempt": number, "quality": score, "good": good}
        for episode, attempts in enumerate(calls)
        for number, (score, good) in enumerate(attempts, 1)
    ]


def test_it_finds_the_lowest_threshold_that_keeps_the_promise(write, run):
    write("d", sample((0.9, 60, 0), (0.7, 19, 1), (0.4, 5, 15)))
    command = f"tune {write('r.yaml', RUBRIC_FILE)} d --risk 0.1 --confidence 0.9"
    found = strict_json(run(f"{command} --json").stdout)
    assert (found["threshold"], found["acceptance"], found["bad"]) == (0.7, 0.8, 1)
    assert found["risk_bound"] < 0.1
    assert (run(command).exit_code, run(f"{command} --risk 0.01").exit_code) == (0, 1)


@pytest.mark.parametrize(
    ("risk", "confidence", "bad", "needed"),
    [(0.1, 0.9, 0, 22), (0.1, 0.95, 1, 46), (0.05, 0.9, 2, 105), (0.01, 0.95, 0, 299)],
)
def test_the_binomial_bound_is_exact(risk, confidence, bad, needed):
    def tuned(count):
        return tune(RUBRIC, sample((1, count - bad, bad)), risk=risk, confidence=confidence)

    assert (tuned(needed).threshold, tuned(needed - 1).threshold) == (1, None)


def test_it_says_how_many_labels_are_missing():
    found = tune(RUBRIC, sample((1, 10, 0), (0, 0, 10)))
    assert (found.threshold, found.labels_missing) == (None, 24)
    assert "label about 24 more" in found.reason


def test_more_labels_are_not_asked_for_when_too_many_are_bad():
    found = tune(RUBRIC, sample((1, 70, 30)))
    assert (found.threshold, found.labels_missing) == (None, None)
    assert "30 of 100 accepted outputs are bad" in found.reason


def test_the_search_stops_at_its_first_failure():
    groups = (1, 100, 0), (0.8, 0, 9), (0.5, 90, 0)
    assert tune(RUBRIC, sample(*groups)).threshold == 1


def test_the_start_can_be_moved_for_a_rubric_that_is_safe_only_at_the_top():
    rows = sample((1, 40, 0), (0.5, 30, 30))
    assert [tune(RUBRIC, rows, min_acceptance=s).threshold for s in (0.5, 0.3)] == [None, 1]


def test_unlabelled_rows_count_only_towards_acceptance():
    found = tune(RUBRIC, [*sample((1, 30, 0)), *[{"quality": 1}] * 50, *[{"quality": 0.2}] * 20])
    assert (found.labels, found.accepted) == (30, 30)


def test_vetoed_and_on_fail_outputs_are_never_accepted():
    criteria = [
        ("quality", 1, checks.from_context("quality")),
        Criterion("safe", 0, checks.from_context("safe"), required=True),
        ("kind", 0, checks.from_context("polite")),
    ]
    gate = Gate(Rubric(criteria), {0.5: Accept()}, on_fail={"kind": Escalate(to=print)})
    marks = [(1, 1, True)] * 30 + [(0, 1, False)] * 5 + [(1, 0, False)] * 5
    found = tune(gate, [{"quality": 1, "safe": s, "polite": p, "good": g} for s, p, g in marks])
    assert (found.threshold, found.acceptance, found.bad) == (1, 0.75, 0)


def test_escalations_are_no_sample(write, run):
    escalated = [row | {"review_kind": "escalation"} for row in sample((1, 100, 0))]
    result = run(f"tune {write('r.yaml', RUBRIC_FILE)} {write('d', escalated)} --json")
    found = strict_json(result.stdout)
    assert (result.exit_code, found["threshold"]) == (2, None)
    assert "all on escalations" in found["reason"]
    assert tune(RUBRIC, escalated + sample((1, 5, 0))).labels == 5


def test_a_policy_that_retries_cannot_be_certified_on_single_outputs(write, run):
    write("r.yaml", RUBRIC_FILE + "policy: {0.9: accept, 0: {retry: 2}}")
    write("d", sample((1, 100, 0)))
    refusal = run("tune r.yaml d").stdout
    assert "Cannot certify: the policy retries" in refusal
    assert "the rubric without its policy can be tuned on single outputs" in refusal
    assert run(f"tune {write('plain.yaml', RUBRIC_FILE)} d").exit_code == 0


def test_replay_sees_bad_outputs_that_slip_through_on_a_retry():
    rows = episodes((70, (0.9, True), (0.9, True)), (30, (0.2, False), (0.9, False)))
    assert tune(RUBRIC, rows).threshold == 0.9
    found = tune(RETRYING, rows[::-1])
    assert (found.threshold, found.accepted, found.bad) == (None, 100, 30)


def test_best_of_n_counts_what_it_lets_through():
    rows = episodes((70, (0.9, True)), (30, (0.2, False), (0.1, False)))
    assert tune(RETRYING, rows).threshold == 0.9
    assert tune(Gate(RUBRIC, {0.9: Accept(), 0: Retry(1, then=Accept())}), rows).threshold is None


def test_only_thresholds_that_the_recording_can_replay_are_tried():
    rows = episodes((60, (1, True)), (30, (0.8, True)), (10, (0.1, False), (0.8, True)))
    found = tune(RETRYING, rows)
    assert (found.threshold, found.acceptance) == (0.8, 1)


def test_an_accepted_attempt_with_no_label_counts_as_bad():
    found = tune(RETRYING, episodes((30, (0.9, True)), (10, (0.1, False), (0.9, None))))
    assert (found.threshold, found.bad) == (None, 10)
    assert "counts as bad" in found.warnings[0]


@pytest.mark.parametrize("rows", [[], [{"quality": 1}], sample((1, 99, 0), (None, 1, 0))])
def test_no_rows_no_labels_and_errors_certify_nothing(rows):
    found = tune(RUBRIC, rows)
    assert (found.threshold, found.usable) == (None, False)


def test_it_prefers_a_threshold_that_costs_nothing_and_shows_the_trade_off():
    found = tune(RUBRIC, sample(*((n / 100, 10, 0) for n in range(80, 99)), (0, 0, 10)))
    assert (found.threshold, found.lowest_threshold, found.bad) == (0.8, 0, 0)
    assert [(r.threshold, r.good, r.bad) for r in found.trade_off] == [(0.8, 190, 0), (0, 190, 10)]
    assert "adds 10 bad outputs and no good one" in str(found)


def test_the_trade_off_has_stricter_thresholds_and_the_first_to_fail():
    found = tune(RUBRIC, sample((0.9, 60, 0), (0.7, 19, 1), (0.4, 5, 15), (0.1, 0, 5)))
    assert [(r.threshold, r.bad, r.certified) for r in found.trade_off] == [
        (0.9, 0, True),
        (0.7, 1, True),
        (0.4, 16, False),
    ]


def chained(then, using=str):
    return Gate(RUBRIC, {0.9: Accept(), 0: Fallback(using=using, then=then)})


def with_fallback(*groups):
    return [row | {"from_fallback": row["attempt"] == 2} for row in episodes(*groups)]


def test_what_a_fallback_lets_through_counts():
    easy = (70, (0.9, True), (0.9, True))
    found = tune(chained(Escalate()), with_fallback(easy, (30, (0.2, False), (0.9, False))))
    assert (found.threshold, found.accepted, found.bad) == (None, 100, 30)
    rows = with_fallback(easy, (20, (0.2, False), (0.9, True)), (10, (0.2, False), (0.5, False)))
    found = tune(chained(Escalate()), rows)
    assert (found.threshold, found.acceptance, found.bad) == (0.9, 0.9, 0)
    assert tune(chained(then=None), rows).bad == 10  # With no `then`, any score is delivered.


def test_fallback_rows_are_read_from_a_table(write):
    lines = [f"{n},1,0.2,false,\n{n},2,0.9,true,TRUE\n" for n in range(30)]
    write("d.csv", "episode,attempt,quality,good,from_fallback\n" + "".join(lines))
    assert tune(chained(Escalate()), "d.csv").threshold == 0.9


@pytest.mark.parametrize("rows", [sample((1, 99, 0), (0, 0, 1)), episodes((99, (1, True)))])
def test_a_chain_that_was_not_recorded_is_refused(rows):
    found = tune(chained(Escalate()), rows)
    assert (found.usable, "from_fallback" in found.reason) == (False, True)
    assert "does not cover them" in tune(chained(then=None), rows).warnings[0]


def test_rival_fallbacks_are_refused():
    weak, strong = (Fallback(using=using, then=Escalate()) for using in (str, repr))
    gate = Gate(RUBRIC, {0.9: Accept(), 0.5: weak, 0: strong})
    assert "which one answered" in tune(gate, with_fallback((50, (0.6, True), (1, True)))).reason


def test_replay_lets_through_what_the_live_gate_does():
    rng = random.Random(0)
    calls = [[rng.choice([0.1, 0.5, 0.9]) for _ in range(3)] for _ in range(60)]

    def policy(strong):
        return {
            0.9: Accept(),
            0: Retry(1, feedback=False, then=Fallback(using=strong, then=Reject())),
        }

    rubric = Rubric([("quality", 1, lambda output, context: output)])
    live = [
        Gate(rubric, policy(lambda decision, last=last: last)).run(next, iter(own)).delivered
        for *own, last in calls
    ]
    rows = [
        {"episode": n, "output": score, "good": score == 0.9, "from_fallback": number == 2}
        for n, call in enumerate(calls)
        for number, score in enumerate(call)
    ]
    found = tune(Gate(rubric, policy(str)), rows)
    assert (found.threshold, found.accepted) == (0.9, sum(live))


def test_a_chain_is_tuned_on_what_run_records(write):
    rubric = Rubric([("right", 1, checks.equals("right"))])
    strong = Fallback(using=lambda decision: "right", then=Reject())
    gate = Gate(rubric, {1: Accept(), 0: Retry(1, feedback=False, then=strong)})
    inputs = [{"number": number} for number in range(30)]
    analysis.run(
        gate, inputs, lambda number: "right" if number % 2 else "wrong", "d.jsonl", attempts=True
    )
    rows = map(json.loads, Path("d.jsonl").read_bytes().splitlines())
    found = tune(
        gate, write("labelled", [row | {"good": row["output"] == "right"} for row in rows])
    )
    assert (found.threshold, found.acceptance, found.accepted, found.bad) == (1, 1, 30, 0)
