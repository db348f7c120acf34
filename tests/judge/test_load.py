"""The judge in a burst, under a rate limit, through an outage and across a fork."""

import asyncio
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from langchain_core.language_models import GenericFakeChatModel
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from rubricgate import Rubric, RubricError
from rubricgate.judge import Judge

from .conftest import SILENCE, judged_by, verdict

GOOD = verdict(tone=5)


class Provider:
    """Serves `slots` requests at a time, and answers any more with a 429."""

    def __init__(self, slots, seconds):
        self.slots, self.seconds = slots, seconds
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()

    def __call__(self, request):
        with self.lock:
            if self.in_flight >= self.slots:
                return 429
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        time.sleep(self.seconds)
        with self.lock:
            self.in_flight -= 1
        return GOOD


def burst(rubric, calls):
    async def score_all():
        return await asyncio.gather(*(rubric.ascore("text") for _ in range(calls)))

    return Counter(result.criteria["tone"].status for result in asyncio.run(score_all()))


def test_concurrency_bounds_requests_over_all_samples_and_models(model, server):
    server.replies = [provider := Provider(100, 0.05)]
    assert burst(judged_by(Judge([model, model], samples=2, concurrency=3)), 5) == {"passed": 5}
    assert provider.most_in_flight <= 3


def test_a_limit_that_other_processes_use_up_costs_a_call_none_of_its_retries(model, server):
    rubric = judged_by(Judge(model, retries=1))
    server.replies = [GOOD, 429, 429, 429, GOOD]
    assert burst(rubric, 1) + burst(rubric, 1) == {"passed": 2}


def test_time_in_the_queue_is_not_the_providers():
    async def slow(messages, info):
        await asyncio.sleep(0.1)
        return ModelResponse([ToolCallPart("verdicts", GOOD)])

    rubric = judged_by(Judge(FunctionModel(slow), concurrency=1, timeout=1))
    assert burst(rubric, 18) == {"passed": 18}


def test_a_burst_that_takes_longer_to_start_than_the_timeout_is_all_scored():
    requests = []

    async def answer(messages, info):
        requests.append(1)
        await asyncio.sleep(0.02)
        return ModelResponse([ToolCallPart("verdicts", GOOD)])

    rubric = judged_by(Judge(FunctionModel(answer), timeout=0.5))

    async def start_slowly():
        time.sleep(0.005)  # What starting thousands of calls does to a loop, in 300 calls.
        return await rubric.ascore("text")

    async def score_all():
        await rubric.ascore("connect first")
        requests.clear()
        return await asyncio.gather(*(start_slowly() for _ in range(300)))

    assert Counter(result.score for result in asyncio.run(score_all())) == {1: 300}
    assert len(requests) == 300


@pytest.mark.anyio
async def test_a_silent_model_times_out_on_a_loop_that_stays_busy():
    async def silent(messages, info):
        await asyncio.Event().wait()

    call = asyncio.create_task(judged_by(Judge(FunctionModel(silent), timeout=0.2)).ascore("text"))
    while not call.done():
        time.sleep(0.06)
        await asyncio.sleep(0)
    assert "timed out" in call.result().criteria["tone"].reason


def test_a_burst_against_a_rate_limit_is_all_scored(model, server):
    server.replies = [Provider(2, 0.03)]
    assert burst(judged_by(Judge(model, concurrency=6)), 60) == {"passed": 60}
    assert len(server.requests) <= 72


def test_a_large_burst_costs_little_more_than_one_request_a_call():
    slots, requests = asyncio.Semaphore(20), []

    async def limited(messages, info):
        requests.append(1)
        if slots.locked():
            raise ModelHTTPError(429, "limited")
        async with slots:
            await asyncio.sleep(0.02)
        return ModelResponse([ToolCallPart("verdicts", GOOD)])

    assert burst(judged_by(Judge(FunctionModel(limited), timeout=5)), 1000) == {"passed": 1000}
    assert len(requests) <= 1100


def test_retry_after_holds_back_other_callers_too(model, server):
    times = []
    server.replies = [
        lambda _: times.append(time.monotonic()) or (429, {"Retry-After": "1"}),
        lambda _: times.append(time.monotonic()) or GOOD,
    ]
    assert burst(judged_by(Judge(model, concurrency=1)), 3) == {"passed": 3}
    assert times[1] - times[0] >= 1


