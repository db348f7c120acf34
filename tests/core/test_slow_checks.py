import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from rubricgate import Accept, Gate, Reject, Rubric
from rubricgate._base import ASYNC, SYNC, run_sync
from rubricgate._scoring import Context, scorer_of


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


def test_a_check_and_a_hook_may_use_a_connection_that_is_bound_to_the_callers_thread():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table seen (action)")

        def check(output, context):
            return database.execute("select ? = 'good'", [output]).fetchone()[0]

        def hook(decision):
            database.execute("insert into seen values (?)", [str(decision.action)])

        gate = Gate(Rubric([("c", 1, check)]), {1: Accept(), 0: Reject()}, hooks=[hook])
        for output in ("good", "bad"):
            asyncio.run(gate.adecide(output))

        assert database.execute("select * from seen").fetchall() == [("accept",), ("reject",)]
