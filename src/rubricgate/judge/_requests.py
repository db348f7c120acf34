"""Requests to one model: the rate limiter, the circuit breaker, retries and the timeout.

All of it runs on the judge's own event loop, so it needs no locks.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from anyio import CapacityLimiter
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_random_exponential

from .._base.errors import Unscorable
from .._replies.dispatch import usage_in
from .._replies.turn import Usage
from .._scoring.judging import Answer
from .._scoring.result import JudgeUsage
from ._prompt import Question

_FAILURES_TO_OPEN = 5
_FIRST_PROBE_SECONDS, _MAX_PROBE_SECONDS = 1.0, 10.0
_MAX_RETRY_AFTER = 60.0

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 8.0
_FIRST_GAP_SECONDS, _MAX_GAP_SECONDS = 0.01, 2.0
_DECREASE = 0.7
_MAX_DECREASE = 0.3  # One burst of 429s says little about the provider's capacity.
_REPLIES_TO_INCREASE = 20  # So at most one request in 20 is spent on testing for more capacity.
_SECONDS_TO_FORGET_A_LIMIT = 60.0

_BACKOFF = wait_random_exponential(multiplier=0.5, max=8)
_MAX_FREE_RETRIES = 10
# One output can cause these, by being too long for example, so they do not show an outage.
_BAD_REQUEST_STATUSES = (400, 413, 422)

_POLL_SECONDS = 0.25
_MIN_POLLS = 10  # A stall costs a request one poll, which must be a small part of its timeout.
_NORMAL_LAG_SECONDS = 0.05
_MAX_STALL_SECONDS = 60.0

SAMPLING = (
    *("temperature", "top_p", "top_k", "seed"),
    *("thinking", "thinking_budget", "thinking_config", "thinking_level"),
    *("reasoning", "reasoning_effort", "anthropic_effort"),
)
"""The settings that can change a verdict. Listed, so that no key or URL reaches a fingerprint."""

IN_JUDGE_REQUEST = ContextVar("rubricgate.in_judge_request", default=False)


Response = tuple[str | Mapping[str, Any], JudgeUsage]
"""What a model replied to one request, whether or not that is a verdict, and what it cost."""


class Backend(Protocol):
    """One model, behind one framework."""

    uses_callers_loop: bool

    async def ask(
        self, question: Question, timeout: float, caller: asyncio.AbstractEventLoop
    ) -> Response:
        """Make one request. `caller` is the event loop that the judge was called on."""

    def retry_after(self, error: BaseException) -> float | None:
        """The least seconds to wait before asking again; `None` if that would be of no use."""


def cost_of(reply: Any, model: str) -> JudgeUsage:
    """The tokens of an SDK's reply. `model` is the name to use if the reply gives none."""
    usage = usage_in(reply) or Usage(0, 0)
    cached = usage.cache_read_tokens, usage.cache_write_tokens
    return JudgeUsage(0, usage.model or model, usage.input_tokens, usage.output_tokens, *cached)


def http_status(error: BaseException | None) -> int | None:
    """The status of the response behind an error, in whichever way its SDK keeps it."""
    for _ in range(4):  # Frameworks wrap the SDK's error.
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[-1]
        if error is None:
            break
        statuses = [getattr(error, "status_code", None), getattr(error, "code", None)]
        with suppress(AttributeError, KeyError, TypeError):
            statuses.append(error.response["ResponseMetadata"]["HTTPStatusCode"])  # type: ignore[attr-defined]
        if status := next((s for s in statuses if isinstance(s, int) and 400 <= s < 600), None):
            return int(status)
        error = error.__cause__
    return None


def is_transient_status(status: int | None) -> bool:
    """Whether a later request may well get another status."""
    return status is not None and (status in (408, 429) or status >= 500)


def disable_boto_retries(client: object) -> bool:
    """Stop a boto3 client from retrying the judge's requests, and say whether it is one.

    Its retries are fixed when it is built, so it gets a handler that other requests ignore.
    """
    if not type(client).__module__.startswith("botocore."):
        return False
    events = client.meta.events  # type: ignore[attr-defined]
    events.register_first("needs-retry.bedrock-runtime", _needs_retry, unique_id="rubricgate")
    return True


def _needs_retry(**_: object) -> bool | None:
    return False if IN_JUDGE_REQUEST.get() else None


