"""The input stage.

ADK stores a message before any agent sees it, and stored events cannot be changed. So each ruling
is noted in the session, and applied to the loaded copy of the message at the start of every run.
"""

from functools import partial
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.genai import types

from rubricgate.integrations.adk._history import (
    is_user_message,
    parts_of,
    standard_context,
    text_of,
)
from rubricgate.integrations.adk._internals import visible_events
from rubricgate.integrations.adk._model import OutputType
from rubricgate.integrations.kit import GatedRun, to_type

_NOTE = "rubricgate_input"


async def rule_on_input(ctx: InvocationContext, runs: dict[str, GatedRun]) -> list[Event] | None:
    """The events to give in place of the agent's, or `None` if it may run."""
    notes = _apply_notes(ctx)
    events = visible_events(ctx) if runs else []
    message = next((e for e in reversed(events) if is_user_message(e) or e.id in notes), None)
    if message is None:
        return None
    if message.content is None:
        return []
    output = OutputType(ctx)
    try:
        for label, run in runs.items():
            if label in notes.get(message.id, ()):
                continue
            note = partial(_note, ctx, message=message.id, gate=label)
            if run.is_enforcing:
                await note(passed=False)  # It stands if the run ends before the gate has ruled.
            verdict = await run.rule(
                text_of(message),
                partial(standard_context, ctx),
                conform=output.conform,
                conform_edit=partial(to_type, kind=str),
            )
            if verdict.action != "proceed":
                return [output.put(verdict.unwrap(), _event(ctx))]
            await note(passed=True, edit=verdict.value if verdict.is_edited else None)
            _apply_notes(ctx)
    finally:
        _apply_notes(ctx)
    ctx.user_content = message.content
    return None


def _event(ctx: InvocationContext, **fields: Any) -> Event:
    assert ctx.agent is not None
    return Event(
        invocation_id=ctx.invocation_id, author=ctx.agent.name, branch=ctx.branch, **fields
    )


async def _note(ctx: InvocationContext, **note: Any) -> None:
    # Not yielded, since callers take an event with no content for the final response.
    await ctx.session_service.append_event(ctx.session, _event(ctx, custom_metadata={_NOTE: note}))


def _apply_notes(ctx: InvocationContext) -> dict[str, dict[str, Any]]:
    """Withhold or edit the messages. Gives the latest note by message and gate."""
    notes: dict[str, dict[str, Any]] = {}
    for event in ctx.session.events:
        if event.author != "user" and (note := (event.custom_metadata or {}).get(_NOTE)):
            notes.setdefault(note["message"], {})[note["gate"]] = note
    for event in ctx.session.events:
        for note in notes.get(event.id, {}).values():
            if not note["passed"]:
                event.content = None
            elif note.get("edit") is not None and event.content:
                files = [part for part in parts_of(event) if part.text is None]
                parts = [types.Part(text=note["edit"]), *files]
                event.content = types.Content(role="user", parts=parts)
    return notes
