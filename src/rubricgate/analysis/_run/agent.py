"""Calls the agent under a gate that only records, and turns each call into rows."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from functools import cache
from typing import Any

from ..._base import BackgroundLoop, after_fork, is_kind, to_plain
from ..._datasets import OWN_FIELDS, fold
from ..._gating import (
    TOOL_TURN,
    Accept,
    Action,
    Attempt,
    Decision,
    Fallback,
    Gate,
    Reject,
    Retry,
    capture,
    chain_of,
    gate_of,
    read_reply,
    settings_of,
    undecorated,
)
from ..._scoring import Rubric, kept
from .._batches import rubric_of
from .contexts import AttemptContexts, attempt_contexts, marking_attempts
from .inputs import Call

Rows = list[dict[str, Any]]

_GATE_NAME = "rubricgate run"


@cache
def _agent_loop() -> BackgroundLoop:
    """One loop for every run, since async clients are tied to the loop that first used them.

    It is not the shared loop, which a sync gate inside the agent must be free to wait on.
    """
    return BackgroundLoop()


after_fork(_agent_loop.cache_clear)


class Agent:
    """The user's function, without the gate that decorates it, if one does.

    Attributes:
        function: What is called.
        attempts: How many times it is asked for each row; 0 for once, with no episodes.
    """

    def __init__(
        self, function: Callable[..., Any], subject: Rubric | Gate, attempts: bool | int
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"the agent must be a function, not {type(function).__name__}; write one that "
                "takes a row's fields and returns the answer"
            )
        own_gate = gate_of(function)
        self.function = function if own_gate is None else undecorated(own_gate, function)
        self._marked = marking_attempts(self.function)
        gates = [gate for gate in (subject, own_gate) if isinstance(gate, Gate)]
        self._extract = next((gate.extract for gate in gates if gate.extract), None)
        self._is_async = is_kind(inspect.iscoroutinefunction, self.function) or is_kind(
            inspect.isasyncgenfunction, self.function
        )
        rubric = rubric_of(subject)
        action: Action = Accept()
        self.attempts = 0
        if attempts:
            action = _always_retry(gates[0] if gates else None, attempts)
            self.attempts = action.retries + 1
        else:
            # No feedback is needed, so no check or judge is paid for.
            rubric = Rubric([("recorded", 1, lambda output, _: True)], max_chars=rubric.max_chars)
        self._gate = Gate(
            rubric,
            {0: action},
            name=_GATE_NAME,
            on_error=action if attempts else Reject(),
            extract=self._extract,
        )

    def start(self, call: Call) -> Future[Rows]:
        """Begin a call. An exception from the agent becomes a row with an `error`."""
        if self._is_async:
            return _agent_loop().spawn(self._call_async(call))
        future: Future[Rows] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(self._call_sync(call))
            except BaseException as error:
                future.set_exception(error)

        # Not a thread pool, whose threads would keep Ctrl-C waiting on a call that hangs.
        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
        return future

    def _call_sync(self, call: Call) -> Rows:
        with capture() as decisions, attempt_contexts() as contexts:
            try:
                self._gate.run(self._marked, **call.arguments)
                return self._rows(call, decisions, contexts)
            except (Exception, SystemExit) as error:
                return self._failure(call, error)

    async def _call_async(self, call: Call) -> Rows:
        with capture() as decisions, attempt_contexts() as contexts:
            try:
                await self._gate.arun(self._marked, **call.arguments)
                return self._rows(call, decisions, contexts)
            except (Exception, SystemExit) as error:
                return self._failure(call, error)
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) is not None and task.cancelling():
                    raise
                return self._failure(call, error)  # Something that the agent awaited was cancelled.

    def _rows(self, call: Call, decisions: list[Decision], contexts: AttemptContexts) -> Rows:
        own = [each for each in decisions if each.gate == _GATE_NAME]
        if not own:
            raise RuntimeError("the reply is a tool call, not an answer")
        # A gate inside the agent, such as a framework's hook, knows the sources that it used.
        inner = [each for each in decisions if each.gate != _GATE_NAME and each.stage == "output"]
        rows = []
        for index, (attempt, context) in enumerate(
            zip(own[-1].attempts, contexts.all(), strict=False)
        ):
            is_one_each = len(inner) == len(own[-1].attempts)
            borrowed = inner[index if is_one_each else -1].context if inner else {}
            added = {
                name: value
                for name, value in context.items()
                if name not in call.arguments or value is not call.arguments[name]
            }
            fields = {**borrowed, **call.fields, **kept(added, None)}
            ending = self._episode(call, attempt) | {"output": self._output(attempt)}
            rows.append({"id": call.id, **dict(_renamed(fields)), **ending})
        return rows

    def _output(self, attempt: Attempt) -> Any:
        if attempt.error is not None:
            raise RuntimeError(f"attempt {attempt.number} gave no output: {attempt.error}")
        answer = read_reply(attempt.output, self._extract).answer
        if answer is TOOL_TURN:
            raise RuntimeError("the reply is a tool call, not an answer")
        return to_plain(answer)

    def _episode(self, call: Call, attempt: Attempt) -> dict[str, Any]:
        if not self.attempts:
            return {}
        fields = {"episode": call.name, "attempt": attempt.number}
        return fields | ({"from_fallback": True} if attempt.from_fallback else {})

    def _failure(self, call: Call, error: BaseException) -> Rows:
        reason = f"{type(error).__name__}: {error}".removesuffix(": ")
        return [{"id": call.id, **dict(_renamed(call.fields)), "error": reason}]


def _renamed(context: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Plain values, under names that a data file's reader will take for context."""
    for name, value in context.items():
        yield f"context.{name}" if fold(name) in OWN_FIELDS else name, to_plain(value)


def _always_retry(gate: Gate | None, attempts: bool | int) -> Retry:
    """An action that makes every attempt that the gate could make, even after a good one."""
    actions = [] if gate is None else settings_of(gate).router.actions
    chains = [chain_of(action) for action in actions]
    retries = [step for chain in chains for step in chain if isinstance(step, Retry)]
    longest = max(retries, key=lambda retry: retry.retries, default=Retry(0))
    ending: Any = Reject()
    for fallback in reversed(max(map(_scored_fallbacks, chains), key=len, default=[])):
        ending = Fallback(using=marking_attempts(fallback.using), then=ending)
    count = longest.retries if attempts is True else attempts - 1
    if attempts is True and not count and isinstance(ending, Reject):
        raise ValueError(
            "there is no policy that retries, so there is one attempt to record; "
            "drop attempts (--attempts), or give a number, as in --attempts 3"
        )
    return Retry(count, then=ending, feedback=longest.feedback, wait=longest.wait)


def _scored_fallbacks(chain: list[Action]) -> list[Fallback]:
    return [step for step in chain if isinstance(step, Fallback) and step.then is not None]
