"""One stream that is let out while it is read, and scored at its end."""

import inspect
from collections import deque
from typing import Any

from ..._base import SYNC, Mode
from ..._scoring import Criterion, Unscorable
from .. import runner
from ..call import Call
from ..decision import Decision
from ..hooks import uncancellable
from ..log import warn
from ..scope import CURRENT
from ..state import LiveText
from .held import Collector, Held, replay
from .tail import Tail
from .watches import Watches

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
        self._collector = self._new_collector()
        self._watches: Watches | None = Watches((), call.context)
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
        """If the reader stopped or the source raised, what got out is still recorded."""
        try:
            await self._close_source()
        finally:
            if self._sent and not self._is_submitted:
                held = self._collector.held() if self._is_cut else self._sent_text()
                await self._submit(held, is_sent=not self._is_cut)

    async def _next_in_shadow(self) -> Any:
        """Every chunk goes out as it comes, whatever it is."""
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
            self._ready += self._tail.release(min(cleared, default=self._tail.read))
            if self._watches.must_cut:
                await self._cut()

    def _watch_from_the_start(self) -> str:
        """Make the watches, anew after an `add_context`. Gives the text that they must read."""
        context = self._watched_context = self._call.context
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
        is_sent = self._watches is not None and not self._is_cut
        output = (await self._submit(held, is_sent=is_sent)).unwrap()
        if output is held:
            self._ready += self._tail.release(self._tail.read)
        elif isinstance(output, str) and output.startswith(sent := str(self._sent_text())) and sent:
            # A redacted or edited draft carries on from what the reader already has.
            self._ready.append(output.removeprefix(sent))
        else:
            self._ready += replay(output)

    async def _submit(self, held: Held, *, is_sent: bool) -> Decision:
        self._is_submitted = True
        if self._watched is not None:
            names = tuple(criterion.name for criterion in self._watched)
            self._call.state.live = LiveText(self._is_cut, is_sent, names)
        # Some of the text is out, so it is scored and recorded even if the reader has gone.
        scoring = runner.submit(self._call, held, self._mode, last=True)
        return await uncancellable(scoring, self._mode)

    def _sent_text(self) -> Held:
        sent = self._new_collector()
        for chunk in self._sent:
            sent.add(chunk)
        return sent.held()

    def _new_collector(self) -> Collector:
        return Collector(self._call.settings.extract, self._call.settings.rubric.max_chars)
