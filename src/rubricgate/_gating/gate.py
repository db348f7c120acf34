"""`Gate`, `GateSelector`, and the ways to put one in front of code."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar
from uuid import UUID

from .._base.concurrency import ASYNC, SYNC, discard, run_sync
from .._base.errors import RubricError
from .._conversation.context import Context, as_context, tool_of
from .._scoring.result import RubricResult, with_response
from . import runner
from .call import CURRENT, Call
from .decision import Decision, Stage
from .decorators import (
    GATED_BY,
    GatedFunction,
    decorate,
    decorate_before,
    decorate_live,
    undecorated,
)
from .live import watched_criteria
from .policy import name_of
from .publishing import publish, publish_interrupted
from .settings import DecisionStore, GateOptions, GateSettings, SettingsSource


class Episode:
    """Submit outputs until `is_over`. Get one from `Gate.begin`.

    As a context manager, it lets `add_context` and `current_attempt` work inside the block, and
    records a call that leaves the block undecided.
    """

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def is_over(self) -> bool:
        """Whether the call is decided. A shadow gate's is, after the first output."""
        return self._call.is_over

    def submit(self, output: Any, context: Mapping[str, Any] | None = None) -> Decision:
        """Score an attempt and act on it.

        Args:
            output: What the agent returned.
            context: More keys, for this attempt and later ones.

        Returns:
            The decision. A `retry` is returned once its wait is over.

        Raises:
            RuntimeError: The call is decided already.
        """
        return run_sync(runner.submit(self._with(context), output, SYNC))

    async def asubmit(self, output: Any, context: Mapping[str, Any] | None = None) -> Decision:
        """Like `submit`, for async code."""
        return await runner.submit(self._with(context), output, ASYNC)

    def fail(self, error: Exception) -> Decision:
        """Report that an attempt raised.

        Args:
            error: The exception. It is raised again unless a `Retry(on=)` covers it.

        Returns:
            The decision, as from `submit`.
        """
        return run_sync(runner.fail(self._call, error, SYNC))

    async def afail(self, error: Exception) -> Decision:
        """Like `fail`, for async code."""
        return await runner.fail(self._call, error, ASYNC)

    def __enter__(self) -> Self:
        self._token = CURRENT.set(self._call)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        CURRENT.reset(self._token)
        publish_interrupted(self._call, error)

    def _with(self, context: Mapping[str, Any] | None) -> Call:
        if context is not None:
            self._call.add_context(as_context(context))
        return self._call


P = ParamSpec("P")
R = TypeVar("R")
Key: TypeAlias = str | int | UUID | None


