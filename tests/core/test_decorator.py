import asyncio
import inspect
import itertools
import json
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langgraph.errors import GraphInterrupt

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Outcome,
    Rejected,
    Retry,
    Rubric,
    capture,
    current_attempt,
)
from rubricgate.testing import ScriptedAgent, gates_off

from .helpers import SAYS_GOOD

gate = Gate(SAYS_GOOD, {1: Accept(), 0: Retry(2, then=Fallback("spare"))})


def improves(question, feedback=None):
    return "good" if feedback else "bad"


async def aimproves(question, feedback=None):
    return improves(question, feedback)


class Agent:
    async def __call__(self, question, feedback=None):
        return improves(question, feedback)

    @gate
    def method(self, question, feedback=None):
        return improves(question, feedback)

    static = gate(staticmethod(improves))


async def collected(stream):
    return [chunk async for chunk in stream]


def test_functions_and_methods_are_retried_with_feedback():
    assert gate(improves)("q") == Agent().method("q") == Agent().static("q") == "good"
    assert gate(improves)("q", None) == "good"
    assert inspect.signature(gate(improves)) == inspect.signature(improves)


@pytest.mark.parametrize("fn", [aimproves, Agent(), partial(aimproves), partial(Agent())])
def test_async_callables_stay_async(fn):
    assert inspect.iscoroutinefunction(gate(fn))
    assert asyncio.run(gate(fn)("q")) == "good"


def test_a_sync_function_that_returns_a_coroutine_is_never_scored_as_one():
    with pytest.raises(TypeError, match="arun"):
        gate(lambda question: aimproves(question))("q")
    decision = asyncio.run(gate.arun(lambda q, feedback=None: aimproves(q, feedback), "q"))
    assert decision.output == "good"


def test_run_does_not_gate_a_decorated_function_twice():
    for fn in (gate(improves), Agent().method):
        assert [attempt.output for attempt in gate.run(fn, "q").attempts] == ["bad", "good"]


def test_the_arguments_are_the_context():
    seen = []
    spy = Gate(Rubric([("spy", 1, lambda o, c: seen.append(c) or True)]), {1: Accept()})

    @spy
    def agent(question, /, tone="calm", *rest, limit=3, feedback=None, **more):
        return "x"

    agent("q", limit=5, self="me")
    assert seen == [{"question": "q", "tone": "calm", "rest": (), "limit": 5, "self": "me"}]


def test_feedback_is_heaviest_first_bounded_and_leaves_the_arguments_alone():
    rubric = Rubric(
        [
            ("light", 0.1, lambda o, c: Outcome(False, "x" * 100_000)),
            Criterion("heavy", 0.6, lambda o, c: False, "Name the order."),
            ("fine", 0.3, lambda o, c: True),
        ]
    )
    agent, messages = ScriptedAgent("bad"), [{"role": "user", "content": "hi"}]
    Gate(rubric, {1: Accept(), 0: Retry(2)}).run(agent, messages)
    first, second, third = agent.feedback
    assert (first, second) == (None, third)
    assert second.index("Name the order.") < second.index("light") < second.index("fine")
    assert len(second) < 600
    assert messages == [{"role": "user", "content": "hi"}]


def test_current_attempt_reaches_deeper_code():
    seen = []

    @gate
    def agent():
        seen.append(current_attempt())
        return f"bad {len(seen)}"

    agent()
    assert [(a.number, a.previous and a.previous.output) for a in seen] == [
        (1, None),
        (2, "bad 1"),
        (3, "bad 2"),
    ]
    assert current_attempt() is None


def test_feedback_that_nothing_reads_gets_a_warning():
    with pytest.warns(UserWarning, match="feedback=None"):
        gate.run(lambda: "bad")
    with warnings.catch_warnings(action="error"):
        Gate(SAYS_GOOD, {1: Accept(), 0: Retry(feedback=False)}).run(lambda: "bad")


def test_a_retry_runs_side_effects_again():
    sent = []
    gate.run(lambda feedback=None: sent.append("mail") or "bad")
    assert len(sent) == 3


def chunks(question, feedback=None):
    yield from ("go", "od") if feedback and question == "easy" else ("b", "ad")


async def achunks(question, feedback=None):
    for chunk in chunks(question, feedback):
        yield chunk


@pytest.mark.parametrize(("question", "expected"), [("easy", ["go", "od"]), ("hard", ["spare"])])
def test_streams_are_held_and_replayed(question, expected):
    async def opens_a_stream(question, feedback=None):
        return achunks(question, feedback)

    async def read_it():
        return await collected(await gate(opens_a_stream)(question))

    assert list(gate(chunks)(question)) == expected
    assert list(gate(lambda q, feedback=None: chunks(q, feedback))(question)) == expected
    assert asyncio.run(collected(gate(achunks)(question))) == expected
    assert asyncio.run(read_it()) == expected


def test_an_endless_stream_is_cut_off():
    short = Gate(Rubric(SAYS_GOOD.criteria, max_chars=100), {1: Accept()})
    with pytest.raises(Rejected):
        short(lambda: itertools.repeat("good"))()


def test_an_unfinished_output_is_never_scored_by_its_repr():
    anything = Gate(Rubric([("a", 1, lambda o, c: True)]), {1: Accept()})
    assert anything.decide(chunks("easy")).action == "reject"


