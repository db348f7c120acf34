"""What the stages of an agent's run share: its gates, its context, and asking them in turn."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from ..._base.errors import RubricError
from ..._base.process import ForkSafeLock
from ..._base.values import to_plain
from ..._conversation.context import Conversation, Instructions
from ..._conversation.message import Message
from ..._gating.decision import Review, Stage
from ._arguments import PendingCall
from ._history import History
from ._hook import GateHook
from ._run import GatedRun, GatherContext
from ._step import Verdict

Hooks: TypeAlias = Iterable[GateHook] | None
Resume: TypeAlias = Callable[[Mapping[str, Any], Review | None], Awaitable[Verdict]]
Around: TypeAlias = Callable[
    [GatedRun, Callable[[], Awaitable[Verdict]], Resume], Awaitable[Verdict]
]
"""Wraps one gate's ruling, for a framework that saves a paused case in its own checkpoints.

It is given the gate's run, a function that rules, and one that goes on from a
`Verdict.checkpoint` and a review.
"""

MAX_RULINGS = 5
"""How often one gate rules on one call or input, while the other gates keep changing it."""

_lock = ForkSafeLock()


@dataclass(eq=False)
class Progress:
    """How far one input or tool call has come through the gates.

    Attributes:
        given: The value as the adapter first gave it, as plain data.
        value: The value now, after validation and edits.
        passed: The gates that have accepted or approved `value`.
        rulings: How many earlier values each gate has passed.
        approvals: Every verdict that rests on a ticket, also one about an earlier value.
        stopped: The verdict that ended it.
        would_stop: The shadow gates that did not accept it.
    """

    given: Any
    value: Any
    is_edited: bool = False
    passed: dict[GateHook, Verdict] = field(default_factory=dict)
    rulings: dict[GateHook, int] = field(default_factory=dict)
    approvals: list[tuple[GatedRun, Verdict]] = field(default_factory=list)
    stopped: Verdict | None = None
    shadowed: set[GateHook] = field(default_factory=set)
    would_stop: set[GateHook] = field(default_factory=set)

    def change(self, value: Any) -> None:
        """No gate has seen the new value, and an approval covers only what the reviewer saw."""
        for hook in self.passed:
            self.rulings[hook] = self.rulings.get(hook, 0) + 1
        self.value, self.passed = value, {}


class RunGates:
    """The state of `AgentGates`, on which each stage builds its methods."""

    def __init__(
        self,
        hooks: Iterable[GateHook],
        history: Callable[[], Iterable[Any]],
        *,
        keys: Callable[[], Mapping[str, Any]] = dict,
        conversation: object = None,
        sync: bool = False,
    ) -> None:
        self.hooks, self.history, self.keys, self.sync = list(hooks), history, keys, sync
        self._tags = {} if conversation is None else {"conversation": str(conversation)}
        self._runs: dict[GateHook, GatedRun] = {}
        self._history = History(self._tags.get("conversation"))
        self._inputs_done: set[tuple[GateHook, str]] = set()
        self._inputs_read: dict[tuple[GateHook, ...], list[Message]] = {}
        self._after_feedback: list[Any] = []
        self._escalated: Verdict | None = None
        self._calls: dict[Hashable, Progress] = {}
        self._edits: dict[Hashable, dict[str, Any] | None] = {}
        self._siblings: dict[Hashable, dict[Progress, PendingCall]] = {}
        self._thread_lock, self._task_lock = threading.Lock(), asyncio.Lock()

    def add(self, hook: GateHook) -> None:
        """Add a `hook` to the run, unless it is there already."""
        with _lock:
            if hook not in self.hooks:
                self.hooks = [*self.hooks, hook]

    def run_of(self, hook: GateHook) -> GatedRun:
        """The state of one `hook` in this run. A `GateSelector` chooses on the first call."""
        if (run := self._runs.get(hook)) is None:
            run = self._runs.setdefault(hook, hook.start(self.context))
            run.tags = self._tags
        run.sync = self.sync
        return run

    def enforces(self, stage: Stage, tool: str | None = None) -> bool:
        """Whether a gate acts, rather than only watches, at a `stage`, and on a `tool` if given."""
        hooks = (hook for hook in self._at(stage, None) if tool is None or hook.covers(tool))
        return any(self.run_of(hook).is_enforcing for hook in hooks)

    def context(self) -> dict[str, Any]:
        """The standard context keys for the conversation as it is now."""
        return self._context(self._messages())

    def _at(self, stage: Stage, hooks: Hooks) -> list[GateHook]:
        return [hook for hook in (self.hooks if hooks is None else hooks) if hook.stage == stage]

    def _acting(self, hooks: Iterable[GateHook]) -> list[GateHook]:
        return [hook for hook in hooks if self.run_of(hook).is_enforcing]

    def _key(self, hook: GateHook, key: str | None, earlier_rulings: int = 0) -> str | None:
        """A gate's own key for a case. Two gates of one name must not share their tickets."""
        if key is None:
            return None
        before = self.hooks[: self.hooks.index(hook)] if hook in self.hooks else []
        names = [
            self.run_of(other).gate.name for other in self._acting(self._at(hook.stage, before))
        ]
        namesakes = names.count(self.run_of(hook).gate.name)
        return (
            key + f"#{namesakes}" * bool(namesakes) + f"-{earlier_rulings}" * bool(earlier_rulings)
        )

    def _messages(self) -> list[Message]:
        return self._history.read(self.history())

    def _context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        context, own = self._history.context(messages, keys), dict(self.keys())
        given, said = own.pop("instructions", None) or "", context["instructions"]
        if given not in said:
            context["instructions"] = Instructions("\n\n".join(filter(None, (given, said))))
        return context | own

    async def _rule(
        self,
        hook: GateHook,
        value: Any,
        context: GatherContext,
        around: Around | None,
        reviews: list[Review | None],
        **options: Any,
    ) -> Verdict:
        """One gate's ruling. A review in `reviews` is used up by a ticket that is already open."""
        run = self.run_of(hook)
        about: dict[str, Any] = {
            "value": value,
            "context": context,
            "conform_edit": options["conform_edit"],
        }
        resume: Resume = partial(run.resume, **about)
        if reviews and reviews[0] is not None:
            known = await run.recall(options["key"], tool=options["tool"], **about)
            if known is not None and known.action == "wait":
                return await resume(known.checkpoint(), reviews.pop())
        rule = partial(run.rule, value, context, **options)
        return await (rule() if around is None else around(run, rule, resume))

    async def _clear(
        self,
        progress: Progress,
        hooks: Sequence[GateHook],
        key: str | None,
        rule: Callable[[GateHook, str | None], Awaitable[Verdict]],
    ) -> Verdict:
        """Ask the gates in turn until one objects, or all have passed the same value."""
        acting = self._acting(hooks)
        for hook in hooks:
            if hook not in acting and hook not in progress.shadowed:
                progress.shadowed.add(hook)
                decision = (await rule(hook, None)).decision
                if decision is not None and decision.action != "accept":
                    progress.would_stop.add(hook)
        while progress.stopped is None and (
            left := [h for h in acting if h not in progress.passed]
        ):
            hook, earlier = left[0], progress.rulings.get(left[0], 0)
            if earlier >= MAX_RULINGS:
                raise RubricError(
                    "the gates keep changing each other's edits; have each Fallback(using=) give "
                    "a value that the other gates accept"
                )
            verdict = await rule(hook, self._key(hook, key, earlier))
            if verdict.action != "proceed":
                progress.stopped = None if verdict.can_resume else verdict
                return verdict
            if verdict.is_edited and to_plain(verdict.value) != to_plain(progress.value):
                progress.change(verdict.value)
                progress.is_edited = True
            progress.passed[hook] = verdict
            if verdict.ticket is not None:
                progress.approvals.append((self.run_of(hook), verdict))
        passed = [*progress.passed.values(), *(verdict for _, verdict in progress.approvals)]
        last = passed[-1] if passed else Verdict("proceed")
        return progress.stopped or replace(last, value=progress.value, is_edited=progress.is_edited)
