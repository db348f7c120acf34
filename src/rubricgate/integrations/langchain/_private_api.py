"""Everything that this package relies on in LangChain and LangGraph that they do not promise.

tests/langchain_/test_framework.py pins each of these.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import partial
from types import FrameType
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool

import rubricgate
from rubricgate import NotAccepted, RubricError
from rubricgate.integrations.kit import run_sync

try:
    from langgraph.errors import GraphBubbleUp
except ImportError:  # `GatedRunnable` and `GateCallback` work without LangGraph.

    class GraphBubbleUp(Exception):  # type: ignore[no-redef]
        pass


# How a nested graph writes its own updates into its parent's stream.
PARENT_STREAM = "__pregel_stream"
# Where LangGraph puts a run's checkpointer, its own or its parent's.
CHECKPOINTER = "__pregel_checkpointer"
# How a node starts a task, and how it reads the graph's state.
START_TASK, READ_STATE = "__pregel_call", "__pregel_read"
# The channel under which a checkpoint keeps what a task returned.
TASK_RESULT = "__return__"
# The name of the first step of a `RunnableWithMessageHistory`.
LOADS_HISTORY = "load_history"

_DISPATCHER = "langchain_core.callbacks.manager"
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_FRAMEWORK = ("langchain", "langchain_core", "langchain_classic", "langgraph")


# Retry and fallback middleware, and a node's retry policy, let a `GraphBubbleUp` pass.
class Rejected(rubricgate.Rejected, GraphBubbleUp):
    """A rejection that LangChain does not take for a model's error."""


class Escalated(rubricgate.Escalated, GraphBubbleUp):
    """An escalation that LangChain does not take for a model's error."""


class UnsafeSetup(RubricError, GraphBubbleUp):
    """The agent is set up so that a gate cannot guard it."""


@contextmanager
def not_retried() -> Iterator[None]:
    """Re-raise a gate's exception so that no retry or fallback middleware catches it."""
    try:
        yield
    except NotAccepted as error:
        kind = Escalated if isinstance(error, rubricgate.Escalated) else Rejected
        raise kind(error.decision) from None
    except RubricError as error:
        if type(error) is not RubricError:
            raise
        raise UnsafeSetup(str(error)) from error


def is_pause(error: BaseException) -> bool:
    return isinstance(error, GraphBubbleUp) and not isinstance(error, NotAccepted | RubricError)


def feeds_a_stream(handler: BaseCallbackHandler) -> bool:
    """Whether it is one of the handlers behind `astream_events` and a graph's streams."""
    return hasattr(handler, "tap_output_aiter") or hasattr(handler, "tap_output_iter")


def current_checkpointer() -> Any:
    """The checkpointer of the graph whose node is running, or `None`."""
    return ensure_config()["configurable"].get(CHECKPOINTER)


def live_channels() -> Mapping[str, Any]:
    """The state channels of the graph whose node is running. They stay current after it ends."""
    arguments = getattr(ensure_config()["configurable"].get(READ_STATE), "args", ())
    return next((each for each in arguments if isinstance(each, Mapping)), {})


def is_graph_step(run: Mapping[str, Any]) -> bool:
    """Whether a callback's event is about a node of a graph."""
    return any(tag.startswith("graph:step:") for tag in run.get("tags") or ())


def invocation_of(runtime: Any) -> tuple[object, str]:
    """An object that lives as long as this call of a graph, and the graph's place within it.

    LangGraph makes a new stream writer for each call, which nested graphs may share.
    """
    if getattr(runtime, "execution_info", None) is None:  # A test calls the middleware directly.
        return lambda: None, ""
    return runtime.stream_writer, runtime.execution_info.checkpoint_ns.rpartition("|")[0]


def with_methods(tool: BaseTool, **methods: Any) -> BaseTool:
    """A copy of a tool, of the same class, whose methods of these names are replaced."""
    return tool.model_copy(update=methods)


def is_parse_failure(error: Exception) -> bool:
    """Whether a structured reply did not parse, or was cut off at the token limit."""
    # By name, since neither an agent's error nor the OpenAI SDK's is in langchain-core.
    names = {kind.__name__ for kind in type(error).__mro__}
    return not names.isdisjoint({"StructuredOutputError", "LengthFinishReasonError"})


def enclosing_run_id() -> Any:
    """`with_fallbacks` announces its parts with no parent, but runs them in its own context."""
    return getattr(ensure_config().get("callbacks"), "parent_run_id", None)


def without_streams(config: RunnableConfig | None = None, *also: type) -> RunnableConfig:
    """A config whose runs are in traces and usage, but in none of the caller's streams.

    Args:
        config: By default, the inherited one.
        *also: Classes of further handlers to leave out.
    """
    config = ensure_config(config)
    config["configurable"] = {k: v for k, v in config["configurable"].items() if k != PARENT_STREAM}

    def is_unwanted(handler: BaseCallbackHandler) -> bool:
        return feeds_a_stream(handler) or isinstance(handler, also)

    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = callbacks = callbacks.copy()
        for handler in filter(is_unwanted, [*callbacks.handlers, *callbacks.inheritable_handlers]):
            callbacks.remove_handler(handler)
    elif callbacks:
        config["callbacks"] = [handler for handler in callbacks if not is_unwanted(handler)]
    return config


