"""LangChain's messages, and the conversation of an agent or a runnable as its gates see it."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar, get_args
from uuid import uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.outputs import LLMResult
from langchain_core.prompt_values import PromptValue

from rubricgate.integrations.kit import (
    NOTE_KEY,
    TOOL_TURN,
    AgentGates,
    Correction,
    GateHook,
    Message,
    ToolCall,
    Verdict,
    answer_in,
    as_text,
    read_messages,
    sources_in,
    to_plain,
    to_type,
    validate_arguments,
)

from ._private_api import (
    LOADS_HISTORY,
    current_checkpointer,
    is_graph_step,
    using_config,
    without_streams,
)

M = TypeVar("M", bound=BaseMessage)
Handler = Callable[[Any], Any]
"""The rest of an agent's middleware. In an async run it returns an awaitable."""
StateUpdate = dict[str, Any] | None

# Keys in `response_metadata`, which no provider is sent.
FROM_GATE = "rubricgate_stage"
_PRIVATE = "rubricgate_private"
_REPLACED = "rubricgate_replaced"

# Each `before_agent` and `before_model` hook adds a checkpoint ahead of the first model call.
_CHECKPOINTS_TO_SEARCH = 20
_UNANSWERED = "The conversation moved on before this call had a result."
_REASONING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")


def messages_in(value: Any) -> list[BaseMessage]:
    """The conversation in a model's or an agent's input; empty if it is something else."""
    if isinstance(value, Mapping):
        value = value.get("messages")
    if isinstance(value, list) and all(
        issubclass(kind, BaseMessage) for kind in {*map(type, value)}
    ):
        return value  # Converting an agent's state again would cost more than the checks.
    if isinstance(value, PromptValue):
        return value.to_messages()
    if isinstance(value, tuple) and value and isinstance(value[0], str):
        value = [value]  # One (role, text) pair.
    try:
        return convert_to_messages(value if isinstance(value, list | tuple) else [value])
    except (ValueError, TypeError, NotImplementedError):
        return []


def is_agent_state(value: Any) -> bool:
    messages = value.get("messages") if isinstance(value, Mapping) else None
    if not isinstance(messages, list) or not messages:
        return False
    return all(isinstance(message, BaseMessage) for message in messages)


def includes_raw(value: Any) -> bool:
    """Whether it comes from `with_structured_output(include_raw=True)`."""
    return isinstance(value, Mapping) and value.keys() == {"raw", "parsed", "parsing_error"}


def is_summary(message: BaseMessage) -> bool:
    """Whether `SummarizationMiddleware` wrote it, in the user's role."""
    return message.additional_kwargs.get("lc_source") == "summarization"


def is_gate_notice(message: BaseMessage) -> bool:
    """Whether it tells the model that a call was refused or a result withheld."""
    return FROM_GATE in message.response_metadata and getattr(message, "status", "") == "error"


def turn_start(messages: Sequence[BaseMessage]) -> int:
    """The position after the user's last message."""
    for at in reversed(range(len(messages))):
        if getattr(messages[at], "role", messages[at].type) in ("user", "human"):
            return at + 1
    return 0


def messages_from_tool(result: Any) -> list[BaseMessage]:
    """The messages in what a tool gave: a message, a `Command`, or a list of them."""
    parts = result if isinstance(result, list) else [result]
    return [message for part in parts for message in messages_in(getattr(part, "update", part))]


def documents_in(messages: Sequence[BaseMessage]) -> list[Document]:
    """The documents that this turn's tools gave as their artifacts."""
    artifacts = [getattr(message, "artifact", None) for message in messages[turn_start(messages) :]]
    parts = (part for each in artifacts for part in (each if isinstance(each, list) else [each]))
    return [part for part in parts if isinstance(part, Document)]


def as_documents_key(documents: Iterable[Document]) -> list[dict[str, Any]]:
    return [{"content": d.page_content, "metadata": to_plain(d.metadata)} for d in documents]


def as_schema(substitute: Any, schema: Any) -> Any:
    """The answer in a fallback or an edit, as a type, a union of types or a JSON Schema asks."""
    answer = answer_in(substitute)
    if answer is TOOL_TURN:
        raise ValueError("a call to a tool is not an answer")
    if not isinstance(schema, Mapping):
        return answer if type(answer) in get_args(schema) else to_type(answer, schema)
    data = json.loads(answer) if isinstance(answer, str) else to_plain(answer)
    wrapper = {"properties": {"answer": schema}, "$defs": schema.get("$defs", {})}
    return validate_arguments({"answer": data}, wrapper)["answer"]