class CircuitOpen(Unscorable):
    """No request was made, since the provider keeps failing."""


class InvalidVerdict(Unscorable):
    """The model replied, but not with a verdict."""


class TimedOut(Unscorable):
    """The model's requests, with the waits between them, used up the judge's timeout."""


def describe_error(error: BaseException) -> str:
    """Why a model gave no answer. A provider's message may quote the output, so it is left out."""
    if isinstance(error, Unscorable):
        return str(error)
    status = http_status(error)
    return f"its model raised {type(error).__name__}" + (f" (HTTP {status})" if status else "")


# Not the `circuitbreaker` package: when its timeout ends it lets every caller through, not one.
class CircuitBreaker:
    """Refuses requests after repeated failures, except for one probe now and then."""

    def __init__(self) -> None:
        self.close()

    def close(self) -> None:
        """The provider has replied."""
        self.is_open, self.failures, self._cause = False, 0, ""
        self._next_probe = 0.0
        self._probe_interval = _FIRST_PROBE_SECONDS

    def open(self, cause: str, seconds: float) -> None:
        """Refuse requests, with the first probe after `seconds`."""
        self.is_open, self._cause = True, cause
        self._next_probe = time.monotonic() + min(seconds, _MAX_RETRY_AFTER)

    def admit(self) -> None:
        """Raise `CircuitOpen` unless the breaker is closed, or it is time for a probe."""
        if not self.is_open:
            return
        if (now := time.monotonic()) < self._next_probe:
            raise CircuitOpen(f"it is not being asked until it recovers; lately {self._cause}")
        self._probe_interval = min(2 * self._probe_interval, _MAX_PROBE_SECONDS)
        self._next_probe = now + self._probe_interval


class RateLimiter:
    """Limits one model's requests in flight. The limit falls on a 429, and slowly rises again.

    Attributes:
        replies: How many requests have been answered.
        slowdowns: How often the limit was lowered. Requests sent before that do not count again.
        in_flight: How many requests are with the provider.
    """

    def __init__(self, concurrency: int) -> None:
        self.breaker = CircuitBreaker()
        self.replies = self.slowdowns = self.in_flight = 0
        self._slots = CapacityLimiter(concurrency)
        self._holders: set[object] = set()
        self._concurrency = self._limit = concurrency
        self._next_start = 0.0
        self._gap = 0.0  # Between starts, for a provider that refuses even one request at a time.
        self._pause = _FIRST_PAUSE_SECONDS
        self._replies_since_slowdown = 0
        self._sent = self._refused = 0  # Of the requests in flight at the last slowdown.
        self._last_slowdown = self._last_reply = -math.inf
        self._refusing_since: float | None = None

    @property
    def has_replied_recently(self) -> bool:
        """If so, a 429 means a busy provider, whose limit other processes may be using up."""
        return time.monotonic() - self._last_reply < _SECONDS_TO_FORGET_A_LIMIT

    async def acquire(self, holder: object) -> None:
        """Wait until `holder` has a slot and may send a request. Raises `CircuitOpen`."""
        while not self.breaker.is_open:
            if holder not in self._holders:
                await self._slots.acquire_on_behalf_of(holder)
                self._holders.add(holder)
            elif (delay := self._next_start - time.monotonic()) > 0:
                await asyncio.sleep(min(delay, _POLL_SECONDS))  # The breaker may open meanwhile.
            elif self.in_flight >= self._limit:  # The limit fell after it got its slot.
                self.release(holder)
                await asyncio.sleep(_FIRST_GAP_SECONDS)
            else:
                break
        self.breaker.admit()
        self._next_start = max(self._next_start, time.monotonic() + self._gap)

    def release(self, holder: object) -> None:
        """Give up the slot of `holder`, if it has one."""
        if holder in self._holders:
            self._holders.remove(holder)
            self._slots.release_on_behalf_of(holder)

    def record_reply(self) -> None:
        """The provider answered a request."""
        self.breaker.close()
        self.replies += 1
        self._last_reply = time.monotonic()
        self._replies_since_slowdown += 1
        self._pause, self._refusing_since = _FIRST_PAUSE_SECONDS, None
        is_far_below = self._replies_since_slowdown > 5 * _REPLIES_TO_INCREASE
        if time.monotonic() - self._last_slowdown > _SECONDS_TO_FORGET_A_LIMIT:
            self._limit, self._gap = self._concurrency, 0.0
        elif self._replies_since_slowdown % (5 if is_far_below else _REPLIES_TO_INCREASE) == 0:
            if self._gap:
                self._gap = self._gap * _DECREASE if self._gap > _FIRST_GAP_SECONDS else 0.0
            else:
                self._limit = min(self._limit + 1, self._concurrency)
        self._resize()

    def record_failure(self, cause: str) -> None:
        """A call has failed, even after its retries."""
        self.breaker.failures += 1
        if self.breaker.failures >= _FAILURES_TO_OPEN and not self.breaker.is_open:
            self.breaker.open(cause, _FIRST_PROBE_SECONDS)
            self._resize()

    def record_429(self, slowdowns_when_sent: int, retry_after: float, timeout: float) -> None:
        """Make every caller wait, or fail fast if the wait would outlast `timeout`."""
        now = time.monotonic()
        if self._refusing_since is None:
            self._refusing_since = now
        refused_for = now - self._refusing_since
        if retry_after > timeout or refused_for > max(timeout, _MAX_PAUSE_SECONDS):
            self.breaker.open("it answered HTTP 429", max(retry_after, _FIRST_PROBE_SECONDS))
        else:
            self._next_start = max(self._next_start, now + retry_after)
            if slowdowns_when_sent == self.slowdowns:
                self._slow_down(now)
            if slowdowns_when_sent >= self.slowdowns - 1:
                # The requests that got no 429 show the capacity, which saves further rounds.
                self._refused += 1
                capacity = max(self._sent - self._refused, int(self._sent * _MAX_DECREASE), 1)
                self._limit = min(self._limit, capacity)
        self._resize()

    def _slow_down(self, now: float) -> None:
        self._sent, self._refused = self.in_flight, 0
        if self._limit == 1 and 0 < self._replies_since_slowdown < _REPLIES_TO_INCREASE:
            self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), _MAX_GAP_SECONDS)
        self._limit = max(1, int(min(self._limit, self.in_flight) * _DECREASE))
        self._next_start = max(self._next_start, now + self._pause)
        self._pause = min(2 * self._pause, _MAX_PAUSE_SECONDS)
        self.slowdowns += 1
        self._last_slowdown, self._replies_since_slowdown = now, 0

    def _resize(self) -> None:
        # An open breaker wakes the whole queue, so that every caller fails at once.
        self._slots.total_tokens = math.inf if self.breaker.is_open else self._limit