class EntryPoints(ABC):
    """The ways to use a gate, which `Gate` and `GateSelector` share."""

    @abstractmethod
    def _source(self, require: Callable[[GateSettings], object]) -> SettingsSource:
        """Where a call's settings come from. `require` validates them as soon as they are known."""

    def __call__(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate what a function returns.

        Args:
            fn: A function, method, generator or callable object, sync or async. Its arguments
                are the context, and a parameter `feedback=None` receives the feedback.

        Returns:
            A function with the same signature, which raises `NotAccepted` if there is no answer.
        """
        gated: Callable[P, R] = decorate(self, self._source(_require_output_gate), fn)
        return gated

    def live(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate a stream without holding it, and so without retries.

        A forbidden match cuts the stream before it is sent, and text is held while other quick
        checks would reject it. A judge's and other models' criteria are scored at the end.

        Args:
            fn: A sync or async generator function that yields text chunks.

        Returns:
            A generator function with the same signature.

        Raises:
            RubricError: A required criterion cannot be enforced before the text is sent.
        """
        gated: Callable[P, R] = decorate_live(self._source(_require_live_gate), fn)
        return gated

    def before(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate a function's arguments, as a dict by name, before it runs.

        It cannot retry, so a `Retry`'s `then` action runs. A fallback is returned in place of
        running the function, unless it has a `then`: it then gives new arguments. An escalated call
        runs once, with the approved or edited arguments, if its review comes within
        `Escalate(timeout=)`. If one of several stacked gates changes the arguments, the others
        decide again.

        Args:
            fn: Any function, such as a tool. The context has its name under `tool`. Rules
                over a conversation read it from the framework's run, or from the enclosing call.

        Returns:
            A function with the same signature, which raises `NotAccepted` if it may not run.
        """
        gated: Callable[P, R] = decorate_before(self._source(_require_tool_call_gate), fn)
        return gated

    def run(self, fn: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Decision:
        """Call a function under the gate.

        Args:
            fn: The function.
            *args: Its positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            The final decision, also where the decorator would raise `NotAccepted`.
        """
        return run_sync(self._gated(fn).decide(args, kwargs, SYNC))

    async def arun(self, fn: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Decision:
        """Like `run`, for async code."""
        return await self._gated(fn).decide(args, kwargs, ASYNC)

    def decide(
        self, output: Any, context: Mapping[str, Any] | None = None, *, id: Key = None
    ) -> Decision:
        """Decide on one output. It cannot retry, so a `Retry`'s `then` action runs.

        Args:
            output: What to score.
            context: What the checks may read.
            id: Your key for this call. A repeat opens no second ticket and stores no second row.

        Returns:
            The final decision.
        """
        return run_sync(runner.submit(self._call(context, id), output, SYNC, is_last=True))

    async def adecide(
        self, output: Any, context: Mapping[str, Any] | None = None, *, id: Key = None
    ) -> Decision:
        """Like `decide`, for async code."""
        return await runner.submit(self._call(context, id), output, ASYNC, is_last=True)

    def begin(self, context: Mapping[str, Any] | None = None, *, id: Key = None) -> Episode:
        """Start one call, for code that asks the agent itself.

        Args:
            context: What the checks may read.
            id: Your key for this call, as for `decide`.

        Returns:
            An episode to submit outputs to.
        """
        return Episode(self._call(context, id))

    def _gated(self, fn: Callable[..., Any]) -> GatedFunction:
        return GatedFunction(self._source(_require_output_gate), undecorated(self, fn))

    def _call(self, values: Mapping[str, Any] | None, key: Key) -> Call:
        context: Context = as_context(values)
        settings = self._source(GateSettings.require_reviewer)
        if not isinstance(settings, GateSettings):
            settings = settings(context)
        # With no stage of its own, a gate whose criteria name tools scores tool calls.
        is_tool_call = settings.needs_tool and context.get("tool") is not None
        stage = settings.stage or ("tool_call" if is_tool_call else "output")
        if settings.needs_tool and settings.stage is None:
            settings.require_stage(stage)
        tool = context.get("tool") if stage.startswith("tool") else None
        tool = None if tool is None else str(tool)
        call = Call(settings, context, stage=stage, tool=tool, key=key)
        call.may_be_repeat = key is not None
        return call


def _require_output_gate(settings: GateSettings) -> None:
    settings.require_reviewer()
    settings.require_stage("output")


def _require_live_gate(settings: GateSettings) -> None:
    _require_output_gate(settings)
    watched_criteria(settings)


def _require_tool_call_gate(settings: GateSettings) -> None:
    settings.require_reviewer()
    settings.require_stage("tool_call")


@dataclass(frozen=True, eq=False)
class Gate(GateOptions, EntryPoints):
    """Scores each output and acts on the score. One instance serves all threads and tasks.

    Args:
        rubric: What "good" means.
        policy: Score floors to actions. Below every floor, the output is rejected.
        name: Names the gate in logs and the store; by default, the rubric's name.
        on_fail: Criterion names to the action taken if they fail, whatever the score.
        on_error: The action when a check or judge could not run, and its result could matter.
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
        accept_truncated: Score a reply that was cut off like any other, as under a deliberate
            `max_tokens`. By default it is a failed attempt.

    Raises:
        RubricError: An option is wrong. The message names it and the remedy.
    """

    _: KW_ONLY
    store: DecisionStore | None = None
    _settings: GateSettings = field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = [option.name for option in fields(GateOptions)]
        settings = GateSettings(**{name: getattr(self, name) for name in names}, store=self.store)
        vars(self).update({name: getattr(settings, name) for name in names}, _settings=settings)

    def _source(self, require: Callable[[GateSettings], object]) -> SettingsSource:
        require(self._settings)
        return self._settings


class GateSelector(EntryPoints):
    """Chooses a gate for each call, and can be used wherever a gate can.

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

    def _source(self, require: Callable[[GateSettings], object]) -> SettingsSource:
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


class Replayer:
    """Decides as a gate would in shadow mode, with no hook, log event or deadline.

    Args:
        gate: The gate. Its own store is not used.
        store: Where to record the calls, marked as replayed.

    Attributes:
        stage: The gate's stage, or `output` if it names none.
    """

    def __init__(self, gate: Gate, store: DecisionStore | None = None) -> None:
        self._settings = replace(
            settings_of(gate),
            shadow=True,
            replayed=True,
            background=False,
            deadline=None,
            audit=0.0,
            hooks=(),
            store=store,
        )
        self.stage: Stage = gate.stage or "output"

    def covers(self, tool: str | None) -> bool:
        """Whether the gate's `tools=` includes this tool."""
        return tool is None or self._settings.tools is None or tool in self._settings.tools

    def score(self, value: Any, context: Mapping[str, Any]) -> RubricResult | None:
        """Score a value without recording it; `None` for a reply that only calls tools."""
        call = self._call(context, None)
        attempt = run_sync(runner.make_attempt(call, value, SYNC))
        return None if attempt is None else attempt.result

    def decide(
        self,
        value: Any,
        context: Mapping[str, Any],
        *,
        key: str | None = None,
        result: RubricResult | None = None,
        beside_tool_call: bool = False,
    ) -> Decision | None:
        """Decide on one value, and record the decision.

        Args:
            value: The user's text, a tool's arguments, its result or the answer.
            context: What the checks may read, with `tool` at the two tool stages.
            key: Names the call, so that replaying it again stores no second row.
            result: What `score` gave, if that ran elsewhere or was cached.
            beside_tool_call: The value is text beside a tool call, and so is accepted or rejected.

        Returns:
            The decision; `None` if the gate does not cover the tool, or there is nothing to score.
        """
        call = self._call(context, key)
        if not self.covers(call.tool):
            return None
        if result is not None:
            result = with_response(result, call.recordable(result.response))
            call.state.add(call.new_attempt(value, result))
        elif (made := run_sync(runner.make_attempt(call, value, SYNC))) is not None:
            call.state.add(made)
        else:
            return None
        call.state.accepts_or_rejects = beside_tool_call
        action, attempt, reason = call.state.route()
        decision = call.decision(name_of(action), attempt, reason)
        run_sync(publish(call, decision, SYNC))
        return decision

    def _call(self, context: Mapping[str, Any], key: str | None) -> Call:
        tool = tool_of(context) if self.stage.startswith("tool") else None
        return Call(self._settings, as_context(context), stage=self.stage, tool=tool, key=key)