def as_result(substitute: Any) -> str:
    """A fallback or an edit as the text of a tool's result."""
    return as_text(as_schema(substitute, None))


def with_metadata(message: M, key: str, value: Any) -> M:
    """A copy with one more key in its `response_metadata`."""
    return message.model_copy(
        update={"response_metadata": {**message.response_metadata, key: value}}
    )


def for_retry(messages: Sequence[BaseMessage], correction: Correction) -> list[BaseMessage]:
    """What the model is sent after a failed attempt."""
    sent = correction.apply(messages, _private_message)
    # Model caches key on this metadata, so no retry is served a draft from before.
    return [*sent[:-1], *(with_metadata(last, "rubricgate", uuid4().hex) for last in sent[-1:])]


def _private_message(role: str, text: str) -> BaseMessage:
    kind = AIMessage if role == "assistant" else HumanMessage
    return kind(text, response_metadata={_PRIVATE: True})


def without_drafts(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """Without rejected drafts and their feedback, which only the model may see."""
    return [message for message in messages if _PRIVATE not in message.response_metadata]


def _with_edit_note(message: BaseMessage) -> BaseMessage:
    """A tool's result as the model reads it, which says so if the arguments were changed."""
    if NOTE_KEY not in message.response_metadata:
        return message
    metadata, content = dict(message.response_metadata), message.content
    note = f"{metadata.pop(NOTE_KEY)}\n"
    noted = (
        note + content if isinstance(content, str) else [{"type": "text", "text": note}, *content]
    )
    return message.model_copy(update={"content": noted, "response_metadata": metadata})


def abandoned_calls(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, list[Any]]]:
    """The calls that one of the last two prompts left with no result, by their reply's position."""
    answered, prompts = set[str](), 0
    for at in reversed(range(len(messages))):
        message = messages[at]
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            calls = [call for call in message.tool_calls if call["id"] not in answered]
            if prompts and calls:
                yield at, calls
            answered.clear()
        elif (prompts := prompts + 1) > 2:
            return


def with_results(
    messages: Sequence[BaseMessage], results: Mapping[Any, Sequence[ToolMessage]]
) -> Sequence[BaseMessage]:
    """The messages with the lost `results` put back after the replies of those ids."""
    if not any(results.values()):
        return messages
    present = {message.id for message in messages}
    return [
        each
        for message in messages
        for each in (message, *(r for r in results.get(message.id, ()) if r.id not in present))
    ]