def test_extract_picks_what_is_scored_and_the_original_is_returned():
    picky = Gate(SAYS_GOOD, {1: Accept()}, extract=lambda returned: returned["text"])
    returned = {"text": "good"}
    assert picky(lambda: returned)() is returned
    assert not picky.decide({"other": "good"}).result.complete


def test_extract_reads_a_text_stream_whole_and_other_streams_by_chunk():
    parsed = Gate(SAYS_GOOD, {1: Accept()}, extract=json.loads)
    assert list(parsed(lambda: iter(['["go', 'od"]']))()) == ['["go', 'od"]']
    by_chunk = Gate(SAYS_GOOD, {1: Accept()}, extract=lambda chunk: chunk["text"])
    assert len(list(by_chunk(lambda: iter([{"text": "go"}, {"text": "od"}]))())) == 2


def test_an_episode_can_be_driven_by_hand():
    episode = gate.begin()
    retry = episode.submit("bad")
    assert (retry.action, retry.output) == ("retry", None)
    assert "good" in retry.feedback
    assert episode.submit("good").id == retry.id
    with pytest.raises(RuntimeError, match="begin"):
        episode.submit("good")


def test_decide_goes_straight_to_then():
    assert gate.decide("bad").output == asyncio.run(gate.adecide("bad")).output == "spare"


def test_captures_nest_and_merge_their_tags():
    with capture(tags={"a": 1}) as outer:
        gate.run(improves, "q")
        with capture(tags={"b": 2}) as inner:
            gate.decide("bad")
    gate.decide("good")
    assert [d.action for d in outer] == ["accept", "fallback"]
    assert [d.tags for d in inner] == [{"a": 1, "b": 2}]


def test_shadow_mode_returns_the_first_output_and_acts_on_nothing():
    for action in (Retry(), Escalate(pytest.fail), Escalate(), Fallback(using=pytest.fail)):
        agent = ScriptedAgent("bad")
        with capture() as decisions:
            assert Gate(SAYS_GOOD, {1: Accept(), 0: action}, shadow=True)(agent)() == "bad"
        assert (agent.calls, decisions[0].ticket) == (1, None)
        assert decisions[0].action == type(action).__name__.lower()


def test_the_off_switch_is_scoped():
    with gates_off(), ThreadPoolExecutor() as pool:
        assert gate(improves)("q") == "bad"
        assert pool.submit(gate(improves), "q").result() == "good"
    assert gate(improves)("q") == "good"


def test_a_rejection_crosses_processes():
    with pytest.raises(Rejected) as caught:
        Gate(SAYS_GOOD, {1: Accept()})(lambda question, lock: "bad")("q", threading.Lock())
    assert pickle.loads(pickle.dumps(caught.value)).decision.context == {"question": "q"}


echoing = Gate(
    Rubric([("own", 1, lambda output, context: Outcome(output[1], f"call {context['n']}"))]),
    {1: Accept(), 0: Retry(2)},
)


def attempt_at(n, feedback):
    attempt = current_attempt()
    assert feedback == attempt.feedback
    assert attempt.number == 1 or f"call {n}\n" in feedback + "\n"
    return n, attempt.number > n % 4


def assert_each_kept_its_own(decisions):
    assert len({decision.id for decision in decisions}) == 1000
    for n, decision in enumerate(decisions):
        assert [attempt.output[0] for attempt in decision.attempts] == [n] * min(n % 4 + 1, 3)
        assert decision.action == ("reject" if n % 4 == 3 else "accept")


def test_a_thousand_threads_share_one_gate():
    all_started = threading.Barrier(1000)

    def agent(n, feedback=None):
        if feedback is None:
            all_started.wait(60)
        return attempt_at(n, feedback)

    with ThreadPoolExecutor(1000) as pool:
        assert_each_kept_its_own(list(pool.map(partial(echoing.run, agent), range(1000))))


@pytest.mark.anyio
async def test_a_thousand_tasks_share_one_gate():
    async def agent(n, feedback=None):
        await asyncio.sleep(0)
        return attempt_at(n, feedback)

    assert_each_kept_its_own(await asyncio.gather(*(echoing.arun(agent, n) for n in range(1000))))


catch_all = Gate(SAYS_GOOD, {1: Accept(), 0: Retry(on=Exception, wait=60, then=Fallback("x"))})


@pytest.mark.anyio
@pytest.mark.parametrize("agent", [partial(asyncio.sleep, 60), ScriptedAgent("bad").acall])
async def test_cancellation_passes_through_a_call_and_a_wait(agent):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(catch_all.arun(agent), 0.01)


def test_a_graph_interrupt_passes_through_from_anywhere():
    def pause(*args):
        raise GraphInterrupt

    for paused in (
        lambda: catch_all.run(pause),
        lambda: Gate(Rubric([("a", 1, pause)]), {0: Accept()}).decide("x"),
        lambda: Gate(SAYS_GOOD, {0: Escalate(pause)}).decide("x"),
        lambda: Gate(SAYS_GOOD, {0: Fallback(using=pause)}).decide("x"),
    ):
        with pytest.raises(GraphInterrupt):
            paused()
