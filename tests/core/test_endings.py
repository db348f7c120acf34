"""However a call ends, each one with a scored attempt gives exactly one final decision."""

import asyncio
import threading
from contextlib import suppress

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    NotAccepted,
    Reject,
    Retry,
    Review,
    Rubric,
    capture,
)
from rubricgate.store import Store
from tests.conftest import captured_logs

pytestmark = pytest.mark.anyio


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


class World:
    """Counts each place where a call can wait, and cancels the call at the chosen one."""

    def __init__(self, cancel_at):
        self.left, self.task, self.handled, self.hooked = cancel_at, None, [], []

    async def pause(self):
        self.left -= 1
        if self.left == 0 and self.task is not None:
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    async def check(self, output, context):
        await self.pause()
        if output == "unscorable":
            raise ValueError
        return output == "good"

    async def hook(self, decision):
        await self.pause()
        self.hooked.append(decision)

    def action(self, name, *rest):
        async def using(decision):
            await self.pause()
            if rest[0] == "raises":
                raise OSError
            return rest[0]

        async def handler(ticket):
            await self.pause()
            self.handled.append(ticket.id)
            return rest[0]

        then = self.action(*rest[-1]) if name in ("retry", "chain") else None
        return {
            "accept": Accept,
            "reject": Reject,
            "value": lambda: Fallback("sorry"),
            "using": lambda: Fallback(using=using),
            "chain": lambda: Fallback(using=using, then=then),
            "escalate": lambda: Escalate(handler, timeout=rest[1]),
            "retry": lambda: Retry(rest[0], then=then, on=ConnectionError, feedback=False),
        }[name]()


GIVES = st.sampled_from(["good", "bad", "unscorable", "raises"])
ENDINGS = st.recursive(
    st.tuples(st.sampled_from(["accept", "reject", "value"]))
    | st.tuples(st.just("using"), GIVES)
    | st.tuples(
        st.just("escalate"),
        st.sampled_from([None, Review.approve()]),
        st.sampled_from([None, 0.02]),
    ),
    lambda then: st.tuples(st.just("chain"), GIVES, then),
    max_leaves=2,
)
ACTIONS = ENDINGS | st.tuples(st.just("retry"), st.integers(0, 2), ENDINGS)
DRAFTS = st.lists(
    st.sampled_from(["bad", "bad", "good", "unscorable", ConnectionError(), LookupError()]),
    min_size=4,
    max_size=4,
)


async def by_decorator(gate, draft):
    return await gate(draft)()


async def by_sync_decorator(gate, draft):
    return await asyncio.to_thread(gate(lambda: asyncio.run(draft())))


async def by_held_stream(gate, draft):
    @gate
    async def stream():
        yield await draft()

    return [chunk async for chunk in stream()]


async def by_live_stream(gate, draft):
    @gate.live
    async def stream():
        yield await draft()
        await draft()

    return [chunk async for chunk in stream()]


async def by_episode(gate, draft):
    with gate.begin() as episode:
        while not episode.is_over:
            try:
                output = await draft()
            except ConnectionError as error:
                await episode.afail(error)
            else:
                await episode.asubmit(output)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    low=ACTIONS,
    on_error=ACTIONS,
    drafts=DRAFTS,
    cancel_at=st.integers(1, 8),
    shadow=st.sampled_from([False, False, False, True]),
    driver=st.sampled_from(
        [by_decorator, by_sync_decorator, by_held_stream, by_live_stream, by_episode]
    ),
)
def test_a_scored_call_has_one_final_decision_everywhere(
    store, low, on_error, drafts, cancel_at, shadow, driver
):
    world, script = World(cancel_at), iter(drafts)
    gate = Gate(
        Rubric([Criterion("good", 1, world.check)]),
        {1: Accept(), 0: world.action(*low)},
        on_error=world.action(*on_error),
        store=store,
        hooks=[world.hook],
        shadow=shadow,
    )

    async def draft():
        await world.pause()
        if isinstance(entry := next(script), Exception):
            raise entry
        return entry

    async def main():
        task = asyncio.create_task(driver(gate, draft))
        world.task = None if driver is by_sync_decorator else task
        with suppress(asyncio.CancelledError, NotAccepted, ConnectionError, LookupError):
            await task
        await until(lambda: len(asyncio.all_tasks()) == 1)
        await asyncio.sleep(0)
        await until(lambda: len(world.hooked) >= len(decisions))

    with captured_logs() as logs, capture() as decisions:
        asyncio.run(main())

    events = [event for event in logs if event["event"] == "rubricgate.decision"]
    assert world.hooked == decisions
    assert len(decisions) == bool(events)
    for decision in decisions:
        assert [event["action"] for event in events if shadow or event["action"] != "retry"] == [
            decision.action
        ]
        store.flush()
        stored = store.decision(decision.id)
        assert (stored.action, len(stored.attempts)) == (decision.action, len(decision.attempts))
        assert not (decision.interrupted and decision.delivered)
        if decision.ticket is not None:
            assert store.ticket(decision.id).id == decision.id
            assert world.handled in ([decision.id], [] if low[-1] == 0.02 else [decision.id])


