"""Runs a draft through the agent's own output pipeline without ending the run.

`RunContext.submit_output` applies the schema, output functions, validators and other capabilities'
hooks. Our outermost hook keeps what comes out and raises `ModelRetry`, which makes pydantic-ai
drop the submission and spends none of the agent's retries.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.output import OutputContext

from rubricgate.integrations.kit import Malformed, to_plain

from ._internals import outside_output_pipeline

Handler = Callable[[Any], Awaitable[Any]]


@dataclass
class OutputDryRun:
    """One submission, and what became of it.

    Attributes:
        raw: The model's own JSON, to be parsed in place of `args`.
        parse_only: Stop short of output functions and validators.
        is_rewritten: `value` is not what the model wrote.
    """

    name: str
    args: dict[str, Any]
    raw: str | dict[str, Any] | None = None
    parse_only: bool = False
    value: Any = None
    is_rewritten: bool = False
    context: OutputContext | None = None
    _error: Exception | None = None

    async def run(self, ctx: RunContext[Any]) -> None:
        """Raises `Malformed` if the agent would have asked the model again."""
        try:
            with outside_output_pipeline():
                await ctx.submit_output(self.name, self.args)
        except ModelRetry as retry:
            if self._error is None:
                if self.context is None:
                    raise Malformed(retry.message) from None
                return
        raise self._error or RuntimeError(
            "another capability's wrap_output_process caught the ModelRetry that holds a draft "
            "back; list GateCapability before it"
        )

    async def validate(self, output: Any, handler: Handler) -> Any:
        return await self._contained(handler, output if self.raw is None else self.raw)

    async def process(self, context: OutputContext, output: Any, handler: Handler) -> None:
        self.value = output
        if not self.parse_only:
            written = to_plain(output)  # A copy, since a validator may change it in place.
            self.value = await self._contained(handler, output)
            self.is_rewritten = to_plain(self.value) != written
        self.context = context
        raise ModelRetry("held until it is scored")

    async def _contained(self, handler: Handler, output: Any) -> Any:
        # Any other exception would leave the submission pending, and bar the next one.
        try:
            return await handler(output)
        except (ModelRetry, ValidationError):
            raise
        except Exception as error:
            self._error = error
            raise ModelRetry("the output could not be processed") from None
