"""A gate around any runnable."""

import copy
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, TypeVar
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.utils import ConfigurableFieldSpec

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations.kit import ExtraContext, GatedRun, GateHook, run_sync

from ._callback import GateCallback
from ._evidence import Evidence
from ._hiding import with_handler
from ._messages import messages_in, stamped, turn_start
from ._recent import Recent
from ._runnable_step import RunnableStep

Input = TypeVar("Input")
Output = TypeVar("Output")

# A retry that calls tools goes on in the next `invoke`, which would otherwise renew its budget.
_RUNS_AWAITING_TOOL_RESULTS: Recent[GatedRun] = Recent(2000)
_RUN_KEY = "rubricgate_runs"


# Not a RunnableBinding: its stream, batch and bind_tools go straight to the bound runnable.
class GatedRunnable(Runnable[Input, Output]):
    """Gates a model, a chain or an agent. A retry runs all of it again.

    It is called as any runnable is. A stream is held, and yields the answer as one chunk. A call
    that ends with no answer raises `Rejected` or `Escalated`.

    Args:
        runnable: What to gate.
        gate: A `Gate`, or a `GateSelector` that chooses one for each call.
        context: More context for checks: a mapping, or a function of the context gathered.

    Raises:
        RubricError: The runnable would save drafts, or nobody would get the gate's tickets.
    """

    def __init__(
        self,
        runnable: Runnable[Input, Output],
        gate: Gate | GateSelector,
        *,
        context: ExtraContext = None,
    ) -> None:
        if not isinstance(runnable, Runnable):
            raise RubricError(
                f"GatedRunnable(runnable, gate) takes a Runnable first, not "
                f"{type(runnable).__name__}; a plain function takes @gate"
            )
        self._hook = GateHook(gate, stage="output", context=context)
        if not (isinstance(gate, Gate) and gate.shadow) and _keeps_history(runnable):
            raise RubricError(
                "this runnable would save each draft before the gate has scored it. Gate "
                "the model inside it, or use GateMiddleware(gate) in create_agent"
            )
        self.runnable, self.gate = runnable, gate
        self._context = context
        self._schema: Any = None

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        """Return the gated output. The arguments go to the runnable's `invoke`."""

        def call(input: Input) -> Any:
            return run_sync(self._answer(self._start(input, sync=True), input, kwargs))

        return self._call_with_config(call, input, config)

    async def ainvoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Output:
        """Return the gated output. The arguments go to the runnable's `ainvoke`."""

        async def call(input: Input) -> Any:
            return await self._answer(self._start(input, sync=False), input, kwargs)

        return await self._acall_with_config(call, input, config)

    def stream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Output]:
        """Yield what `invoke` would return, as one chunk. In shadow mode the stream stays live."""
        run = self._start(input, sync=True)
        if not run.is_enforcing:
            return self.runnable.stream(input, self._watched(run.gate, config), **kwargs)

        def held(inputs: Iterator[Input]) -> Iterator[Output]:
            for input in inputs:
                yield _as_chunk(run_sync(self._answer(run, input, kwargs)))

        return self._transform_stream_with_config(iter([input]), held, config)

    def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Output]:
        """Yield what `ainvoke` would return, as one chunk. In shadow mode the stream stays live."""
        run = self._start(input, sync=False)
        if not run.is_enforcing:
            return self.runnable.astream(input, self._watched(run.gate, config), **kwargs)

        async def inputs() -> AsyncIterator[Input]:
            yield input

        async def held(inputs: AsyncIterator[Input]) -> AsyncIterator[Output]:
            async for input in inputs:
                yield _as_chunk(await self._answer(run, input, kwargs))

        return self._atransform_stream_with_config(inputs(), held, config)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Input, Output]:
        """Give the model tools, under the same gate.

        Args:
            tools: As for the model's own `bind_tools`.
            **kwargs: Likewise.

        Returns:
            A gated runnable. Its tool calls pass unscored, and without their text.
        """
        model: Any = self.runnable
        return self._around(model.bind_tools(tools, **kwargs), None)

    def with_structured_output(self, schema: Any = None, **kwargs: Any) -> Runnable[Input, Any]:
        """Have the model answer in a schema, under the same gate.

        Args:
            schema: As for the model's own `with_structured_output`. A fallback must fit it too.
            **kwargs: Likewise.

        Returns:
            A gated runnable, whose checks get the parsed value.
        """
        model: Any = self.runnable
        return self._around(model.with_structured_output(schema, **kwargs), schema)

    @property
    def InputType(self) -> type[Input]:
        """The runnable's input type."""
        return self.runnable.InputType

    @property
    def OutputType(self) -> type[Output]:
        """The runnable's output type."""
        return self.runnable.OutputType

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        """The runnable's input schema under `config`."""
        return self.runnable.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        """The runnable's output schema under `config`."""
        return self.runnable.get_output_schema(config)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        """The runnable's configurable fields."""
        return self.runnable.config_specs

    def _around(self, runnable: Runnable[Input, Any], schema: Any) -> Runnable[Input, Any]:
        gated = copy.copy(self)
        vars(gated).update(runnable=runnable, _schema=schema)
        return gated

    def _start(self, input: Input, *, sync: bool) -> GatedRun:
        messages = messages_in(input)
        turns = [m for m in messages[turn_start(messages) :] if isinstance(m, AIMessage)]
        for key in turns[-1].response_metadata.get(_RUN_KEY, ()) if turns else ():
            if run := _RUNS_AWAITING_TOOL_RESULTS.pop((self.gate, key), None):
                run.sync = sync
                return run
        return self._hook.start(Evidence(input).context, sync=sync)

    async def _answer(self, run: GatedRun, input: Input, kwargs: dict[str, Any]) -> Any:
        step = RunnableStep(run, self.runnable, self._schema, input, kwargs)
        try:
            verdict = await step.decide()
        except BaseException as error:
            await run.close(error)
            raise
        if verdict.action == "tool_turn" and step.is_retry and isinstance(verdict.reply, AIMessage):
            key = uuid4().hex
            if oldest := _RUNS_AWAITING_TOOL_RESULTS.put((self.gate, key), run):
                await oldest.close(TimeoutError())
            keys = [*verdict.reply.response_metadata.get(_RUN_KEY, ()), key]
            return stamped(verdict.reply, _RUN_KEY, keys)
        await run.close()
        return step.deliver(verdict)

    def _watched(self, gate: Gate, config: RunnableConfig | None) -> RunnableConfig | None:
        """In shadow mode a stream stays live, and is scored when it ends."""
        if not gate.shadow:
            return config
        return with_handler(config, GateCallback(gate, context=self._context))


def _keeps_history(runnable: Runnable[Any, Any]) -> bool:
    """Whether it is a graph with a checkpointer, or a `RunnableWithMessageHistory`."""
    return any(getattr(runnable, name, None) for name in ("checkpointer", "get_session_history"))


def _as_chunk(output: Any) -> Any:
    """Consumers of a chat model's stream expect chunks, which add up."""
    if type(output) is not AIMessage:
        return output
    fields = {name: value for name, value in output if name != "type"}
    return AIMessageChunk(**fields, chunk_position="last")
