"""Paces the requests to one model. Used on the judge's event loop only, so it has no locks."""

import asyncio
import math
import time
from collections import deque

from .._scoring import Unscorable

_FAILURES_TO_OPEN = 5
_FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 1.0, 10.0
_LONGEST_RETRY_AFTER = 60.0

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 8.0
_FIRST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.01, 2.0
_DECREASE = 0.7
_STEEPEST_DECREASE = 0.3  # A moment in which all are refused says little about the provider's room.
# At most one request in this many goes to finding out whether the provider has more room.
_REPLIES_TO_INCREASE = 20
_SECONDS_TO_FORGET_A_LIMIT = 60.0


class CircuitOpen(Unscorable):
    """No request was made, since the provider keeps failing."""


class CircuitBreaker:
    """Refuses requests after repeated failures, but for a probe now and then."""

    def __init__(self) -> None:
        self.close()

    def close(self) -> None:
        """The provider has replied."""
        self._failures = 0
        self._cause: str | None = None
        self._next_probe = 0.0
        self._probe_interval = _FIRST_PROBE_SECONDS

    def count_failure(self, cause: str) -> None:
        """A call has failed, retries and all."""
        self._failures += 1
        if self._failures >= _FAILURES_TO_OPEN and not self.is_open:
            self.open(cause, self._probe_interval)

    def open(self, cause: str, seconds: float) -> None:
        """Refuse requests, with the first probe after `seconds`."""
        self._cause = cause
        self._next_probe = time.monotonic() + min(seconds, _LONGEST_RETRY_AFTER)

    @property
    def is_open(self) -> bool:
        """Whether requests are being refused."""
        return self._cause is not None

    def admit(self) -> None:
        """Raises `CircuitOpen` unless it is closed, or it is time for a probe."""
        if not self.is_open:
            return
        if (now := time.monotonic()) < self._next_probe:
            raise CircuitOpen(f"it is not being asked until it recovers; lately {self._cause}")
        self._probe_interval = min(2 * self._probe_interval, _LONGEST_PROBE_SECONDS)
        self._next_probe = now + self._probe_interval


class Throttle:
    """A queue whose limit on requests in flight falls on a 429, and slowly rises again.

    Attributes:
        replies: How many requests have been answered.
        slowdowns: How often the limit has fallen. Requests sent before that start no new fall.
    """

    def __init__(self, concurrency: int) -> None:
        self.breaker = CircuitBreaker()
        self.replies = self.slowdowns = 0
        self._concurrency = self._limit = concurrency
        self._in_flight = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._next_start = 0.0
        self._gap = 0.0  # Between starts, for a provider that refuses even one request at a time.
        self._pause = _FIRST_PAUSE_SECONDS
        self._replies_since_slowdown = 0
        self._sent = self._refused = 0  # Of the requests in flight at the last slowdown.
        self._last_slowdown = self._last_reply = -math.inf
        self._refusing_since: float | None = None

    @property
    def has_served_lately(self) -> bool:
        """If so, a 429 means a busy provider, whose limit other processes may be using up."""
        return time.monotonic() - self._last_reply < _SECONDS_TO_FORGET_A_LIMIT

    async def acquire(self, *, ahead: bool = False) -> None:
        """Wait for a turn to send a request, and `release` it afterwards. Raises `CircuitOpen`."""
        turn = asyncio.get_running_loop().create_future()
        (self._queue.appendleft if ahead else self._queue.append)(turn)
        self.serve_queue()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self.release()
            raise

    def release(self) -> None:
        """A request has ended."""
        self._in_flight -= 1
        self.serve_queue()

    def note_reply(self) -> None:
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

    def note_rate_limit(self, slowdowns_when_sent: int, retry_after: float, timeout: float) -> None:
        """A request got a 429. Every caller waits, or fails fast if that outlasts `timeout`."""
        now = time.monotonic()
        if self._refusing_since is None:
            self._refusing_since = now
        if retry_after > timeout or now - self._refusing_since > max(
            timeout, _LONGEST_PAUSE_SECONDS
        ):
            self.breaker.open("it answered HTTP 429", max(retry_after, _FIRST_PROBE_SECONDS))
            return
        self._next_start = max(self._next_start, now + retry_after)
        if slowdowns_when_sent == self.slowdowns:
            self._slow_down(now)
        if slowdowns_when_sent >= self.slowdowns - 1:
            # Those that were not refused show how much room there is, which saves further rounds.
            self._refused += 1
            room = max(self._sent - self._refused, int(self._sent * _STEEPEST_DECREASE), 1)
            self._limit = min(self._limit, room)

    def _slow_down(self, now: float) -> None:
        self._sent, self._refused = self._in_flight, 0
        if self._limit == 1 and 0 < self._replies_since_slowdown < _REPLIES_TO_INCREASE:
            self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
        self._limit = max(1, int(min(self._limit, self._in_flight) * _DECREASE))
        self._next_start = max(self._next_start, now + self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self.slowdowns += 1
        self._last_slowdown, self._replies_since_slowdown = now, 0

    def serve_queue(self) -> None:
        """Give turns to as many waiting callers as may go now, or refuse them all."""
        while self._queue:
            if self._queue[0].cancelled():
                self._queue.popleft()
                continue
            if not self.breaker.is_open and not self._has_room():
                return
            turn = self._queue.popleft()
            try:
                self.breaker.admit()
            except CircuitOpen as refusal:
                turn.set_exception(refusal)
            else:
                self._in_flight += 1
                self._next_start = time.monotonic() + self._gap
                turn.set_result(None)

    def _has_room(self) -> bool:
        if (delay := self._next_start - time.monotonic()) <= 0:
            return self._in_flight < self._limit
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(delay, self._end_pause)
        return False

    def _end_pause(self) -> None:
        self._timer = None
        self.serve_queue()
