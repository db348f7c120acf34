"""Streams that are sent while they are read: `@gate.live`, and any stream in shadow mode."""

import asyncio
import inspect
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

from .._base.concurrency import ASYNC, SYNC, Mode, run_sync, seconds_until, start_task
from .._base.errors import RubricError, Unscorable
from .._conversation.context import Context
from .._replies.dispatch import read_reply
from .._replies.streams import Collector, replay
from .._replies.turn import TOOL_TURN, HeldStream
from .._scoring.criterion import Criterion, needs_model, pass_at_of
from .._scoring.result import RubricResult
from .._scoring.scorer import Scorer
from ..checks._detectors import Watch, detectors_of, has_detectors
from . import runner
from .call import CURRENT, Call
from .decision import Attempt, Decision
from .policy import Fallback, LiveText, Reject
from .publishing import warn
from .settings import GateSettings

_WHOLE_WORDS = re.compile(r".*[\s\u2e80-\ud7ff]", re.DOTALL)  # East Asian text has no spaces.
_WORD_BY_WORD = 1000


def is_watchable(check: object) -> bool:
    """Whether a check can be enforced before the text is complete."""
    return has_detectors(check) or hasattr(check, "watch_sentences")


def watched_criteria(settings: GateSettings) -> list[Criterion]:
    """The criteria that cut a live stream: those that can, and whose failure alone stops it."""
    criteria = [criterion for criterion in settings.rubric.criteria if criterion.tools is None]
    total, watched = sum(criterion.weight for criterion in criteria), []
    for criterion in criteria:
        if criterion.field is None and is_watchable(criterion.check):
            # The highest mark that fails.
            mark = 0 if has_detectors(criterion.check) else (pass_at_of(criterion) or 1) - 1e-9
            best = 1 - (1 - mark) * criterion.weight / total if total else 1
            stops = criterion.required or criterion.name in settings.on_fail
            if stops or not settings.router.accepts_score(best):
                watched.append(criterion)
        elif criterion.required:
            raise RubricError(
                f"criterion {criterion.name!r} is required, but cannot be enforced before the text "
                "is out. @gate.live can require no_pii, no_secrets, excludes, grounded and "
                "words_grounded, without field=; drop required=True, or use @gate, which holds "
                "the stream"
            )
    return watched


class RuleWatch:
    """Holds text back for as long as quick checks would reject or replace the answer so far.

    It serves the checks that cannot tell where a fault begins, such as `word_count` or a user's
    own. Text that fails now may pass once more has come, so it never cuts the stream.
    """

    def __init__(self, settings: GateSettings, scorer: Scorer) -> None:
        self._settings, self._scorer = settings, scorer
        self._read = self._word_end = self._checked = self._cleared = 0

    async def read(
        self, more: str, stream: Collector, call: Call, mode: Mode, *, is_last: bool
    ) -> int:
        """Take more of the stream, and return the offset up to which it may go out."""
        if whole_words := _WHOLE_WORDS.match(more):
            self._word_end = self._read + whole_words.end()
        self._read += len(more)
        # Growing steps keep the cost linear, and the calls of a user's own check few.
        is_cheap = self._checked < _WORD_BY_WORD and not self._scorer.has_own_checks
        if is_last or self._word_end > self._checked * (1 if is_cheap else 1.1):
            self._checked = self._read if is_last else self._word_end
            if await self._passes(stream.held(), call, mode):
                self._cleared = self._checked
        return self._cleared

    async def _passes(self, held: HeldStream, call: Call, mode: Mode) -> bool:
        try:
            answer = read_reply(held, self._settings.extract).answer
        except Exception:
            return False
        if answer is TOOL_TURN:
            return False
        deadline = call.scoring_deadline()
        result = await self._scorer.score(answer, call.context, mode, deadline=deadline)
        return not _is_withheld(result, self._settings)


@lru_cache(maxsize=128)
def _rule_scorer(settings: GateSettings) -> Scorer | None:
    """Scores the quick checks that cut no stream, and gives all other criteria full marks.

    `None` if no answer would be withheld even if it failed them all.
    """
    watched = [criterion.name for criterion in watched_criteria(settings)]
    criteria = settings.rubric.criteria
    rules = {c.name for c in criteria if not (c.name in watched or c.tools or needs_model(c))}

    def fixed(criterion: Criterion, mark: bool) -> Criterion:
        return replace(criterion, check=mark, pass_at=None, field=None)

    worst = settings.scorer.with_criteria(fixed(c, c.name not in rules) for c in criteria)
    if not rules or not _is_withheld(run_sync(worst.score("", Context(), SYNC)), settings):
        return None
    return settings.scorer.with_criteria(c if c.name in rules else fixed(c, True) for c in criteria)


