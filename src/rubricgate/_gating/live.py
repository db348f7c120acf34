"""`@gate.live`: lets a stream out as it comes, holding back only what could start a match."""

import functools
import inspect
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._scoring.context import Context
from .._scoring.criterion import Criterion
from .._scoring.errors import RubricError, Unscorable
from .._scoring.modes import ASYNC, SYNC, Mode, finish, is_kind
from ..checks._window import Watch, has_windows, windows_of
from .actions import Accept, Escalate, Reject
from .calls import Args, Callee, Kwargs
from .decision import Attempt, Decision
from .episode import Episode
from .routing import Ruling
from .scope import CURRENT, CurrentAttempt
from .streams import Collector, Held, replay

if TYPE_CHECKING:
    from .gate import Gate

_END = object()


def decorate_live(gate: "Gate", fn: Any) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate_live(gate, fn.__func__))
    gate._require_reviewer()
    callee, watched = Callee(gate, fn), _watched_criteria(gate)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        call = _LiveCall(callee, watched, args, kwargs, SYNC)
        try:
            while (chunk := finish(call.next())) is not _END:
                yield chunk
        finally:
            finish(call.close())

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = _LiveCall(callee, watched, args, kwargs, ASYNC)
        try:
            while (chunk := await call.next()) is not _END:
                yield chunk
        finally:
            await call.close()

    wrapper: Any = async_generator if _is_async_generator(fn) else generator
    return functools.update_wrapper(
        wrapper, fn, updated=("__dict__",) if inspect.isroutine(fn) else ()
    )


def _is_async_generator(fn: Any) -> bool:
    for candidate in (fn, inspect.unwrap(fn)):
        if is_kind(inspect.isasyncgenfunction, candidate):
            return True
        if is_kind(inspect.isgeneratorfunction, candidate):
            return False
    raise TypeError(
        "@gate.live wraps a generator of text chunks; write one that yields them, "
        "or use @gate for a function that returns its answer"
    )


def _watched_criteria(gate: "Gate") -> list[Criterion]:
    """Those that cut the stream: the required ones, and those in `on_fail` that can."""
    watched = []
    for criterion in gate.rubric.criteria:
        can_watch = criterion.field is None and has_windows(criterion.check)
        if criterion.required and not can_watch:
            raise RubricError(
                f"criterion {criterion.name!r} is required, but cannot be enforced before the text "
                "is out. @gate.live can require no_pii, no_secrets and excludes, without field=; "
                "drop required=True, or use @gate, which holds the stream"
            )
        if can_watch and (criterion.required or criterion.name in (gate.on_fail or ())):
            watched.append(criterion)
    return watched


class _LiveEpisode(Episode):
    """Records what became of the text: once it is out, no action can replace it."""

    is_cut = False
    is_out = False

    def __init__(self, gate: "Gate", context: Context, watched: list[Criterion]) -> None:
        super().__init__(gate, context)
        self._watched = watched

    async def _act(self, route: Callable[..., Ruling], mode: Mode, **options: Any) -> Decision:
        return await super()._act(self._route, mode, **options)

    def _route(self, attempts: Sequence[Attempt], *, last: bool) -> Ruling:
        action, attempt, reason = self._gate._router.route(attempts, last=True)
        if isinstance(action, Accept):
            if self.is_cut:
                return Reject(), attempt, "the stream was cut"
        elif self._stands(attempt):
            if isinstance(action, Escalate):
                return Escalate(action.to), attempt, reason
            return Accept(), attempt, f"{reason}, but the text was already out: no {action._name}"
        return action, attempt, reason

    async def _escalate(self, decision: Decision, action: Escalate, mode: Mode) -> Decision:
        decision = await super()._escalate(decision, action, mode)
        if self._stands(decision.attempt):
            return replace(decision, output=decision.attempt.output, delivered=True)
        return decision

    def _stands(self, attempt: Attempt) -> bool:
        """Whether the text is out, and nothing in it would have cut the stream."""
        results = attempt.result.criteria
        return self.is_out and all(results[c.name].status == "passed" for c in self._watched)