def with_every_call_answered(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A new prompt during a pause leaves a call with no result, which providers refuse."""
    sent: list[BaseMessage] = []
    unanswered: dict[Any, str] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            unanswered.pop(message.tool_call_id, None)
            sent.append(_with_edit_note(message))
            continue
        for id, name in unanswered.items():
            sent.append(ToolMessage(_UNANSWERED, name=name, tool_call_id=id, status="error"))
        calls = message.tool_calls if isinstance(message, AIMessage) else ()
        unanswered = {call["id"]: call["name"] for call in calls}
        sent.append(message)
    return sent


def without_text(message: AIMessage) -> AIMessage:
    """A tool call without the text beside it.

    Claude signs each thinking block over everything before it, so those after the text go too.
    """
    if not (message.tool_calls and message.text):
        return message
    blocks: list[Any] = []
    follows_text = False
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, str) or block.get("type") == "text":
            follows_text = True
        else:
            blocks += _without_reasoning([block]) if follows_text else [block]
    return _without_response_id(message, content=blocks or "")


def without_reasoning(message: AIMessage) -> AIMessage:
    """A reply to feedback, without reasoning that may quote the draft or be signed over it."""
    content, extras = message.content, dict(message.additional_kwargs)
    extras.pop("reasoning_details", None)
    if "reasoning_content" in extras:  # DeepSeek requires the key beside tool calls.
        extras["reasoning_content"] = ""
    if isinstance(reasoning := extras.pop("reasoning", None), dict):
        for emptied in _without_reasoning([reasoning]):
            extras["reasoning"] = emptied
    content = content if isinstance(content, str) else _without_reasoning(content) or ""
    return _without_response_id(message, content=content, additional_kwargs=extras)


def _without_reasoning(blocks: list[Any]) -> list[Any]:
    kept = []
    for block in blocks:
        inner = block if isinstance(block, dict) else {}
        if inner.get("type") == "non_standard":
            inner = inner.get("value") or {}
        if inner.get("type") not in _REASONING:
            kept.append(block)
        elif str(block.get("id")).startswith("rs_"):
            # OpenAI refuses a reply that comes back without its reasoning item, so it is emptied.
            item = {k: v for k, v in block.items() if k not in ("reasoning", "content")}
            kept.append(item | {"summary": []} if "summary" in item else item)
    return kept


def _without_response_id(message: AIMessage, **changes: Any) -> AIMessage:
    """A changed reply. `use_previous_response_id` must not go on from OpenAI's copy of it."""
    metadata = dict(message.response_metadata)
    if str(metadata.get("id")).startswith("resp_"):
        del metadata["id"]
    return message.model_copy(update={**changes, "response_metadata": metadata})


class AgentRun:
    """One call of an agent, shared by its gates. Each joins when a step first passes through it.

    Attributes:
        messages: The messages in the agent's state.
        conversation: The same, with the original messages in place of a summary.
        system_prompt: That of the latest model call, as a list of at most one message.
        response_format: The agent's output type, or `None` for text.
        offered_tools: By gate, the tools that the model was offered.
        ending: A gate and its verdict, which is raised once the state has been cleaned.
        retried_notice: The id of the last refusal that was returned to the model at the run's end.
        recovered: The current value for the state's `rubricgate_results`.
        unsaved: An update of the state for the next model call to make.
    """

    def __init__(self, thread: str | None, namespace: str) -> None:
        self.thread, self._namespace = thread, namespace
        self.gates = AgentGates([], list, conversation=thread)
        self.messages: list[BaseMessage] = []
        self.conversation: list[BaseMessage] = []
        self.system_prompt: list[BaseMessage] = []
        self.response_format: Any = None
        self.offered_tools: dict[GateHook, set[str]] = {}
        self.ending: tuple[GateHook, Verdict] | None = None
        self.retried_notice: str | None = None
        self.recovered: dict[str, list[ToolMessage]] = {}
        self.unsaved: dict[str, Any] = {}
        self._summarized: dict[str, Any] | None = None
        self._delivered: set[str] = set()

    async def call(self, handler: Handler, request: Any) -> Any:
        return handler(request) if self.gates.sync else await handler(request)

    def key(self, *parts: Any) -> str | None:
        """A case's id in every process, or `None` with no thread, as it cannot be resumed."""
        return None if self.thread is None else digest([self.thread, *parts])

    def mark_delivered(self, *answers: Any) -> None:
        """Record what the gates have passed, to tell it from what other code writes later."""
        self._delivered.update(map(digest, answers))

    def answer_message(self, substitute: Any) -> AIMessage:
        """A fallback or an edit as the agent's answer, which no gate scores again."""
        self.mark_delivered(substitute, text := as_text(substitute))
        return AIMessage(text)

    def is_delivered(self, answer: Any) -> bool:
        return digest(answer) in self._delivered

    async def update_history(self, state: Any, runtime: Any) -> None:
        """Show the gates the conversation as it is now, with whatever a summary has replaced."""
        messages, deps = messages_in(state), getattr(runtime, "context", None)
        self.unsaved = {}
        summary = next(filter(is_summary, messages[:3]), None)
        earlier = [] if summary is None else await self._replaced_by(summary, messages, state)
        whole = [*earlier, *(m for m in messages if m is not summary)] if earlier else messages
        self.messages, self.conversation = messages, whole
        # These must not reference the runtime, since its collection signals the run's end.
        history = cache(lambda: without_drafts(with_results(whole, self.recovered)))
        self.gates.history = lambda: [*self.system_prompt, *history()]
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
        histories = (messages for messages, _ in await self.latest_checkpoints())
        return next((h for h in histories if all(m.id != summary.id for m in h[:3])), [])

    async def latest_checkpoints(self) -> list[tuple[list[BaseMessage], list[Any]]]:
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


def start_gates(hook: GateHook, record: RunRecord, ids: Mapping[str, Any]) -> AgentGates:
    """The gate of one run of a runnable. `ids` is its `configurable` or its `metadata`."""
    conversation = ids.get("thread_id", ids.get("session_id"))
    return record.attach(AgentGates([hook], list, conversation=conversation))


class RunTracker(BaseCallbackHandler):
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


def scoring() -> AbstractContextManager[None]:
    """A judge's messages belong in neither a stream nor the checks' context."""
    return using_config(without_streams(None, RunTracker))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_plain(value)).encode()).hexdigest()
