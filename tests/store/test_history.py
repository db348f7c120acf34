import gc
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rubricgate import Accept, Criterion, Fallback, Gate, Retry, Review, Rubric, capture
from rubricgate._scoring.result import JudgeUsage, RubricResult
from rubricgate._scoring.rubric import scorer_of
from rubricgate.store import Store
from rubricgate.store._schema import dump, escape, load, unescape
from rubricgate.testing import ScriptedAgent

from .helpers import (
    RUBRIC,
    escalate,
    escalation,
    events,
    everything_in,
    gate_on,
    judged,
    record_at,
    recorder_on,
    sql,
)

AWKWARD = "nul\0 lone\ud800 split\ud83d\ude00 \x1a back\\slash 'q\" %s ? :x é😀\n"
THEN = datetime(2025, 1, 1, tzinfo=UTC)


def test_a_decision_reads_back_with_every_attempt(full_store):
    gate = gate_on(full_store, judged(1, {"tone": (5, "warm")}), {0.8: Accept(), 0: Retry(1)})
    with capture(tags={"user": 7}):
        live = gate.run(ScriptedAgent("bad", "good"), question="hi", api_key="sk-1")
    [stored] = full_store.decisions()
    assert (stored.id, stored.action, stored.score, stored.output) == (live.id, "accept", 1, "good")
    assert [a.result for a in stored.attempts] == [a.result for a in live.attempts]
    assert stored.result.criteria["tone"].reason == "warm"
    assert stored.result.judge == live.result.judge
    assert (stored.tags, stored.context) == ({"user": 7}, {"question": "hi", "args": []})
    assert full_store.decision(live.id).reason == live.reason


def test_a_decorated_call_is_recorded_like_any_other(store):
    gate = gate_on(store)
    gate(lambda: "good")()
    gate.decide("good")
    short, long = store.decisions()
    assert (short.result, short.reason, short.action) == (long.result, long.reason, long.action)
    assert 0 < short.attempt.seconds < 5


def test_fallbacks_failed_attempts_and_shadow_calls_are_told_apart(full_store):
    policy = {0.8: Accept(), 0: Retry(1, on=TimeoutError, then=Fallback("sorry"))}
    gate_on(full_store, policy=policy).run(ScriptedAgent(TimeoutError(), "bad"))
    gate_on(full_store, shadow=True).decide("bad")
    fallback, shadow = full_store.decisions()
    assert (fallback.output, fallback.attempts[0].error) == ("sorry", "TimeoutError")
    assert (shadow.action, shadow.shadow, shadow.output) == ("escalate", True, "bad")
    assert full_store.tickets() == []


def test_by_default_only_tickets_keep_text_rationales_and_error_messages(store):
    def broken(output, context):
        raise ValueError(output)

    rubric = judged({"tone": (5, "says PRIVATE")})
    rubric = Rubric([*rubric.criteria, Criterion("broken", 0, broken)], judge=rubric.judge)
    gate_on(store, rubric).decide("good PRIVATE", {"question": "PRIVATE"})
    assert "PRIVATE" not in everything_in(store)
    assert store.decisions()[0].result.criteria["broken"].reason == "the check raised ValueError"
    ticket = store.ticket(escalate(store, "bad", {"q": "why"}, rubric=rubric).id)
    reasons = {name: part.reason for name, part in ticket.attempt.result.criteria.items()}
    assert (ticket.context, reasons["tone"]) == ({"q": "why"}, "says PRIVATE")
    assert reasons["broken"] == "the check raised ValueError: bad"


def test_no_text_is_kept_anywhere_when_told_so(url):
    with Store(url, keep_text="none") as store:
        rubric = judged({"tone": (1, "says PRIVATE")})
        ticket = escalate(store, "PRIVATE", {"q": "PRIVATE"}, rubric=rubric)
        assert "PRIVATE" not in everything_in(store)
        assert store.resolve(ticket.id, Review.edit("better")).final_output == "better"


def test_later_changes_to_the_callers_objects_are_not_stored(full_store):
    output, items = {"text": ["good"]}, ["a"]
    gate_on(full_store).decide(output, {"items": items})
    output["text"].clear()
    items.clear()
    [stored] = full_store.decisions()
    assert (stored.output, stored.context) == ({"text": ["good"]}, {"items": ["a"]})


def test_an_output_that_contains_itself_still_has_its_score_kept(full_store, logs):
    gc.collect()  # A finalizer that ran at the recursion limit would fail.
    output = ["good"]
    output.append(output)
    gate_on(full_store).decide(output)
    assert [(d.score, d.has_text) for d in full_store.decisions()] == [(1, False)]
    assert events(logs, "text_not_kept")


