"""A gate around any runnable."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.utils import ConfigurableFieldSpec

from ..._gating.gate import Gate
from ..._scoring.errors import RubricError
from ..._scoring.modes import ASYNC, SYNC, finish
from .._context import ExtraContext
from ._callback import GateCallback
from ._hiding import with_handler
from ._runnable_step import RunnableStep
from ._step import is_enforcing, require_gate

Input = TypeVar("Input")
Output = TypeVar("Output")


# Not a RunnableBinding: its stream, batch and bind_tools go straight to the bound runnable.
class GatedRunnable(Runnable[Input, Output]):
    """Gates a model, a chain or an agent. A retry runs all of it again.

    A stream is held, and yields the answer as one chunk.

    Args:
        context: More context for checks: a mapping, or a function of the context gathered.
    """

    def __init__(
        self, runnable: Runnable[Input, Output], gate: Gate, *, context: ExtraContext = None
    ) -> None:
        if not isinstance(runnable, Runnable):
            raise RubricError(
                f"GatedRunnable(runnable, gate) takes a Runnable first, not "
                f"{type(runnable).__name__}; a plain function takes @gate"
            )
        require_gate(gate)._require_reviewer()
        if not gate.shadow and _keeps_history(runnable):
            raise RubricError(
                "this runnable would save each draft before the gate has scored it. Gate "
                "the model inside it, or use GateMiddleware(gate) in create_agent"
            )
        self.runnable, self.gate = runnable, gate
        self._context = context
        self._schema: Any = None

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        def run(input: Input) -> Any:
            return finish(RunnableStep(self, input, kwargs, SYNC).run())

        return self._call_with_config(run, input, config)

    async def ainvoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Output:
        async def run(input: Input) -> Any:
            return await RunnableStep(self, input, kwargs, ASYNC).run()

        return await self._acall_with_config(run, input, config)

    def stream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Output]:
        if not is_enforcing(self.gate):
            return self.runnable.stream(input, self._watched(config), **kwargs)

        def held(inputs: Iterator[Input]) -> Iterator[Output]:
            for input in inputs:
                yield _as_chunk(finish(RunnableStep(self, input, kwargs, SYNC).run()))

        return self._transform_stream_with_config(iter([input]), held, config)

    def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Output]:
        if not is_enforcing(self.gate):
            return self.runnable.astream(input, self._watched(config), **kwargs)

        async def inputs() -> AsyncIterator[Input]:
            yield input

        async def held(inputs: AsyncIterator[Input]) -> AsyncIterator[Output]:
            async for input in inputs:
                yield _as_chunk(await RunnableStep(self, input, kwargs, ASYNC).run())

        return self._atransform_stream_with_config(inputs(), held, config)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Input, Output]:
        """The model's `bind_tools`, under the same gate."""
        model: Any = self.runnable
        return GatedRunnable(model.bind_tools(tools, **kwargs), self.gate, context=self._context)

    def with_structured_output(self, schema: Any = None, **kwargs: Any) -> Runnable[Input, Any]:
        """The model's `with_structured_output`, gated. Checks get the parsed value."""
        model: Any = self.runnable
        structured = model.with_structured_output(schema, **kwargs)
        gated = GatedRunnable[Input, Any](structured, self.gate, context=self._context)
        gated._schema = schema
        return gated

    @property
    def InputType(self) -> type[Input]:
        return self.runnable.InputType

    @property
    def OutputType(self) -> type[Output]:
        return self.runnable.OutputType

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.runnable.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.runnable.get_output_schema(config)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.runnable.config_specs

    def _watched(self, config: RunnableConfig | None) -> RunnableConfig | None:
        """In shadow mode a stream stays live, and is scored when it ends."""
        if not self.gate.shadow:
            return config
        return with_handler(config, GateCallback(self.gate, context=self._context))


def _keeps_history(runnable: Runnable[Any, Any]) -> bool:
    """Whether it is a graph with a checkpointer, or a `RunnableWithMessageHistory`."""
    return any(getattr(runnable, name, None) for name in ("checkpointer", "get_session_history"))


def _as_chunk(output: Any) -> Any:
    """Consumers of a chat model's stream expect chunks, which add up."""
    if type(output) is not AIMessage:
        return output
    fields = {name: value for name, value in output if name != "type"}
    return AIMessageChunk(**fields, chunk_position="last")
