"""A conversation's calls: found across gates, stored once, replayed and pruned."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from rubricgate import Accept, Criterion, Gate, Review, Rubric, capture, chat_context
from rubricgate._gating.gate import Replayer
from rubricgate.store import Store, calibration_set
from rubricgate.store._queries.listings import conversation_calls
from rubricgate.store._store import backend_of

from .helpers import escalate, everything_in, gate_on, is_good, sql


def turns(count, name="c1"):
    roles = ["user", "assistant"] * count
    return [
        {"role": role, "content": f"{name} message{number:03}x " + "and so on " * 30}
        for number, role in enumerate(roles[:-1])
    ]


def talk(gate, messages, name="c1"):
    with capture(tags={"conversation": name}):
        ends = range(1, len(messages) + 1, 2)
        return [gate.decide("good", chat_context(messages[:end])) for end in ends]


def items(store):
    return [item for (item,) in sql(store, "SELECT item FROM rubricgate_list_items")]


def test_the_calls_of_all_gates_read_back_in_order_with_their_own_context(full_store):
    messages = turns(12)
    live = talk(gate_on(full_store), messages) + talk(gate_on(full_store, name="other"), messages)
    talk(gate_on(full_store), turns(2, "c2"), "c2")
    for stored in (
        conversation_calls(full_store, "c1"),
        list(full_store.decisions(tags={"conversation": "c1"})),
        [full_store.decision(decision.id) for decision in live],
    ):
        assert [(d.id, d.context) for d in stored] == [(d.id, d.context) for d in live]


def test_a_message_is_stored_once_however_many_calls_follow_it(full_store, url):
    messages = turns(30)
    with Store(url, keep_text="all", buffer=0) as other, ThreadPoolExecutor() as pool:
        list(pool.map(talk, [gate_on(full_store), gate_on(other)], [messages] * 2))
    assert everything_in(full_store).count("message011x") == 1
    assert len(items(full_store)) == len(messages)


def test_a_prune_deletes_the_messages_that_no_call_needs(full_store):
    gate, messages = gate_on(full_store), turns(6)
    talk(gate, [*messages[:5], *turns(2, "abandoned")[1:]])
    talk(gate, turns(3, "c2"), "c2")
    cut = datetime.now(UTC)
    last = talk(gate, messages)[-1]
    full_store.prune(cut)
    assert full_store.decision(last.id).context == last.context
    assert len(items(full_store)) == len(messages)
    full_store.prune(datetime.now(UTC), text_only=False)
    assert items(full_store) == []


def test_a_missing_message_spoils_only_its_own_calls(full_store):
    talk(gate_on(full_store), turns(3))
    other = talk(gate_on(full_store), turns(3, "c2"), "c2")
    sql(full_store, "DELETE FROM rubricgate_list_items WHERE replace(item, 'c1', '') <> item")
    assert [d.id for d in full_store.decisions()][-3:] == [d.id for d in other]


def test_scrub_sees_each_message_once(url):
    seen = []

    def scrub(text):
        seen.append(text)
        return text.replace("message", "***")

    with Store(url, keep_text="all", scrub=scrub) as store:
        talk(gate_on(store), turns(10))
        assert "message0" not in everything_in(store)
    assert len(seen) == len(set(seen))


def replay(store, gate, messages):
    with capture(tags={"conversation": 7}):
        decision = Replayer(gate).decide("bad", chat_context(messages[:1]), key="7:1")
    backend_of(store).record_replayed(decision, gate, {"messages": messages})


@pytest.mark.parametrize("keep_text", ["tickets", "none"])
def test_a_replayed_call_is_kept_once_and_apart_from_live_ones(url, keep_text):
    with Store(url, keep_text=keep_text) as store:
        gate, messages = gate_on(store), turns(3)
        replay(store, gate, messages), replay(store, gate, messages)
        assert gate.decide("bad", id="7:1").ticket.status == "open"
        [call] = conversation_calls(store, "7")
        assert (call.mode, call.action, call.ticket) == ("replayed", "escalate", None)
        kept = ("bad", {"messages": messages}) if keep_text == "tickets" else (None, None)
        assert (call.attempt.output, call.transcript) == kept
        modes = "SELECT mode, sum(calls) FROM rubricgate_summaries WHERE span > 3600000000"
        assert dict(sql(store, f"{modes} GROUP BY mode")) == {"live": 1, "replayed": 1}


def test_vetoes_tools_and_criteria_that_do_not_apply_reach_the_summaries(store):
    criteria = [
        Criterion("a", 1, is_good, required=True),
        Criterion("b", 1, is_good, tools=["other"]),
    ]
    Gate(Rubric(criteria, normalize=True), {1: Accept()}, stage="tool_call", store=store).decide(
        {}, {"tool": "pay"}
    )
    assert store.decisions()[0].result.criteria["b"].status == "not_applicable"
    query = "SELECT DISTINCT tool, statuses, vetoed, first_vetoed FROM rubricgate_summaries"
    assert sql(store, query) == [("pay", "fn", 1, 1)]


def test_an_export_keeps_tags_stage_and_tool(store):
    with capture(tags={"conversation": "c1"}):
        ticket = escalate(store, {"n": 1}, {"tool": "pay", "tags": "own"}, stage="tool_call")
    store.resolve(ticket.id, Review.approve())
    [row] = calibration_set(store)
    assert (row["tags"], row["context.tags"]) == ({"conversation": "c1"}, "own")
    assert (row["stage"], row["tool"]) == ("tool_call", "pay")