def test_any_string_is_stored_exactly(full_store):
    rubric = Rubric([Criterion(AWKWARD, 1, lambda o, c: o == "")], name=AWKWARD, version=AWKWARD)
    tags = {"a\0": "\ud800\0"}
    with capture(tags=tags):
        ticket = escalate(full_store, AWKWARD, {AWKWARD: AWKWARD}, rubric=rubric)
    for _ in range(20):  # Enough for the bulk path.
        gate_on(full_store, rubric, {0: Accept()}).decide(AWKWARD)
    assert [d.output for d in full_store.decisions(gate=AWKWARD, action="accept")] == [AWKWARD] * 20
    assert [found.id for found in full_store.tickets(gate=AWKWARD, tags=tags)] == [ticket.id]
    review = Review.edit(AWKWARD, reviewer=AWKWARD, note=AWKWARD, scores={AWKWARD: 1})
    stored = full_store.resolve(ticket.id, review)
    assert (stored.output, stored.context, stored.review) == (AWKWARD, ticket.context, review)
    assert stored.attempt.result == ticket.attempt.result


@given(st.text(st.characters(codec=None)))
@example(AWKWARD)
def test_the_stored_spelling_of_text_is_valid_and_reversible(text):
    assert b"\0" not in escape(text).encode()
    assert unescape(escape(text)) == text == load(dump(text))


def test_decisions_are_filtered(store):
    gate = Gate(RUBRIC, {0.8: Accept()})
    for day, (output, user) in enumerate([("good", 7), ("bad", "7"), ("good", 77), ("good", "A%")]):
        with capture(tags={"user": user, "nested": {"user": 5}}):
            record_at(store, gate.decide(output), gate, THEN + timedelta(day))

    def days(**filters):
        return [(d.created_at - THEN).days for d in store.decisions(**filters)]

    assert days(tags={"user": 7}) == days(tags={"user": "7"}) == [0, 1]
    assert days(tags={"user": "A%"}) == [3]
    assert days(tags={"user": "a%"}) == days(tags={"user": 5}) == days(gate="other") == []
    assert days(action="reject") == [1]
    assert days(since=THEN + timedelta(1), until=THEN + timedelta(3)) == [1, 2]
    with pytest.raises(ValueError, match="did you mean 'accept'"):
        store.decisions(action="accepted")


def test_decisions_read_like_a_list_across_pages_of_one_instant(store):
    gate = Gate(RUBRIC, {0: Accept()})
    decision, ids = gate.decide("good"), [f"{n:032x}" for n in range(450)]
    for id in ids:
        record_at(store, replace(decision, id=id), gate, THEN)
    found = store.decisions()
    record_at(store, decision, gate, datetime.now(UTC))
    store.flush()
    assert [d.id for d in found] == ids
    assert (len(found), found[-1].id, found[3].id) == (450, ids[-1], ids[3])
    for part in (slice(2, 5), slice(-3, None), slice(9, 2, -3), slice(449, 999), slice(0)):
        assert [d.id for d in found[part]] == ids[part]
    with pytest.raises(IndexError):
        found[450]


def test_a_rubric_changed_without_a_new_version_is_its_own_revision(store, logs):
    first = judged(5)
    rubrics = [first, replace(first, criteria=RUBRIC.criteria), judged(3, version=2)]
    for rubric in rubrics:
        gate_on(store, rubric, {0: Accept()}).decide("good")
    assert [d.result.fingerprint for d in store.decisions()] == [r.fingerprint for r in rubrics]
    assert [e["fingerprint"] for e in events(logs, "rubric_changed")] == [rubrics[1].fingerprint]


def test_reordered_criteria_keep_their_own_results(store):
    first = judged(2)
    second = Rubric(first.criteria[::-1], name="reply", judge=first.judge)
    for rubric in (first, second):
        gate_on(store, rubric, {0: Accept()}).decide("good")
    assert [d.result.per_criterion for d in store.decisions()] == [{"tone": 0.25, "good": True}] * 2


def test_a_record_that_is_written_again_is_stored_once(store):
    gate = Gate(RUBRIC, {0: Accept()})
    calls = [gate.decide("good") for _ in range(30)]
    for batch in (calls[:10], calls):
        for decision in batch:
            record_at(store, decision, gate, datetime.now(UTC))
        assert store.flush()
    assert len(store.decisions()) == 30


def test_a_judges_cached_tokens_are_stored_and_summed(store):
    decision, usage = escalation(), JudgeUsage(0.5, "gpt-4o-mini", 100, 7, 60, 20)
    criteria, stamp = tuple(decision.result.criteria.values()), scorer_of(RUBRIC).stamp
    result = RubricResult("bad", criteria, stamp, usage)
    attempt = replace(decision.attempt, result=result)
    recorder_on(store).record(replace(decision, ticket=None, attempt=attempt, attempts=(attempt,)))
    assert store.decision(decision.id).result.judge == usage
    sums = "SELECT judge_cache_read_tokens, judge_cache_write_tokens FROM rubricgate_summaries"
    assert sql(store, sums) == [(60, 20)] * 2
