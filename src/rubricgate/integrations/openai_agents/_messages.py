"""One call of `Runner`: its conversation, and the input gates' decisions on it.

The SDK's history does not say which calls failed or which inputs were edited. Those facts go in
notes on the model's own items, which sessions and saved states keep.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias
from uuid import uuid4

from agents import Agent, Model

from rubricgate import NotAccepted, RubricError
from rubricgate.integrations import kit

from . import _private_api
from ._private_api import RunnerTurn, add_note, note_on

Hooks: TypeAlias = dict[Hashable, kit.GateHook]
"""An agent's gates, in the kit's order. The key keeps a gate from being attached twice."""

FOR_RESULT, FOR_CALL = "_review", "_again"
"""Suffixes for the id of a call that is repeated, so that the run can pause for its review."""

NOT_ITS_AGENT = (
    f"{_private_api.UNSUPPORTED}, with the agent that gated() returned, not a part of it"
)
_SESSION_TAIL = 50

CALLER: ContextVar[kit.AgentGates | None] = ContextVar("rubricgate_openai_caller", default=None)
"""Inside a tool, the gates of the run that called it."""


class AgentRun:
    """What the gates share during one call of `Runner`, across handoffs.

    Attributes:
        items: The conversation, as the model is to be sent it.
        step: An id for the model's latest reply, which a resumed run restores.
        calls: The tool calls of that reply.
        interrupted: The ids of those that the run has resumed from.
        notes: By call id, a status or a pending review, which the result does not show.
        verdicts: By call id, the verdict on a call that has yet to return.
        handoff_note: What to tell the next agent, if the arguments of the handoff were edited.
        failure: The rejection that ended the run.
    """

    def __init__(self, turn: RunnerTurn, agent: Agent[Any]) -> None:
        self.turn, self.agent = turn, agent
        self.instructions: str | None = None
        self.items: list[Any] = []
        self.step = uuid4().hex
        self.calls: list[Any] = []
        self.interrupted: set[str | None] = set()
        self.notes: dict[str, dict[str, Any]] = {}
        self.verdicts: dict[str, kit.Verdict] = {}
        self.handoff_note = ""
        self.failure: NotAccepted | None = None
        self.models: dict[str | None, Model] = {}
        self.has_replaced_input = False
        self._history: list[Any] = []
        self._cleared: set[str] = set()
        self._new_inputs: dict[str, str | None] = {}
        self._is_first_request = not turn.is_resuming
        self.gates = kit.AgentGates(
            (),
            lambda: self._history,
            keys=lambda: {"deps": self.turn.context.context, "instructions": self.instructions},
            conversation=turn.conversation,
            caller=CALLER.get(),
        )

    def key_for(self, call_id: str, step: str | None = None) -> str:
        """Names a call's tickets. An id alone will not do, as some servers count from zero."""
        return f"{call_id.removesuffix(FOR_RESULT).removesuffix(FOR_CALL)}-{step or self.step}"

    def read(self, input: Any) -> None:
        """Read the runner's input, and apply the edits of earlier turns, which it does not keep."""
        items: list[Any] = (
            [{"role": "user", "content": input}] if isinstance(input, str) else [*input]
        )
        if edits := {typed: text for typed, text in _checked_inputs(items) if text is not None}:
            new = _new_input_at(items)
            edited = _with_edits(items[:new], edits) + items[new:]
            self.has_replaced_input, items = edited != items, edited
        if self.turn.session is not None:  # A client that keeps the history could forge a note.
            self._cleared |= _cleared_in(items)
        self.items, self._history = items, _with_statuses(items, self.notes)

    async def restore(self) -> None:
        """Restore a paused run, whose input the gates have passed."""
        self.instructions = await self.agent.get_system_prompt(self.turn.context)
        self.read(self.turn.items)
        self._cleared |= _cleared_in(self.items)
        self.interrupted = {item.call_id for item in self.turn.state.get_interruptions()}
        if calls := latest_calls(self.items):
            self.step = note_on(calls[-1]).get("step", self.step)

    async def gate_input(self, conform: Callable[[Any], Any]) -> kit.Verdict:
        """Ask the input gates, and put what they decided in `items` and in the session."""
        if self._is_first_request:
            self._is_first_request = False
            await self._withdraw_abandoned_calls()
        asked: list[str] = []
        new = _new_input_at(self._history)

        def is_cleared(message: kit.Message) -> bool:
            # The same words in a new message are scored again.
            if message.position < new and _digest(message.full_text) in self._cleared:
                return True
            asked.append(_digest(message.full_text))
            return False

        has_answer = False
        try:
            verdict = await self.gates.input(conform=conform, is_cleared=is_cleared)
            has_answer = verdict.action in ("proceed", "substitute")
            return verdict
        finally:
            edits = {_digest(m.full_text): text for m, text in self.gates.replacements()}
            if self.gates.enforcing("input"):
                noted = dict(_checked_inputs(self.items)) if asked else {}
                self._new_inputs |= {t: edits.get(t) for t in asked if t in edits or t not in noted}
            if edits:
                self.items, self.has_replaced_input = _with_edits(self.items, edits), True
                await self._rewrite_session(edits, has_answer)

    def begin_step(self, output: list[Any]) -> None:
        """Note that the model has replied."""
        self.step = uuid4().hex
        self.annotate(output)

    def annotate(self, output: list[Any]) -> None:
        """Save on a reply's items what a resumed run or the next turn needs to know."""
        statuses = {id: each["status"] for id, each in self.notes.items() if "status" in each}
        note = {"inputs": self._new_inputs, "statuses": statuses}
        note = {name: value for name, value in note.items() if value}
        self.calls = [item for item in output if item.type == "function_call"]
        for item in output if note else ():
            if item.type in ("function_call", "message"):
                add_note(item, note)
        for call in self.calls if self.gates.can_pause("tool_call", "tool_result") else ():
            add_note(call, {"step": self.step})
        self.interrupted, self.notes, self._new_inputs = set(), {}, {}

    def note(self, call: Any, **note: str) -> None:
        """Record a call's outcome. A resumed call is a copy, so the next reply gets it too."""
        self.notes.setdefault(call.call_id, {}).update(note)
        add_note(call, note)

    async def _withdraw_abandoned_calls(self) -> None:
        """Close the tickets of calls with no result. Those are in the session, not the request."""
        if not self.gates.can_pause("tool_call", "tool_result"):
            return
        session, context = self.turn.session, self.turn.context
        items: list[Any] = context.turn_input
        if session is not None:
            items = await _private_api.get_items(session, _SESSION_TAIL, wrapper=context)
        answered = set()
        for item in reversed(items):
            if item.get("type") == "function_call_output":
                answered.add(item["call_id"])
            elif (step := note_on(item).get("step")) and item["call_id"] not in answered:
                await self.gates.withdraw(self.key_for(item["call_id"], step))
            elif item.get("role") == "assistant":
                break

    async def _rewrite_session(self, edits: dict[str, str], has_answer: bool) -> None:
        """Replace the input in the session, where the runner saves it before any hook runs."""
        session, context = self.turn.session, self.turn.context
        if session is None:
            return
        saved = await _private_api.get_items(session, wrapper=context)
        new = saved[_new_input_at(saved) :]
        if (kept := _with_edits(new, edits)) == new:
            return
        if not has_answer:
            kept = [item for item in kept if item.get("content") != kit.WITHHELD]
        for _ in new:
            await _private_api.pop_item(session, wrapper=context)
        if kept:
            await _private_api.add_items(session, kept, wrapper=context)


