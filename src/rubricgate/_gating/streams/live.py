"""`@gate.live`: lets a stream out as it comes, holding back only what is not yet cleared."""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ..._base import ASYNC, SYNC, Mode, RubricError, is_kind, run_sync
from ..._scoring import Criterion
from ..call import Call
from ..parameters import GATED_BY, Args, Kwargs, Parameters, wrapping
from ..settings import ChooseSettings, GateSettings
from .live_stream import END, LiveStream
from .watches import is_watchable


def decorate_live(choose: ChooseSettings, fn: Any) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate_live(choose, fn.__func__))
    parameters = Parameters(fn)

    def begin(args: Args, kwargs: Kwargs, mode: Mode) -> LiveStream:
        context = parameters.context(args, kwargs)
        call = Call(choose(context), context)
        call.is_shared_inward = hasattr(fn, GATED_BY)
        return LiveStream(call, fn(*args, **kwargs), watched_criteria(call.settings), mode)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        stream = begin(args, kwargs, SYNC)
        try:
            while (chunk := run_sync(stream.next())) is not END:
                yield chunk
        finally:
            run_sync(stream.close())

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        stream = begin(args, kwargs, ASYNC)
        try:
            while (chunk := await stream.next()) is not END:
                yield chunk
        finally:
            await stream.close()

    wrapper = wrapping(async_generator if _is_async_generator(fn) else generator, fn)
    setattr(wrapper, GATED_BY, None)
    return wrapper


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


def watched_criteria(settings: GateSettings) -> list[Criterion]:
    """Those that cut the stream: the required ones, and those in `on_fail` that can."""
    watched = []
    for criterion in settings.rubric.criteria:
        can_watch = criterion.field is None and is_watchable(criterion.check)
        if criterion.required and not can_watch:
            raise RubricError(
                f"criterion {criterion.name!r} is required, but cannot be enforced before the text "
                "is out. @gate.live can require no_pii, no_secrets, excludes, grounded and "
                "words_grounded, without field=; drop required=True, or use @gate, which holds "
                "the stream"
            )
        if can_watch and (criterion.required or criterion.name in settings.on_fail):
            watched.append(criterion)
    return watched
