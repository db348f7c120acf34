"""One gated call, for code that asks the agent itself."""

from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from .._base import ASYNC, SYNC, run_sync
from .._scoring import as_context
from . import runner
from .call import Call
from .decision import Decision
from .publishing import publish_interrupted
from .scope import CURRENT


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
        """`submit`, for async code: `output` and `context` are the same."""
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
        """`fail`, for async code: `error` is the same."""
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
