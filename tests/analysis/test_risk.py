import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from rubricgate import Accept, Escalate, Fallback, Gate, Retry, Review, Rubric, capture, checks
from rubricgate.analysis import risk
from rubricgate.analysis._risk import lowest_bound
from rubricgate.store import Store
from tests.postgres import Postgres

from .support import RUBRIC, strict_json

REVIEWS = {"+": Review.approve(), "-": Review.reject(), "e": Review.edit("better")}
POLICY = {0.5: Accept(), 0: Escalate()}


@pytest.fixture
def store():
    with Store("gate.db") as store:
        yield store


def gate_on(store, rubric=RUBRIC, policy=POLICY, **options):
    return Gate(rubric, policy, **{"name": "g", "store": store, "audit": 1} | options)


def serve(gate, reviews, quality=1):
    """One call for each character: approved (+), rejected (-), edited (e) or left open (.)."""
    ids = [gate.decide("text", {"quality": quality}).id for _ in reviews]
    gate.store.flush()
    for id, review in zip(ids, reviews, strict=True):
        if review in REVIEWS:
            gate.store.resolve(id, REVIEWS[review])
    return ids


def test_the_promised_number_of_clean_reviews_certifies(store, run):
    gate = gate_on(store)
    serve(gate, "+" * 20 + "-")
    command = "risk --store gate.db --gate g --max 0.1 --confidence 0.9"
    short = run(f"{command} --json")
    found = strict_json(short.stdout)
    assert (short.exit_code, found["certified"], found["reviewed"], found["bad"]) == (
        1,
        False,
        21,
        1,
    )
    assert f"It would take {found['reviews_needed']} more clean reviews" in run(command).stdout
    serve(gate, "+" * (found["reviews_needed"] - 1))
    assert risk(store, max=0.1, confidence=0.9).upper > 0.1
    assert run(command).exit_code == 1
    serve(gate, "+")
    assert risk(store, max=0.1, confidence=0.9).upper <= 0.1
    assert run(command).exit_code == 0


def assert_counts(store):
    gate = gate_on(store)
    serve(gate, "++-e+.+..")
    serve(gate, "--+", quality=0)  # Escalated, and so not let through.
    found = risk(store, "g")
    assert (found.reviewed, found.unreviewed, found.bad, found.rate) == (6, 3, 2, 0.333333333)
    assert (found.certified, found.rate < found.upper < 1) == (None, True)


def test_only_what_was_let_through_counts_and_an_edit_is_bad(store):
    assert_counts(store)


def test_postgres_gives_the_same_counts():
    with Postgres.running() as server, Store(server.new_database()) as store:
        assert_counts(store)


def test_skipping_the_bad_answers_certifies_nothing(store):
    ids = serve(gate_on(store), "++++." * 30)
    found = risk(store, max=0.05)
    assert (found.bad, found.unreviewed, found.certified) == (0, 30, False)
    assert found.upper > 0.2
    assert "skipped" in found.warnings[0]
    for id in ids[4::5][: found.reviews_needed]:
        assert not risk(store, max=0.05).certified
        store.resolve(id, Review.approve())
    assert risk(store, max=0.05).certified


def test_a_backlog_costs_nothing_but_cannot_hide_a_bad_answer(store):
    ids = serve(gate_on(store), "+" * 90 + "." * 40 + "+")
    found = risk(store, max=0.05)
    assert (found.certified, found.skipped, found.unreviewed) == (True, 0, 40)
    store.resolve(ids[-2], Review.reject())
    found = risk(store, max=0.05)
    assert (found.certified, found.skipped) == (False, 39)


def test_bad_reviews_take_a_certificate_back(store):
    gate = gate_on(store)
    serve(gate, "+" * 90)
    assert risk(store, max=0.05).certified
    serve(gate, "-" * 10)
    assert "10% were bad so far" in risk(store, max=0.05).advice


@pytest.mark.parametrize(
    "change",
    [
        {"rubric": Rubric([("quality", 1, checks.from_context("quality", (0, 2)))])},
        {"rubric": Rubric(RUBRIC.criteria, version=2)},
        {"policy": {0.4: Accept(), 0: Escalate()}},
        {"policy": {0.5: Accept(), 0: Retry(1)}},
    ],
)
def test_another_rubric_or_policy_starts_a_new_count(store, change):
    first = gate_on(store)
    serve(first, "+++")
    serve(gate_on(store, **change), "+")
    assert (risk(store, "g").reviewed, risk(store, first).reviewed) == (1, 3)
    assert "left out 3 audits" in risk(store).warnings[0]


def test_another_audit_rate_does_not(store):
    serve(gate_on(store), "+++")
    for audit in (0, 1, 0):
        gate_on(store, audit=audit).decide("text", {"quality": 1})
    found = risk(store)
    assert (found.reviewed, "draws no audits" in found.warnings[0]) == (3, True)


