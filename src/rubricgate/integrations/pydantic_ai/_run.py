"""What the gates of one agent run share."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.messages import ModelMessage, ModelRequest, ToolReturnPart, UserPromptPart

from rubricgate.integrations.kit import AgentGates, GateHook, read_messages

CLEARED = "rubricgate_input"
"""A key in a request's metadata: the times of its prompts that the input gates have ruled on."""

_STARTING: ContextVar["Run | None"] = ContextVar("rubricgate_starting_run", default=None)


class Run:
    """One run of a gated agent.

    Attributes:
        ctx: The context that pydantic-ai last gave one of our hooks.
        prompt: The run's prompt, as the input gates left it.
        stages: The hooks of each gate, outermost first.
        prompts: The times of prompts that stand beside tool results, yet are the user's.
        executed: The ids of the tool calls that have reached our hooks.
        notes: By the `id` of a tool call, what to tell the model of its edited arguments.
    """

    def __init__(self, ctx: RunContext[Any]) -> None:
        self.ctx, self.prompt, self.instructions = ctx, ctx.prompt, ""
        self.stages: list[StageHooks] = []
        self.prompts: set[datetime] = set()
        self.notes: dict[int, str] = {}
        self.executed: set[str] = set()
        self.has_begun = False
        self.gates = AgentGates([], self.history, keys=self._keys, conversation=ctx.conversation_id)

    def history(self) -> Iterator[ModelMessage]:
        """The messages, with a user's prompt apart from the tool results that it was sent with."""
        for message in self.ctx.messages:
            if len(message.parts) > 1 and (prompts := self._prompts_beside_results(message)):
                assert isinstance(message, ModelRequest)
                yield replace(message, parts=[p for p in message.parts if p not in prompts])
                yield ModelRequest(prompts)
            else:
                yield message

    def _prompts_beside_results(self, message: ModelMessage) -> list[UserPromptPart]:
        """Any other prompt beside a tool's result is that tool's attachment."""
        if not any(isinstance(part, ToolReturnPart) for part in message.parts):
            return []
        cleared = (message.metadata or {}).get(CLEARED, ())
        return [
            part
            for part in message.parts
            if isinstance(part, UserPromptPart)
            if part.timestamp in self.prompts
            or part.timestamp.timestamp() in cleared
            or (message.run_id == self.ctx.run_id and part.content == self.prompt)
        ]

    def _keys(self) -> dict[str, Any]:
        keys = {"deps": self.ctx.deps, "instructions": self.instructions}
        if self.prompt is not None:  # A history processor may have rewritten the message.
            [message] = read_messages([{"role": "user", "content": self.prompt}])
            keys["prompt"] = message.text
        return keys


class StageHooks(AbstractCapability[Any]):
    """One gate's hooks in one run. The first of each class asks all the gates of its stage."""

    run: Run

    def __init__(self, hook: GateHook, id: str | None) -> None:
        self.id, self.hook = id, hook

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        run = _STARTING.get()
        # A run that has begun is another agent's, whose tool is running this one.
        is_first = run is None or run.has_begun or run.ctx.run_id != ctx.run_id
        self.run = run = Run(ctx) if run is None or is_first else run
        run.stages.append(self)
        run.gates.add(self.hook)
        token, error = _STARTING.set(run), None
        try:
            with run.gates.run_of(self.hook).collecting_context():
                return await self._run_agent(ctx, handler)
        except BaseException as raised:
            error = raised
            raise
        finally:
            _STARTING.reset(token)
            if is_first:
                await run.gates.close(error)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.run.has_begun = True

    async def _run_agent(
        self, ctx: RunContext[Any], handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        return await handler()

    def gates(self, ctx: RunContext[Any]) -> AgentGates:
        """The run's gates, reading the conversation from `ctx`."""
        self.run.ctx = ctx
        return self.run.gates

    @property
    def peers(self) -> list["StageHooks"]:
        """The hooks of the same class in this run, outermost first."""
        return [stage for stage in self.run.stages if type(stage) is type(self)]

    @property
    def leads(self) -> bool:
        return self.peers[0] is self
