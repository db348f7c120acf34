"""A rubric and a policy, ready to put in front of an agent."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from .._base import RubricError, discard, flag, require_fraction
from .._scoring import Context, Rubric, Scorer, needs_judge, scorer_of
from .actions import Action, Reject, as_seconds
from .attempt import Stage
from .decision import Decision
from .entry_points import EntryPoints
from .hooks import Hook
from .notices import Notices
from .parameters import GATED_BY
from .recording import DecisionStore
from .routing import Router
from .settings import ChooseSettings, GateSettings
from .stages import as_stage, as_tool_names

_FLAGS = ("shadow", "background", "lazy_judge", "log_text")


@dataclass(frozen=True, eq=False)
class Gate(EntryPoints):
    """Scores each output and acts on the score. One instance serves all threads and tasks.

    Args:
        rubric: What "good" means.
        policy: Score floors to actions. Below every floor, the output is rejected.
        name: Names the gate in logs and the store; by default, the rubric's name.
        on_fail: Criterion names to the action taken if they fail, whatever the score.
        on_error: The action when a broken check or judge leaves the outcome in doubt.
        extract: Gives the part of a returned value to score.
        store: A `Store`, which keeps decisions and tickets.
        audit: The share of all calls to queue for a spot check.
        shadow: Score and record, but always return the first output.
        background: With `shadow`, return the output at once and score it afterwards.
        deadline: Seconds from the start of a call. No retry starts after it, and a check, judge,
            fallback or handler that is still running then counts as an error.
        lazy_judge: Skip the judge and model checks when they cannot change what the caller gets.
        hooks: Sync or async callables, given each final `Decision`.
        log_text: Also log the output, the shared context and judges' rationales.
        stage: The only stage that the gate may serve, and the default of a framework's hook.
        tools: At the two tool stages, the tools that it gates. It passes the others unscored.

    Raises:
        RubricError: An option is wrong. The message names it and the remedy.
    """

    rubric: Rubric
    policy: Mapping[float, Action]
    _: KW_ONLY
    name: str | None = None
    on_fail: Mapping[str, Action] | None = None
    on_error: Action = field(default_factory=Reject)
    extract: Callable[[Any], Any] | None = None
    store: DecisionStore | None = None
    audit: float = 0.0
    shadow: bool = False
    background: bool = False
    deadline: float | None = None
    lazy_judge: bool = False
    hooks: Iterable[Callable[[Decision], Any]] = ()
    log_text: bool = False
    stage: Stage | None = None
    tools: Iterable[str] | None = None
    _settings: GateSettings = field(init=False, repr=False)

    def __post_init__(self) -> None:
        _validate_rubric(self.rubric)
        if callable(self.hooks):
            raise RubricError("hooks must be a list, as in hooks=[hook]")
        router = Router(self.rubric, self.policy, self.on_fail or {}, self.on_error)
        name, tools = self.name or self.rubric.name, as_tool_names(self.tools, self.stage)
        vars(self).update(
            {option: flag(option, getattr(self, option)) for option in _FLAGS},
            name=name,
            policy=dict(self.policy),
            on_fail=dict(self.on_fail or {}),
            hooks=tuple(self.hooks),
            deadline=as_seconds("deadline", self.deadline),
            tools=tools,
        )
        self._validate_options()
        settings = GateSettings(
            name=name,
            rubric=self.rubric,
            scorer=scorer_of(self.rubric),
            required_scorer=_required_only(self.rubric),
            router=router,
            on_fail=self.on_fail or {},
            on_error=self.on_error,
            extract=self.extract,
            audit=self.audit,
            shadow=self.shadow,
            background=self.background,
            lazy_judge=self.lazy_judge,
            log_text=self.log_text,
            deadline=self.deadline,
            stage=self.stage,
            tools=tools,
            hooks=tuple(map(Hook, self.hooks)),
            notices=Notices(name, self.rubric),
        )
        if self.stage is not None:
            settings.require_stage(as_stage(self.stage))
        if self.store is not None:
            settings = replace(settings, recorder=self.store._recorder_for(settings))
        vars(self)["_settings"] = settings

    def _validate_options(self) -> None:
        if not all(map(callable, [*self.hooks, self.extract or str])):
            raise RubricError("extract and each of the hooks must be a function")
        if self.store is not None and not hasattr(self.store, "_recorder_for"):
            raise RubricError("store must be a rubricgate.store.Store, as in Store('gate.db')")
        if require_fraction("audit", self.audit) and self.store is None:
            raise RubricError("audits are queued in a store; pass store=Store(...) or drop audit")
        if self.background and not self.shadow:
            raise RubricError(
                "background=True returns the output before it is scored, so it needs shadow=True"
            )
        if self.deadline == 0:
            raise RubricError("deadline must be more than 0 seconds; for no deadline, pass None")

    def _chooser(self, require: Callable[[GateSettings], object]) -> ChooseSettings:
        settings = self._settings
        require(settings)
        return lambda context: settings


class GateSelector(EntryPoints):
    """Chooses a gate for each call, and stands wherever a gate does.

    Args:
        choose: A sync function that is given the call's context once, before the agent is asked,
            and returns a `Gate`. Build the gates beforehand, not in each call.

    Raises:
        RubricError: `choose` is not a function, or, during a call, returned something else.
    """

    def __init__(self, choose: Callable[[Mapping[str, Any]], Gate]) -> None:
        if isinstance(choose, EntryPoints) or not callable(choose):
            raise RubricError(
                "GateSelector takes a function of the context that returns a Gate, as in "
                'GateSelector(lambda context: gates[context["tenant"]])'
            )
        self._choose = choose

    def _chooser(self, require: Callable[[GateSettings], object]) -> ChooseSettings:
        def choose(context: Context) -> GateSettings:
            require(settings := settings_of(chosen_gate(self, context)))
            return settings

        return choose


def chosen_gate(selector: GateSelector, context: Mapping[str, Any]) -> Gate:
    gate = selector._choose(Context(context))
    if not isinstance(gate, Gate):
        discard(gate)
        raise RubricError(
            f"a GateSelector's function must return a Gate, not {type(gate).__name__}; "
            "to let a call through, return a gate with shadow=True"
        )
    return gate


def settings_of(gate: Gate) -> GateSettings:
    return gate._settings


def gate_of(fn: Any) -> Gate | None:
    """The gate whose `@gate` wraps `fn`, if one does."""
    inner = fn.__func__ if inspect.ismethod(fn) else fn
    gate, wrapper = getattr(inner, GATED_BY, None) or (None, None)
    return gate if isinstance(gate, Gate) and wrapper is inner else None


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


def _required_only(rubric: Rubric) -> Scorer | None:
    required = [replace(c, weight=1) for c in rubric.criteria if c.required]
    if not required:
        return None
    return Scorer(required, scorer_of(rubric).stamp, rubric.judge, rubric.share, rubric.max_chars)