@contextmanager
def using_config(config: RunnableConfig) -> Iterator[None]:
    """Runnables merge this config into the one that they are passed, or use it if given none."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def with_handler(config: RunnableConfig | None, handler: BaseCallbackHandler) -> RunnableConfig:
    config = ensure_config(config)
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = callbacks = callbacks.copy()
        callbacks.add_handler(handler)
    else:
        config["callbacks"] = [*(callbacks or []), handler]
    return config


class OnStart(BaseCallbackHandler):
    """Calls `check(event)` before a chat model, a chain or a tool runs. It may raise to stop it."""

    raise_error = run_inline = True

    def __init__(self, check: Callable[[Mapping[str, Any]], None]) -> None:
        self._check = check

    def on_chat_model_start(self, serialized: Any, *inputs: Any, **run: Any) -> None:
        self._check(run)

    on_chain_start = on_chat_model_start

    def on_tool_start(self, serialized: dict[str, Any], *inputs: Any, **run: Any) -> None:
        self._check({**run, "tool": serialized.get("name", "")})


@contextmanager
def tool_config(config: RunnableConfig, changed: RunnableConfig) -> Iterator[None]:
    """A tool's config is bound before middleware runs, so it can only be edited in place."""
    before = config.copy()
    config.update(changed)
    try:
        yield
    finally:
        config.update(before)


@contextmanager
def tool_without_streams(config: RunnableConfig) -> Iterator[None]:
    """Keep a tool, and the models inside it, out of the caller's streams."""
    with tool_config(config, without_streams(config)), using_config(without_streams()):
        yield


def is_inside_a_stream() -> bool:
    """Whether a run around this one streams the events of the runs inside it."""
    return any(map(feeds_a_stream, getattr(ensure_config().get("callbacks"), "handlers", ())))


def tasks_on_their_own_threads() -> AbstractContextManager[None]:
    """A sync graph runs nodes and tasks in one small pool, so waiting nodes can deadlock it."""
    config = ensure_config()
    start = config["configurable"].get(START_TASK)
    if isinstance(start, partial) and "submit" in start.keywords:
        config["configurable"][START_TASK] = partial(start, submit=lambda: _submit)
    return using_config(config)


def _submit(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
    options = {name: value for name, value in kwargs.items() if not name.startswith("__")}
    pool = ThreadPoolExecutor(1, "rubricgate-task")
    future = pool.submit(partial(copy_context().run, fn, *args, **options))
    pool.shutdown(wait=False)
    return future


def is_streamed() -> bool:
    """Whether the run whose start is being announced may hand out its output as it goes.

    Such a run is started by a generator. So is every graph's, but `invoke` reads that to its end.
    A caller that is not recognised counts as a stream, since the other mistake lets text out.
    """
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and _module(frame) != _DISPATCHER:
        frame = frame.f_back
    announcer = None
    while frame is not None and _module(frame) == _DISPATCHER:
        announcer, frame = frame, frame.f_back
    if announcer is not None and _is_a_task(announcer):
        # `abatch` and a text model's `ainvoke` announce their runs in tasks. No stream does.
        return announcer.f_code.co_name not in ("on_chain_start", "on_llm_start")
    if frame is None:
        return True
    if not frame.f_code.co_flags & _GENERATOR:
        return not (_module(frame).partition(".")[0] in _FRAMEWORK or _returns_whole(frame))
    reader = frame.f_back
    is_graph = reader is not None and _module(reader).startswith("langgraph.pregel")
    return not (reader is not None and is_graph and _returns_whole(reader))


class sync_or_async_hook:
    """Makes `method(self, output, run, sync)` an async hook in async runs, and else a sync one.

    A hook that is always sync would block the event loop while a judge or a person answers.
    One that is always async has its exception dropped by sync runs, which lets the output through.
    """

    def __init__(
        self, method: Callable[[Any, Any, Mapping[str, Any], bool], Coroutine[Any, Any, None]]
    ) -> None:
        self._method = method

    def __get__(self, handler: Any, owner: type | None = None) -> Any:
        caller = getattr(inspect.currentframe(), "f_back", None)
        is_async = (
            caller is not None
            and _module(caller) == _DISPATCHER
            and caller.f_code.co_flags & inspect.CO_COROUTINE
        )
        return partial(self._awaited if is_async else self._called, handler)

    async def _awaited(self, handler: Any, output: Any, **run: Any) -> None:
        await self._method(handler, output, run, False)

    def _called(self, handler: Any, output: Any, **run: Any) -> None:
        run_sync(self._method(handler, output, run, True))


def _is_a_task(frame: FrameType) -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:  # No loop is running.
        return False
    return task is not None and getattr(task.get_coro(), "cr_frame", None) is frame


def _returns_whole(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("invoke", "ainvoke", "batch", "abatch")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
