"""A rubric and a policy, ready to put in front of an agent."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ParamSpec, TypeVar

from .._scoring.context import as_context
from .._scoring.criterion import Anchored
from .._scoring.errors import RubricError, require_fraction
from .._scoring.modes import ASYNC, SYNC, finish
from .._scoring.rubric import Rubric
from .._scoring.scorer import Scorer
from .actions import Action, Escalate, Reject, last_resort
from .calls import Callee, decorate, undecorated
from .decision import Decision
from .episode import Episode
from .escalation import Ledger
from .live import decorate_live
from .routing import Router
from .settings import GateSettings
from .shapes import answer_in
from .streams import Held

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Gate:
    """Scores each output and acts on the score. One instance serves all threads and tasks.

    Args:
        policy: Score floors to actions. Below every floor, the output is rejected.
        name: Names the gate in logs and the store; by default, the rubric's name.
        on_fail: Criterion names to the action taken if they fail, whatever the score.
        on_error: The action when a broken check or judge leaves the outcome in doubt.
        extract: Gives the part of a returned value to score.
        store: Keeps decisions and tickets.
        audit: The share of all calls to queue for a spot check.
        shadow: Score and record, but always return the first output.
        lazy_judge: Skip the judge when no verdict could change what the caller gets.
        hooks: Sync or async callables, given each final `Decision`.
        log_text: Also log the output, the shared context and judges' rationales.
    """

    rubric: Rubric
    policy: Mapping[float, Action]
    _: KW_ONLY
    name: str | None = None
    on_fail: Mapping[str, Action] | None = None
    on_error: Action = field(default_factory=Reject)
    extract: Callable[[Any], Any] | None = None
    store: Ledger | None = None
    audit: float = 0.0
    shadow: bool = False
    lazy_judge: bool = False
    hooks: Iterable[Callable[[Decision], Any]] = ()
    log_text: bool = False
    _router: Router = field(init=False, repr=False)
    _vetoes: Scorer | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        _validate_rubric(self.rubric)
        if callable(self.hooks):
            raise RubricError("hooks must be a list, as in hooks=[hook]")
        self.__dict__.update(
            _router=Router(self.rubric, self.policy, self.on_fail or {}, self.on_error),
            _vetoes=_required_only(self.rubric),
            name=self.name or self.rubric.name,
            policy=dict(self.policy),
            on_fail=dict(self.on_fail or {}),
            hooks=tuple(self.hooks),
        )
        if not all(map(callable, [*self.hooks, self.extract or answer_in])):
            raise RubricError("extract and each of the hooks must be a function")
        if self.store is not None and not hasattr(self.store, "_record"):
            raise RubricError("store must be a rubricgate.store.Store, as in Store('gate.db')")
        if require_fraction("audit", self.audit) and self.store is None:
            raise RubricError("audits are queued in a store; pass store=Store(...) or drop audit")

    def __call__(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate a function, method, generator or callable object, sync or async."""
        self._require_reviewer()
        gated: Callable[P, R] = decorate(self, fn)
        return gated

    def live(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate a generator of text chunks without holding it, and so without retries.

        Required checks cut the stream before a match is out; the rest is scored at the end.
        """
        self._require_reviewer()
        gated: Callable[P, R] = decorate_live(self, fn)
        return gated

    def run(self, fn: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Decision:
        """Call `fn` under the gate, and return the decision instead of raising `NotAccepted`."""
        self._require_reviewer()
        return finish(Callee(self, undecorated(self, fn)).run(args, kwargs, SYNC))

    async def arun(self, fn: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Decision:
        self._require_reviewer()
        return await Callee(self, undecorated(self, fn)).run(args, kwargs, ASYNC)

    def decide(self, output: Any, context: Mapping[str, Any] | None = None) -> Decision:
        """Rule on an output that cannot be asked for again: a `Retry` gives its `then`."""
        return finish(self.begin(context)._submit(output, SYNC, last=True))

    async def adecide(self, output: Any, context: Mapping[str, Any] | None = None) -> Decision:
        return await self.begin(context)._submit(output, ASYNC, last=True)

    def begin(self, context: Mapping[str, Any] | None = None) -> Episode:
        """Start one call, for code that asks the agent itself."""
        self._require_reviewer()
        return Episode(self, as_context(context))

    def _answer_in(self, returned: Any) -> Any:
        if type(returned) is Held:
            return returned.answer(self.extract)
        return answer_in(returned) if self.extract is None else self.extract(returned)

    def _require_reviewer(self) -> None:
        # Not checked when the gate is built, since a graph interrupt can stand in for both.
        if self.store is not None or self.shadow:
            return
        for action in map(last_resort, self._router.actions):
            if isinstance(action, Escalate) and action.to is None:
                raise RubricError(
                    f"gate {self.name!r} can escalate, but nobody would get the ticket; "
                    "write Escalate(to=handler), or give the Gate a store=Store(...)"
                )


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
        if isinstance(criterion.check, Anchored):
            rubric._scorer.require_judge()


def _required_only(rubric: Rubric) -> Scorer | None:
    required = [replace(c, weight=1) for c in rubric.criteria if c.required]
    if not required:
        return None
    return Scorer(required, rubric._scorer.stamp, rubric.judge, rubric.share, rubric.max_chars)


def settings_of(gate: Gate) -> GateSettings:
    return GateSettings(
        str(gate.name),
        gate.rubric,
        gate._router,
        gate.on_fail or {},
        gate.on_error,
        gate.extract,
        gate.audit,
        gate.shadow,
        gate.lazy_judge,
        gate.log_text,
    )
