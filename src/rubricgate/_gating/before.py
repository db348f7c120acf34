"""`@gate.before`: gates a function's arguments, before it runs."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from .._base import ASYNC, SYNC, Mode, is_kind, run_sync, to_plain
from .._scoring import Context
from . import runner
from .arguments import Arguments
from .call import Call
from .decision import Rejected, is_rewritten
from .escalation import claim
from .parameters import Args, Kwargs, wrapping
from .settings import ChooseSettings


def decorate_before(choose: ChooseSettings, fn: Any) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate_before(choose, fn.__func__))
    rule = partial(_rule, choose, fn, Arguments(fn))

    def function(*args: Any, **kwargs: Any) -> Any:
        run, substitute = run_sync(rule(args, kwargs, SYNC))
        return substitute if run is None else run()

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        run, substitute = await rule(args, kwargs, ASYNC)
        return substitute if run is None else await run()

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        run, substitute = run_sync(rule(args, kwargs, SYNC))
        yield from [substitute] if run is None else run()

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        run, substitute = await rule(args, kwargs, ASYNC)
        if run is None:
            yield substitute
            return
        async with aclosing(run()) as chunks:
            async for chunk in chunks:
                yield chunk

    wrappers: dict[Callable[[Any], bool], Any] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    return wrapping(next((w for test, w in wrappers.items() if is_kind(test, fn)), function), fn)


async def _rule(
    choose: ChooseSettings, fn: Any, arguments: Arguments, args: Args, kwargs: Kwargs, mode: Mode
) -> tuple[Callable[[], Any] | None, Any]:
    """The call that may be made, or else `None` and what to return in its place."""
    scored, injected = arguments.by_name(args, kwargs)
    tool = getattr(fn, "__name__", type(fn).__name__)
    context = Context({"tool": tool, **injected, **scored})
    call = Call(choose(context), context, "tool_call", tool)
    as_submitted = None
    call.conform_edit = partial(arguments.edited, scored)
    if call.settings.can_escalate and not call.settings.shadow:
        call.schema, as_submitted = arguments.json_schema, to_plain(scored)
    decision = await runner.submit(call, scored, mode, last=True)
    output, ticket = decision.unwrap(), decision.ticket
    if decision.action == "accept" or decision.shadow:
        return partial(fn, *args, **kwargs), None
    if ticket is None and is_rewritten(decision):
        args, kwargs = arguments.for_call({**injected, **output})
        return partial(fn, *args, **kwargs), None
    if ticket is None or ticket.review is None:
        return None, output
    if ticket.review.action == "approve" and to_plain(scored) != as_submitted:
        reason = "the arguments changed while they were being reviewed"
    elif not await claim(ticket.id, call.settings.recorder, mode):
        reason = "the approval could not be claimed, so another caller may have used it"
    else:
        args, kwargs = arguments.for_call({**injected, **output})
        return partial(fn, *args, **kwargs), None
    raise Rejected(replace(decision, reason=reason, output=None, delivered=False))
