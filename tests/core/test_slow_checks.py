import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from rubricgate import Accept, Fallback, Gate, Reject, Rubric, checks
from rubricgate._base.concurrency import ASYNC, SYNC, run_sync
from rubricgate._conversation.context import Context
from rubricgate._scoring.rubric import scorer_of

from .helpers import SAYS_GOOD


def test_a_burst_of_blocking_checks_runs_off_the_loop():
    everyone = threading.Barrier(20, timeout=20)
    rubric = Rubric([("c", 1, lambda output, context: everyone.wait() >= 0)])

    async def burst():
        return await asyncio.gather(*(rubric.ascore("text") for _ in range(20)))

    assert {result.score for result in asyncio.run(burst())} == {1}


@pytest.mark.parametrize(("mode", "run"), [(SYNC, run_sync), (ASYNC, asyncio.run)])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_deadline_bounds_a_check_that_hangs(mode, run, is_async):
    release = threading.Event()

    async def hangs(output, context):
        await asyncio.sleep(60)

    check = hangs if is_async else lambda output, context: release.wait(60)
    scorer = scorer_of(Rubric([("c", 1, check)]))
    result = run(scorer.score("text", Context(), mode, deadline=time.monotonic() + 0.1))
    release.set()
    assert "deadline" in result.criteria["c"].reason


def test_a_checks_own_cancellation_is_an_error():
    async def check(output, context):
        lookup = asyncio.ensure_future(asyncio.sleep(1))
        lookup.cancel()
        return await lookup

    rubric = Rubric([("c", 1, check)])
    for result in (rubric.score("text"), asyncio.run(rubric.ascore("text"))):
        assert result.criteria["c"].status == "error"


def test_a_hook_that_fails_on_its_thread_is_not_run_again(logs):
    sent = []
    with closing(sqlite3.connect(":memory:")) as database:

        def hook(decision):
            sent.append(decision.action)
            database.execute("select 1")

        asyncio.run(Gate(SAYS_GOOD, {1: Accept()}, hooks=[hook]).adecide("good"))

    assert (sent, logs[-1]["event"]) == (["accept"], "rubricgate.hook_failed")


def test_a_users_sync_code_never_runs_on_the_event_loop():
    threads = []

    def note(*args):
        create_task = threading.current_thread  # A name that asyncio has too.
        return threads.append(create_task()) is None

    gate = Gate(
        Rubric([("c", 1, checks.all_of(checks.no_pii(), note))]), {1: Accept()}, hooks=[note]
    )

    async def calls():
        return [(await gate.adecide("text")).action for _ in range(3)]

    assert asyncio.run(calls()) == ["accept"] * 3
    assert len(threads) == 6
    assert threading.current_thread() not in threads


def test_checks_around_one_that_hangs_keep_their_marks():
    release = threading.Event()
    criteria = [
        ("before", 0.4, lambda output, context: True),
        ("hangs", 0.2, lambda output, context: release.wait(60)),
        ("built_in", 0.4, checks.no_pii()),
    ]
    decision = Gate(Rubric(criteria), {0.8: Accept()}, deadline=0.05).decide("text")
    release.set()
    assert (decision.action, decision.result.criteria["hangs"].status) == ("accept", "error")


def test_the_deadline_covers_a_built_in_check_on_large_sources():
    sources = [f"Order {n} ships to depot {n % 97} on Friday." for n in range(100_000)]
    check = checks.words_grounded("sources")
    gate = Gate(Rubric([("true", 1, check)]), {0.5: Accept(), 0: Reject()}, deadline=0.01)
    release = threading.Event()

    class Slow(list):
        def __iter__(self):
            if threading.current_thread() is not threading.main_thread():
                release.wait(60)
                return iter(())
            return super().__iter__()

    decision = gate.decide("Order 7 ships on Friday.", {"sources": Slow(sources)})
    release.set()
    assert "deadline" in decision.result.criteria["true"].reason


@pytest.mark.parametrize("is_async", [False, True])
def test_the_deadline_covers_a_fallback_that_streams(is_async):
    release = threading.Event()

    def stalls(decision):
        yield "good"
        release.wait(60)

    async def stalls_async(decision):
        yield "good"
        await asyncio.sleep(60)

    fallback = Fallback(using=stalls_async if is_async else stalls)
    decision = Gate(SAYS_GOOD, {1: Accept(), 0: fallback}, deadline=0.05).decide("bad")
    release.set()
    assert decision.action == "reject"


def test_numbers_count_towards_max_chars_and_sources_have_a_limit():
    rubric = Rubric([("c", 1, checks.numbers_grounded("sources"))], max_chars=1000)
    too_long = rubric.score({"rows": list(range(10**6, 10**6 + 1000))}, {"sources": ["7"]})
    too_many = rubric.score("7", {"sources": ["7 " * 500_000] * 11})
    assert "max_chars" in too_long.criteria["c"].reason
    assert "sources are over 10,000,000" in too_many.criteria["c"].reason


def test_an_attempt_changes_thread_once_and_keeps_its_checks_in_order():
    ran = []

    def own(name):
        return name, 1, lambda output, context: ran.append(threading.current_thread()) is None

    def leaves_a_term(output, context):
        context["term"] = "text"
        return True

    criteria = [own("a"), ("b", 1, leaves_a_term), ("c", 1, checks.contains(checks.Ref("term")))]
    rubric = Rubric([*criteria, own("d")], normalize=True)
    assert asyncio.run(rubric.ascore("text")).score == 1
    assert ran[0] is ran[1] is not threading.current_thread()


@pytest.mark.parametrize(
    ("key", "wrap"),
    [("docs.body", lambda text: {"body": text}), ("docs", lambda text: [{"pages": [text]}])],
)
def test_the_limit_on_sources_reaches_any_depth(key, wrap):
    rubric = Rubric([("true", 1, checks.words_grounded(key))])
    result = rubric.score("It ships today.", {"docs": wrap("word " * 2_000_001)})
    assert "over 10,000,000 characters" in result.criteria["true"].reason
