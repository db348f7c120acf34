from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rubricgate import Review, Rubric
from rubricgate.store import Backfill

from .helpers import RUBRIC, escalate, everything_in, gate_on, judged


def test_a_backfill_adds_marked_scores_once_and_changes_nothing_else(store, full_store):
    gate_on(store).decide("good, with no text kept")
    store.flush()
    gate_on(full_store).decide("good")
    gate_on(full_store, Rubric(RUBRIC.criteria, name="other")).decide("good")
    ticket = escalate(full_store)
    before = [decision.result for decision in full_store.decisions()]
    newer = judged({"tone": (3, "flat")}, version=2)
    assert full_store.backfill(newer) == Backfill(scored=2, without_text=1)
    assert full_store.backfill(newer) == Backfill(already_scored=2, without_text=1)
    assert full_store.backfill(RUBRIC) == Backfill(already_scored=3)
    rescored = full_store.decisions(backfilled=True)
    assert [(d.score, d.result.rubric_version) for d in rescored] == [(0.75, 2), (0.25, 2)]
    assert (len(rescored), rescored[0].result.criteria["tone"].reason) == (2, "flat")
    assert rescored[0].backfilled_at > rescored[0].created_at
    assert [decision.result for decision in full_store.decisions()] == before
    assert [found.id for found in full_store.tickets()] == [ticket.id]


def test_an_interrupted_backfill_resumes_and_retries_its_errors(full_store):
    def interrupt(done, total):
        if done == 210:
            raise KeyboardInterrupt

    gate = gate_on(full_store)
    for _ in range(230):
        gate.decide("good")
    newer = judged(ConnectionError(), 5, version=2)
    with pytest.raises(KeyboardInterrupt):
        full_store.backfill(newer, progress=interrupt)
    assert full_store.backfill(newer) == Backfill(scored=21, already_scored=209)
    assert [d.score for d in full_store.decisions(backfilled=True)] == [1] * 230


def test_a_backfill_gives_checks_the_type_and_context_they_saw_live(full_store):
    @dataclass
    class Reply:
        text: str

    gate = gate_on(full_store)
    gate.decide(Reply("good"), {"wanted": "good"})
    gate.decide(Reply("good"))
    newer = Rubric([("same", 1, lambda o, c: o.text == c["wanted"])], output_type=Reply)
    done = full_store.backfill(newer, gate="reply")
    assert (done.scored, done.errors, full_store.decisions(backfilled=True)[0].score) == (1, 1, 1)
    assert "no key 'wanted'" in done.first_error


def test_pruning_text_keeps_scores_and_tickets_still_needed(full_store, url):
    store = full_store
    gate_on(store, judged({"tone": (5, "OLD")})).decide("good OLD", {"q": "OLD"})
    done, late, _ = escalate(store, "OLD"), escalate(store, "late"), escalate(store, "open")
    store.resolve(done.id, Review.edit("OLD", note="OLD", scores={"overall": 0}))
    store.backfill(judged({"tone": (1, "OLD")}, version=2), until=late.created_at)
    cutoff = datetime.now(UTC)
    store.resolve(late.id, Review.approve())
    assert store.prune(cutoff, dry_run=True) == 2
    assert "OLD" in everything_in(store)
    assert store.prune(cutoff) == 2
    assert "OLD" not in everything_in(store)
    if not url.startswith("postgresql"):
        assert not any(b"OLD" in path.read_bytes() for path in Path(url).parent.iterdir())
    assert [(d.score, d.attempt.output) for d in store.decisions()] == [
        (1, None),
        (0, None),
        (0, "late"),
        (0, "open"),
    ]
    assert store.ticket(done.id).review.scores == {"overall": 0}


def test_a_repeat_gets_nothing_from_an_edit_that_was_pruned(store):
    gate = gate_on(store)
    store.resolve(gate.decide("bad", id="order-7").id, Review.edit("better"))
    store.prune(datetime.now(UTC))
    assert not gate.decide("bad", id="order-7").delivered


def test_pruning_rows_never_reuses_a_cursor(store):
    first, waiting = escalate(store), escalate(store)
    cursor = store.resolve(first.id, Review.approve()).cursor
    gate = gate_on(store)
    for _ in range(1100):
        gate.decide("good")
    assert store.prune(datetime.now(UTC), text_only=False) == 1101
    assert [decision.id for decision in store.decisions()] == [waiting.id]
    assert store.resolve(waiting.id, Review.approve()).cursor > cursor