def _is_withheld(result: RubricResult, settings: GateSettings) -> bool:
    action, _, _ = settings.router.route([Attempt(1, None, result)], is_last=True)
    return isinstance(action, Reject | Fallback)


class Watches:
    """Searches one stream for forbidden text. Raises `Unscorable` if the context lacks a key."""

    def __init__(self, criteria: Iterable[Criterion], context: Context) -> None:
        self._of_matches: list[Watch] = []
        self._of_sentences = []
        for criterion in criteria:
            if watch_sentences := getattr(criterion.check, "watch_sentences", None):
                self._of_sentences.append(watch_sentences(context, pass_at_of(criterion)))
            else:
                self._of_matches += map(Watch, detectors_of(criterion.check, context))

    @property
    def must_cut(self) -> bool:
        return any(watch.has_match for watch in (*self._of_matches, *self._of_sentences))

    async def read(
        self, more: str, mode: Mode, deadline: float | None, *, is_last: bool
    ) -> list[int]:
        """Take more of the stream, and return the offset up to which each watch has cleared it."""
        cleared = [watch.read(more, is_last=is_last) for watch in self._of_matches]
        for watch in self._of_sentences:
            cleared.append(await watch.read(more, mode, seconds_until(deadline), is_last=is_last))
        return cleared


