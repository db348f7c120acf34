"""Everything that relies on behaviour that ADK does not document.

`tests/adk_/test_framework.py` pins these assumptions.
"""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextvars import ContextVar
from copy import deepcopy
from functools import cache, wraps
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakValueDictionary

from google.adk.agents import BaseAgent, InvocationContext
from google.adk.events import Event
from google.adk.events._rewind_events import get_active_events
from google.adk.flows.llm_flows.functions import generate_request_confirmation_event
from google.adk.models import BaseLlm
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.utils._callback_pipeline import _run_callbacks, _stop_on_non_none
from google.adk.utils._schema_utils import _strip_json_code_fence as without_code_fence
from google.adk.workflow import BaseNode
from google.genai import types
from pydantic import PrivateAttr

from rubricgate import RubricError

__all__ = ["without_code_fence"]

AgentT = TypeVar("AgentT", bound=BaseAgent)
Events = AsyncGenerator[Event, None]

NO_LIVE_RUNS = (
    "a live run sends its answer as it is made, so a gate cannot hold it back; "
    "use Runner.run_async, without support_cfc, and StreamingMode.SSE for a stream"
)


class Interceptor(Protocol):
    """What one run of an agent passes through."""

    name: str

    def events(self, ungated: Events) -> Events: ...
    def wrap_model(self, model: BaseLlm) -> BaseLlm: ...
    async def before_tool(self, tool: BaseTool, args: Any, tool_context: Any) -> Any: ...
    async def after_tool(self, tool: BaseTool, result: Any, tool_context: Any) -> Any: ...
    def on_tool_error(self, tool_context: Any) -> None: ...
    async def after_plugins(self, original: Event, changed: Event) -> None: ...
    async def early_answer(self, content: types.Content) -> types.Content | None: ...


RUNNING: ContextVar[Interceptor] = ContextVar("rubricgate_adk_run")
SENDERS: WeakValueDictionary[str, Interceptor] = WeakValueDictionary()
"""The run that each event came from, by the event's id."""

Intercept = Callable[[InvocationContext], Interceptor]


@cache
def _subclass(base: Any) -> Any:
    """Fields and callbacks stay as they were, so `clone(update=...)` cannot drop a gate."""

    class Gated(base):  # type: ignore[misc]
        _rubricgate: Intercept = PrivateAttr()

        def run_async(self, parent_context: InvocationContext) -> Events:
            ctx = self._create_invocation_context(parent_context)
            if type(ctx.plugin_manager) not in (PluginManager, _Plugins):
                raise RubricError("a gate cannot follow a custom PluginManager; use the Runner's")
            ctx.plugin_manager.__class__ = _Plugins
            return self._rubricgate(ctx).events(super().run_async(ctx))

        def _run_live_impl(self, ctx: InvocationContext) -> Events:
            raise RubricError(NO_LIVE_RUNS)

        # Only the request is made through this. ADK tests the class of `canonical_model`, for
        # instance to keep the ids of tool calls, and still finds the real model there.
        async def canonical_model_async(self, ctx: Any) -> BaseLlm:
            return RUNNING.get().wrap_model(await super().canonical_model_async(ctx))

        @property
        def canonical_before_tool_callbacks(self) -> list[Any]:
            async def before_tool(**call: Any) -> Any:
                return await RUNNING.get().before_tool(**call)

            return [*super().canonical_before_tool_callbacks, before_tool]

        @property
        def canonical_after_tool_callbacks(self) -> list[Any]:
            callbacks = super().canonical_after_tool_callbacks

            # ADK stops at the first callback that gives a result, which would skip the gate.
            async def after_tool(**call: Any) -> Any:
                changed = await _run_callbacks(callbacks, _stop_on_non_none, **call)
                result = call["tool_response"] if changed is None else changed
                replacement = await RUNNING.get().after_tool(
                    call["tool"], result, call["tool_context"]
                )
                return changed if replacement is None else replacement

            return [after_tool]

    Gated.__name__ = Gated.__qualname__ = f"Gated{base.__name__}"
    return Gated


class _Plugins(PluginManager):
    """Shows a gated agent what the runner's plugins did, which ADK hides from its callbacks."""

    async def run_on_tool_error_callback(self, **call: Any) -> Any:
        if (run := _run_of(call["tool_context"])) is not None:
            run.on_tool_error(call["tool_context"])
        return await super().run_on_tool_error_callback(**call)

    async def run_after_tool_callback(self, **call: Any) -> Any:
        changed = await super().run_after_tool_callback(**call)
        if changed is None or (run := _run_of(call["tool_context"])) is None:
            return changed
        replacement = await run.after_tool(call["tool"], changed, call["tool_context"])
        return changed if replacement is None else replacement

    async def run_on_event_callback(self, *, event: Event, **call: Any) -> Event | None:
        if not self.plugins or (run := SENDERS.get(event.id)) is None:
            return await super().run_on_event_callback(event=event, **call)
        original = event.model_copy(update={"content": deepcopy(event.content)})
        changed = await super().run_on_event_callback(event=event, **call)
        has_content = changed is not None and "content" in changed.model_fields_set
        await run.after_plugins(original, changed if changed and has_content else event)
        return changed


