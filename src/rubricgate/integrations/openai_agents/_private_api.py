"""Everything that relies on what the Agents SDK does not publish.

`tests/openai_agents_/test_framework.py` pins these assumptions.
"""
# ruff: noqa: SLF001

import copy
import inspect
import json
import sys
import weakref
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ItemHelpers,
    Model,
    ModelResponse,
    OpenAIConversationsSession,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    RunState,
    Usage,
)
from agents._function_tool_arguments import PreparedFunctionArguments
from agents._tool_identity import normalize_mcp_arguments
from agents.items import _StreamResponseControl
from agents.run import AgentRunner
from agents.run_internal import session_persistence
from agents.run_internal.agent_tool_configuration import _current_run
from agents.run_internal.items import run_items_to_input_items
from agents.run_internal.run_loop import run_single_turn, run_single_turn_streamed, start_streaming
from agents.run_internal.turn_preparation import get_model_settings
from agents.run_internal.turn_resolution import resolve_interrupted_turn
from agents.tool_context import ToolContext
from agents.usage import _attach_normalized_usage, _response_usage_to_usage
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments
from openai.types.responses import Response, ResponseUsage

from rubricgate import RubricError

UNSUPPORTED = "rubricgate cannot follow this run; use Runner with no input_queue"
# Imported, so that a release which renames one fails here, and does not bypass the gate.
_RESUMING = resolve_interrupted_turn.__name__
_TURNS = (run_single_turn.__name__, run_single_turn_streamed.__name__, _RESUMING)
_RUN_LOOPS = (AgentRunner._run_impl.__name__, start_streaming.__name__)

parse_arguments = parse_function_tool_arguments
pop_item = session_persistence._session_pop_item
add_items = session_persistence._session_add_items
get_items = session_persistence._session_get_items


@dataclass(frozen=True)
class RunnerTurn:
    """What the runner was given, none of which it shows to an agent or a model."""

    config: RunConfig
    context: RunContextWrapper[Any]
    state: RunState[Any]
    session: Any
    has_error_handlers: bool
    is_resuming: bool

    @property
    def provider_keeps_history(self) -> bool:
        state = self.state
        return bool(
            state._conversation_id
            or state._previous_response_id
            or state._auto_previous_response_id
            or getattr(self.session, "compaction_mode", "input") != "input"
        )

    @property
    def conversation(self) -> str | None:
        """The id that joins this run to the others of its conversation."""
        if isinstance(self.session, OpenAIConversationsSession):
            return self.session._session_id or self.config.group_id  # The property may raise.
        session_id = getattr(self.session, "session_id", None)
        return session_id or self.state._conversation_id or self.config.group_id

    @property
    def items(self) -> list[Any]:
        """The conversation so far, of a run that is resuming."""
        given = ItemHelpers.input_to_new_input_list(self.state._original_input)
        return [*given, *run_items_to_input_items(self.state._generated_items)]


def calling_turn() -> RunnerTurn | None:
    """The turn that is asking for an agent's tools; `None` if the caller is not the runner."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name not in _TURNS:
        frame = frame.f_back
    if frame is None:
        return None
    given, is_resuming = frame.f_locals, frame.f_code.co_name == _RESUMING
    if given.get("run_state") is None or not (
        is_resuming or {"session", "error_handlers"} <= {*given}
    ):
        raise RubricError(UNSUPPORTED)
    config, context, state = given["run_config"], given["context_wrapper"], given["run_state"]
    has_handlers = bool(given.get("error_handlers"))
    return RunnerTurn(config, context, state, given.get("session"), has_handlers, is_resuming)


def session_of_reader() -> Any:
    """Inside a property of an agent, the run's session if the runner's loop is reading it."""
    reader = sys._getframe(2)
    return reader.f_locals.get("session") if reader.f_code.co_name in _RUN_LOOPS else None


def run_storage() -> dict[str, Any]:
    """A dict that lasts for one call of `Runner`. A nested run has its own."""
    owner = _current_run.get()
    return {} if owner is None else vars(owner).setdefault("rubricgate", {})


def with_defaults(agent: Any, name: str | None, model: Model, options: dict[str, Any]) -> Any:
    """The settings of a request. The runner leaves a named model's defaults out for a `Model`."""
    if not agent._uses_implicit_model_settings():
        return options["model_settings"]
    named = copy.copy(agent)
    vars(named)["model"] = name
    no_config: Any = SimpleNamespace(model=None, model_settings=None)
    has_tools = bool(options["tools"] or options["handoffs"])
    return get_model_settings(
        named, no_config, model, prompt=options.get("prompt"), has_tools=has_tools
    ).resolve(options["model_settings"])


