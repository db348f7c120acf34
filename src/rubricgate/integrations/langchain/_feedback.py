"""Finds where, in an arbitrary runnable, a retry's messages can reach the model."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValueConcrete, PromptValue
from langchain_core.runnables import (
    Runnable,
    RunnableLambda,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase

from ._messages import messages_in

AnyRunnable = Runnable[Any, Any]
Extend = Callable[[list[BaseMessage]], list[BaseMessage]]


def extended(runnable: AnyRunnable, input: Any, extend: Extend) -> tuple[AnyRunnable, Any] | None:
    """A runnable and an input that apply `extend` to the last model's messages, if any can."""
    if rebuilt := _with_step_inside(runnable, extend):
        return rebuilt, input
    if not (messages := messages_in(input)):
        return None
    if isinstance(input, Mapping):
        return runnable, {**input, "messages": extend(messages)}
    is_chat = isinstance(input, list) and not any(isinstance(part, str) for part in input)
    if is_chat or isinstance(input, PromptValue) or _takes_messages(runnable):
        return runnable, extend(messages)
    return None


def _with_step_inside(runnable: AnyRunnable, extend: Extend) -> AnyRunnable | None:
    """A chain with `extend` as a step before its last model, unless it starts with that model."""
    if isinstance(runnable, RunnableBindingBase | RunnableWithFallbacks):
        part = "bound" if isinstance(runnable, RunnableBindingBase) else "runnable"
        inner = _with_step_inside(getattr(runnable, part), extend)
        return inner and runnable.model_copy(update={part: inner})
    steps = runnable.steps if isinstance(runnable, RunnableSequence) else []
    for index, step in reversed(list(enumerate(steps))):
        rebuilt = _with_step_inside(step, extend)
        if rebuilt is None and index > 0 and _takes_messages(step):
            rebuilt = RunnableLambda(lambda sent: extend(messages_in(sent)), name="feedback") | step
        if rebuilt is not None:
            return RunnableSequence(*steps[:index], rebuilt, *steps[index + 1 :])
    return None


def _takes_messages(runnable: AnyRunnable) -> bool:
    try:
        return ChatPromptValueConcrete in get_args(runnable.InputType)
    except TypeError:  # It declares no input type.
        return False
