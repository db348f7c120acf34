"""A gate's options, their validation, and the interface that a gate needs from a store."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias, cast, get_args

from .._base.errors import RubricError, flag, require_fraction, suggest
from .._conversation.context import Context
from .._replies.streams import Collector
from .._scoring.criterion import Criterion, is_built_in, needs_judge, needs_model, tool_names
from .._scoring.rubric import Rubric, scorer_of
from .._scoring.scorer import Scorer
from ..checks._detectors import has_detectors
from .decision import Decision, Review, Stage, Ticket
from .policy import Action, Escalate, Reject, Router, as_seconds

_FLAGS = ("shadow", "background", "lazy_judge", "log_text", "accept_truncated")


class Recorder(Protocol):
    """One gate's access to a store. No method blocks, so waiting for one takes no thread."""

    def record(self, decision: Decision) -> Future[None] | None:
        """Store a final decision, and an audit ticket if it is `audited`.

        After `open_ticket`, it adds only what the caller finally got. It returns a future
        only if the caller must wait.
        """

    def open_ticket(
        self, decision: Decision, *, wait: float, schema: dict[str, Any] | None
    ) -> Future[tuple[Ticket, bool]]:
        """Commit an escalated decision. Returns the stored ticket, and whether it is new.

        `wait` is how many seconds the caller will wait, and an edit must fit `schema`. The
        time of expiry is `decision.ticket.expires_at`. It may fail with `KeyTaken`.
        """

    def watch(self, id: str) -> Future[Ticket]:
        """Done when the ticket is no longer open. Cancel it to stop watching."""

    def ticket(self, id: str) -> Future[Ticket]: ...

    def recall(self, decision: Decision) -> Future[Ticket | None]:
        """The escalation with the decision's id. If no text was kept, a digest finds its output."""

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        """This gate's escalation under a caller's key."""

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        """Fails with `AlreadyResolved` if the ticket is not open."""

    def claim(self, id: str) -> Future[bool]:
        """True for one caller only, and for none once the ticket is withdrawn or past expiry."""

    def withdraw(self, id: str) -> Future[Ticket]:
        """Close a ticket that is open, or whose approval is unused. Others stay as they are."""

    def reopen(self, id: str, cursor: int | None, reason: str) -> Future[Ticket]:
        """Undo the review at `cursor`, which could not be used. A later review stands."""

    def collected(self, id: str) -> None:
        """Note that the review reached a caller. It never fails, and nobody waits for it."""


class DecisionStore(Protocol):
    """A `rubricgate.store.Store`, which this layer may not import."""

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
    return tool_names("tools=", tools)


@dataclass(frozen=True, eq=False)
class GateOptions:
    """The one declaration of a gate's options. `Gate` documents them."""

    rubric: Rubric
    policy: Mapping[float, Action]
    _: KW_ONLY
    name: str | None = None
    on_fail: Mapping[str, Action] | None = None
    on_error: Action = field(default_factory=Reject)
    extract: Callable[[Any], Any] | None = None
    audit: float = 0.0
    shadow: bool = False
    background: bool = False
    deadline: float | None = None
    lazy_judge: bool = False
    hooks: Iterable[Callable[[Decision], Any]] = ()
    log_text: bool = False
    stage: Stage | None = None
    tools: Iterable[str] | None = None
    accept_truncated: bool = False


