"""What the gates of an agent share during one call of `Runner`."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from uuid import uuid4

from agents import Agent, Model

from rubricgate import NotAccepted, RubricError
from rubricgate.integrations import kit

from ._history import as_ruled, digest, standard_context, user_text
from ._internals import UNSUPPORTED, Turn, add_note, note_on, run_storage

Hooks: TypeAlias = dict[Hashable, kit.GateHook]
"""An agent's gates, in the order in which they rule. The key keeps one from ruling twice."""


@dataclass
class Run:
    turn: Turn
    agent: Agent[Any]
    items: list[Any] = field(default_factory=list)
    """The conversation, as the model was last sent it."""
    gates: dict[Hashable, kit.GatedRun] = field(default_factory=dict)
    models: dict[str | None, Model] = field(default_factory=dict)
    step: str = field(default_factory=lambda: uuid4().hex)
    """Names the model's latest reply, in every process that resumes from it."""
    failure: NotAccepted | None = None
    inputs_seen: set[tuple[Hashable, str]] = field(default_factory=set)
    input_edit: tuple[str, str | None] | None = None
    """An input as it was typed, and what stands in its place: `None` if it was refused."""
    rulings: dict[str, Any] = field(default_factory=dict)
    """By call id, what the gates said of a tool call that has yet to run."""
    results_in_review: list[Any] = field(default_factory=list)

    def context(self) -> dict[str, Any]:
        return standard_context(self.items, self.turn.context.context)

    def gate(self, key: Hashable, hook: kit.GateHook) -> kit.GatedRun:
        if key not in self.gates:
            self.gates[key] = hook.start(self.context)
        return self.gates[key]

    def gates_at(self, stage: kit.Stage, hooks: Hooks) -> list[kit.GatedRun]:
        return [self.gate(key, hook) for key, hook in hooks.items() if hook.stage == stage]

    def key_for(self, call_id: str) -> str:
        """Some servers number their calls from zero, so an id alone may be another user's too."""
        return f"{call_id}-{self.step}"

    def annotate(self, output: list[Any]) -> None:
        """Note on a reply what a resumed run, or the next turn, could not know otherwise."""
        note: dict[str, Any] = {}
        if self.input_edit is not None:
            note = {"typed": digest(self.input_edit[0]), "input": self.input_edit[1]}
        can_pause = any(g.is_enforcing and g.gate.store is not None for g in self.gates.values())
        for item in output:
            if item.type == "function_call" and can_pause:
                add_note(item, note | {"step": self.step})
            elif item.type in ("function_call", "message") and note:
                add_note(item, note)

    def restore(self, hooks: Hooks) -> None:
        """Take up a paused run, whose input the gates have passed."""
        typed = user_text(items := self.turn.items)
        self.items = as_ruled(items)
        text = user_text(self.items)
        self.input_edit = None if text == typed else (typed, text)
        self.inputs_seen.update((key, said) for key in hooks for said in (typed, text))
        calls = [item for item in items if item.get("type") == "function_call"]
        self.step = note_on(calls[-1] if calls else {}).get("step", self.step)

    async def close(self, error: BaseException | None) -> None:
        while self.gates:
            await self.gates.popitem()[1].close(error)


def enter(turn: Turn, agent: Agent[Any]) -> Run:
    run: Run = run_storage().setdefault("run", Run(turn, agent))
    run.turn, run.agent = turn, agent
    return run


def current_run() -> Run:
    run: Run | None = run_storage().get("run")
    if run is None:
        raise RubricError(f"{UNSUPPORTED}, with the agent that gated() returned, not a part of it")
    return run