class ModelBase(Model):
    """Forwards the runner's private calls to the model that does the work."""

    def resolved(self) -> Model:
        raise NotImplementedError

    async def end_run(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _get_request_settings(self, *args: Any, **options: Any) -> Any:
        return self.resolved()._get_request_settings(*args, **options)

    def _supports_default_prompt_cache_key(self) -> bool:
        return bool(getattr(self.resolved(), "_supports_default_prompt_cache_key", bool)())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self.end_run(sys.exception())  # The runner calls this in its `finally`.
        await self.resolved()._cleanup_on_run_end(owner)


def watching_completions(model: Model, watch: Callable[[Any], None]) -> Model:
    """A copy of a model that shows each completion or chunk, whose finish reason the SDK drops."""
    name = "_fetch_chat_response" if hasattr(model, "_fetch_chat_response") else "_fetch_response"
    fetch = getattr(model, name, None)
    if fetch is None or isinstance(model, OpenAIResponsesModel):
        return model

    async def fetch_watched(*args: Any, **options: Any) -> Any:
        fetched = await fetch(*args, **options)
        if isinstance(fetched, tuple):
            return fetched[0], _WatchedStream(fetched[1], watch)
        watch(fetched)
        return fetched

    watched = copy.copy(model)
    vars(watched)[name] = fetch_watched
    return watched


class _WatchedStream:
    def __init__(self, stream: Any, watch: Callable[[Any], None]) -> None:
        self._stream, self._watch = stream, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._watch(chunk)
            yield chunk


def add_note(item: Any, note: dict[str, Any]) -> None:
    """Put data on a model's item. Histories and saved states keep it, and no provider gets it."""
    data = getattr(item, "provider_data", None) or {}
    item.provider_data = {**data, "rubricgate": {**data.get("rubricgate", {}), **note}}


def note_on(item: dict[str, Any]) -> dict[str, Any]:
    note: dict[str, Any] = (item.get("provider_data") or {}).get("rubricgate", {})
    return note


def is_interim(ending: Any) -> bool:
    """Whether a response, or a stream's last event, is a progress message or a checkpoint."""
    # An event's own fields come from the wire, and the runner ignores them.
    is_response = isinstance(ending, ModelResponse)
    control = ending if is_response else getattr(ending, "_agents_control", None)
    if not isinstance(control, ModelResponse | _StreamResponseControl):
        return False
    return control.end_turn is False or bool(control.checkpoint_reason)


def usage_of(response: Response) -> Usage:
    return _response_usage_to_usage(response.usage) if response.usage else Usage(requests=1)


def streamed_usage(usage: Usage) -> ResponseUsage:
    """A stream's form of `usage`, from which the runner gets back each request's share."""
    fields = {name: getattr(usage, name, None) for name in ResponseUsage.model_fields}
    streamed = ResponseUsage.model_construct(None, **fields)
    _attach_normalized_usage(streamed, usage)
    return streamed


def output_json(schema: Any, data: Any) -> str:
    """Plain data as the model would have written it."""
    wrapped = {"response": data} if getattr(schema, "_is_wrapped", False) else data
    return json.dumps(wrapped, ensure_ascii=False)


def answer_type(schema: Any) -> Any:
    """The output type without the SDK's wrapper, or the JSON Schema of a custom output schema."""
    return schema.output_type if hasattr(schema, "_type_adapter") else schema.json_schema()


def raise_validation_error(schema: Any, text: str) -> None:
    """Raise pydantic's own error, which the SDK hides."""
    if hasattr(schema, "_type_adapter"):
        schema._type_adapter.validate_json(text, strict=schema.is_strict_json_schema() or None)


def target_of(route: Any) -> Agent[Any] | None:
    """The agent behind a handoff or a tool, where that is known before the run."""
    if isinstance(route, Handoff):
        target: Any = route._agent_ref and route._agent_ref()
    else:
        target = route if isinstance(route, Agent) else getattr(route, "_agent_instance", None)
    return target if isinstance(target, Agent) else None


def retarget_handoff(handoff: Handoff[Any, Any], agent: Agent[Any]) -> None:
    handoff._agent_ref = weakref.ref(agent)


def retargeted_tool(tool: FunctionTool, agent: Agent[Any]) -> FunctionTool:
    """A copy of what `as_tool` made, with all its options, that runs another agent."""
    old, tool = tool._agent_instance, copy.copy(tool)
    invoker: Any = tool.on_invoke_tool
    run = getattr(invoker, "_invoke_tool_impl", None)
    if (rebound := _rebound(run, old, agent, depth=2)) is run:
        raise RubricError(
            f"cannot reach the agent inside the tool {tool.name!r}; "
            "pass gated(agent, gate).as_tool(...) in its place"
        )
    invoker._invoke_tool_impl, tool._agent_instance = rebound, agent
    return tool


def _rebound(value: Any, old: object, new: object, depth: int) -> Any:
    """`value`, or a copy of that function whose closure has `new` in place of `old`."""
    if value is old:
        return new
    if depth == 0 or not isinstance(value, FunctionType):
        return value
    before = [cell.cell_contents for cell in value.__closure__ or ()]
    after = [_rebound(each, old, new, depth - 1) for each in before]
    if all(a is b for a, b in zip(before, after, strict=True)):
        return value
    cells = tuple(map(CellType, after))
    return FunctionType(value.__code__, value.__globals__, None, value.__defaults__, cells)


async def needs_own_approval(
    tool: FunctionTool, context: RunContextWrapper[Any], arguments: str, call_id: str
) -> bool:
    approval = await evaluate_function_tool_approval(tool, context, arguments, call_id)
    return approval.outcome != "invoke"


def on_handled_error(tool: FunctionTool, note: Callable[[ToolContext[Any]], None]) -> None:
    """Report the exceptions that a copy of a tool turns into text, which reads like a result."""
    invoker: Any = tool.on_invoke_tool
    if (handled := getattr(invoker, "_on_handled_error", None)) is not None:

        def noting(tool: FunctionTool, error: Exception, text: str, context: Any) -> None:
            note(context)
            handled(tool, error, text, context)

        invoker._on_handled_error = noting


def arguments_and_schema(tool: FunctionTool, text: str) -> tuple[Any, dict[str, Any]]:
    """What a tool gets and takes. In strict mode, an MCP server gets no null optional argument."""
    source: Any = tool._mcp_server_ref
    arguments = parse_arguments(normalize_mcp_arguments(source, text))
    is_converted = getattr(source, "clean_arguments", None) is not None
    return arguments, source.definition().input_schema if is_converted else tool.params_json_schema


class ToolSignature:
    """The parameters of a `@function_tool`. For any other tool, `model` is `None`."""

    def __init__(self, tool: FunctionTool) -> None:
        run = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
        self._prepare = _enclosed(run, "_prepare_arguments")
        self._schema = _enclosed(self._prepare, "schema")
        self.model = self._schema and self._schema.params_pydantic_model

    def bind(self, context: ToolContext[Any], text: str, values: dict[str, Any]) -> None:
        """Make the tool run with these very values, so that no default or validator runs again."""
        if self.model is not None:
            args, kwargs = self._schema.to_call_args(self.model.model_construct(**values))
            prepared = PreparedFunctionArguments(self._prepare, text, args, kwargs)
            context._function_tool_arguments = prepared


def _enclosed(function: Any, name: str) -> Any:
    if not isinstance(function, FunctionType):
        return None
    return inspect.getclosurevars(function).nonlocals.get(name)