class Tail:
    """The chunks that have been read and not yet released."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[Any, int]] = deque()
        self.read = self._released = 0

    @property
    def is_empty(self) -> bool:
        return not self._chunks

    def add(self, chunk: Any, size: int) -> None:
        self._chunks.append((chunk, size))
        self.read += size

    def release(self, upto: int) -> Iterator[Any]:
        """Yield the chunks before an offset in the text. Only a string chunk can be split."""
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


END = object()


class LiveStream:
    """Ask for the `next` chunk until `END`, and always call `close`.

    Args:
        watched: The criteria that cut the stream. `None` scores it as if it had been held, which
            is what a shadow `@gate` records.
    """

    def __init__(
        self, call: Call, source: Any, watched: list[Criterion] | None, mode: Mode
    ) -> None:
        self._call, self._source, self._watched, self._mode = call, source, watched, mode
        self._is_shadow = call.settings.shadow
        self._collector = call.settings.new_collector()
        self._watches: Watches | None = Watches((), call.context)
        self._rules: RuleWatch | None = None
        self._watched_context: object = None
        self._tail = Tail()
        self._ready: deque[Any] = deque()
        self._sent: list[Any] = []
        self._is_read = self._is_cut = self._is_submitted = False

    async def next(self) -> Any:
        if self._call.scope.off:
            return await self._pull()
        if self._is_shadow:
            return await self._next_in_shadow()
        while not self._ready:
            if self._is_submitted:
                return END
            await (self._decide() if self._is_read else self._read())
        chunk = self._ready.popleft()
        self._sent.append(chunk)
        return chunk

    async def close(self) -> None:
        """Close the source. If the stream ended early, record what was sent."""
        try:
            await self._close_source()
        finally:
            if self._sent and not self._is_submitted:
                held = self._collector.held() if self._is_cut else self._sent_text()
                await self._submit(held, is_sent=not self._is_cut, is_whole=False)

    async def _next_in_shadow(self) -> Any:
        """Send every chunk at once, and score the text at the end."""
        chunk = await self._pull()
        if self._is_submitted:
            return chunk
        if chunk is END:
            await self._submit(self._collector.held(), is_sent=True)
        elif not self._collector.is_full:
            try:
                self._collector.add(chunk)
                self._sent.append(chunk)
            except Exception as error:
                self._is_submitted = True
                warn("rubricgate.stream_unread", id=self._call.id, error=type(error).__name__)
        return chunk

    async def _pull(self) -> Any:
        token = CURRENT.set(self._call)
        try:
            return next(self._source, END) if self._mode is SYNC else await anext(self._source, END)
        finally:
            CURRENT.reset(token)

    async def _close_source(self) -> None:
        name = "aclose" if self._mode is not SYNC and hasattr(self._source, "aclose") else "close"
        if (close := getattr(self._source, name, None)) and inspect.isawaitable(closing := close()):
            await self._mode.wait(closing)

    async def _read(self) -> None:
        chunk = await self._pull()
        self._is_read = chunk is END
        text = "" if self._is_read else self._collector.add(chunk)
        if not self._is_read:
            self._tail.add(chunk, len(text))
        if self._collector.is_full:
            await self._cut()
            return
        if self._collector.must_hold:
            self._watches = None
        elif self._watched_context is not self._call.context:
            text = self._watch_from_the_start()
        if self._watches is not None:
            deadline = self._call.scoring_deadline()
            cleared = await self._watches.read(text, self._mode, deadline, is_last=self._is_read)
            if self._rules is not None:
                stream, call, mode = self._collector, self._call, self._mode
                cleared += [await self._rules.read(text, stream, call, mode, is_last=self._is_read)]
            if not self._collector.ends_in_call:
                self._ready += self._tail.release(min(cleared, default=self._tail.read))
            if self._watches.must_cut:
                await self._cut()

    def _watch_from_the_start(self) -> str:
        """Build the watches for the current context, and return all the text for them to read."""
        context = self._watched_context = self._call.context
        if (scorer := _rule_scorer(self._call.settings)) is not None:
            self._rules = RuleWatch(self._call.settings, scorer)
        try:
            self._watches = Watches(self._watched or (), context)
        except Unscorable:  # The context lacks what a check needs, so all is held for now.
            self._watches = None
        return str(self._collector.held())

    async def _cut(self) -> None:
        self._is_read = self._is_cut = True
        await self._close_source()

    async def _decide(self) -> None:
        held = self._collector.held()
        is_sent = self._watches is not None and not self._is_cut and self._tail.is_empty
        output = (await self._submit(held, is_sent=is_sent)).unwrap()
        if output is held:
            self._ready += self._tail.release(self._tail.read)
        elif isinstance(output, str) and output.startswith(sent := str(self._sent_text())) and sent:
            # A redacted or edited draft carries on from what the reader already has.
            self._ready.append(output.removeprefix(sent))
        else:
            self._ready += replay(output)

    async def _submit(self, held: HeldStream, *, is_sent: bool, is_whole: bool = True) -> Decision:
        self._is_submitted = True
        held.is_partial |= self._is_cut or not is_whole
        if self._watched is not None:
            names = tuple(criterion.name for criterion in self._watched)
            self._call.state.live = LiveText(self._is_cut, is_sent, is_whole, names)
        # Some text has been sent, so it is scored and recorded even if the reader has gone.
        scoring = runner.submit(self._call, held, self._mode, is_last=True)
        return await (asyncio.shield(start_task(scoring)) if self._mode.is_async else scoring)

    def _sent_text(self) -> HeldStream:
        sent = self._call.settings.new_collector()
        for chunk in self._sent:
            sent.add(chunk)
        return sent.held()


def shadow_stream(source: Iterator[Any] | AsyncIterator[Any], call: Call) -> Any:
    """`source`, with its chunks scored once it ends or is closed."""
    if isinstance(source, Iterator) and isinstance(source, AsyncIterator):
        return _EitherStream(source, call)
    return (_SyncStream if isinstance(source, Iterator) else _AsyncStream)(source, call)


class _ShadowStream:
    """Wraps a shadow gate's stream, and forwards its other attributes."""

    def __init__(self, source: Any, call: Call) -> None:
        self._source, self._call = source, call
        self._live: LiveStream | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def _stream(self, mode: Mode) -> LiveStream:
        if self._live is None:
            self._live = LiveStream(self._call, self._source, None, mode)
        return self._live

    async def _next(self, mode: Mode) -> Any:
        try:
            return await self._stream(mode).next()
        except BaseException:
            await self._stream(mode).close()
            raise


class _SyncStream(_ShadowStream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (chunk := run_sync(self._next(SYNC))) is END:
            raise StopIteration
        return chunk

    def close(self) -> None:
        run_sync(self._stream(SYNC).close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _AsyncStream(_ShadowStream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (chunk := await self._next(ASYNC)) is END:
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        await self._stream(ASYNC).close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _EitherStream(_SyncStream, _AsyncStream):
    """LiteLLM's streams can be read both ways."""
