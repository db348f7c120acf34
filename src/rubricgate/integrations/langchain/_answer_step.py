"""Shared by the three classes: a model request with streams off, and a record of its context."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config

from rubricgate import Gate, RubricError, Usage
from rubricgate.integrations.kit import (
    AgentGates,
    Correction,
    GateHook,
    Message,
    ModelStep,
    ToolCall,
    Verdict,
    answer_in,
    as_text,
    read_messages,
    sources_in,
    to_plain,
)

from ._messages import as_documents_key, documents_in, messages_in, turn_start, without_drafts
from ._private_api import (
    LOADS_HISTORY,
    current_checkpointer,
    is_graph_step,
    not_retried,
    using_config,
    with_handler,
    without_streams,
)

WRONG_FORMAT = "The reply was not in the required format. Answer again, using it."


@dataclass
class RunRecord:
    """What one run of a model, a chain or an agent was given, and what it looked up.

    Attributes:
        messages: What the latest model call was sent.
        tool_calls: The tools that were seen to run, by run id. So are `tool_results`. The ids are
            text, since `GateCallback` keeps a run for as long as its UUID is alive.
        replies: What each model call answered.
        is_call_forced: The latest model call had to answer with a tool call.
        graph_steps: The checkpoint namespaces of the graph nodes that ran inside it.
    """

    input: Any = None
    messages: Sequence[BaseMessage] = ()
    documents: list[Document] = field(default_factory=list)
    tool_calls: dict[str, ToolCall] = field(default_factory=dict)
    tool_results: dict[str, ToolMessage] = field(default_factory=dict)
    replies: list[BaseMessage] = field(default_factory=list)
    is_call_forced: bool = False
    graph_steps: set[str] = field(default_factory=set)

    def history(self) -> list[Any]:
        """The conversation, and then what was looked up outside of it."""
        given = without_drafts(messages_in(self.input))
        messages = without_drafts(self.messages) or given
        history: list[Any] = list(messages)
        known = {getattr(each, "tool_call_id", None) for each in messages[turn_start(messages) :]}
        for run_id, call in list(self.tool_calls.items()):
            result = self.tool_results.get(run_id)
            if result is not None and result.tool_call_id not in known:
                made = ToolCall(call.name, call.args, result.tool_call_id)
                history += [Message("assistant", calls=(made,)), result]
        # A chain may send its model only a part of the history that it was given.
        found = sources_in(() if messages is given else given, self.documents)
        return [*history, Message("tool", documents=tuple(found))]

    def keys(self) -> dict[str, Any]:
        """The context keys besides those of the conversation."""
        keys = dict(self.input) if isinstance(self.input, Mapping) else {}
        given = without_drafts(messages_in(self.input))
        if given or self.messages:
            keys.pop("messages", None)
            keys.pop("prompt", None)
        # A template adds its own words to the message that the model is sent.
        if asked := [each.text for each in read_messages(given[-20:]) if each.role == "user"]:
            keys["prompt"] = asked[-1]
        results = list(self.tool_results.values())
        documents = self.documents or documents_in(results) or documents_in(self.messages or given)
        if documents or "documents" not in keys:
            keys["documents"] = as_documents_key(documents)
        return keys

    def attach(self, gates: AgentGates) -> AgentGates:
        """Make the gates read their context from this record."""
        gates.history = self.history
        # The kit adds `instructions` to the system prompt; `AnswerStep` puts a variable back.
        gates.keys = lambda: {k: v for k, v in self.keys().items() if k != "instructions"}
        return gates

    def is_saved(self, run: Mapping[str, Any]) -> bool:
        """Whether an inner `run` that is starting would save the answer before it is scored."""
        if run.get("name") == LOADS_HISTORY:
            return True
        namespace = (run.get("metadata") or {}).get("langgraph_checkpoint_ns")
        return namespace in self.graph_steps and current_checkpointer() is not None


def deliverable(verdict: Verdict) -> Any:
    """`verdict.unwrap()`. In a graph's node, retry policies and middleware let its error pass."""
    is_accepted = verdict.action not in ("refuse", "wait")
    # A tool's error is the tool's own to handle.
    if is_accepted or ensure_config()["metadata"].get("langgraph_node") in (None, "tools"):
        return verdict.unwrap()
    with not_retried():
        return verdict.unwrap()


def actions_of(gate: Gate) -> list[Any]:
    return [*gate.policy.values(), *(gate.on_fail or {}).values(), gate.on_error]


def start_gates(hook: GateHook, record: RunRecord, ids: Mapping[str, Any]) -> AgentGates:
    """The gate of one run of a runnable. `ids` is its `configurable` or its `metadata`."""
    conversation = ids.get("thread_id", ids.get("session_id"))
    return record.attach(AgentGates([hook], list, conversation=conversation))


