"""All the gates of one run of an agent. An adapter asks this, and decides nothing itself."""

from collections.abc import (
    Iterator,
)
from contextlib import ExitStack, contextmanager

from ._input import InputGates
from ._output import OutputGates
from ._tools import ToolGates


class AgentGates(InputGates, OutputGates, ToolGates):
    """Every gate of one run of an agent. Make one for each run, and `close` it at the end.

    Each method gives a `Verdict` for all the gates of its stage together. With `hooks=`, it asks
    only those, for a framework that calls its gates one by one.

    Args:
        hooks: The gates, in the order in which they rule. Output gates nest, the first outermost.
        history: A function that gives the conversation as it is now, in any format that
            `chat_context` reads.
        keys: A function that gives the framework's own context keys, such as `deps`, and
            `instructions` that are not among the messages.
        conversation: The framework's thread, session or conversation id, for the tag.
        sync: The coroutines will be passed to `run_sync`.

    Attributes:
        hooks: As given. Assign it when another agent takes over the run. A gate that both agents
            have keeps its count of retries.
        history: As given. It may be assigned at each step.
        keys: Likewise.
        sync: Likewise.
    """

    def require_progress(self) -> None:
        """Call this before each model request, to end a run that is stuck on a refused tool.

        Raises:
            NotAccepted: In five turns in a row, one tool's call was refused or left unreviewed.
        """
        for run in list(self._runs.values()):
            run.require_progress()

    @contextmanager
    def collecting_context(self) -> Iterator[None]:
        """Put this around a tool, or the whole run, so that `add_context` reaches the gates."""
        with ExitStack() as stack:
            for hook in self.hooks:
                stack.enter_context(self.run_of(hook).collecting_context())
            yield

    async def close(self, error: BaseException | None = None) -> None:
        """End the run. Calls that were still waiting for a retry are recorded as rejected.

        Args:
            error: The exception or cancellation that ended the run, if one did.
        """
        self._escalated = None
        self._history.keep()
        for hook in list(self._runs):
            try:
                await self.run_of(hook).close(error)
            except BaseException as raised:
                for run in self._runs.values():  # With an error, closing waits for nothing.
                    await run.close(raised)
                raise
