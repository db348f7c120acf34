"""Gets one verdict from one model, in as many requests as the retries and the timeout allow."""

import asyncio
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tenacity import AsyncRetrying, RetryCallState

from .._scoring import Answer, Unscorable
from ._backend import Backend, Reply, http_status
from ._question import Question
from ._throttle import CircuitOpen, Throttle

# These can be the fault of one output, such as one too long, and say nothing of the provider.
_FAULTS_OF_THE_REQUEST = (400, 413, 422)
_MOST_FREE_RETRIES = 10
_POLL_SECONDS = 0.25
_FEWEST_POLLS = 10  # A stall costs a request one poll, which must be a small part of its timeout.
_NORMAL_LAG_SECONDS = 0.05
_MOST_EXCUSED_SECONDS = 60.0


class Unreadable(Unscorable):
    """The model replied, but not with a verdict."""


class TimedOut(Unscorable):
    """The model's requests, with the waits between them, used up the judge's timeout."""


@dataclass(frozen=True)
class Inquiry:
    """What all the samples of one judged call share.

    Attributes:
        caller: The event loop that the judge was called on.
        slots: Bounds the judge's requests in flight, over all of its models.
        replies: Every reply so far, valid or not, since each was paid for.
    """

    question: Question
    retries: int
    timeout: float
    caller: asyncio.AbstractEventLoop
    slots: asyncio.Semaphore
    replies: list[Reply] = field(default_factory=list)


class Sample:
    """One verdict in the making. Its clock stops while it waits in the queue."""

    def __init__(
        self,
        inquiry: Inquiry,
        backend: Backend,
        throttle: Throttle,
        backoff: Callable[[RetryCallState], float],
    ) -> None:
        self._inquiry, self._backend, self._throttle = inquiry, backend, throttle
        self._backoff = backoff
        self._seconds_left, self._retries_left = inquiry.timeout, inquiry.retries
        self._free_retries_left = _MOST_FREE_RETRIES
        self._excusable_seconds = _MOST_EXCUSED_SECONDS
        self._replies_when_sent = self._replies_at_last_failure = throttle.replies
        self._goes_ahead = False
        self._delay = 0.0

    async def answer(self) -> Answer:
        """The model's verdict. Raises what the last request raised, if there is none."""
        retrying = AsyncRetrying(retry=self._plan_retry, wait=lambda _: self._delay, reraise=True)
        try:
            return await retrying(self._attempt)
        except Exception as error:
            if self._is_outage(error):
                self._throttle.breaker.count_failure(describe_fault(error))
                self._throttle.serve_queue()
            raise

    async def _attempt(self) -> Answer:
        await self._throttle.acquire(ahead=self._goes_ahead)
        try:
            async with self._inquiry.slots:
                reply = await self._request()
        finally:
            self._throttle.release()
        self._inquiry.replies.append(reply)
        try:
            return self._inquiry.question.read(reply.content)
        except ValueError:
            raise Unreadable(
                "its reply was not a level on the scale, with a rationale, for every criterion"
            ) from None

    async def _request(self) -> Reply:
        throttle, slowdowns = self._throttle, self._throttle.slowdowns
        self._replies_when_sent = throttle.replies
        try:
            reply = await self._ask_in_time()
        except Exception as error:
            if (retry_after := self._rate_limit_delay(error)) is not None:
                throttle.note_rate_limit(slowdowns, retry_after, self._inquiry.timeout)
            raise
        throttle.note_reply()
        return reply

    async def _ask_in_time(self) -> Reply:
        """Time in which the request waits for a busy event loop is not the provider's."""
        inquiry, backend = self._inquiry, self._backend
        request = asyncio.ensure_future(
            backend.ask(inquiry.question, self._seconds_left, inquiry.caller)
        )
        loop = inquiry.caller if backend.uses_callers_loop else asyncio.get_running_loop()
        try:
            while self._seconds_left > 0 and not request.done():
                step = min(self._seconds_left, _POLL_SECONDS, inquiry.timeout / _FEWEST_POLLS)
                started = time.monotonic()
                await asyncio.wait([request], timeout=step)
                if not request.done():
                    await _catch_up(loop, request, self._excusable_seconds)
                elapsed = time.monotonic() - started
                lag = elapsed - step
                excused = min(lag, self._excusable_seconds) if lag > _NORMAL_LAG_SECONDS else 0.0
                self._excusable_seconds -= excused
                self._seconds_left -= elapsed - excused
        finally:
            is_unfinished = request.cancel()
        # An SDK that was given the same timeout may raise its own error first.
        if is_unfinished or (request.exception() and self._seconds_left <= 0):
            raise TimedOut(f"it timed out; its timeout is {inquiry.timeout:g} seconds")
        return request.result()

    def _rate_limit_delay(self, error: BaseException) -> float | None:
        """`None` unless it is a rate limit. A spent quota is a 429 too, but waiting is no use."""
        return self._backend.retry_after(error) if http_status(error) == 429 else None

    def _plan_retry(self, state: RetryCallState) -> bool:
        """Whether to ask again. If so, it sets the delay, and charges it to the timeout."""
        error = state.outcome and state.outcome.exception()
        if not isinstance(error, Exception) or isinstance(error, TimedOut | CircuitOpen):
            return False
        if self._throttle.breaker.is_open:
            return False
        is_rate_limit = self._rate_limit_delay(error) is not None
        # After a 429 it goes to the back, or the same few calls would meet every 429.
        self._goes_ahead = not is_rate_limit
        others_were_served = self._throttle.replies > self._replies_at_last_failure
        self._replies_at_last_failure = self._throttle.replies
        is_free = is_rate_limit and self._throttle.has_served_lately and self._free_retries_left > 0
        if is_free:
            self._free_retries_left -= 1
        else:
            self._retries_left -= 1
        if is_free and others_were_served:
            self._delay = 0.0  # This is only more queueing.
        elif isinstance(error, Unreadable):
            self._delay = 0.0
        elif (least := self._backend.retry_after(error)) is None:
            return False
        else:
            self._delay = max(least, min(self._backoff(state), self._seconds_left / 2))
        self._seconds_left -= self._delay
        return self._retries_left >= 0 and self._seconds_left > 0

    def _is_outage(self, error: Exception) -> bool:
        if isinstance(error, Unreadable | CircuitOpen) or self._rate_limit_delay(error) is not None:
            return False
        others_were_served = self._throttle.replies > self._replies_when_sent
        return not others_were_served and http_status(error) not in _FAULTS_OF_THE_REQUEST


async def _catch_up(
    loop: asyncio.AbstractEventLoop, request: asyncio.Future[Reply], timeout: float
) -> None:
    """Wait until `loop` has run all that is now queued on it, or the request has ended."""
    reached: futures.Future[None] = futures.Future()
    with suppress(RuntimeError):  # The caller's loop has closed.
        loop.call_soon_threadsafe(reached.set_result, None)
        either: list[asyncio.Future[Any]] = [request, asyncio.wrap_future(reached)]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


def describe_fault(error: BaseException) -> str:
    """Why a model gave no answer. A provider's message may quote the output, so it is left out."""
    if isinstance(error, Unscorable):
        return str(error)
    status = http_status(error)
    return f"its model raised {type(error).__name__}" + (f" (HTTP {status})" if status else "")
