"""What a call's checks are given besides its arguments, and the caller's own key."""

import asyncio
from uuid import uuid4

import pytest

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    add_context,
    checks,
)
from rubricgate.store import Store


def noting(seen, otherwise=None, **options):
    def check(output, context):
        seen.append(dict(context))
        return output == "good"

    policy = {1: Accept(), 0: otherwise or Retry(feedback=False)}
    return Gate(Rubric([Criterion("good", 1, check)]), policy, **options)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store


def test_added_context_serves_this_attempt_and_later_ones():
    seen = []

    @noting(seen)
    def reply(question):
        if not seen:
            add_context(sources=["a passage"])
        return "good" if seen else "bad"

    reply("q")
    assert seen == [{"question": "q", "sources": ["a passage"]}] * 2


def test_add_context_does_nothing_outside_a_call():
    seen = []
    add_context(sources=["stray"])
    noting(seen).decide("good")
    assert seen == [{}]


def test_concurrent_calls_keep_their_own_context_even_from_threads():
    seen = []

    @noting(seen)
    async def reply(number):
        await asyncio.to_thread(add_context, twice=number * 2)
        return "good"

    async def burst():
        await asyncio.gather(*map(reply, range(50)))

    asyncio.run(burst())
    assert sorted((c["number"], c["twice"]) for c in seen) == [(n, n * 2) for n in range(50)]


def test_stacked_gates_share_added_context_and_nested_calls_do_not():
    top, bottom, helper = [], [], []

    @noting(helper)
    def rewrite():
        add_context(sources=["the helper's"])
        return "good"

    @noting(top)
    @noting(bottom)
    def reply():
        add_context(sources=["the reply's"])
        return rewrite()

    reply()
    assert top == bottom == [{"sources": ["the reply's"]}]
    assert helper == [{"sources": ["the helper's"]}]


def test_a_live_stream_is_watched_with_context_that_it_adds():
    secret = Criterion("quiet", 1, checks.excludes(checks.Ref("code")), required=True)

    @Gate(Rubric([secret]), {1: Accept()}).live
    def reply():
        add_context(code="tangerine")
        yield from ["Some opening words that are long enough to go out. ", "It is tangerine."]

    out = []
    with pytest.raises(Rejected):
        out.extend(reply())
    assert "".join(out).startswith("Some")
    assert "tangerine" not in "".join(out)


@pytest.mark.parametrize(("shadow", "actions"), [(False, ["retry", "accept"]), (True, ["retry"])])
def test_the_documented_loop_ends(shadow, actions):
    seen, made, drafts = [], [], iter(["bad", "good"])
    episode = noting(seen, shadow=shadow).begin({"a": 1})
    while not episode.is_over:
        made.append(episode.submit(next(drafts), {"b": 2} if not made else None).action)
    assert made == actions
    assert seen == [{"a": 1, "b": 2}] * len(actions)


def test_a_repeated_key_opens_one_ticket_and_gets_its_review(store):
    told = []
    gate = noting([], Escalate(told.append), store=store)
    first, again = gate.decide("bad", id="order-1"), gate.decide("bad", id="order-1")
    store.resolve(first.id, Review.approve())

    assert (again.id, again.key, again.delivered) == (first.id, "order-1", False)
    assert gate.decide("bad", id="order-1").unwrap() == "bad"
    store.flush()
    assert len(told) == len(store.tickets("resolved")) == len(store.decisions()) == 1


def test_a_review_never_passes_to_a_different_output(store):
    gate = noting([], Escalate(), store=store)
    ticket = gate.decide("bad", id=7).ticket
    store.resolve(ticket.id, Review.approve())

    with pytest.raises(Rejected, match="different output"):
        gate.decide("worse", id=7).unwrap()
    store.flush()
    assert store.ticket(ticket.id).final_output == "bad"


def test_a_key_belongs_to_one_gate_and_stage(store):
    gates = [
        noting([], Escalate(), store=store, name=name, stage=stage)
        for name, stage in [("a", "output"), ("b", "output"), ("a", "input")]
    ]
    key = uuid4()
    assert len({gate.decide("bad", id=key).id for gate in gates}) == len(store.tickets()) == 3


def test_the_audit_draw_follows_from_the_key(store):
    gate = noting([], Reject(), store=store, audit=0.3)
    draws = [[gate.decide("good", id=n).audited for n in range(300)] for _ in range(2)]
    assert draws[0] == draws[1]
    assert 60 < sum(draws[0]) < 120


@pytest.mark.parametrize("key", ["", True, 1.5, object(), "x" * 501])
def test_a_key_that_would_not_name_one_call_is_refused(key):
    with pytest.raises(RubricError, match="id must be"):
        noting([], Fallback("")).decide("good", id=key)
