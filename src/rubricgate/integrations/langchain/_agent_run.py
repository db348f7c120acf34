"""One call of an agent, as its gates share it. Middleware gets no object that lasts a run."""

import hashlib
import json
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage, ToolMessage, messages_from_dict, messages_to_dict
from langgraph.channels import UntrackedValue

from rubricgate.integrations.kit import AgentGates, GatedRun, GateHook, Verdict, to_plain

from ._messages import (
    FROM_GATE,
    abandoned_calls,
    as_documents_key,
    documents_in,
    is_summary,
    messages_from_tool,
    messages_in,
    with_results,
    without_drafts,
)
from ._pause import PausableRuling, Resume, Rule, saved_reply
from ._private_api import TASK_RESULT, current_checkpointer, invocation_of

Handler = Callable[[Any], Any]
"""The rest of an agent's middleware. In an async run it returns an awaitable."""
StateUpdate = dict[str, Any] | None

# Each `before_agent` and `before_model` hook adds a checkpoint ahead of the first model call.
_CHECKPOINTS_TO_SEARCH = 20
_REPLACED = "rubricgate_replaced"
_UNREVIEWED = "The tool ran, but its result was withheld."


class EndOfGraph(UntrackedValue[None]):
    """A state channel with no value. Only a channel is told that the graph's last node has run."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ, guard)
        self.checks: dict[GateHook, Callable[[], None]] = {}

    def finish(self) -> bool:
        while self.checks:
            self.checks.popitem()[1]()
        return False


class GateState(AgentState[Any]):
    """What the gates keep in a thread. A caller can neither pass these keys in nor get them back.

    Attributes:
        rubricgate_inputs: A digest of each message that the input gates have passed.
        rubricgate_summarized: The id of the history's `summary`, and the `messages` it replaced.
        rubricgate_results: By a reply's id, the results of its calls that had run when a new
            prompt ended a pause. LangGraph drops them from the history.
        rubricgate_end: Never set; see `EndOfGraph`.
    """

    rubricgate_inputs: NotRequired[Annotated[list[str], PrivateStateAttr]]
    rubricgate_summarized: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    rubricgate_results: NotRequired[Annotated[dict[str, list[Any]], PrivateStateAttr]]
    rubricgate_end: NotRequired[Annotated[None, EndOfGraph, PrivateStateAttr]]


class RunEnded(Exception):
    """The graph paused, or stopped in a step that the gate does not see."""


class AgentRun:
    """The gates of one call of an agent. Each joins when a step first passes through it.

    Attributes:
        pausing: The hooks whose escalations pause the graph.
        messages: The messages in the agent's state.
        system_prompt: That of the latest model call, as a list of at most one message.
        response_format: The agent's output type, or `None` for text.
        offered_tools: By gate, the tools that the model was offered.
        ending: A gate whose verdict ends the run, once its state has been cleaned.
        sent_back_at: The id of the latest gate's notice that would have ended the run.
        recovered: What the state has, or is to have, under `rubricgate_results`.
        unsaved: An update of the state for the next model call to make.
    """

    def __init__(self, thread: str | None, namespace: str) -> None:
        self.thread, self._namespace = thread, namespace
        self.gates = AgentGates([], list, conversation=thread)
        self.pausing: set[GateHook] = set()
        self.messages: list[BaseMessage] = []
        self.system_prompt: list[BaseMessage] = []
        self.response_format: Any = None
        self.offered_tools: dict[GateHook, set[str]] = {}
        self.ending: tuple[GateHook, Verdict] | None = None
        self.sent_back_at: str | None = None
        self.recovered: dict[str, list[ToolMessage]] = {}
        self.unsaved: dict[str, Any] = {}
        self._summarized: dict[str, Any] | None = None
        self._delivered: set[str] = set()

    async def call(self, handler: Handler, request: Any) -> Any:
        return handler(request) if self.gates.sync else await handler(request)

    def first_enforcing(self, stage: str) -> GateHook | None:
        """LangGraph refuses a key that two gates write in one step, so this one writes for all."""
        hooks = (hook for hook in self.gates.hooks if hook.stage == stage)
        return next((hook for hook in hooks if self.gates.run_of(hook).is_enforcing), None)

    def key(self, *parts: Any) -> str | None:
        """Names a case in every process. With no thread, nothing can come back to it."""
        return None if self.thread is None else digest([self.thread, *parts])

    async def around(
        self, gated: GatedRun, rule: Rule, resume: Resume, pausing: PausableRuling | None = None
    ) -> Verdict:
        """One gate's ruling. If that gate can pause the graph, it waits for the review."""
        can_pause = any(self.gates.run_of(hook) is gated for hook in list(self.pausing))
        if can_pause and gated.is_enforcing:
            return await (pausing or PausableRuling())(gated, rule, resume)
        return await rule()

    def mark_delivered(self, *answers: Any) -> None:
        """Note what the gates have let out, to tell it from what other code writes later."""
        self._delivered.update(map(digest, answers))

    def is_delivered(self, answer: Any) -> bool:
        return digest(answer) in self._delivered

    async def update_history(self, state: Any, runtime: Any) -> None:
        """Show the gates the conversation as it is now, with whatever a summary has replaced."""
        messages, deps = messages_in(state), getattr(runtime, "context", None)
        self.unsaved = {}
        summary = next(filter(is_summary, messages[:3]), None)
        earlier = [] if summary is None else await self._replaced_by(summary, messages, state)
        whole = [*earlier, *(m for m in messages if m is not summary)] if earlier else messages
        await self._recover_results(whole, state.get("rubricgate_results") or {})
        self.messages = messages
        # These must not hold the runtime, whose end is how the end of the run is noticed.
        said = cache(lambda: without_drafts(with_results(whole, self.recovered)))
        self.gates.history = lambda: [*self.system_prompt, *said()]
        self.gates.keys = lambda: {"deps": deps, "documents": as_documents_key(documents_in(whole))}

    async def _replaced_by(
        self, summary: BaseMessage, messages: list[BaseMessage], state: Any
    ) -> list[BaseMessage]:
        saved = state.get("rubricgate_summarized") or {}
        known = self._summarized or saved
        if not known and _REPLACED in summary.response_metadata:
            carried = messages_from_dict(summary.response_metadata[_REPLACED])
            known = {"summary": summary.id, "messages": carried}
        if known.get("summary") != summary.id:
            before = self.messages
            if not before or any(message.id == summary.id for message in before[:3]):
                before = await self._checkpoint_before(summary)
            follows_known = any(message.id == known.get("summary") for message in before[:3])
            kept = {message.id for message in messages}
            gone = [each for each in before if each.id not in kept and not is_summary(each)]
            older = known["messages"] if known and follows_known else []
            known = {"summary": summary.id, "messages": [*older, *gone]}
        self._summarized = known
        is_new = known["messages"] and _REPLACED not in summary.response_metadata
        if is_new and current_checkpointer() is None:
            # The client keeps the history, so only the summary itself reaches the next turn.
            summary.response_metadata[_REPLACED] = messages_to_dict(known["messages"])
        if known["summary"] != saved.get("summary"):
            self.unsaved["rubricgate_summarized"] = known
        replaced: list[BaseMessage] = known["messages"]
        return replaced

    async def _checkpoint_before(self, summary: BaseMessage) -> list[BaseMessage]:
        """The history before a summary that was made ahead of this run's first gated step."""
        histories = (messages for messages, _ in await self._latest_checkpoints())
        return next((h for h in histories if all(m.id != summary.id for m in h[:3])), [])

    async def _recover_results(self, messages: list[BaseMessage], saved: dict[str, Any]) -> None:
        recovered = saved | self.recovered
        replies = (str(messages[at].id) for at, _ in abandoned_calls(messages))
        for reply in [reply for reply in replies if reply not in recovered]:
            writes = [
                write
                for history, writes in await self._latest_checkpoints()
                if history and history[-1].id == reply
                for write in writes
            ]
            recovered[reply] = [
                result.model_copy(update={"id": f"{reply}-{at}"})
                for at, result in enumerate(_results_in(writes))
            ]
        self.recovered = recovered
        if self.thread is not None and recovered.keys() != saved.keys():
            self.unsaved["rubricgate_results"] = recovered

    async def _latest_checkpoints(self) -> list[tuple[list[BaseMessage], list[Any]]]:
        """Newest first, the history in each, and what the tasks that followed it wrote."""
        if (saver := current_checkpointer()) is None:
            return []
        config = {"configurable": {"thread_id": self.thread, "checkpoint_ns": self._namespace}}
        if self.gates.sync:
            found = list(saver.list(config, limit=_CHECKPOINTS_TO_SEARCH))
        else:
            found = [each async for each in saver.alist(config, limit=_CHECKPOINTS_TO_SEARCH)]
        return [
            (messages_in(each.checkpoint["channel_values"]), each.pending_writes or [])
            for each in found
        ]