def test_since_starts_a_new_count(store):
    gate = gate_on(store)
    serve(gate, "--")
    mended = datetime.now(UTC)
    serve(gate, "+")
    assert (risk(store).bad, risk(store, since=mended).bad) == (2, 0)


def test_a_fixed_fallback_is_no_answer_of_the_models(store):
    serve(gate_on(store, policy={0.5: Accept(), 0: Fallback("Sorry.")}), "--", quality=0)
    assert risk(store).reviewed == 0


def test_no_reviews_prove_nothing(store, run):
    serve(gate_on(store), "..")
    result = run("risk --store gate.db --json")
    found = strict_json(result.stdout)
    assert (result.exit_code, found["rate"], found["upper"]) == (1, None, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "several gates"),
        ("--gate gg", "no gate 'gg'"),
        ("--gate g --max 5", "max"),
        ("--gate g --max 0", "max"),
        ("--gate g --confidence 1", "confidence"),
    ],
)
def test_mistakes_are_named(store, run, arguments, message):
    serve(gate_on(store), "+")
    serve(gate_on(store, name="other"), "+")
    result = run(f"risk --store gate.db {arguments}")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_deployment_is_chosen_by_name_and_not_by_the_last_call(store, run):
    serve(gate_on(store), "+++")
    serve(gate_on(store, shadow=True), "+")
    serve(gate_on(store, stage="input"), "++")
    found = [risk(store), risk(store, mode="shadow"), risk(store, stage="input")]
    assert [(each.reviewed, each.mode, each.subject) for each in found] == [
        (3, "live", "answers"),
        (1, "shadow", "answers"),
        (2, "live", "user messages"),
    ]
    assert "only of g, g (shadow), g (input)" in run("risk --store gate.db --mode replayed").stderr


def test_the_bound_comes_with_one_on_the_good_answers_that_are_stopped(store):
    gate = gate_on(store)
    for _ in range(10):
        serve(gate, "+" * 9)
        serve(gate, "+-", quality=0)
    found = risk(store)
    assert found.stopped_upper == lowest_bound(([True] * 9 + [False]) * 10, 0.95)[0]
    assert found.advice.endswith("of the good ones are stopped.")


def test_a_retry_leaves_the_good_answers_stopped_unknown(store):
    gate = gate_on(
        store, Rubric([("said", 1, checks.not_blank())]), {1: Accept(), 0: Retry(1, feedback=False)}
    )
    store.resolve(gate.run(next, iter(["", "Hello"])).id, Review.approve())
    assert (risk(store).reviewed, risk(store).stopped_upper) == (1, None)


def test_of_two_revisions_that_take_turns_the_newer_is_bounded(store):
    old, new = gate_on(store), gate_on(store, Rubric(RUBRIC.criteria, version=2))
    for gate in (old, new, old, new, old):
        serve(gate, "+")
    found = risk(store)
    assert (found.version, found.reviewed, "several rubrics" in found.warnings[0]) == (2, 2, True)


def test_an_audit_from_before_format_3_does_not_vouch_for_a_fallback(store):
    gate = gate_on(store, policy={0.5: Accept(), 0: Fallback(using=lambda decision: "Made up.")})
    serve(gate, "++", quality=0)
    serve(gate, "+")
    with closing(sqlite3.connect("gate.db")) as database, database:
        database.execute("UPDATE rubricgate_tickets SET about = NULL")
    found = risk(store)
    assert (found.reviewed, found.unreviewed, "2 older audits" in found.warnings[0]) == (1, 2, True)


def test_the_audits_of_one_conversation_count_as_one(store):
    gate = gate_on(store)
    for conversation in range(10):
        with capture({"conversation": conversation}):
            serve(gate, "+" * 9)
    found = risk(store, max=0.05)
    assert found.upper == found.stopped_upper == lowest_bound([True] * 10, 0.95)[0]
    assert (found.reviewed, found.certified, found.reviews_needed > 600) == (90, False, True)
    assert "90 of them count as about 10" in found.warnings[0]


def test_the_bound_holds_when_whole_conversations_go_wrong():
    rng, too_low, too_low_as_independent = random.Random(0), 0, 0
    for _ in range(100):
        calls = [[(rng.random() > 0.1, str(name))] * rng.randint(1, 30) for name in range(30)]
        labels, conversations = zip(*(call for each in calls for call in each), strict=True)
        too_low += lowest_bound(labels, 0.95, conversations)[0] < 0.1
        too_low_as_independent += lowest_bound(labels, 0.95)[0] < 0.1
    assert too_low <= 5 < too_low_as_independent
