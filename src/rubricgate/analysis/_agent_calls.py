"""Calls an agent on one row of inputs, and turns its attempts into rows to save."""

import asyncio
import functools
import inspect
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints

from .._base.concurrency import BackgroundLoop, after_fork, is_kind
from .._base.errors import suggest
from .._base.values import to_plain, to_type
from .._datasets.cells import as_score
from .._datasets.data_files import Data, fold
from .._datasets.rows import RESERVED_FIELDS, DataRow, RowReader
from .._gating.call import capture, current_context
from .._gating.decision import Attempt, Decision
from .._gating.decorators import undecorated
from .._gating.gate import Gate, gate_of, settings_of
from .._gating.policy import Accept, Action, Fallback, Reject, Retry, chain_of
from .._replies.dispatch import read_reply
from .._replies.turn import TOOL_TURN
from .._scoring.rubric import Rubric
from .._scoring.sharing import ticket_context
from ._batches import rubric_of
from ._results import clip, why_invalid

_NUMBER_TYPES = (int, float, int | None, float | None)


@dataclass(frozen=True)
class AgentCall:
    """One call to make.

    Attributes:
        id: The row's id.
        name: The id, made unique where several rows share one.
        fields: The row's other fields, which are saved beside the output.
        arguments: What the agent is called with.
    """

    id: str | int
    name: str | int
    fields: Mapping[str, Any]
    arguments: Mapping[str, Any]