def test_an_outage_fails_fast_and_a_probe_ends_it(model, server):
    server.replies = [503]
    rubric = judged_by(Judge(model, concurrency=2, retries=1))
    assert burst(rubric, 200) == {"error": 200}
    assert len(server.requests) <= 20
    server.replies, give_up = [GOOD], time.monotonic() + 20
    while not (result := rubric.score("text")).complete and time.monotonic() < give_up:
        assert "HTTP 503" in result.criteria["tone"].reason
        time.sleep(0.1)
    assert burst(rubric, 5) == {"passed": 5}


@pytest.mark.parametrize("reply", [400, "Cannot say."])
def test_faults_that_an_output_can_cause_do_not_shut_out_other_calls(model, server, reply):
    server.replies = [reply] * 6 + [GOOD]
    rubric = judged_by(Judge(model, retries=0))
    assert [rubric.score("text").complete for _ in range(7)] == [False] * 6 + [True]


def test_cancelled_calls_give_up_their_places(model, server):
    server.replies = [SILENCE, GOOD]
    rubric = judged_by(Judge(model, concurrency=1))

    async def cancel_some_and_score():
        calls = [asyncio.create_task(rubric.ascore("text")) for _ in range(5)]
        while not server.requests:
            await asyncio.sleep(0.01)
        for call in reversed(calls):
            call.cancel()
        return await asyncio.wait_for(rubric.ascore("text"), 20)

    assert asyncio.run(cancel_some_and_score()).score == 1


@pytest.mark.parametrize("reply", ["Cannot say.", {"content": "{", "finish_reason": "length"}])
def test_usage_covers_requests_that_gave_no_verdict(model, server, reply):
    server.replies = [reply]
    result = judged_by(Judge(model, retries=1)).score("text")
    assert not result.complete
    assert (result.judge.input_tokens, result.judge.output_tokens) == (200, 40)


def test_a_blocking_check_does_not_time_out_a_request_in_flight():
    asked = threading.Event()

    async def answer(messages, info):
        asked.set()
        await asyncio.sleep(0.2)
        return ModelResponse([ToolCallPart("verdicts", GOOD)])

    async def blocks(output, context):
        time.sleep(2)
        return True

    other = Rubric([("blocks", 1, blocks)])
    blocker = threading.Thread(target=lambda: asked.wait(20) and other.score("text"))
    blocker.start()
    assert judged_by(Judge(FunctionModel(answer), timeout=1.2)).score("text").score == 1
    blocker.join()


@pytest.mark.parametrize("concurrency", [0, True, 2.5, "8", None])
def test_concurrency_must_be_a_whole_number(concurrency):
    with pytest.raises(RubricError, match="concurrency must be"):
        Judge("a:b", concurrency=concurrency)


FORKS_DURING_THE_FIRST_CALL = """
import os, signal, sys, threading, time
from rubricgate import Anchored, Rubric
from rubricgate.judge import Judge

os.environ.update(OPENAI_BASE_URL=sys.argv[1], OPENAI_API_KEY="sk-test")
rubric = Rubric([("tone", 1, Anchored({1: "No.", 5: "Yes."}))], judge=Judge("openai-chat:judge"))
first = threading.Thread(target=rubric.score, args=("text",))
first.start()
while "openai" not in sys.modules:
    time.sleep(0.001)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if rubric.score("text").score == 1 else 1)
first.join()
assert os.waitpid(child, 0)[1] == 0
assert rubric.score("text").score == 1
"""


def test_a_child_forked_during_the_first_call_can_judge(server):
    server.replies = [GOOD]
    command = [sys.executable, "-W", "ignore", "-c", FORKS_DURING_THE_FIRST_CALL, server.url]
    assert subprocess.run(command, timeout=120, check=False).returncode == 0


def test_a_request_that_hangs_does_not_keep_the_process_from_exiting():
    is_daemon = []

    class Noting(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            is_daemon.append(threading.current_thread().daemon)
            return self

    assert judged_by(Judge(Noting(messages=iter([GOOD])))).score("text").score == 1
    assert is_daemon == [True]
