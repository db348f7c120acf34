"""A gate's validated options, and what it needs of a store."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, cast, get_args

from .._base import RubricError, suggest
from .._scoring import Anchored, Context, Rubric, Scorer
from .actions import Action, Escalate
from .decision import Decision, Review, Stage, Ticket
from .routing import Router


class Recorder(Protocol):
    """One gate's way into a store. No method blocks, so waiting for one takes no thread."""

    def record(self, decision: Decision) -> Future[None] | None:
        """Keep a final decision, and an audit ticket if it is `audited`.

        After `open_ticket`, it adds only what the caller got in the end. It returns a future
        only if the caller must wait.
        """

    def open_ticket(
        self, decision: Decision, *, wait: float, schema: dict[str, Any] | None
    ) -> Future[tuple[Ticket, bool]]:
        """Commit an escalated decision. Gives the stored ticket, and whether it is new.

        `wait` is how many seconds the caller will wait, and an edit must fit `schema`. The
        time of expiry is `decision.ticket.expires_at`.
        """

    def watch(self, id: str) -> Future[Ticket]:
        """Done when the ticket is no longer open. Cancel it to stop watching."""

    def ticket(self, id: str) -> Future[Ticket]: ...

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        """This gate's escalation under a caller's key."""

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        """Fails with `AlreadyResolved` if the ticket is not open."""

    def claim(self, id: str) -> Future[bool]:
        """True for one caller only, and for none once the ticket is withdrawn or past expiry."""

    def withdraw(self, id: str) -> Future[Ticket]:
        """Close a ticket that is open, or whose approval is unused. Others stay as they are."""

    def reopen(self, id: str, cursor: int | None, reason: str) -> Future[Ticket]:
        """Take back the review at `cursor`, which could not be used. A later review stands."""

    def collected(self, id: str) -> None:
        """Note that the review reached a caller. It never fails, and nobody waits for it."""


class DecisionStore(Protocol):
    """A `rubricgate.store.Store`, which this layer cannot name."""

    def _recorder_for(self, settings: Any) -> Recorder: ...


def as_stage(stage: object) -> Stage:
    if stage not in get_args(Stage):
        raise RubricError(f"unknown stage {stage!r}; {suggest(stage, get_args(Stage))}")
    return cast(Stage, stage)


def as_tool_names(tools: object, stage: Stage | None) -> tuple[str, ...] | None:
    if tools is None:
        return None
    if stage not in ("tool_call", "tool_result"):
        raise RubricError('tools= goes with stage="tool_call" or stage="tool_result"')
    is_collection = isinstance(tools, Iterable) and not isinstance(tools, str)
    names = tuple(cast(Iterable[object], tools)) if is_collection else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise RubricError(
            'tools= is a list of one or more names, as in tools=["refund"]; '
            "leave it out to gate every tool"
        )
    return cast(tuple[str, ...], names)


_SKIPS_BEFORE_WARNING = 3


class Notices:
    """
    Attributes:
        reads_objects: A criterion may look at an SDK's object rather than at its text.
        has_scored: Some call gave an answer to score.
    """

    def __init__(self, gate: str, rubric: Rubric) -> None:
        self._gate = gate
        self.reads_objects = any(
            criterion.field is not None
            or not (
                isinstance(criterion.check, Anchored)
                or getattr(criterion.check, "is_built_in", False)
            )
            for criterion in rubric.criteria
        )
        self.has_scored = False
        self._skips = 0
        self._has_met_object = False

    def skipped_tool_turn(self) -> None:
        self._skips += 1
        if self._skips == _SKIPS_BEFORE_WARNING and not self.has_scored:
            self._warn(
                "has scored nothing, since every reply only called tools. If the tool call is "
                "the answer, write Gate(extract=rubricgate.tool_arguments)"
            )

    def scored_object(self, raw: object) -> None:
        if self.reads_objects and not self._has_met_object:
            self._has_met_object = True
            self._warn(
                f"gives your own checks and field= the {type(raw).__name__} object and not its "
                "text, so a test such as `word not in output` always passes. For the text, write "
                "Gate(extract=rubricgate.reply_text)"
            )

    def _warn(self, message: str) -> None:
        warnings.warn(f"gate {self._gate!r} {message}", stacklevel=1)


@dataclass(frozen=True, slots=True, eq=False)
class GateSettings:
    """A gate's validated options. `Gate` says what each one means.

    Attributes:
        required_scorer: Scores the required criteria alone, if there are any.
    """

    name: str
    rubric: Rubric
    scorer: Scorer
    required_scorer: Scorer | None
    router: Router
    on_fail: Mapping[str, Action]
    on_error: Action
    extract: Callable[[Any], Any] | None
    audit: float
    shadow: bool
    background: bool
    lazy_judge: bool
    log_text: bool
    deadline: float | None
    stage: Stage | None
    tools: tuple[str, ...] | None
    hooks: tuple[Any, ...]
    notices: Notices
    recorder: Recorder | None = None
    replayed: bool = False

    @property
    def can_escalate(self) -> bool:
        return any(isinstance(action, Escalate) for action in self.router.all_actions)

    def require_reviewer(self) -> None:
        # Not checked when the gate is built, since a graph interrupt can stand in for both.
        if self.recorder is not None or self.shadow:
            return
        for action in self.router.all_actions:
            if isinstance(action, Escalate) and action.to is None:
                raise RubricError(
                    f"gate {self.name!r} can escalate, but nobody would get the ticket; "
                    "write Escalate(to=handler), or give the Gate a store=Store(...)"
                )

    def require_stage(self, stage: Stage) -> None:
        """Refuse a stage other than the gate's own, and actions that mean nothing there."""
        if self.stage not in (None, stage):
            raise RubricError(
                f"gate {self.name!r} is for stage {self.stage!r}, and cannot serve {stage!r}; "
                "one gate serves one stage, and @gate.before serves 'tool_call'"
            )
        if stage in ("input", "tool_result") and self.router.retries:
            raise RubricError(
                f"gate {self.name!r} has a Retry, but at stage {stage!r} there is nobody to ask "
                "again; use Fallback, Escalate or Reject"
            )


ChooseSettings: TypeAlias = Callable[[Context], GateSettings]
"""Gives the settings for a call from its input."""
