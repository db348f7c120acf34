"""One run of one agent, with all of its gates."""

from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from google.adk.agents import InvocationContext, LlmAgent
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.tools.base_toolset import BaseToolset

from rubricgate import RubricError
from rubricgate.integrations.adk._history import standard_context, text_of
from rubricgate.integrations.adk._input import rule_on_input
from rubricgate.integrations.adk._internals import NO_LIVE_RUNS, RUNNING, Events, interceptor_of
from rubricgate.integrations.adk._model import GatedModel, rule_on_added_text
from rubricgate.integrations.adk._tools import TRANSFER, ToolGates
from rubricgate.integrations.kit import GatedRun, GateHook


@dataclass(eq=False)
class Attachment:
    """One call of `gated`. Its label is the same in every process, so sessions can name it."""

    label: str
    hook: GateHook
    unchecked: list[LlmAgent] = field(default_factory=list)

    def check_tools(self) -> None:
        tools = [tool for agent in self.unchecked for tool in agent.tools]
        if not any(isinstance(tool, BaseToolset) for tool in tools):
            self._require_tools(tools)

    async def check_toolsets(self, ctx: InvocationContext) -> None:
        """A toolset lists its tools only in a run."""
        if self.hook.tools and self.unchecked:
            found = [await agent.canonical_tools(ReadonlyContext(ctx)) for agent in self.unchecked]
            self._require_tools([tool for tools in found for tool in tools])

    def _require_tools(self, tools: list[Any]) -> None:
        names = [
            getattr(t, "name", None) or getattr(t, "__name__", type(t).__name__) for t in tools
        ]
        self.hook.require_tools([*names, TRANSFER])
        self.unchecked = []


@dataclass(frozen=True)
class Gates:
    attachments: tuple[Attachment, ...]

    def __call__(self, ctx: InvocationContext) -> "AgentRun":
        return AgentRun(ctx, self.attachments)


def gates_of(agent: object) -> tuple[Attachment, ...]:
    gates = interceptor_of(agent)
    return gates.attachments if isinstance(gates, Gates) else ()


class AgentRun:
    def __init__(self, ctx: InvocationContext, attachments: tuple[Attachment, ...]) -> None:
        self._ctx, self._attachments = ctx, attachments
        self._runs: dict[Attachment, GatedRun] = {}
        self._tools = ToolGates(ctx)
        self.before_tool, self.after_tool = self._tools.before, self._tools.after
        self._requests = 0
        self._released = {""}
        # The events of an agent that runs inside this one pass through both.
        outer = RUNNING.get(None)
        self._outer = outer if isinstance(outer, AgentRun) else None
        self._passed: set[tuple[str, str]] = self._outer._passed if self._outer else set()  # noqa: SLF001

    async def events(self, ungated: Events) -> Events:
        """The agent's events, unless the input is turned down."""
        ctx, successor, error = self._ctx, None, None
        try:
            async with aclosing(ungated):
                await self._start()
                if (instead := await rule_on_input(ctx, self._input_gates())) is not None:
                    for answer in instead:
                        self._passed.add((answer.id, text_of(answer)))
                        yield answer
                    return
                while (event := await self._next(ungated)) is not None:
                    successor = event.actions.transfer_to_agent or successor
                    for each in await self._vet(event):
                        yield each
        except GeneratorExit:  # ADK closes an agent that transfers, and so does a caller's `break`.
            raise
        except BaseException as raised:
            successor, error = None, raised
            raise
        finally:
            await self._close(successor, error)

    def wrap_model(self, model: BaseLlm) -> BaseLlm:
        shared: dict[str, Any] = {
            "ctx": self._ctx,
            "turns": self._requests,
            "release": self._released.add,
        }
        self._requests += 1
        for attachment, run in self._runs.items():
            run.require_progress()
            if attachment.hook.stage == "output":
                model = GatedModel(model=model.model, inner=model, run=run, **shared)
        return model

    def _input_gates(self) -> dict[str, GatedRun]:
        """What a gated parent asks of its sub-agent is not the user's input."""
        done = self._outer._attachments if self._outer else ()  # noqa: SLF001
        runs = self._runs.items()
        return {a.label: run for a, run in runs if a.hook.stage == "input" and a not in done}

    async def _vet(self, event: Event) -> list[Event]:
        """Callbacks and plugins act after the gate, so each event is checked as it leaves."""
        assert self._ctx.agent is not None
        if event.author != self._ctx.agent.name or (event.id, text_of(event)) in self._passed:
            return [event]
        runs = [r for a, r in self._runs.items() if a.hook.stage == "output" and r.is_enforcing]
        events = [event]
        if event.get_function_responses():
            events = self._tools.to_emit(event, answers_are_gated=bool(runs))
        elif runs and text_of(event) not in self._released:
            await rule_on_added_text(self._ctx, event, runs)
        self._passed.add((event.id, text_of(event)))
        return events

    async def _start(self) -> None:
        ctx = self._ctx
        if ctx.run_config and ctx.run_config.support_cfc:
            raise RubricError(NO_LIVE_RUNS)
        # The agent that takes over after a transfer finds the same run, and its count of retries.
        key = (id(ctx.session), ctx.invocation_id, ctx.branch)
        for attachment in self._attachments:
            await attachment.check_toolsets(ctx)
            run = attachment.hook.start(partial(standard_context, ctx), id=key)
            self._runs[attachment] = run
            self._tools.gates.append((attachment.label, attachment.hook, run))

    async def _next(self, events: Events) -> Event | None:
        """Context variables are set for one step at a time, so none leaks to the consumer."""
        with ExitStack() as stack:
            stack.callback(RUNNING.reset, RUNNING.set(self))
            for run in self._runs.values():
                stack.enter_context(run.collecting_context())
            return await anext(events, None)

    async def _close(self, successor: str | None, error: BaseException | None) -> None:
        root = getattr(self._ctx.agent, "root_agent", None)
        continued = gates_of(root.find_agent(successor)) if root and successor else ()
        for attachment, run in self._runs.items():
            if attachment not in continued:
                await run.close(error)