def _results_in(writes: list[Any]) -> list[ToolMessage]:
    """A result for each call that had run when its step paused. One under review is withheld."""
    written = (messages_in(value) for _, channel, value in writes if channel == "messages")
    results = {m.tool_call_id: m for each in written for m in each if isinstance(m, ToolMessage)}
    replies = (saved_reply(value) for _, channel, value in writes if channel == TASK_RESULT)
    for held in (message for reply in replies for message in messages_from_tool(reply)):
        if isinstance(held, ToolMessage) and held.response_metadata.get(FROM_GATE) != "tool_call":
            notice = ToolMessage(_UNREVIEWED, name=held.name, tool_call_id=held.tool_call_id)
            results.setdefault(held.tool_call_id, notice)
    return list(results.values())


_runs = weakref.WeakKeyDictionary[object, dict[str, AgentRun]]()
# A finalizer can run while any lock is held, so it only queues the runs for closing.
_ended = deque[dict[str, AgentRun]]()


async def find_run(state: Mapping[str, Any], runtime: Any, *, sync: bool) -> AgentRun:
    """The run that a step belongs to. It lasts as long as its call of the graph."""
    with suppress(IndexError):
        while True:
            for ended in _ended.popleft().values():
                await ended.gates.close(RunEnded())
    call, namespace = invocation_of(runtime)
    fresh: dict[str, AgentRun] = {}
    if (runs := _runs.setdefault(call, fresh)) is fresh:
        weakref.finalize(call, _ended.append, runs)
    if (run := runs.get(namespace)) is None:
        thread = getattr(getattr(runtime, "execution_info", None), "thread_id", None)
        run = runs.setdefault(
            namespace, AgentRun(None if thread is None else str(thread), namespace)
        )
    run.gates.sync = sync
    await run.update_history(state, runtime)
    return run


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_plain(value)).encode()).hexdigest()
