"""Keeps the runs inside a gate out of the caller's streams, but not out of traces or usage."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config

from ._evidence import Recorder
from ._internals import feeds_a_stream, without_parent_stream


def without_streams(config: RunnableConfig | None = None) -> RunnableConfig:
    """The config for making a draft. By default it is based on the inherited one."""
    return _without(feeds_a_stream, config)


@contextmanager
def hidden_in(config: RunnableConfig) -> Iterator[None]:
    """For a tool, whose config is bound before middleware runs, and can only be edited in place."""
    before = config.copy()
    config.update(without_streams(config))
    try:
        with inherited(without_streams()):
            yield
    finally:
        config.update(before)


def without_stream_or_context_callbacks() -> AbstractContextManager[None]:
    """For scoring: a judge's messages belong in neither a stream nor the checks' context."""
    return inherited(_without(lambda h: feeds_a_stream(h) or isinstance(h, Recorder)))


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


def is_inside_a_stream() -> bool:
    """Whether a run around this one streams the events of the runs inside it."""
    return any(map(feeds_a_stream, getattr(ensure_config().get("callbacks"), "handlers", ())))


def _without(
    unwanted: Callable[[BaseCallbackHandler], bool], config: RunnableConfig | None = None
) -> RunnableConfig:
    config = without_parent_stream(ensure_config(config))
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = callbacks = callbacks.copy()
        for handler in filter(unwanted, [*callbacks.handlers, *callbacks.inheritable_handlers]):
            callbacks.remove_handler(handler)
    elif callbacks:
        config["callbacks"] = [handler for handler in callbacks if not unwanted(handler)]
    return config