@cache
def intercept_early_answers() -> None:
    """Show a gated agent the answer that a plugin's `before_run_callback` gives in its place.

    That run calls no method of the agent, so `_Plugins` comes too late and the class itself is
    wrapped. Runs of other agents are not affected.
    """
    ungated = PluginManager.run_before_run_callback

    @wraps(ungated)
    async def run(self: PluginManager, *, invocation_context: InvocationContext) -> Any:
        answer = await ungated(self, invocation_context=invocation_context)
        intercept = interceptor_of(invocation_context.agent)
        if intercept is None or not isinstance(answer, types.Content):
            return answer
        return await intercept(invocation_context).early_answer(answer)

    PluginManager.run_before_run_callback = run  # type: ignore[method-assign]


def _run_of(tool_context: Any) -> Interceptor | None:
    run = RUNNING.get(None)
    return run if run is not None and run.name == tool_context.agent_name else None


def interceptor_of(agent: object) -> Any:
    return getattr(agent, "_rubricgate", None)


def intercepted(agent: AgentT, sub_agents: list[BaseAgent], intercept: Intercept) -> AgentT:
    copy = agent.clone({"sub_agents": sub_agents})
    if interceptor_of(agent) is None:
        object.__setattr__(copy, "__class__", _subclass(cast(Any, type(agent))))
    private = {**(copy.__pydantic_private__ or {}), "_rubricgate": intercept}
    object.__setattr__(copy, "__pydantic_private__", private)
    return copy


def visible_events(ctx: InvocationContext) -> list[Event]:
    """The session's events on this agent's branch, without those that were rewound."""
    active = {event.id for event in get_active_events(ctx.session.events)}
    events = [e for e in ctx._get_events(current_branch=True) if e.id in active]  # noqa: SLF001
    # While a single-turn agent runs, its input is among the events as a user's, from no invocation.
    return [e for e in events if e.invocation_id or e.branch in (None, ctx.branch)]


def pause_requests(ctx: InvocationContext, replies: Iterable[Event], results: Event) -> list[Event]:
    """The requests for confirmation, which ADK omits when a resumed call pauses again."""
    requests = (generate_request_confirmation_event(ctx, reply, results) for reply in replies)
    return [request for request in requests if request and request.get_function_calls()]


def can_pause(ctx: InvocationContext) -> bool:
    """An `AgentTool` runs its agent in a session that it then throws away."""
    return type(ctx.artifact_service).__name__ != "ForwardingArtifactService"


def agents_in(holder: object) -> Iterator[BaseAgent]:
    """The outermost agents that a tool, a workflow or a custom agent holds in its attributes."""
    seen, todo = {id(holder)}, _held_by(holder)
    while todo:
        if id(value := todo.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, BaseAgent):
            yield value
        elif isinstance(value, BaseNode | BaseTool):
            todo += _held_by(value)
        elif isinstance(value, list | tuple | dict):
            todo += value.values() if isinstance(value, dict) else value


def _held_by(holder: object) -> list[Any]:
    fields = {**vars(holder), **(getattr(holder, "__pydantic_private__", None) or {})}
    # A workflow runs the copies in its graph, and not the nodes that its `edges` were given.
    nodes = getattr(fields.get("graph"), "nodes", [])
    return [*nodes, *(v for name, v in fields.items() if name not in ("parent_agent", "edges"))]


def keeps_history(model: Any) -> bool:
    """Whether the provider adds each reply to a conversation of its own."""
    options = getattr(model, "extra_request_args", None) or getattr(model, "_additional_args", {})
    return bool(
        getattr(model, "use_interactions_api", False) or options.get("conversation")
    ) or any(map(keeps_history, getattr(model, "models", ())))


def parameters_of(tool: BaseTool) -> dict[str, tuple[Any, Any]] | None:
    """The type and default (or `...`) of what the model passes, if a signature gives them."""
    if not isinstance(tool, FunctionTool):
        return None
    spec, ignored = tool._spec, tool._ignore_params  # noqa: SLF001
    if not spec.has_signature:
        return None
    hints, parameters = spec.get_best_effort_type_hints(), spec.signature.parameters.values()
    if any(p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in parameters):
        return None
    return {
        p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
        for p in parameters
        if p.name not in ignored
    }


def is_callable_by_model(tool: BaseTool) -> bool:
    """`False` for a tool that the provider runs, and for one that only adds to the request."""
    return tool._get_declaration() is not None  # noqa: SLF001


def declared_schema(tool: BaseTool) -> dict[str, Any] | None:
    declaration = tool._get_declaration()  # noqa: SLF001
    return None if declaration is None else declaration.parameters_json_schema
