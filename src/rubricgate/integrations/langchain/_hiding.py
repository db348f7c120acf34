"""Keeps the runs inside a gate out of the caller's streams, but not out of traces or usage."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from ._evidence import Recorder

# How a nested graph writes its own updates into its parent's stream.
_PARENT_STREAM = "__pregel_stream"


def hidden() -> AbstractContextManager[None]:
    """For making a draft."""
    return inherited(_without(_feeds_a_stream))


@contextmanager
def hidden_in(config: RunnableConfig) -> Iterator[None]:
    """For a tool, whose config is bound before middleware runs, and can only be edited in place."""
    before = config.copy()
    config.update(_without(_feeds_a_stream, config))
    try:
        yield
    finally:
        config.update(before)


def backstage() -> AbstractContextManager[None]:
    """For scoring: a judge's messages are no evidence about the answer either."""
    return inherited(_without(lambda h: _feeds_a_stream(h) or isinstance(h, Recorder)))


@contextmanager
def inherited(config: RunnableConfig) -> Iterator[None]:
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


def is_overheard() -> bool:
    """Whether a run around this one streams the events of the runs inside it."""
    return any(map(_feeds_a_stream, getattr(ensure_config().get("callbacks"), "handlers", ())))


def _feeds_a_stream(handler: BaseCallbackHandler) -> bool:
    # LangChain's private protocol for the handlers behind astream_events and graph streams.
    return hasattr(handler, "tap_output_aiter") or hasattr(handler, "tap_output_iter")


def _without(
    unwanted: Callable[[BaseCallbackHandler], bool], config: RunnableConfig | None = None
) -> RunnableConfig:
    config = ensure_config(config)
    config["configurable"].pop(_PARENT_STREAM, None)
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = callbacks = callbacks.copy()
        for handler in filter(unwanted, [*callbacks.handlers, *callbacks.inheritable_handlers]):
            callbacks.remove_handler(handler)
    elif callbacks:
        config["callbacks"] = [handler for handler in callbacks if not unwanted(handler)]
    return config