def enter(turn: RunnerTurn, agent: Agent[Any], hooks: Hooks) -> AgentRun:
    """The run that this turn belongs to, with the gates of the agent whose turn it is."""
    storage = _private_api.run_storage()
    run: AgentRun = storage.get("run") or storage.setdefault("run", AgentRun(turn, agent))
    run.turn, run.agent = turn, agent
    run.gates.hooks = [*hooks.values()]
    return run


def running() -> AgentRun | None:
    """The run of a gated agent that is under way, if there is one."""
    return _private_api.run_storage().get("run")


def current_run() -> AgentRun:
    if (run := running()) is None:
        raise RubricError(NOT_ITS_AGENT)
    return run


def latest_calls(items: list[Any]) -> list[Any]:
    """The function calls of the model's last reply, unless a user's message follows it."""
    calls: list[Any] = []
    for item in reversed(items):
        if item.get("role") == "user" or (calls and item.get("type") == "function_call_output"):
            break
        if item.get("type") == "function_call":
            calls.insert(0, item)
    return calls


def _with_statuses(items: list[Any], notes: dict[str, dict[str, Any]]) -> list[Any]:
    """The items with failed and refused results marked. A repeated call replaces the first."""
    history: list[Any] = []
    calls: dict[str, int] = {}
    results: dict[str, int] = {}

    def mark(id: str, status: str | None) -> None:
        if status and id in results and history[results[id]]:
            history[results[id]] = {**history[results[id]], kit.STATUS_KEY: status}

    for item in items:
        for id, status in note_on(item).get("statuses", {}).items():
            mark(id, status)
        kind, id = item.get("type"), item.get("call_id")
        history.append(item)
        if kind == "function_call":
            calls[id] = len(history) - 1
            first = id.removesuffix(FOR_RESULT).removesuffix(FOR_CALL)
            if first != id and first in calls and first in results:
                history[calls.pop(first)] = history[results.pop(first)] = None
        elif kind == "function_call_output" and id in calls:
            results[id] = len(history) - 1
    for id, note in notes.items():
        mark(id, note.get("status"))
    return [item for item in history if item is not None]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _checked_inputs(items: list[Any]) -> Iterator[tuple[str, str | None]]:
    """The digest of each input that the gates have checked, and any text that replaced it."""
    return (each for item in items for each in note_on(item).get("inputs", {}).items())


def _cleared_in(items: list[Any]) -> set[str]:
    return {typed if text is None else _digest(text) for typed, text in _checked_inputs(items)}


def _new_input_at(items: list[Any]) -> int:
    """Where the messages begin that the model has not answered."""
    at = len(items)
    if at and items[-1].get("role") == "assistant":
        at -= 1  # The caller has begun the answer.
    while at and items[at - 1].get("role") in ("user", "system", "developer"):
        at -= 1
    return at


def _with_edits(items: list[Any], edits: dict[str, str]) -> list[Any]:
    """An edit replaces a message's text and text files. Its other files stay."""
    items = list(items)
    for at, item in enumerate(items):
        if item.get("role") == "user" and (text := edits.get(_digest(_text_in(item)))) is not None:
            is_whole = isinstance(item["content"], str) or text == kit.WITHHELD
            parts = [] if is_whole else item["content"]
            files = [part for part in parts if not _text_in({"role": "user", "content": [part]})]
            content = [{"type": "input_text", "text": text}, *files] if files else text
            items[at] = {"role": "user", "content": content}
    return items


def _text_in(message: Any) -> str:
    return kit.read_messages([message])[0].full_text