class Recorder(BaseCallbackHandler):
    """Gathers the record of a run and of the runs inside it."""

    run_inline = True

    def __init__(self, record: RunRecord | None = None) -> None:
        self._record = record or RunRecord()

    def _started(self, input: Any, run: Mapping[str, Any]) -> RunRecord:
        """The record that a run adds to. `run` holds the event's keyword arguments."""
        return self._record

    def _record_of(self, run: Mapping[str, Any]) -> RunRecord:
        return self._record

    def _ended(self, run: Mapping[str, Any]) -> RunRecord:
        return self._record

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        record = self._started(inputs, run)
        if is_graph_step(run):
            record.graph_steps.add(run["metadata"].get("langgraph_checkpoint_ns", ""))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **run: Any
    ) -> None:
        record = self._started(messages[0], run)
        record.messages = messages[0]
        record.is_call_forced = is_forced((run.get("invocation_params") or {}).get("tool_choice"))

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self._started(prompts[0], run).messages = [HumanMessage(prompts[0])]

    def on_llm_end(self, response: LLMResult, **run: Any) -> None:
        choices = response.generations[0] if response.generations else []
        self._record_of(run).replies += [c.message for c in choices[:1] if hasattr(c, "message")]

    def on_retriever_end(self, documents: Sequence[Document], **run: Any) -> None:
        self._ended(run).documents += documents

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **run: Any) -> None:
        arguments = {"input": input_str} if run.get("inputs") is None else to_plain(run["inputs"])
        call = ToolCall(serialized.get("name") or "", arguments, run.get("tool_call_id"))
        self._started(input_str, run).tool_calls[str(run["run_id"])] = call

    def on_tool_end(self, output: Any, **run: Any) -> None:
        record, run_id = self._ended(run), str(run["run_id"])
        if call := record.tool_calls.get(run_id):
            if not isinstance(output, ToolMessage):
                output = ToolMessage(
                    as_text(output), name=call.name, tool_call_id=call.id or run_id
                )
            record.tool_results[run_id] = output


def is_forced(tool_choice: Any) -> bool:
    """Whether a `tool_choice`, in LangChain's or a provider's spelling, forbids a text answer."""
    if isinstance(tool_choice, Mapping):
        tool_choice = (
            tool_choice.get("mode") or tool_choice.get("type") or next(iter(tool_choice), None)
        )
    return bool(tool_choice) and str(tool_choice).lower() not in ("auto", "none")


def arguments_of(calls: Sequence[Mapping[str, Any]]) -> Any:
    """The answer that forced tool calls give: one call's arguments, or a list for several."""
    return calls[0]["args"] if len(calls) == 1 else [call["args"] for call in calls]


def scoring() -> AbstractContextManager[None]:
    """A judge's messages belong in neither a stream nor the checks' context."""
    return using_config(without_streams(None, Recorder))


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


def _refuse_server_history(run: Mapping[str, Any]) -> None:
    options = run.get("invocation_params") or {}
    if options.get("conversation") or (options.get("extra_body") or {}).get("conversation"):
        raise RubricError(
            "with conversation=, OpenAI stores each draft before the gate has scored it, and "
            "shows it to later turns; keep the history in a checkpointer, with or without "
            "use_previous_response_id=True"
        )


class AnswerStep(ModelStep):
    """One gate's request for an answer.

    Attributes:
        record: What led to the latest reply.
        is_retry: The latest request came after a failed attempt.
        follows_feedback: It also had messages that the history will not have.
    """

    def __init__(self, gates: AgentGates, hook: GateHook, record: RunRecord) -> None:
        self.gates, self.hook, self.run, self.record = gates, hook, gates.run_of(hook), record
        self.is_retry = self.follows_feedback = False
        self._config: RunnableConfig = {}

    @abstractmethod
    async def request(self, correction: Correction | None) -> Any:
        """Make an attempt, and return its reply."""

    async def decide(self) -> Verdict:
        self._config = ensure_config()
        if self.run.is_enforcing:
            self._config = without_streams(with_handler(None, OnStart(_refuse_server_history)))
        try:
            with scoring():
                return await self.gates.answer(self, hooks=[self.hook])
        finally:
            self._config = {}  # The run may outlive this step, and must not keep the graph alive.

    async def ask(self, correction: Correction | None) -> Any:
        self.is_retry = correction is not None
        self.follows_feedback = correction is not None and correction.feedback is not None
        with using_config(self._config):
            return await self.request(correction)

    def require_readable(self, reply: Any) -> None:
        """Raise `Unscorable` if a parser has made empty text of a filtered or invalid reply."""
        if isinstance(reply, str) and not reply and self.record.replies:
            answer_in(self.record.replies[-1])

    def messages(self, reply: Any) -> list[BaseMessage]:
        return [reply] if isinstance(reply, AIMessage) else []

    def context(self, reply: Any) -> Mapping[str, Any]:
        variables = self.record.input if isinstance(self.record.input, Mapping) else {}
        return {name: variables[name] for name in variables.keys() & {"instructions"}}

    def finish_reason(self, reply: Any) -> str | None:
        # A parser's output no longer says why the model stopped.
        replies = self.record.replies
        return super().finish_reason(reply) or super().finish_reason(replies and replies[-1])

    def usage(self, reply: Any) -> Usage | None:
        replies = self.record.replies
        return super().usage(replies[0] if len(replies) == 1 else reply)

    def response_id(self, reply: Any) -> str | None:
        replies = self.record.replies
        return super().response_id(replies[-1] if replies else reply)