class AgentParameters:
    """The keyword parameters of an agent. `unused` gathers the fields that none of them takes."""

    def __init__(self, agent: Callable[..., Any]) -> None:
        every = inspect.signature(agent).parameters.values()
        if any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in every):
            raise ValueError(
                "the agent has a positional-only parameter, and rows are keyword arguments; "
                "wrap it in a function with named parameters"
            )
        self._named = {
            p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
        self._types: dict[str, Any] = {}
        with suppress(NameError, TypeError):
            self._types = get_type_hints(agent)
        self.unused: dict[str, None] = {}

    def read(self, inputs: Data, id_field: str, encoding: str) -> Iterator[AgentCall]:
        """The call for each row. Old outputs and their labels are left out."""
        required = [name for name, p in self._named.items() if p.default is p.empty]
        reader = RowReader(
            id_field=id_field, encoding=encoding, needs_output=False, header_names=required
        )
        seen = Counter[str]()
        for row in reader.rows(inputs):
            fields = self._fields(row)
            seen[str(row.id)] += 1
            repeat = seen[str(row.id)]
            name = row.id if repeat == 1 else f"{row.id}#{repeat}"
            yield AgentCall(row.id, name, fields, self._arguments(row, fields, id_field))

    def _fields(self, row: DataRow) -> dict[str, Any]:
        if not row.context and isinstance(row.output, str) and self._named:
            return {next(iter(self._named)): row.output}  # A row that is only text.
        spellings = {fold(name): name for name in self._named}
        return {
            name if name in self._named else spellings.get(fold(name), name): value
            for name, value in row.context.items()
        }

    def _arguments(self, row: DataRow, fields: dict[str, Any], id_field: str) -> dict[str, Any]:
        others = {name: value for name, value in fields.items() if name not in self._named}
        arguments = others if self._takes_any else {}
        self.unused |= dict.fromkeys(() if self._takes_any else others)
        given = {id_field: row.id} | ({} if row.output is None else {"output": row.output}) | fields
        for name, parameter in self._named.items():
            is_required = parameter.default is parameter.empty
            if is_required and name not in given:
                raise ValueError(
                    f"{row.where}: the agent needs {name!r}, and the row has no such field; "
                    f"{suggest(name, fields) if fields else 'add it'}"
                )
            # An empty cell leaves a parameter at its default.
            if is_required or (name in given and not (row.is_text and given[name] == "")):
                arguments[name] = self._converted(name, given[name], row.where)
        return arguments

    def _converted(self, name: str, value: Any, where: str) -> Any:
        """The value as the parameter's annotated type, since a table holds only text."""
        kind = self._types.get(name, Any)
        if kind in (Any, str) or value is None:
            return value
        parsed = value
        if kind in _NUMBER_TYPES and isinstance(value, str):
            parsed = as_score(value, f"{where}: {name}", math.inf)
        try:
            return to_type(parsed, kind)
        except ValueError as error:
            is_not_a_number = kind in _NUMBER_TYPES and isinstance(parsed, str)
            why = "not a valid number" if is_not_a_number else why_invalid(error)
            raise ValueError(
                f"{where}: {name} is {clip(value, 40)!r}, which does not fit the agent's "
                f"annotation ({why}); correct it"
            ) from None
        except (TypeError, RuntimeError):  # An annotation need not be a type that pydantic knows.
            return value


class _AttemptContexts:
    """Collects each attempt's context, which is final once the next begins or the call ends."""

    def __init__(self) -> None:
        self._inside_call: Context | None = None
        self._finished: list[Mapping[str, Any]] = []

    def begin_attempt(self) -> None:
        if self._inside_call is None:
            self._inside_call = copy_context()
        else:
            self._finished.append(self._latest())

    def all(self) -> list[Mapping[str, Any]]:
        """One context for each attempt, in order."""
        return [*self._finished, self._latest()]

    def _latest(self) -> Mapping[str, Any]:
        return (self._inside_call and self._inside_call.run(current_context)) or {}


_CURRENT = ContextVar[_AttemptContexts]("rubricgate.run")


@contextmanager
def _attempt_contexts() -> Iterator[_AttemptContexts]:
    """Collect the contexts of the call that is made inside the block."""
    token = _CURRENT.set(contexts := _AttemptContexts())
    try:
        yield contexts
    finally:
        _CURRENT.reset(token)


def _counts_as_attempt(function: Any) -> Callable[..., Any]:
    """Wrap an agent or a fallback, so that each call of it begins an attempt."""

    def sync(*args: Any, **kwargs: Any) -> Any:
        _CURRENT.get().begin_attempt()
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await sync(*args, **kwargs)

    wrapper = awaited if is_kind(inspect.iscoroutinefunction, function) else sync
    return functools.update_wrapper(wrapper, function, updated=())


Rows = list[dict[str, Any]]

_GATE_NAME = "rubricgate run"
_TOOL_CALL_REPLY = "the reply is a tool call, not an answer"


@cache
def _agent_loop() -> BackgroundLoop:
    """One loop for every run, since async clients are tied to the loop that first used them.

    It is not the shared loop, which a sync gate inside the agent must be free to wait on.
    """
    return BackgroundLoop()


after_fork(_agent_loop.cache_clear)


class RecordedAgent:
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
        self._tracked = _counts_as_attempt(self.function)
        gates = [gate for gate in (subject, own_gate) if isinstance(gate, Gate)]
        self._extract = next((gate.extract for gate in gates if gate.extract), None)
        async_kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        self._is_async = any(is_kind(kind, self.function) for kind in async_kinds)
        rubric = rubric_of(subject)
        action: Action = Accept()
        self.attempts = 0
        if attempts:
            action = _always_retry(gates[0] if gates else None, attempts)
            self.attempts = action.retries + 1
        else:
            # No feedback is needed, so skip the checks and the judge.
            rubric = Rubric([("recorded", 1, lambda output, _: True)], max_chars=rubric.max_chars)
        self._gate = Gate(
            rubric,
            {0: action},
            name=_GATE_NAME,
            on_error=action if attempts else Reject(),
            extract=self._extract,
        )

    def start(self, call: AgentCall) -> Future[Rows]:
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

    def _call_sync(self, call: AgentCall) -> Rows:
        with capture() as decisions, _attempt_contexts() as contexts:
            try:
                self._gate.run(self._tracked, **call.arguments)
                return self._rows(call, decisions, contexts)
            except (Exception, SystemExit) as error:
                return failure_rows(call, error)

    async def _call_async(self, call: AgentCall) -> Rows:
        with capture() as decisions, _attempt_contexts() as contexts:
            try:
                await self._gate.arun(self._tracked, **call.arguments)
                return self._rows(call, decisions, contexts)
            except (Exception, SystemExit) as error:
                return failure_rows(call, error)
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) is not None and task.cancelling():
                    raise
                return failure_rows(call, error)  # A task that the agent awaited was cancelled.

    def _rows(self, call: AgentCall, decisions: list[Decision], contexts: _AttemptContexts) -> Rows:
        attempts = next((d.attempts for d in reversed(decisions) if d.gate == _GATE_NAME), None)
        if attempts is None:
            raise RuntimeError(_TOOL_CALL_REPLY)
        # A gate inside the agent, such as a framework's hook, knows the sources that it used.
        inner = [each for each in decisions if each.gate != _GATE_NAME and each.stage == "output"]
        if len(inner) != len(attempts):
            inner = inner[-1:] * len(attempts)
        rows = []
        for index, (attempt, context) in enumerate(zip(attempts, contexts.all(), strict=False)):
            inner_context = inner[index].context if inner else {}
            added = {
                name: value
                for name, value in context.items()
                if name not in call.arguments or value is not call.arguments[name]
            }
            fields = {**inner_context, **call.fields, **ticket_context(added, None)}
            last = self._episode(call, attempt) | {"output": self._output(attempt)}
            rows.append({"id": call.id, **_as_fields(fields), **last})
        return rows

    def _output(self, attempt: Attempt) -> Any:
        if attempt.error is not None:
            raise RuntimeError(f"attempt {attempt.number} gave no output: {attempt.error}")
        answer = read_reply(attempt.output, self._extract).answer
        if answer is TOOL_TURN:
            raise RuntimeError(_TOOL_CALL_REPLY)
        return to_plain(answer)

    def _episode(self, call: AgentCall, attempt: Attempt) -> dict[str, Any]:
        if not self.attempts:
            return {}
        fields = {"episode": call.name, "attempt": attempt.number}
        return fields | ({"from_fallback": True} if attempt.from_fallback else {})


