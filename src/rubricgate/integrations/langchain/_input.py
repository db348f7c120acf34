"""The `input` stage: the user's messages are scored before the agent's first step."""

import hashlib
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage

from rubricgate.integrations.kit import WITHHELD, GateHook, Verdict, as_text, read_messages

from ._agent_run import AgentRun, Handler, StateUpdate
from ._answer_step import scoring
from ._messages import as_schema, turn_start

_EDITED_BY = "rubricgate_edited_by"


async def gate_input(
    run: AgentRun, hook: GateHook, name: str, state: Mapping[str, Any]
) -> StateUpdate:
    """The change to the agent's state that the verdict of the gate of this `name` calls for."""
    passed = set(state.get("rubricgate_inputs") or ())
    verdict, replaced = await _rule(run, hook, name, passed)
    if verdict.action == "proceed":
        return {"messages": list(replaced.values())} if replaced else None
    update: dict[str, Any] = {"jump_to": "end"}
    if state.get("structured_response") is not None:  # It is the last turn's.
        update["structured_response"] = None
    asked = takewhile(lambda m: m.type != "ai", reversed(run.messages[: turn_start(run.messages)]))
    removed = [message.id for message in asked if message.id in replaced]
    if verdict.action == "substitute":
        if not isinstance(verdict.value, str):
            update["structured_response"] = verdict.value
        removed = removed[1:]  # Some providers refuse an answer that follows no question.
        replaced[None] = _answer(run, verdict)
    else:
        run.ending = (hook, verdict)
    replaced |= {id: RemoveMessage(id=str(id)) for id in removed}
    return update | {"messages": list(replaced.values())}


async def send_input(
    run: AgentRun,
    hook: GateHook,
    name: str,
    request: ModelRequest[Any],
    handler: Handler,
    update: dict[str, Any],
) -> Any:
    """Make a model call under an input gate. What the state is to keep is added to `update`."""
    last = run.messages[-1] if run.messages else None
    if last is None or last.type != "human" or not run.gates.run_of(hook).is_enforcing:
        return await run.call(handler, request)
    said = dict.fromkeys(_digest(message) for message in run.messages if message.type == "human")
    state: Mapping[str, Any] = request.state
    passed = dict.fromkeys(state.get("rubricgate_inputs") or ()) | said
    if last.response_metadata.get(_EDITED_BY, name) != name:  # A later gate may have changed it.
        verdict, replaced = await _rule(run, hook, name, passed.keys() - {_digest(last)})
        verdict.unwrap()
        if replaced:
            update["messages"] = list(replaced.values())
        if verdict.action == "substitute":
            typed = None if isinstance(verdict.value, str) else verdict.value
            return ModelResponse([_answer(run, verdict)], typed)
        sent: list[Any] = [replaced.get(message.id, message) for message in request.messages]
        request = request.override(messages=sent)
    if run.thread is not None and hook is run.first_enforcing("input"):
        # Without this record, each process would score the whole history again.
        update["rubricgate_inputs"] = list(passed)
    return await run.call(handler, request)


async def _rule(
    run: AgentRun, hook: GateHook, name: str, passed: set[str]
) -> tuple[Verdict, dict[str | None, BaseMessage]]:
    """The verdict, and by id the messages that take the place of those in the state."""
    start = turn_start(run.messages)
    last = run.messages[start - 1] if start else None
    history = list(run.gates.history())
    with scoring():
        verdict = await run.gates.input(
            conform=lambda answer: as_schema(answer, None),
            key=None if last is None else run.key([last.id], last.text),
            is_cleared=lambda message: (
                bool(passed) and _digest(history[message.position]) in passed
            ),
            hooks=[hook],
            around=run.around,
        )
    if not (replacements := run.gates.replacements()):
        return verdict, {}
    in_state = {message.id for message in run.messages}
    changes = ((history[message.position], text) for message, text in replacements)
    return verdict, {m.id: _with_text(m, text, name) for m, text in changes if m.id in in_state}


def _answer(run: AgentRun, verdict: Verdict) -> AIMessage:
    run.mark_delivered(verdict.value, text := as_text(verdict.value))
    return AIMessage(text)


def _digest(message: BaseMessage) -> str:
    """It covers the content, since a caller can send other text under a known id."""
    data = f"{message.id} {message.content}".encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _with_text(message: BaseMessage, text: str, editor: str) -> BaseMessage:
    """A user's message with other text. After a mask or an edit, its images and audio stay."""
    if text == WITHHELD:
        return HumanMessage(text, id=message.id)
    blocks = message.content if isinstance(message.content, list) else []
    media = [each for each in blocks if not read_messages([("user", [each])])[0].full_text]
    content: Any = [{"type": "text", "text": text}, *media] if media else text
    stamp = {_EDITED_BY: editor}
    return HumanMessage(content, id=message.id, name=message.name, response_metadata=stamp)
