"""Finds the gate's run for each step of an agent. Middleware gets no object that lasts a run."""

import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

from rubricgate.integrations.kit import GatedRun, GateHook, Verdict

from ._evidence import agent_context
from ._internals import invocation_of
from ._messages import turn_start


class RunEnded(Exception):
    """The graph paused, or stopped in a step that the gate does not see."""


@dataclass
class AgentRun:
    """One gate in one call of an agent.

    Attributes:
        prompt_id: The id of the user's message.
        is_closed: It has given an answer or raised. Other middleware may still send it on.
        offered_tools: The tools that the model was offered; `None` before its first request.
        refused_input: The verdict to raise, once the input is out of the history.
    """

    gated: GatedRun
    prompt_id: str | None
    is_closed: bool = False
    offered_tools: set[str] | None = None
    refused_input: list[Verdict] = field(default_factory=list)

    async def close(self, error: BaseException | None = None) -> None:
        self.is_closed = True
        await self.gated.close(error)


class AgentRuns:
    """The runs of one middleware. Each lasts as long as its call of the graph."""

    def __init__(self, hook: GateHook) -> None:
        self._hook = hook
        self._by_call = weakref.WeakKeyDictionary[object, dict[str, AgentRun]]()
        # A finalizer can run while any lock is held, so it only queues the runs for closing.
        self._ended = deque[dict[str, AgentRun]]()

    async def find(self, messages: Sequence[BaseMessage], runtime: Any, sync: bool) -> AgentRun:
        await self._close_ended()
        call, place = invocation_of(runtime)
        fresh: dict[str, AgentRun] = {}
        if (runs := self._by_call.setdefault(call, fresh)) is fresh:
            weakref.finalize(call, self._ended.append, runs)
        start = turn_start(messages)
        prompt_id, run = messages[start - 1].id if start else None, runs.get(place)
        if run is not None and run.is_closed and run.prompt_id != prompt_id:
            runs.pop(place, None)
            run = None
        if run is None:
            gated = self._hook.start(lambda: agent_context(messages, runtime), sync=sync)
            run = runs.setdefault(place, AgentRun(gated, prompt_id))
        run.is_closed, run.gated.sync = False, sync
        return run

    def peek(self, runtime: Any) -> AgentRun | None:
        call, place = invocation_of(runtime)
        return self._by_call.get(call, {}).get(place)

    async def _close_ended(self) -> None:
        with suppress(IndexError):
            while True:
                for run in self._ended.popleft().values():
                    if not run.is_closed:
                        await run.close(RunEnded())
