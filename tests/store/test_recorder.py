"""The seam between a gate and the store."""

import threading
from concurrent.futures import wait
from dataclasses import replace

import pytest

from rubricgate import Accept, Criterion, Gate, Outcome, Review, Rubric, Usage
from rubricgate._gating.decision import KeyTaken
from rubricgate._gating.gate import settings_of
from rubricgate.store import Store, StoreError, _database, _writer

from .helpers import (
    PROCESSES,
    RUBRIC,
    escalate,
    escalation,
    followed,
    locked,
    recorder_on,
    run_all,
    sql,
    until,
)

ID = "a" * 32


def open_ticket(recorder, decision, wait=0):
    return recorder.open_ticket(decision, wait=wait, schema=None).result(30)


def rejected(decision, **fields):
    return replace(decision, **{"action": "reject", "ticket": None} | fields)


def test_stage_tool_key_usage_and_spans_read_back(store):
    marks = Criterion("marks", 1, lambda output, context: Outcome(False, "there", spans=[(1, 3)]))
    gate = Gate(Rubric([marks]), {0: Accept()})
    live = gate.decide("text")
    usages = [
        Usage(10, 1, "small"),
        Usage(20, 2, "small", 15, 3),
        None,
        Usage(40, 4, "large", local=True),
    ]
    attempts = tuple(
        replace(live.attempt, number=number, usage=usage, from_fallback=number == 4)
        for number, usage in enumerate(usages, 1)
    )
    fields = {"stage": "tool_call", "tool": "refund", "key": "call\0 1", "audited": True}
    decision = replace(live, attempts=attempts, attempt=attempts[-1], interrupted=True, **fields)
    store._recorder_for(settings_of(gate)).record(replace(decision, fallback_result=live.result))
    [stored] = store.decisions()
    for each in (stored, store.ticket(live.id)):
        assert {name: getattr(each, name) for name in fields} == fields
        assert [attempt.usage for attempt in each.attempts] == usages
        assert (each.attempt.from_fallback, each.attempts[0].from_fallback) == (True, False)
        assert each.attempt.result.criteria["marks"].spans == ((1, 3),)
    assert (stored.interrupted, stored.fallback_result.per_criterion) == (True, {"marks": False})
    columns = [f"{part}_model, {part}_input_tokens" for part in ("first", "retry", "fallback")]
    [row] = sql(store, f"SELECT {', '.join(columns)}, metered_attempts FROM rubricgate_decisions")
    assert row == ("small", 10, "small", 20, "local:large", 40, 3)
    cached = "retry_cache_read_tokens, retry_cache_write_tokens"
    assert sql(store, f"SELECT DISTINCT {cached} FROM rubricgate_summaries") == [(15, 3)]


def test_what_the_caller_got_and_whether_it_waits_are_kept(store):
    recorder, decision = recorder_on(store), escalation()
    open_ticket(recorder, decision, wait=60)
    assert store.decision(decision.id).waits_until > decision.ticket.created_at
    recorder.record(replace(decision, output="Hold on.", delivered=True))
    recorder.record(replace(decision, action="reject", interrupted=True))  # A repeat's ending.
    stored = store.decision(decision.id)
    assert (stored.action, stored.output, stored.got_meanwhile) == ("escalate", "Hold on.", True)
    assert store.decision(decision.id).waits_until is None
    store.resolve(decision.id, Review.edit("better"))
    stored = store.decision(decision.id)
    assert (stored.output, stored.meanwhile) == ("better", "Hold on.")


@pytest.mark.parametrize("keep_text", ["tickets", "none"])
def test_a_repeated_id_finds_the_first_ticket_and_its_own_output_only(url, keep_text):
    with Store(url, keep_text=keep_text) as store:
        recorder = recorder_on(store)
        repeats = [escalation(id=ID, key="k") for _ in range(20)]
        opened = [recorder.open_ticket(each, wait=0, schema=None) for each in repeats]
        assert sum(future.result(30)[1] for future in opened) == 1
        store.resolve(ID, Review.approve())
        same, _ = open_ticket(recorder, escalation(id=ID, key="k"))
        other, _ = open_ticket(recorder, escalation("worse", id=ID, key="k"))
        assert (same.final_output, other.output != "worse") == ("bad", True)
        assert recorder.find("output", "k").result(30).id == ID
        assert recorder.find("input", "k").result(30) is None
        assert (len(store.decisions()), len(followed(store))) == (1, 2)