BAD = Rubric([Criterion("good", 1, lambda output, context: False)])


def test_a_retry_that_raises_leaves_the_scored_attempt_on_record(store, logs):
    hooked, drafts = [], iter(["draft"])
    gate = Gate(BAD, {0: Retry(feedback=False)}, store=store, hooks=[hooked.append])

    with pytest.raises(LookupError):
        gate(lambda: next(drafts, None) or [][0])()

    store.flush()
    [decision] = hooked
    assert (decision.action, decision.interrupted) == ("reject", True)
    assert (logs[-1]["action"], logs[-1]["interrupted"]) == ("reject", True)
    assert store.decision(decision.id).interrupted


async def test_a_cancellation_does_not_wait_for_a_slow_hook():
    release, hooked, asked = threading.Event(), [], []

    def slow(decision):
        release.wait(20)
        hooked.append(decision)

    @Gate(BAD, {0: Retry(feedback=False)}, hooks=[slow])
    async def reply():
        asked.append(1)
        await asyncio.sleep(0 if len(asked) == 1 else 20)
        return "draft"

    task = asyncio.create_task(reply())
    await until(lambda: len(asked) == 2)
    task.cancel()
    await asyncio.wait([task])

    assert task.cancelled()
    assert hooked == []
    release.set()
    await until(lambda: hooked)
    assert hooked[0].interrupted


@pytest.mark.parametrize("waits", [None, 60])
async def test_a_cancelled_escalation_is_still_announced(store, waits):
    handled, hooked, scored = [], [], []

    async def check(output, context):
        scored.append(output)
        return False

    gate = Gate(
        Rubric([Criterion("good", 1, check)]),
        {0: Escalate(handled.append, timeout=waits)},
        store=store,
        hooks=[hooked.append],
    )
    tasks = [asyncio.create_task(gate.adecide("draft")) for _ in range(10)]
    await until(lambda: len(handled if waits else scored) == 10)
    for task in tasks:
        task.cancel()
    await until(lambda: len(hooked) == 10)

    assert len(handled) == len(store.tickets()) == 10
    assert {decision.action for decision in hooked} == {"escalate"}


async def test_a_reader_that_leaves_a_live_stream_under_anyio_loses_no_ticket(store):
    handled, hooked = [], []

    async def check(output, context):
        await asyncio.sleep(0.01)
        return False

    rubric = Rubric([Criterion("good", 1, check)])
    gate = Gate(rubric, {0: Escalate(handled.append)}, store=store, hooks=[hooked.append])

    @gate.live
    async def reply():
        yield "word "
        await asyncio.sleep(20)

    with anyio.CancelScope() as scope:
        async for _ in reply():
            scope.cancel()
    await until(lambda: hooked)

    assert [ticket.output for ticket in store.tickets()] == ["word "]
    assert len(handled) == 1


async def test_a_slow_sync_hook_leaves_the_event_loop_free():
    loop_thread, threads = threading.current_thread(), []
    together = threading.Barrier(4, timeout=20)

    def hook(decision):
        together.wait()
        threads.append(threading.current_thread())

    gate = Gate(BAD, {0: Accept()}, hooks=[hook])
    await asyncio.gather(*(gate.adecide("draft") for _ in range(4)))

    assert len(threads) == 4
    assert loop_thread not in threads
