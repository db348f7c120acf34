"""The `input` stage."""

from typing import Any

from rubricgate.integrations import kit

from ._answers import Reply, Request
from ._history import latest_input, user_text, with_user_text
from ._internals import add_items, get_items, pop_item
from ._run import Hooks, Run


async def gate_input(run: Run, hooks: Hooks, request: Request) -> Reply | None:
    """Rule on input that is new, and put any edit in `run.items`. Gives a fallback's reply."""
    typed = user_text(run.items)
    if run.input_edit is not None and run.input_edit[0] == typed:
        run.items = with_user_text(run.items, run.input_edit[1])
    keys = [key for key, hook in hooks.items() if hook.stage == "input"]
    for key in keys if latest_input(run.items).stop else ():
        if (key, typed) in run.inputs_seen:
            continue
        verdict, text = None, user_text(run.items)
        try:
            verdict = await run.gate(key, hooks[key]).rule(
                text, run.context, conform=request.conform, conform_edit=_as_text
            )
        finally:
            if verdict is None or verdict.action != "proceed":
                await _replace(run, typed, None)
        if verdict.action != "proceed":
            return request.substitute(verdict.unwrap())
        if verdict.is_edited:
            await _replace(run, typed, verdict.value)
        run.inputs_seen.add((key, typed))
    run.inputs_seen.update((key, user_text(run.items)) for key in keys)
    return None


async def _replace(run: Run, typed: str, edit: str | None) -> None:
    said, run.input_edit = user_text(run.items), (typed, edit)
    run.items = with_user_text(run.items, edit)
    await _rewrite_session(run, said, edit)


async def _rewrite_session(run: Run, said: str, edit: str | None) -> None:
    """The runner saves the input before any hook of an agent can see it."""
    session, context = run.turn.session, run.turn.context
    saved = [] if session is None else await get_items(session, wrapper=context)
    if not saved or not (text := user_text(saved)) or not (text in said or said in text):
        return
    start = latest_input(saved).start
    for _ in saved[start:]:
        await pop_item(session, wrapper=context)
    if kept := with_user_text(saved[start:], edit):
        await add_items(session, kept, wrapper=context)


def _as_text(edit: Any) -> Any:
    return kit.to_type(edit, str)