def failure_rows(call: AgentCall, error: BaseException) -> Rows:
    """The one row of a call that gave no output."""
    reason = f"{type(error).__name__}: {error}".removesuffix(": ")
    return [{"id": call.id, **_as_fields(call.fields), "error": reason}]


def _as_fields(context: Mapping[str, Any]) -> dict[str, Any]:
    """Plain values, under names that a data file's reader will take for context."""
    return {
        f"context.{name}" if fold(name) in RESERVED_FIELDS else name: to_plain(value)
        for name, value in context.items()
    }


def _always_retry(gate: Gate | None, attempts: bool | int) -> Retry:
    """An action that makes every attempt that the gate could make, even after a good one."""
    actions = [] if gate is None else settings_of(gate).router.actions
    chains = [chain_of(action) for action in actions]
    retries = [step for chain in chains for step in chain if isinstance(step, Retry)]
    longest = max(retries, key=lambda retry: retry.retries, default=Retry(0))
    last: Any = Reject()
    for fallback in reversed(max(map(_scored_fallbacks, chains), key=len, default=[])):
        last = Fallback(using=_counts_as_attempt(fallback.using), then=last)
    count = longest.retries if attempts is True else attempts - 1
    if attempts is True and not count and isinstance(last, Reject):
        raise ValueError(
            "there is no policy that retries, so there is one attempt to record; "
            "drop attempts (--attempts), or give a number, as in --attempts 3"
        )
    return Retry(count, then=last, feedback=longest.feedback, wait=longest.wait)


def _scored_fallbacks(chain: list[Action]) -> list[Fallback]:
    return [step for step in chain if isinstance(step, Fallback) and step.then is not None]
