"""`calibrate` on good and bad labels, with vetoes, judges and policies."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from scipy import stats

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Retry,
    Review,
    Rubric,
    checks,
)
from rubricgate.analysis import calibrate
from rubricgate.store import Store
from tests.store.helpers import record_at

from .support import RUBRIC, RUBRIC_FILE, strict_json

LABELS = {
    "good": lambda good: {"good": good},
    "overall": lambda good: {"human": {"overall": int(good)}},
    "five points": lambda good: {"human": {"overall": 5 if good else 1}},
}
RULE = Criterion("rule", 0.5, checks.excludes("oops"))


@pytest.fixture(params=LABELS)
def label(request):
    return LABELS[request.param]


def rows(good, bad, label=LABELS["good"]):
    scored = [(score, True) for score in good] + [(score, False) for score in bad]
    return [{"quality": score, **label(is_good)} for score, is_good in scored]


def answers(label, good=100, bad=100):
    texts = [f"fine {n}" for n in range(good)] + [f"oops {n}" for n in range(bad)]
    return [{"output": text, **label("fine" in text)} for text in texts]


def beside_the_rule(level, weight=0.5):
    judged = Criterion("helpful", weight, Anchored({1: "No.", 5: "Yes."}))
    return Rubric(
        [RULE, judged], normalize=True, judge=lambda asked: {"helpful": (level(asked.output), "")}
    )


def at_random(text):
    return random.Random(text).randint(1, 5)


def test_a_few_bad_outputs_that_are_told_apart_perfectly_earn_trust(label):
    found = calibrate(RUBRIC, rows([0.8 + n / 1000 for n in range(190)], [0] * 10, label))
    assert (found.verdict, found.overall.verdict, found.auroc) == ("trusted", "trusted", 1)
    assert 0.85 < found.intervals["auroc"][0] < 0.95
    assert (found.precision, found.recall) == (None, None)


def test_the_auroc_is_that_of_the_mann_whitney_test():
    rng = random.Random(0)
    good, bad = ([round(rng.betavariate(a, 2), 1) for _ in range(50)] for a in (4, 2))
    expected = stats.mannwhitneyu(good, bad).statistic / 2500
    assert calibrate(RUBRIC, rows(good, bad)).auroc == pytest.approx(expected)


@pytest.mark.parametrize(("good", "bad"), [(29, 1), (1, 29), (100, 9), (40, 0)])
def test_too_few_of_a_kind_are_too_early(label, good, bad):
    found = calibrate(RUBRIC, rows([1] * good, [0] * bad, label))
    assert (found.verdict, "too early to say" in found.advice) == ("unclear", True)
    assert "[1.000, 1.000]" not in str(found)


def test_graded_labels_that_hardly_vary_are_too_early():
    marks = [1] * 38 + [0.5, 0]
    found = calibrate(RUBRIC, [{"quality": mark, "human": {"overall": mark}} for mark in marks])
    assert (found.verdict, "too early to say" in found.advice) == ("unclear", True)


@pytest.mark.parametrize("weight", [0.5, 0.1])
def test_a_random_judge_beside_a_good_rule_spoils_the_verdict(label, weight):
    found = calibrate(beside_the_rule(at_random, weight), answers(label))
    rule, judge = found.contributions.values()
    assert (found.verdict, rule.verdict, judge.verdict) == ("untrusted", "trusted", "untrusted")
    assert (rule.alone, judge.without, judge.alone) == (1, 1, pytest.approx(0.5, abs=0.1))
    assert "marks for helpful are not to be trusted" in found.advice
    assert "you can gate" not in found.advice


def test_so_does_one_that_disagrees_with_its_own_labels():
    rng = random.Random(1)
    data = [row | {"human": {"helpful": rng.randint(1, 5)}} for row in answers(LABELS["good"])]
    assert calibrate(beside_the_rule(at_random), data).verdict == "untrusted"


@pytest.mark.parametrize(
    "rubric",
    [
        beside_the_rule(at_random, weight=0),
        beside_the_rule(lambda text: 1 if text.startswith("oops 1") else 5),
    ],
    ids=["no weight", "catches one kind of fault"],
)
def test_a_harmless_or_narrow_judge_does_not(rubric):
    assert calibrate(rubric, answers(LABELS["good"])).verdict == "trusted"


@pytest.mark.parametrize(
    "label", [*LABELS.values(), lambda good: {"human": {"answers": 1, "private": int(good)}}]
)
def test_a_veto_counts_whatever_its_weight(label):
    private = Criterion("private", 0, checks.excludes("oops"), required=True)
    found = calibrate(Rubric([("answers", 1, checks.not_blank()), private]), answers(label, 50, 15))
    assert (found.verdict, found.auroc) == ("trusted", 1)
    assert found.contributions["private"].without == 0.5


def test_a_policy_that_ships_every_bad_answer_is_untrusted(write, run, label):
    write("d", rows([1] * 50, [0.95] * 50, label))
    for floor, verdict, recall in [(0.9, "untrusted", 0), (0.99, "trusted", 1)]:
        write("r.yaml", f"{RUBRIC_FILE}policy: {{{floor}: accept}}")
        result = run("calibrate r.yaml d --strict --json")
        found = strict_json(result.stdout)
        assert (found["verdict"], found["auroc"], found["recall"]) == (verdict, 1, recall)
        assert result.exit_code == (verdict != "trusted")


def test_so_is_one_that_refuses_most_good_answers():
    gate = Gate(RUBRIC, {0.9: Accept(), 0: Retry(1)})
    found = calibrate(gate, rows([1] * 22 + [0.8] * 78, [0] * 22))
    assert (found.verdict, found.precision, found.recall) == ("untrusted", 0.22, 1)
    assert "refuses 78 of 100 good outputs" in found.advice
    assert "78 of 100" in str(found).partition("\n\nThe policy")[0]


def test_a_policy_is_not_judged_on_graded_labels_alone():
    data = [{"quality": n / 40, "human": {"overall": n / 40}} for n in range(40)]
    found = calibrate(Gate(RUBRIC, {0.5: Accept()}), data)
    assert (found.verdict, found.recall) == ("trusted", None)
    assert "the policy was not judged" in found.warnings[0]


def test_fine_agreement_does_not_excuse_a_policy_that_ships_the_few_bad_answers():
    data = [{"quality": n / 40, "human": {"overall": n / 40}, "good": n > 4} for n in range(40)]
    assert calibrate(Gate(RUBRIC, {0.12: Accept()}), data).verdict == "trusted"
    found = calibrate(Gate(RUBRIC, {0: Accept()}), data)
    assert (found.verdict, "accepts 5 of 5 bad outputs" in found.advice) == ("unclear", True)


@pytest.fixture
def store():
    with Store("gate.db") as store:
        yield store


def review(gate, data):
    decisions = [gate.decide(row["output"]) for row in data]
    gate.store.flush()
    for decision, row in zip(decisions, data, strict=True):
        if decision.audited or decision.ticket:
            gate.store.resolve(decision.id, Review.approve() if row["good"] else Review.reject())


def test_rulings_alone_judge_the_recorded_gate(store):
    rubric = beside_the_rule(lambda text: 5, weight=0)
    gate = Gate(rubric, {1: Accept(), 0: Escalate()}, store=store, audit=1, lazy_judge=True)
    review(gate, answers(LABELS["good"], 30, 15))
    found = calibrate(store=store)
    assert (found.verdict, found.bad, found.recall, found.precision) == ("trusted", 15, 1, 1)
    assert calibrate(Gate(rubric, {0.5: Accept()}), store=store).bad == 15


def test_escalations_give_no_recall(store):
    gate = Gate(Rubric([RULE], normalize=True), {1: Accept(), 0: Escalate()}, store=store)
    review(gate, answers(LABELS["good"], 30, 15))
    found = calibrate(store=store)
    assert (found.verdict, found.precision, found.recall) == ("unclear", 1, None)


def test_the_live_revision_is_judged_and_not_the_last_reviewed(store):
    old = Gate(Rubric([RULE], normalize=True), {1: Accept()}, store=store, audit=1)
    new = Gate(beside_the_rule(at_random), {1: Accept()}, store=store, audit=1)
    waiting = old.decide("fine").id
    new.decide("fine")
    store.flush()
    store.resolve(waiting, Review.approve())
    with pytest.raises(ValueError, match=f"no review was made under .* {new.rubric.fingerprint}"):
        calibrate(store=store)
    assert calibrate(store=store, fingerprint=old.rubric.fingerprint).good == 1


def test_a_judge_that_never_varies_is_not_trusted():
    found = calibrate(beside_the_rule(lambda text: 5), answers(LABELS["good"]))
    assert (found.verdict, "same mark for helpful" in found.reasons[0]) == ("unclear", True)


def judged_by(level):
    judged = Criterion("helpful", 1, Anchored({1: "No.", 5: "Yes."}))
    return Rubric([judged], judge=lambda asked: {"helpful": (level(asked.output), "")})


def exactly(text):
    return 5 if "fine" in text else 1


def test_a_judge_that_fails_open_is_not_trusted(store):
    rubric = judged_by(lambda text: exactly(text) // (int(text[-1]) % 2))
    gate = Gate(rubric, {1: Accept()}, on_error=Accept(), store=store, audit=1)
    review(gate, answers(LABELS["good"], 40, 40))
    found = calibrate(store=store)
    assert (found.verdict, found.errors, found.complete) == ("untrusted", 40, True)
    assert (found.bad_accepted, found.bad_delivered, found.bad) == (20, 20, 40)
    assert "40 of 80 reviewed outputs could not be scored" in found.advice


def test_escalations_alone_earn_no_trust_and_give_no_stops(store):
    gate = Gate(judged_by(lambda text: int(text[-1])), {1: Accept(), 0: Escalate()}, store=store)
    for level in [1, 2, 3, 4] * 20:
        ticket = gate.decide(f"level {level}").ticket
        store.resolve(ticket.id, Review.reject(scores={"helpful": level}))
    found = calibrate(store=store)
    assert (found.criteria["helpful"].verdict, found.verdict, found.stops) == (
        "trusted",
        "unclear",
        {},
    )


def test_bad_answers_that_an_earlier_policy_delivered_are_shown(store):
    rubric = Rubric([RULE], normalize=True)
    review(Gate(rubric, {0: Accept()}, store=store, audit=1), answers(LABELS["good"], 20, 12))
    Gate(rubric, {1: Accept()}, store=store).decide("fine")
    found = calibrate(store=store)
    assert (found.bad_accepted, found.bad_delivered) == (0, 12)
    assert "callers got 12 bad outputs" in str(found)


@pytest.mark.parametrize(("lately", "verdict"), [(exactly, "trusted"), (at_random, "untrusted")])
def test_a_judge_that_went_wrong_last_week_is_noticed(store, lately, verdict):
    start, rubric = datetime(2026, 1, 1, tzinfo=UTC), judged_by(lambda text: int(text[-1]))
    gate = Gate(rubric, {0.5: Accept()}, store=Store("unused.db"), audit=1)
    for number in range(240):
        text = f"{'fine' if number % 3 else 'oops'} {number}"
        decision = gate.decide(f"{text} {(exactly if number < 212 else lately)(text)}")
        record_at(store, decision, gate, start + timedelta(hours=6 * number))
        store.resolve(decision.id, Review.approve() if number % 3 else Review.reject())
    gate.store.close()
    assert calibrate(store=store).verdict == verdict
    assert calibrate(store=store, until=start + timedelta(days=53)).verdict == "trusted"


def test_a_review_of_a_fallbacks_answer_is_no_label_for_the_draft(store):
    policy = {1: Accept(), 0: Fallback(using=lambda decision: "Made up.")}
    gate = Gate(Rubric([RULE], normalize=True), policy, store=store, audit=1)
    review(gate, answers(LABELS["good"], 3, 2))
    found = calibrate(store=store)
    assert (found.good, found.bad, found.bad_delivered) == (3, 0, 2)


@pytest.mark.parametrize("other", [{"stage": "input"}, {"name": "other"}])
def test_another_gate_with_an_unnamed_rubric_adds_no_reviews(other):
    with Store("gate.db") as store:
        own, rival = (
            Gate(
                Rubric([(name, 1, checks.not_blank())]), {1: Accept()}, store=store, audit=1, **more
            )
            for name, more in (("own", {}), ("rival", other))
        )
        for gate in (own, own, rival):
            store.resolve(gate.decide("text").id, Review.approve())
        revised = Rubric([("own", 1, checks.no_pii())])
        assert [calibrate(each, store=store).good for each in (own, revised)] == [2, 2]
