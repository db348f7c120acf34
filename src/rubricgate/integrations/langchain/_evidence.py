"""What led to an answer, gathered into the context that checks read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import LLMResult

from rubricgate.integrations.kit import sources_in, to_plain

from ._messages import as_text, messages_in, public, role_of, turn_start


@dataclass
class Evidence:
    """What one run was given, and what it looked up.

    Attributes:
        messages: What the latest model call was sent.
        tool_calls: The tools that were seen to run, by run id. So are `tool_results`.
            The ids are text, since a UUID held here would keep its run in `_Runs` for ever.
        replies: What each model call answered.
    """

    input: Any = None
    messages: Sequence[BaseMessage] = ()
    documents: list[Document] = field(default_factory=list)
    tool_calls: dict[str, dict[str, Any]] = field(default_factory=dict)
    tool_results: dict[str, ToolMessage] = field(default_factory=dict)
    replies: list[BaseMessage] = field(default_factory=list)

    def context(self) -> dict[str, Any]:
        given = public(messages_in(self.input))
        messages = public(self.messages) or given
        turn = messages[turn_start(messages) :]
        calls = [c for m in turn if isinstance(m, AIMessage) for c in m.tool_calls]
        results = [message for message in turn if isinstance(message, ToolMessage)]
        asked, answered = {c["id"] for c in calls}, {r.tool_call_id for r in results}
        results += [r for r in self.tool_results.values() if r.tool_call_id not in answered]
        found = {
            "prompt": _prompt(given) or _prompt(messages),
            "messages": [{"role": role_of(m), "content": str(m.text)} for m in messages],
            "tool_calls": [
                {"name": call["name"], "args": to_plain(call["args"]), "id": call["id"]}
                for call in [*calls, *(c for c in self.tool_calls.values() if c["id"] not in asked)]
            ],
            "tool_results": [
                {"name": r.name, "content": str(r.text) or r.content, "id": r.tool_call_id}
                for r in results
            ],
            "documents": [
                {"content": document.page_content, "metadata": to_plain(document.metadata)}
                for document in self.documents or _attached_documents(results)
            ],
        }
        variables = dict(self.input) if isinstance(self.input, Mapping) else {}
        sources = sources_in([*given, *messages, *results], self.documents)
        found = {key: value for key, value in found.items() if value or key not in variables}
        return {"sources": sources} | variables | found


def agent_context(messages: Sequence[BaseMessage], runtime: Any) -> dict[str, Any]:
    """The standard context keys inside `create_agent`."""
    return Evidence(messages=messages).context() | {"deps": getattr(runtime, "context", None)}


def _prompt(messages: Sequence[BaseMessage]) -> str:
    start = turn_start(messages)
    return str(messages[start - 1].text) if start else ""


def _attached_documents(results: list[ToolMessage]) -> list[Document]:
    artifacts = [r.artifact if isinstance(r.artifact, list) else [r.artifact] for r in results]
    return [part for artifact in artifacts for part in artifact if isinstance(part, Document)]


class Recorder(BaseCallbackHandler):
    """Gathers the evidence of a run and of the runs inside it."""

    run_inline = True

    def __init__(self, evidence: Evidence | None = None) -> None:
        self._evidence = evidence or Evidence()

    def _started(self, input: Any, run: Mapping[str, Any]) -> Evidence:
        """The evidence that a run adds to. `run` holds the event's keyword arguments."""
        return self._evidence

    def _evidence_of(self, run: Mapping[str, Any]) -> Evidence:
        return self._evidence

    def _ended(self, run: Mapping[str, Any]) -> Evidence:
        return self._evidence

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **run: Any
    ) -> None:
        self._started(messages[0], run).messages = messages[0]

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self._started(prompts[0], run).messages = [HumanMessage(prompts[0])]

    def on_llm_end(self, response: LLMResult, **run: Any) -> None:
        choices = response.generations[0] if response.generations else []
        self._evidence_of(run).replies += [c.message for c in choices[:1] if hasattr(c, "message")]

    def on_retriever_end(self, documents: Sequence[Document], **run: Any) -> None:
        self._ended(run).documents += documents

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **run: Any) -> None:
        self._started(input_str, run).tool_calls[str(run["run_id"])] = {
            "name": serialized.get("name"),
            "args": input_str if run.get("inputs") is None else run["inputs"],
            "id": run.get("tool_call_id") or str(run["run_id"]),
        }

    def on_tool_end(self, output: Any, **run: Any) -> None:
        evidence = self._ended(run)
        if call := evidence.tool_calls.get(str(run["run_id"])):
            if not isinstance(output, ToolMessage):
                output = ToolMessage(as_text(output), name=call["name"], tool_call_id=call["id"])
            call["id"] = output.tool_call_id
            evidence.tool_results[str(run["run_id"])] = output
