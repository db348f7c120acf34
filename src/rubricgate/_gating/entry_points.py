"""The ways to put a gate in front of code. `Gate` and `GateSelector` share them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeAlias, TypeVar
from uuid import UUID

from .._base import ASYNC, SYNC, run_sync
from .._scoring import Context, as_context
from . import runner
from .before import decorate_before
from .call import Call
from .decision import Decision
from .decorator import GatedFunction, decorate, undecorated
from .episode import Episode
from .settings import ChooseSettings, GateSettings
from .streams.live import decorate_live, watched_criteria

P = ParamSpec("P")
R = TypeVar("R")
Key: TypeAlias = str | int | UUID | None


class EntryPoints(ABC):
    @abstractmethod
    def _chooser(self, require: Callable[[GateSettings], object]) -> ChooseSettings:
        """How to find a call's settings. `require` vets them, as early as they are known."""

    def __call__(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate what a function returns.

        Args:
            fn: A function, method, generator or callable object, sync or async. Its arguments
                are the context, and a parameter `feedback=None` receives the feedback.

        Returns:
            A function with the same signature, which raises `NotAccepted` if there is no answer.
        """
        gated: Callable[P, R] = decorate(self, self._chooser(_require_output_gate), fn)
        return gated

    def live(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate a stream without holding it, and so without retries.

        Required checks cut the stream before a match is out; the rest is scored at the end.

        Args:
            fn: A sync or async generator function that yields text chunks.

        Returns:
            A generator function with the same signature.

        Raises:
            RubricError: A required criterion cannot be enforced before the text is out.
        """
        gated: Callable[P, R] = decorate_live(self._chooser(_require_live_gate), fn)
        return gated

    def before(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Gate a function's arguments, as a dict by name, before it runs.

        A `Retry` gives its `then`. A fallback is returned in place of running the function. An
        escalated call runs once, with the approved or edited arguments, if its review comes
        within `Escalate(timeout=)`.

        Args:
            fn: Any function, such as a tool. The context has its name under `tool`.

        Returns:
            A function with the same signature, which raises `NotAccepted` if it may not run.
        """
        gated: Callable[P, R] = decorate_before(self._chooser(_require_tool_call_gate), fn)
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
        """`run`, for async code: `fn`, `args` and `kwargs` are the same."""
        return await self._gated(fn).decide(args, kwargs, ASYNC)

    def decide(
        self, output: Any, context: Mapping[str, Any] | None = None, *, id: Key = None
    ) -> Decision:
        """Rule on an output that cannot be asked for again: a `Retry` gives its `then`.

        Args:
            output: What to score.
            context: What the checks may read.
            id: Your key for this call. A repeat opens no second ticket and stores no second row.

        Returns:
            The final decision.
        """
        return run_sync(runner.submit(self._call(context, id), output, SYNC, True))

    async def adecide(
        self, output: Any, context: Mapping[str, Any] | None = None, *, id: Key = None
    ) -> Decision:
        """`decide`, for async code: `output`, `context` and `id` are the same."""
        return await runner.submit(self._call(context, id), output, ASYNC, True)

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
        return GatedFunction(self._chooser(_require_output_gate), undecorated(self, fn))

    def _call(self, values: Mapping[str, Any] | None, key: Key) -> Call:
        context: Context = as_context(values)
        settings = self._chooser(GateSettings.require_reviewer)(context)
        stage = settings.stage or "output"
        tool = context.get("tool") if stage.startswith("tool") else None
        call = Call(settings, context, stage, None if tool is None else str(tool), key)
        call.may_repeat = key is not None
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