def test_a_repeat_replaces_only_a_call_that_was_cut_short(store):
    recorder = recorder_on(store)
    recorder.record(rejected(escalation(id=ID, key="k"), interrupted=True))
    recorder.record(rejected(escalation(id="b" * 32, key="l")))
    recorder.record(rejected(escalation("other", id="b" * 32, key="l"), audited=True))
    store.flush()
    assert open_ticket(recorder, escalation("again", id=ID, key="k"))[1]
    with pytest.raises(KeyTaken, match="new id"):
        open_ticket(recorder, escalation(id="b" * 32, key="l"))
    assert [(ticket.id, ticket.output) for ticket in store.tickets()] == [(ID, "again")]
    assert sorted(decision.action for decision in store.decisions()) == ["escalate", "reject"]


def test_a_burst_of_tickets_is_committed_in_groups_and_watched_by_one_thread(store, url):
    recorder, model, count = recorder_on(store), escalation(), 1500
    writer, sizes = store._backend.writer, []
    write, threads = writer._save, threading.active_count()
    writer._save = lambda records, *rest: (sizes.append(len(records)), write(records, *rest))[1]
    ids = [f"{number:032x}" for number in range(count)]
    with locked(url):
        opened = [recorder.open_ticket(replace(model, id=id), wait=9, schema=None) for id in ids]
    assert all(future.result(60)[1] for future in opened)
    assert (sum(sizes), len(sizes) < 10) == (count, True)
    watches = [recorder.watch(id) for id in ids * 7]
    assert threading.active_count() - threads < 5
    with Store(url) as elsewhere:
        elsewhere.resolve(ids[7], Review.approve())
    assert [future.result(30).id for future in watches[7::count]] == [ids[7]] * 7
    assert recorder.watch(ids[7]).result(30).review.action == "approve"
    assert sum(future.cancel() for future in watches) == 7 * (count - 1)
    until(lambda: not any("watcher" in thread.name for thread in threading.enumerate()))


def test_a_ticket_whose_caller_gave_up_is_never_opened(store, url, monkeypatch):
    recorder, decisions = recorder_on(store), [escalation() for _ in range(30)]
    with locked(url), monkeypatch.context() as patch:
        patch.setattr(_writer, "COMMIT_TIMEOUT", 0.2)
        opened = [recorder.open_ticket(each, wait=0, schema=None) for each in decisions]
        wait(opened, 30)
        assert all(isinstance(future.exception(0), StoreError) for future in opened)
    later = open_ticket(recorder, escalation())[0]
    assert followed(store) == [("opened", later.id)]
    for decision in decisions:
        recorder.record(rejected(decision))
    assert len(store.decisions(action="reject")) == 30


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_a_commit_that_lands_unconfirmed_gives_way_to_the_rejection(store, is_reviewed):
    recorder, decision, writer = recorder_on(store), escalation(), store._backend.writer

    def lose_the_reply(*arguments, write=writer._save):
        write(*arguments)
        raise _database.Unavailable("the connection broke")

    writer._save = lose_the_reply
    with pytest.raises(StoreError):
        open_ticket(recorder, decision)
    if is_reviewed:
        store.resolve(decision.id, Review.reject())
    recorder.record(rejected(decision))
    assert [(d.action, d.delivered) for d in store.decisions()] == [("reject", False)]
    assert (store.tickets(), len(store.tickets("resolved"))) == ([], is_reviewed)


def claim_all(url, ids, barrier, wins):
    with Store(url) as store:
        barrier.wait()
        wins.put([id for id in ids if store.claim(id)])


def test_a_claim_is_won_once_across_processes(store, url):
    ids = [escalate(store, rubric=RUBRIC).id for _ in range(30)]
    barrier, wins = PROCESSES.Barrier(4), PROCESSES.Queue()
    run_all(claim_all, [(url, ids, barrier, wins)] * 4)
    assert sorted(id for _ in range(4) for id in wins.get(timeout=5)) == sorted(ids)
    with pytest.raises(KeyError, match="no ticket"):
        store.claim("unknown")