@dataclass
class UnscoredTurns:
    """How many of a gate's replies only called tools; -1 once any reply has been scored."""

    count: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class GateSettings(GateOptions):
    """A gate as the runner sees it: its options, validated, and all that is derived from them.

    It is a separate object so that none of this becomes part of `Gate`'s public interface.

    Attributes:
        replayed: The calls are from recorded conversations.
    """

    # Validation narrows these options' types.
    name: str
    on_fail: Mapping[str, Action]
    tools: tuple[str, ...] | None

    # The store is not kept, since its recorder refers to these settings and would keep it open.
    store: InitVar[DecisionStore | None] = None
    replayed: bool = False
    router: Router = field(init=False)
    recorder: Recorder | None = field(init=False)
    unscored_turns: UnscoredTurns = field(init=False, default_factory=UnscoredTurns)

    def __post_init__(self, store: DecisionStore | None) -> None:
        _validate_rubric(self.rubric)
        if callable(self.hooks):
            raise RubricError("hooks must be a list, as in hooks=[hook]")
        vars(self).update(
            {option: flag(option, getattr(self, option)) for option in _FLAGS},
            router=Router(self.rubric, self.policy, self.on_fail or {}, self.on_error),
            name=self.name or self.rubric.name,
            policy=dict(self.policy),
            on_fail=dict(self.on_fail or {}),
            hooks=tuple(self.hooks),
            deadline=as_seconds("deadline", self.deadline),
            tools=as_tool_names(self.tools, self.stage),
        )
        self._validate_options(store)
        if self.stage is not None:
            self.require_stage(as_stage(self.stage))
        vars(self)["recorder"] = None if store is None else store._recorder_for(self)  # noqa: SLF001

    def _validate_options(self, store: DecisionStore | None) -> None:
        if not all(map(callable, [*self.hooks, self.extract or str])):
            raise RubricError("extract and each of the hooks must be a function")
        if store is not None and not hasattr(store, "_recorder_for"):
            raise RubricError("store must be a rubricgate.store.Store, as in Store('gate.db')")
        if require_fraction("audit", self.audit) and store is None:
            raise RubricError("audits are queued in a store; pass store=Store(...) or drop audit")
        if self.background and not self.shadow:
            raise RubricError(
                "background=True returns the output before it is scored, so it needs shadow=True"
            )
        if self.deadline == 0:
            raise RubricError("deadline must be more than 0 seconds; for no deadline, pass None")

    def new_collector(self) -> Collector:
        return Collector(self.extract, self.rubric.max_chars)

    @cached_property
    def scorer(self) -> Scorer:
        return scorer_of(self.rubric)

    @cached_property
    def required_scorer(self) -> Scorer | None:
        return self._only(lambda criterion: criterion.required)

    @cached_property
    def binding_scorer(self) -> Scorer | None:
        return self._only(lambda criterion: criterion.binding)

    @cached_property
    def forbidding_scorer(self) -> Scorer | None:
        """Scores the criteria that can forbid content in a tool call of the caller's own loop."""

        def may_forbid(criterion: Criterion) -> bool:
            if criterion.field or criterion.tools or needs_model(criterion):
                return False
            if is_built_in(criterion.check):
                return has_detectors(criterion.check)
            return criterion.required or criterion.name in self.on_fail

        return self._only(may_forbid)

    def _only(self, is_wanted: Callable[[Criterion], bool]) -> Scorer | None:
        wanted = [replace(each, weight=1) for each in self.rubric.criteria if is_wanted(each)]
        return self.scorer.with_criteria(wanted) if wanted else None

    @cached_property
    def needs_tool(self) -> bool:
        """Whether any criterion needs the tool's name to know if it applies."""
        return any(criterion.tools for criterion in self.rubric.criteria)

    @cached_property
    def can_escalate(self) -> bool:
        return bool(self.router.escalations)

    def require_reviewer(self) -> None:
        # Not checked when the gate is built, since a graph interrupt needs no store or handler.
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
        if not stage.startswith("tool") and all(c.tools for c in self.rubric.criteria):
            raise RubricError(
                f"every criterion of gate {self.name!r} has tools=, so at stage {stage!r} it would "
                'pass everything; give the Gate stage="tool_call", or use @gate.before'
            )
        if stage in ("input", "tool_result") and self.router.retries:
            raise RubricError(
                f"gate {self.name!r} has a Retry, but at stage {stage!r} there is nobody to ask "
                "again; use Fallback, Escalate or Reject"
            )

    def check_workflow(self, has_key: bool) -> None:
        """Refuse a call in durable workflow code that would hang, or open a ticket twice."""
        if _in_temporal_workflow():
            engine, place = "Temporal", "an activity"
        elif _in_dbos_workflow():
            engine, place = "DBOS", "a @DBOS.step"
        else:
            return
        where = f"gate {self.name!r} runs in {engine} workflow code"
        remedy = f"call gate.decide(output, context, id=...) inside {place}"
        if engine == "Temporal" and self.recorder is not None:
            raise RubricError(f"{where}, which cannot wait for its store; {remedy}")
        finds_its_ticket = has_key and self.recorder is not None
        if self.can_escalate and not (self.shadow or finds_its_ticket):
            raise RubricError(f"{where}, so a recovery would open a second ticket; {remedy}")
        warnings.warn(f"{where}, so a recovery scores the call again; {remedy}", stacklevel=1)


SettingsSource: TypeAlias = GateSettings | Callable[[Context], GateSettings]
"""A gate's settings, or a selector's function that gives them from a call's context."""


def _validate_rubric(rubric: Rubric) -> None:
    if not isinstance(rubric, Rubric):
        raise RubricError(
            "a Gate's first argument must be a Rubric, as in Rubric([Criterion(...)])"
        )
    for criterion in rubric.criteria:
        if isinstance(criterion.check, bool):
            raise RubricError(
                f"criterion {criterion.name!r} is a fixed bool, which would judge every output "
                "alike; give it a function of (output, context)"
            )
        if needs_judge(criterion):
            scorer_of(rubric).require_judge()


def _in_temporal_workflow() -> bool:
    workflow = sys.modules.get("temporalio.workflow")
    return workflow is not None and bool(workflow.in_workflow())


def _in_dbos_workflow() -> bool:
    dbos = getattr(sys.modules.get("dbos"), "DBOS", None)
    return dbos is not None and dbos.workflow_id is not None and dbos.step_id is None