@dataclass(frozen=True)
class JudgeCall:
    """What all the samples of one judged output share.

    Attributes:
        caller: The event loop that the judge was called on.
        slots: Bounds the judge's requests in flight, over all of its models.
        costs: Those of every reply so far, valid or not, since each was paid for.
    """

    question: Question
    retries: int
    timeout: float
    caller: asyncio.AbstractEventLoop
    slots: asyncio.Semaphore
    costs: list[JudgeUsage] = field(default_factory=list)


class Sample:
    """Gets one verdict from one model. Time in the queue does not count towards its timeout."""

    def __init__(self, call: JudgeCall, backend: Backend, limiter: RateLimiter) -> None:
        self._call, self._backend, self._limiter = call, backend, limiter
        self._seconds_left, self._retries_left = call.timeout, call.retries
        self._free_retries_left = _MAX_FREE_RETRIES
        self._stall_allowance = _MAX_STALL_SECONDS
        self._replies_when_sent = self._replies_at_last_failure = limiter.replies

    async def answer(self) -> Answer:
        """The model's verdict. Raises what the last request raised, if there is none."""
        retrying = AsyncRetrying(
            retry=retry_if_exception(self._is_retryable),
            wait=self._delay,
            stop=self._spend_retry,
            reraise=True,
        )
        try:
            return await retrying(self._attempt)
        except Exception as error:
            if self._is_outage(error):
                self._limiter.record_failure(describe_error(error))
            raise
        finally:
            # The slot is kept between tries, so an outage shows before the whole queue is sent.
            self._limiter.release(self)

    async def _attempt(self) -> Answer:
        content, cost = await self._request()
        self._call.costs.append(cost)
        try:
            return self._call.question.read(content)
        except ValueError:
            raise InvalidVerdict(
                "its reply was not a level on the scale, with a rationale, for every criterion"
            ) from None

    async def _request(self) -> Response:
        limiter = self._limiter
        await limiter.acquire(self)
        slowdowns, self._replies_when_sent = limiter.slowdowns, limiter.replies
        limiter.in_flight += 1
        try:
            async with self._call.slots:
                reply = await self._ask_within_timeout()
        except Exception as error:
            if (retry_after := self._rate_limit_delay(error)) is not None:
                limiter.record_429(slowdowns, retry_after, self._call.timeout)
                limiter.release(self)  # To the back of the queue, or it would meet every 429.
            raise
        finally:
            limiter.in_flight -= 1
        limiter.record_reply()
        return reply

    async def _ask_within_timeout(self) -> Response:
        """Time that the request spends waiting for a blocked event loop is not counted."""
        call, backend = self._call, self._backend
        request = asyncio.ensure_future(backend.ask(call.question, self._seconds_left, call.caller))
        loop = call.caller if backend.uses_callers_loop else asyncio.get_running_loop()
        try:
            while self._seconds_left > 0 and not request.done():
                step = min(self._seconds_left, _POLL_SECONDS, call.timeout / _MIN_POLLS)
                started = time.monotonic()
                await asyncio.wait([request], timeout=step)
                if not request.done():
                    await _wait_for_loop(loop, request, self._stall_allowance)
                elapsed = time.monotonic() - started
                lag = elapsed - step
                stalled = min(lag, self._stall_allowance) if lag > _NORMAL_LAG_SECONDS else 0.0
                self._stall_allowance -= stalled
                self._seconds_left -= elapsed - stalled
        finally:
            is_unfinished = request.cancel()
        # An SDK that was given the same timeout may raise its own error first.
        if is_unfinished or (request.exception() and self._seconds_left <= 0):
            raise TimedOut(f"it timed out; its timeout is {call.timeout:g} seconds")
        return request.result()

    def _rate_limit_delay(self, error: BaseException) -> float | None:
        """`None` unless it is a rate limit. A spent quota is a 429 too, but does not recover."""
        return self._backend.retry_after(error) if http_status(error) == 429 else None

    def _is_retryable(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, TimedOut | CircuitOpen):
            return False
        is_transient = isinstance(error, InvalidVerdict) or (
            self._backend.retry_after(error) is not None
        )
        return is_transient and not self._limiter.breaker.is_open

    def _is_free_retry(self, error: BaseException) -> bool:
        """A 429 from a provider that is answering others costs none of the call's retries."""
        is_busy = self._rate_limit_delay(error) is not None and self._limiter.has_replied_recently
        return is_busy and self._free_retries_left > 0

    def _delay(self, state: RetryCallState) -> float:
        error = _error_of(state)
        others_were_served = self._limiter.replies > self._replies_at_last_failure
        if isinstance(error, InvalidVerdict) or (others_were_served and self._is_free_retry(error)):
            return 0.0
        backoff = min(_BACKOFF(state), self._seconds_left / 2)
        return max(self._backend.retry_after(error) or 0.0, backoff)

    def _spend_retry(self, state: RetryCallState) -> bool:
        """Charge the next try to the retries and the timeout, and say whether either ran out."""
        if self._is_free_retry(_error_of(state)):
            self._free_retries_left -= 1
        else:
            self._retries_left -= 1
        self._replies_at_last_failure = self._limiter.replies
        self._seconds_left -= state.upcoming_sleep
        return self._retries_left < 0 or self._seconds_left <= 0

    def _is_outage(self, error: Exception) -> bool:
        is_rate_limit = self._rate_limit_delay(error) is not None
        if is_rate_limit or isinstance(error, InvalidVerdict | CircuitOpen):
            return False
        others_were_served = self._limiter.replies > self._replies_when_sent
        return not others_were_served and http_status(error) not in _BAD_REQUEST_STATUSES


def _error_of(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error


async def _wait_for_loop(
    loop: asyncio.AbstractEventLoop, request: asyncio.Future[Response], timeout: float
) -> None:
    """Wait until `loop` has run all that is now queued on it, or the request has ended."""
    reached: futures.Future[None] = futures.Future()
    with suppress(RuntimeError):  # The caller's loop has closed.
        loop.call_soon_threadsafe(reached.set_result, None)
        either: list[asyncio.Future[Any]] = [request, asyncio.wrap_future(reached)]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
