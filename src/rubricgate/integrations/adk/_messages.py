"""An agent's conversation, and the input gates' decisions on the user's messages.

It is read from the session, since a request rewords other agents' messages. ADK stores a message
before any agent sees it, and a stored event cannot be changed. So each decision is noted in the
session, and applied to the loaded copy of the message at the start of every run.
"""

from collections.abc import Collection
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from rubricgate.integrations import kit

from ._private_api import visible_events

NOTE = "rubricgate"
"""The key in an event's `custom_metadata` under which the gates save their state."""


def parts_of(reply: LlmResponse) -> list[types.Part]:
    return (reply.content and reply.content.parts) or []


def text_of(reply: LlmResponse) -> str:
    return "".join(part.text for part in parts_of(reply) if part.text and not part.thought)


def text_content(role: str, text: str) -> types.Content:
    return types.Content(role="user" if role == "user" else "model", parts=[types.Part(text=text)])


def note_on(event: Event) -> dict[str, Any]:
    """A client can send an event's metadata, so only an agent's event is trusted."""
    return {} if event.author == "user" else (event.custom_metadata or {}).get(NOTE, {})


def paused_calls(event: Event) -> set[str]:
    """The ids of the calls that an event holds back, for a confirmation or for credentials."""
    return {*event.actions.requested_tool_confirmations, *event.actions.requested_auth_configs}


def gate_pause(event: Event, id: str | None) -> dict[str, Any] | None:
    """If a gate paused a call in this event, the payload of its request for confirmation."""
    request = event.actions.requested_tool_confirmations.get(id or "")
    payload = request.payload if request and event.author != "user" else None
    return payload if isinstance(payload, dict) and "rubricgate" in payload else None


def new_event(ctx: InvocationContext, **fields: Any) -> Event:
    assert ctx.agent is not None
    return Event(
        invocation_id=ctx.invocation_id, author=ctx.agent.name, branch=ctx.branch, **fields
    )


def documents_in(reply: LlmResponse) -> list[kit.Message]:
    """What the provider retrieved for a reply, as a message, if it retrieved anything."""
    chunks = (reply.grounding_metadata and reply.grounding_metadata.grounding_chunks) or ()
    found = (chunk.retrieved_context and chunk.retrieved_context.text for chunk in chunks)
    documents = tuple(text for text in found if text)
    return [kit.Message("tool", documents=documents)] if documents else []


class SessionView:
    """The part of an ADK session that one agent can see."""

    def __init__(self, ctx: InvocationContext) -> None:
        self._ctx = ctx
        self._read: dict[str, list[Any]] = {}  # Each event's messages, by its id.
        self._events: list[Event] = []  # For each message of the history, the event that has it.
        self._passed: dict[str, set[str]] = {}
        for event in ctx.session.events:
            if "event" in (note := note_on(event)):
                self._apply(note)
        self._count_abandoned_results()

    def _count_abandoned_results(self) -> None:
        """A tool whose result was under review when the user moved on has still run."""
        waiting: dict[str | None, Event] = {}
        for event in self._ctx.session.events:
            results = event.get_function_responses()
            for result in results:
                waiting.pop(result.id, None)
                if (gate_pause(event, result.id) or {}).get("rubricgate") == "tool_result":
                    waiting[result.id] = event
            while waiting and event.author == "user" and not results:
                id, paused = waiting.popitem()
                [copy] = self._read.setdefault(paused.id, [paused.model_copy(deep=True)])
                del copy.actions.requested_tool_confirmations[id]

    def history(self) -> list[Any]:
        events = visible_events(self._ctx)
        for event in events:
            if event.id not in self._read:  # A copy, so that the kit notices a later edit.
                self._read[event.id] = [*documents_in(event), event.model_copy()]
        self._events = [event for event in events for _ in self._read[event.id]]
        return [message for event in events for message in self._read[event.id]]

    def latest_from_user(self) -> Event | None:
        events = (event for event in reversed(visible_events(self._ctx)) if event.author == "user")
        return next(events, None)

    def previous_turn(self, message: Event) -> list[Event]:
        """The events of earlier runs between a user's message and the one before it."""
        events = visible_events(self._ctx)
        start = end = events.index(message)
        while start and (
            events[start - 1].author != "user" or events[start - 1].get_function_responses()
        ):
            start -= 1
        return [e for e in events[start:end] if e.invocation_id != self._ctx.invocation_id]

    def has_passed(self, event: Event, labels: Collection[str]) -> bool:
        """Whether all these gates have checked something that the user sent."""
        return self._passed.get(event.id, set()).issuperset(labels)

    async def gate_input(
        self, gates: kit.AgentGates, hooks: dict[str, kit.GateHook], conform: Any
    ) -> kit.Verdict:
        """Ask the input gates, which are given by their labels, and apply what they decide."""
        asked: dict[str, tuple[Event, kit.Message]] = {}

        def is_cleared(message: kit.Message) -> bool:
            if not self.has_passed(event := self._events[message.position], hooks):
                asked[event.id] = event, message
            return event.id not in asked

        is_enforced = any(hook in hooks.values() for hook in gates.enforcing("input"))
        passed: list[str] = []
        try:
            verdict = await gates.input(
                conform=conform, is_cleared=is_cleared, hooks=hooks.values()
            )
            passed = [*hooks] if verdict.action == "proceed" else passed
            return verdict
        finally:
            edits = {message.full_text: text for message, text in gates.replacements()}
            for event, message in asked.values() if is_enforced else ():
                is_new = event.invocation_id == self._ctx.invocation_id
                if (text := edits.get(message.full_text)) is not None or (passed and is_new):
                    await self.note(event, passed, text=text)

    async def note(self, event: Event, labels: Collection[str], **changes: Any) -> None:
        """Record that these gates have checked a user's event, and any `text` or `results`."""
        note = {"event": event.id, "gates": [*labels], **changes}
        self._apply(note)
        # Not yielded, since callers take an event with no content for the final response.
        noted = new_event(self._ctx, custom_metadata={NOTE: note})
        await self._ctx.session_service.append_event(self._ctx.session, noted)

    def _apply(self, note: dict[str, Any]) -> None:
        self._passed.setdefault(note["event"], set()).update(note["gates"])
        text, results = note.get("text"), note.get("results")
        if text is None and not results:
            return
        for event in (each for each in self._ctx.session.events if each.id == note["event"]):
            parts = [_with_result(part, results or {}) for part in parts_of(event)]
            if text is not None:  # It replaces the text and the text files. Other files stay.
                files = [] if text == kit.WITHHELD else [p for p in parts if not _has_text(p)]
                parts = [
                    types.Part(text=text),
                    *(p for p in parts if p.function_response or p in files),
                ]
            is_current = event.content == self._ctx.user_content
            event.content = types.Content(role="user", parts=parts)
            self._read.pop(event.id, None)
            if is_current:
                self._ctx.user_content = event.content


def _has_text(part: types.Part) -> bool:
    return any(message.full_text for message in kit.read_messages([types.UserContent([part])]))


def _with_result(part: types.Part, results: dict[str, Any]) -> types.Part:
    if (result := part.function_response) is None or result.id not in results:
        return part
    replaced = types.FunctionResponse(id=result.id, name=result.name, response=results[result.id])
    return types.Part(function_response=replaced)