class _Tail:
    """The chunks that are read and not yet released."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[Any, int]] = deque()
        self.read = self._released = 0

    def add(self, chunk: Any, size: int) -> None:
        self._chunks.append((chunk, size))
        self.read += size

    def release(self, upto: int) -> Iterator[Any]:
        """What lies before an offset in the text. Only a string can be released in part."""
        while self._chunks and (room := upto - self._released) >= 0:
            chunk, size = self._chunks[0]
            if size <= room:
                self._chunks.popleft()
            elif room and isinstance(chunk, str):
                self._chunks[0] = chunk[room:], size - room
                chunk, size = chunk[:room], room
            else:
                return
            self._released += size
            yield chunk


class _LiveCall:
    """One call. A wrapper asks for the `next` chunk until `_END`, and always calls `close`."""

    def __init__(
        self, callee: Callee, watched: list[Criterion], args: Args, kwargs: Kwargs, mode: Mode
    ) -> None:
        self._gate = gate = callee.gate
        self._mode = mode
        context = callee.context(args, kwargs)
        self._episode = _LiveEpisode(gate, context, watched)
        self._is_off = self._episode._scope.off
        self._watches = [] if gate.shadow else _watches(watched, context)
        self._collector = Collector(gate.extract, gate.rubric.max_chars)
        self._tail = _Tail()
        self._ready: deque[Any] = deque()
        self._sent: list[Any] = []
        self._is_read = self._is_submitted = False
        self._source = callee.fn(*args, **kwargs)

    async def next(self) -> Any:
        if self._is_off:
            return await self._pull()
        while not self._ready:
            if self._is_submitted:
                return _END
            await (self._decide() if self._is_read else self._read())
        chunk = self._ready.popleft()
        if not self._collector.is_full:
            self._sent.append(chunk)
        return chunk

    async def close(self) -> None:
        """If the consumer stopped or the source raised, what got out is still recorded."""
        try:
            await self._close_source()
        finally:
            if self._sent and not self._is_submitted:
                self._episode.is_out = not self._episode.is_cut
                await self._submit(self._collector.held() if self._episode.is_cut else self._out())

    async def _pull(self) -> Any:
        token = CURRENT.set(CurrentAttempt(1))
        try:
            return (
                next(self._source, _END) if self._mode is SYNC else await anext(self._source, _END)
            )
        finally:
            CURRENT.reset(token)

    async def _close_source(self) -> None:
        if self._mode is SYNC:
            self._source.close()
        else:
            await self._source.aclose()

    async def _read(self) -> None:
        chunk = await self._pull()
        self._is_read = chunk is _END
        if self._gate.shadow and self._collector.is_full:
            self._ready += [] if self._is_read else [chunk]
            return
        text = "" if self._is_read else self._collector.add(chunk)
        if not self._is_read:
            self._tail.add(chunk, len(text))
        if self._collector.is_full and not self._gate.shadow:
            await self._cut()
        elif self._watches is not None:
            cleared = [watch.read(text, is_last=self._is_read) for watch in self._watches]
            self._ready += self._tail.release(min(cleared, default=self._tail.read))
            if any(watch.has_match for watch in self._watches):
                await self._cut()

    async def _cut(self) -> None:
        self._is_read = self._episode.is_cut = True
        await self._close_source()

    async def _decide(self) -> None:
        episode, held = self._episode, self._collector.held()
        episode.is_out = self._watches is not None and not episode.is_cut
        output = (await self._submit(held)).unwrap()
        if output is held:
            self._ready += self._tail.release(self._tail.read)
        elif isinstance(output, str) and output.startswith(sent := str(self._out())) and sent:
            # A redacted or edited draft carries on from what the consumer already has.
            self._ready.append(output.removeprefix(sent))
        else:
            self._ready += replay(output)

    async def _submit(self, held: Held) -> Decision:
        self._is_submitted = True
        return await self._episode._submit(held, self._mode, last=True)

    def _out(self) -> Held:
        sent = Collector(self._gate.extract, self._gate.rubric.max_chars)
        for chunk in self._sent:
            sent.add(chunk)
        return sent.held()


def _watches(watched: list[Criterion], context: Context) -> list[Watch] | None:
    """`None` if the context lacks what a check needs: all is then held, and `on_error` acts."""
    try:
        return [Watch(window) for c in watched for window in windows_of(c.check, context)]
    except Unscorable:
        return None
