"""The two tool stages, and pausing the graph for a review at any stage."""

import base64
import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.types import Command, interrupt
from pydantic import BaseModel, create_model

from rubricgate import Review, Ticket
from rubricgate.integrations.kit import (
    NOTE_KEY,
    STATUS_KEY,
    GatedRun,
    GateHook,
    PendingCall,
    Verdict,
    as_text,
    run_sync,
    to_plain,
    validate_arguments,
)

from ._messages import (
    FROM_GATE,
    AgentRun,
    Handler,
    abandoned_calls,
    as_result,
    messages_from_tool,
    messages_in,
    scoring,
    with_metadata,
)
from ._private_api import (
    TASK_RESULT,
    OnStart,
    UnsafeSetup,
    current_checkpointer,
    is_pause,
    not_retried,
    tasks_on_their_own_threads,
    tool_config,
    tool_without_streams,
    using_config,
    with_handler,
    with_methods,
)

Decide = Callable[[], Awaitable[Verdict]]
Resume = Callable[[dict[str, Any], Review | None], Awaitable[Verdict]]

_SERDE = JsonPlusSerializer()
_UNREVIEWED = "The tool ran, but its result was withheld."
_MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file")
# Tools given as dicts that the application runs, and the search among those tools.
_LOCAL_TYPES = (
    *("function", "custom", "object", "namespace", "tool_search"),
    *("bash_", "text_editor_", "memory_", "computer", "apply_patch", "local_shell"),
)
_LOCAL_KEYS = frozenset({"name", "title", "function", "function_declarations", "toolSpec"})


class _ToolArguments:
    """The part of a tool's arguments that the model writes, and so not the injected ones."""

    def __init__(self, tool: BaseTool | None) -> None:
        # With no schema, LangChain hands the arguments to the tool as they are.
        self._full: Any = None if tool is None else tool.args_schema
        visible: Any = tool.tool_call_schema if tool and self._full is not None else None
        self._visible: Any = visible
        self.is_model = isinstance(visible, type)
        self.schema: Any = self._visible or {"type": "object"}
        if self.is_model and not hasattr(visible, "model_validate"):  # It is pydantic 1's.
            self.schema = visible.schema()

    def validated(self, given: Any) -> dict[str, Any]:
        """Converted, and with defaults. Raises `ValueError` if they do not fit."""
        if not (self.is_model and isinstance(given, Mapping)):
            return validate_arguments(given, self.schema)
        names = tuple(get_fields(self._visible))
        if issubclass(self._full, BaseModel):
            # The visible schema lacks the validators, which can change what the tool gets.
            parsed = _without_injected(self._full, names).model_validate(given)
            extras = parsed.model_extra or {}
        else:
            parsed, extras = self._visible.parse_obj(given), {}
        return {name: getattr(parsed, name) for name in names} | extras

    def edited(self, edit: Any) -> dict[str, Any]:
        """A reviewer's arguments. They are validated again on their way into the tool."""
        plain: dict[str, Any] = to_plain(self.validated(edit))
        if to_plain(self.validated(plain)) != plain:
            raise ValueError("the tool's own validators would change these arguments")
        return plain

    def to_send(self, given: dict[str, Any], verdict: Verdict) -> dict[str, Any]:
        """The arguments to pass on. LangChain validates them again, if the schema is a model."""
        return given if self.is_model and not verdict.is_edited else verdict.value

    def without_injected(self, arrived: Mapping[str, Any], sent: Iterable[str]) -> dict[str, Any]:
        if not self.is_model:
            names = {*self.schema.get("properties", ()), *sent}
        else:
            visible = set(get_fields(self._visible))
            names = {*visible, *sent} - (set(get_fields(self._full)) - visible)
        return {name: value for name, value in arrived.items() if name in names}


@lru_cache(maxsize=1024)
def _without_injected(schema: type[BaseModel], visible: tuple[str, ...]) -> type[BaseModel]:
    unchecked: dict[str, Any] = {n: (Any, None) for n in schema.model_fields if n not in visible}
    return create_model(schema.__name__, __base__=schema, **unchecked) if unchecked else schema


def _pending_call(
    run: AgentRun, call: Mapping[str, Any], at: int | None = None, **options: Any
) -> PendingCall:
    """A call of the model's reply at this position in the history; by default, of the last.

    Providers reuse the ids of calls and of replies, so its key also covers the message before the
    reply, whose id LangGraph drew at random.
    """
    messages = run.messages
    if at is None:
        at = next((i for i in reversed(range(len(messages))) if messages[i].type == "ai"), 0)
    turn = tuple(message.id for message in messages[max(at - 1, 0) : at + 1])
    calls = getattr(messages[at], "tool_calls", ()) if messages else ()
    same_id = [(other["name"], other["args"]) for other in calls if other["id"] == call["id"]]
    place = same_id.index(own) if (own := (call["name"], call["args"])) in same_id else 0
    key = run.key(turn, call["id"], place)
    return PendingCall(*own, id=call["id"], key=key, turn=turn, conform_result=as_result, **options)


def _substitute_result(call: PendingCall, verdict: Verdict, stage: str) -> ToolMessage:
    is_error = verdict.action in ("refuse", "wait")
    metadata = {FROM_GATE: stage} | ({STATUS_KEY: "refused"} if stage == "tool_call" else {})
    return ToolMessage(
        verdict.message if is_error else as_result(verdict.value),
        name=call.name,
        tool_call_id=call.id,
        status="error" if is_error else "success",
        response_metadata=metadata,
    )


async def gate_call(
    run: AgentRun, hook: GateHook, request: ToolCallRequest, handler: Handler
) -> Any:
    """The tool's result, or what the model gets in its place."""
    tool, arguments = request.tool, _ToolArguments(request.tool)
    call = _pending_call(
        run,
        request.tool_call,
        schema=arguments.schema,
        validate=arguments.validated,
        conform_edit=arguments.edited,
    )
    # After an edit, the gates that are listed before this one decide again.
    hooks = run.gates.hooks[: run.gates.hooks.index(hook) + 1]
    is_enforcing = run.gates.run_of(hook).is_enforcing
    is_guarded = is_enforcing and hook.covers(call.name)
    with scoring():
        # Later middleware may supply a missing tool, and then there is no later chance to claim.
        claim = is_guarded and tool is None
        verdict = await run.gates.before_tool(call, claim=claim, hooks=hooks, around=pausable)
    if verdict.action != "proceed":
        return _substitute_result(call, verdict, "tool_call")
    if not is_enforcing:
        return await run.call(handler, request)
    guard = None
    if is_guarded:
        sent: Any = {**request.tool_call, "args": arguments.to_send(call.arguments, verdict)}
        request = request.override(tool_call=sent)
    if is_guarded and tool is not None:
        found: object = tool.invoke
        guard = (
            found if isinstance(found, _GatedInvoke) else _GatedInvoke(run, tool, call, arguments)
        )
        guard.sent = request.tool_call["args"]
        request = request.override(tool=with_methods(tool, invoke=guard, ainvoke=guard.ainvoke))
    with _refusing_other_tools(request, hook, guard) if tool is not None else nullcontext():
        result = await run.call(handler, request)
    return _with_note(result, verdict.note if guard is None else guard.note)


class _GatedInvoke:
    """Stands in for a tool's `invoke`, which comes after every middleware, whatever their order.

    The gates decide again if the arguments have changed, and only now is an approval spent.

    Attributes:
        sent: The arguments as the last gate passed them on.
        is_running: The tool itself is running.
        note: What to tell the model of an edit, once the tool has run with it.
    """

    def __init__(
        self, run: AgentRun, tool: BaseTool, call: PendingCall, arguments: _ToolArguments
    ) -> None:
        self._run, self._tool, self._call, self._arguments = run, tool, call, arguments
        self.sent: dict[str, Any] = {}
        self.is_running, self.note = False, ""

    def __call__(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        checked = run_sync(self._checked(input))
        if isinstance(checked, ToolMessage):
            return checked
        return self._tool.invoke(checked, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        checked = await self._checked(input)
        if isinstance(checked, ToolMessage):
            return checked
        return await self._tool.ainvoke(checked, config, **kwargs)

    async def _checked(self, input: dict[str, Any]) -> Any:
        """The input to run the tool with, or the refusal."""
        is_tool_call = input.get("type") == "tool_call"
        arrived = input["args"] if is_tool_call else input
        given = self._arguments.without_injected(arrived, self.sent)
        call = replace(self._call, arguments=given)
        with scoring():
            verdict = await self._run.gates.before_tool(call, around=pausable)
        if verdict.action != "proceed":
            return _substitute_result(call, verdict, "tool_call")
        self.is_running, self.note = True, verdict.note
        injected = {name: value for name, value in arrived.items() if name not in given}
        arguments = injected | self._arguments.to_send(given, verdict)
        return {**input, "args": arguments} if is_tool_call else arguments


def _refusing_other_tools(
    request: ToolCallRequest, hook: GateHook, guard: _GatedInvoke | None
) -> AbstractContextManager[None]:
    """Stop a gated tool that later middleware has put in place of the one that was scored."""

    def check(run: Mapping[str, Any]) -> None:
        is_this_call = "tool" in run and run.get("tool_call_id") == request.tool_call["id"]
        if is_this_call and hook.covers(run["tool"]) and not (guard and guard.is_running):
            raise UnsafeSetup(
                f"middleware that is listed after a tool gate swapped in the tool {run['tool']!r}, "
                "so it would run unscored; list that middleware before the gate"
            )

    config = request.runtime.config
    return tool_config(config, {"callbacks": with_handler(config, OnStart(check))["callbacks"]})


def _with_note(result: Any, note: str) -> Any:
    """A tool's result, marked so that the model is told of the edit."""
    if not note:
        return result
    if isinstance(result, list):
        return [_with_note(part, note) for part in result]
    if isinstance(result, Command) and isinstance(result.update, Mapping):
        noted = {"messages": _with_note(messages_from_tool(result), note)}
        return replace(result, update={**result.update, **noted})
    return with_metadata(result, NOTE_KEY, note) if isinstance(result, ToolMessage) else result


async def gate_result(
    run: AgentRun, hook: GateHook, request: ToolCallRequest, handler: Handler
) -> Any:
    """The tool's result, or what the model gets in its place."""
    call, gated = _pending_call(run, request.tool_call), run.gates.run_of(hook)

    # The tool runs inside the saved task, so that it does not run again when the graph resumes.
    async def decide() -> Verdict:
        if known := await run.gates.reviewed_result(call, hooks=[hook]):
            return known
        with tool_without_streams(request.runtime.config) if gated.is_enforcing else nullcontext():
            result, error = await _result_or_error(run, request, handler)
        messages = messages_from_tool(result)
        if messages and all(m.response_metadata.get(FROM_GATE) == "tool_call" for m in messages):
            return Verdict("proceed", reply=result)
        with scoring():
            verdict = await run.gates.after_tool(call, _text_of(messages), hooks=[hook])
        if verdict.action == "proceed" and error is not None:
            raise error
        if verdict.action not in ("proceed", "wait"):
            return verdict
        # The note is saved with the result, since the tool does not run again after a pause.
        return replace(verdict, reply=_with_note(result, verdict.note))

    async def resume(case: dict[str, Any], review: Review | None) -> Verdict:
        resumed = partial(gated.resume, case, review, conform_edit=as_result)
        if case["reply"] is None:
            return await resumed()
        return await resumed(value=_text_of(messages_from_tool(case["reply"])))

    verdict = await pausable(gated, decide, resume)
    if verdict.action == "proceed" and not verdict.is_edited and verdict.reply is not None:
        return verdict.reply
    message = _substitute_result(call, verdict, "tool_result")
    notes = (each.response_metadata.get(NOTE_KEY) for each in messages_from_tool(verdict.reply))
    return _with_note(message, verdict.note or next(filter(None, notes), ""))


async def _result_or_error(
    run: AgentRun, request: ToolCallRequest, handler: Handler
) -> tuple[Any, Exception | None]:
    """An exception is scored too, since middleware that is listed earlier may make it a result."""
    try:
        return await run.call(handler, request), None
    except Exception as error:
        if is_pause(error) or isinstance(error, UnsafeSetup):
            raise
        call, text = request.tool_call, f"{type(error).__name__}: {error}"
        return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error"), error


def _text_of(messages: list[BaseMessage]) -> str:
    """All that a model can read in a result. `message.text` leaves out blocks of data."""
    contents = [m.content if isinstance(m.content, list) else [m.content] for m in messages]
    return "\n\n".join(
        as_text(block["text"] if isinstance(block, dict) and block.get("type") == "text" else block)
        for content in contents
        for block in content
        if not (isinstance(block, dict) and block.get("type") in _MEDIA)
    )


async def withdraw_abandoned_calls(run: AgentRun) -> None:
    """Close the tickets of paused calls that the conversation has moved on without."""
    for at, calls in abandoned_calls(run.messages):
        for key in filter(None, (_pending_call(run, call, at).key for call in calls)):
            await run.gates.withdraw(key)


async def recover_results(run: AgentRun, saved: dict[str, Any]) -> None:
    """Find the results that LangGraph dropped from the history when a new prompt ended a pause."""
    recovered, messages = saved | run.recovered, run.conversation
    replies = (str(messages[at].id) for at, _ in abandoned_calls(messages))
    for reply in [reply for reply in replies if reply not in recovered]:
        writes = [
            write
            for history, writes in await run.latest_checkpoints()
            if history and history[-1].id == reply
            for write in writes
        ]
        recovered[reply] = [
            result.model_copy(update={"id": f"{reply}-{at}"})
            for at, result in enumerate(_results_in(writes))
        ]
    run.recovered = recovered
    if run.thread is not None and recovered.keys() != saved.keys():
        run.unsaved["rubricgate_results"] = recovered


def _results_in(writes: list[Any]) -> list[ToolMessage]:
    """A result for each call that had run when its step paused. One under review is withheld."""
    written = (messages_in(value) for _, channel, value in writes if channel == "messages")
    results = {m.tool_call_id: m for each in written for m in each if isinstance(m, ToolMessage)}
    replies = (_saved_reply(value) for _, channel, value in writes if channel == TASK_RESULT)
    for held in (message for reply in replies for message in messages_from_tool(reply)):
        if isinstance(held, ToolMessage) and held.response_metadata.get(FROM_GATE) != "tool_call":
            notice = ToolMessage(_UNREVIEWED, name=held.name, tool_call_id=held.tool_call_id)
            results.setdefault(held.tool_call_id, notice)
    return list(results.values())


def refusing_hosted_tools(hook: GateHook, tools: Sequence[Any]) -> AbstractContextManager[None]:
    """Stop a model request with a gated tool that the provider would run on its own side."""

    def refuse(tools: Iterable[Any]) -> None:
        with not_retried():
            for name in filter(None, map(_hosted_name, tools)):
                hook.refuse_hosted(name)

    def check(run: Mapping[str, Any]) -> None:
        # Later middleware may have added one. By now the tools are in the provider's format.
        sent = (run.get("invocation_params") or {}).get("tools") or ()
        refuse(tool for tool in sent if isinstance(tool, Mapping) and "type" in tool)

    refuse(tools)
    return using_config(with_handler(None, OnStart(check)))


def _hosted_name(tool: Any) -> str | None:
    if not isinstance(tool, Mapping):
        return None
    if isinstance(kind := tool.get("type"), str):
        return None if kind.startswith(_LOCAL_TYPES) else str(tool.get("name") or kind)
    # Gemini's are named by their one key, as in {"google_search": {}}.
    return next(iter(tool), None) if _LOCAL_KEYS.isdisjoint(tool) else None


def require_checkpointer() -> None:
    if current_checkpointer() is None:
        raise UnsafeSetup(
            "GateMiddleware(interrupt=True) could pause this agent but never resume it; "
            "give create_agent a checkpointer"
        )


def _same(reply: Any) -> Any:
    return reply


@dataclass(frozen=True)
class PausableGate:
    """Asks one gate, and pauses the graph for a review if the gate has `interrupt=True`.

    LangGraph resumes a node by running it again from the top, so the model would write a second
    draft, and the approval of the first would release it. A task's result is checkpointed and not
    computed again, so the gate decides inside a task, and the reviewer is asked inside another.

    Attributes:
        saves_all: Also save a verdict that needs no review, since the node runs again if another
            gate pauses it.
        pack: Turns a verdict's reply into messages and plain data.
        unpack: The reverse.
    """

    saves_all: bool = True
    pack: Callable[[Any], Any] = _same
    unpack: Callable[[Any], Any] = _same

    async def __call__(self, run: GatedRun, decide: Decide, resume: Resume) -> Verdict:
        if not (run.hook.asks_for_review and run.is_enforcing):
            return await decide()
        require_checkpointer()
        outcomes: list[Verdict | Exception] = []
        saved = None
        # A replayed task that saved nothing gives no verdict, so the next task decides again.
        while saved is None and not outcomes:
            saved = await _as_task(partial(self._first_verdict, decide, outcomes), run)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            if outcome.action != "wait":
                return outcome
        try:
            return await self._from_checkpoint(_deserialize(str(saved)), run, decide, resume)
        except KeyError:  # The store has no such ticket.
            if outcomes:
                raise
            return await self(run, decide, resume)  # It paused before the gate was given its store.

    async def _first_verdict(
        self, decide: Decide, outcomes: list[Verdict | Exception]
    ) -> str | None:
        try:
            outcomes.append(verdict := await decide())
        except Exception as error:
            if is_pause(error):
                raise
            outcomes.append(error)  # It is raised outside the task, where middleware can see it.
            return None
        return (
            _serialize(verdict, self.pack) if self.saves_all or verdict.action == "wait" else None
        )

    async def _from_checkpoint(
        self, case: dict[str, Any], run: GatedRun, decide: Decide, resume: Resume
    ) -> Verdict:
        if "verdict" not in case:
            verdict = await _reviewed(case, run, resume)
        elif case["reply"] is None and case.get("has_ticket", run.gate.store is not None):
            return await decide()  # It finds the ticket by its key, so that it can be claimed.
        else:
            verdict = Verdict(**case["verdict"])
            if verdict.action == "proceed" and case["reply"] is None:
                verdict = replace(verdict, is_edited=True)  # The history may have changed since.
        return replace(verdict, reply=None if case["reply"] is None else self.unpack(case["reply"]))


pausable = PausableGate()


async def _reviewed(case: dict[str, Any], run: GatedRun, resume: Resume) -> Verdict:
    verdicts: list[Verdict] = []

    async def ask() -> dict[str, Any]:
        verdict, review = await _ask(case, resume)
        verdicts.append(verdict)
        return review.to_dict()

    review = Review.from_dict(await _as_task(ask, run))
    if verdicts:
        return verdicts[0]
    return await resume(case, review if run.gate.store is None else None)


async def _ask(case: dict[str, Any], resume: Resume) -> tuple[Verdict, Review]:
    """Pause until the store has a review, or the graph is resumed with one that can be used."""
    stored = await resume(case, None)
    ticket = stored.ticket
    question = _question(ticket) if ticket else {}
    while True:
        # Asked even if the store has a review, so that no other pause gets this one's answer.
        try:
            answer = interrupt(question)
        except GraphInterrupt:
            if stored.action == "wait":
                raise
            return stored, (ticket and ticket.review) or Review.reject()
        try:
            review = answer if isinstance(answer, Review) else Review.from_dict(answer)
            verdict = await resume(case, review)
        except (ValueError, TypeError) as error:
            problem = f"resume with a Review or its dict, and an edit of the output's type: {error}"
            question = question | {"error": problem}
            continue
        if verdict.action != "wait" or verdict.ticket is None:
            return verdict, review
        stored, question = verdict, _question(verdict.ticket)  # It failed a binding criterion.


def _question(ticket: Ticket) -> dict[str, Any]:
    question: dict[str, Any] = {"ticket": ticket.id, "gate": ticket.gate, "reason": ticket.reason}
    result = ticket.attempt.result
    question["score"] = result.score
    if ticket.reopened:
        question["error"] = ticket.reopened
    if ticket.stage != "output":
        question |= {"stage": ticket.stage, "tool": ticket.tool}
    if ticket.stage == "tool_result":  # The question is streamed, and a reason may quote the text.
        return question
    criteria = {
        name: {"status": part.status, "value": part.value, "reason": part.reason}
        for name, part in result.criteria.items()
    }
    return question | {"output": ticket.output, "criteria": criteria, "context": ticket.context}


async def _as_task(work: Callable[[], Awaitable[Any]], run: GatedRun) -> Any:
    """Run `work` as a task, or give what that task returned before the graph was paused."""
    fresh: list[Any] = []

    async def awaited() -> Any:
        fresh.append(await work())
        return fresh[-1]

    as_task: Any = task(name="rubricgate")
    if run.sync:
        with tasks_on_their_own_threads():
            return as_task(lambda: run_sync(awaited()))().result()
    result = await as_task(awaited)()
    return fresh[-1] if fresh else result  # Under `astream_events`, LangGraph 1.2 gives `None`.


def _serialize(verdict: Verdict, pack: Callable[[Any], Any]) -> str:
    """A verdict and its reply. Compressed, so that the stream of task results shows no text."""
    if verdict.action == "wait":
        case = verdict.checkpoint()
    else:
        names = ("action", "value", "is_edited", "message")
        case = {"verdict": {name: to_plain(getattr(verdict, name)) for name in names}}
        case["has_ticket"] = verdict.ticket is not None
    case["reply"] = None if verdict.reply is None else pack(verdict.reply)
    kind, data = _SERDE.dumps_typed(case)
    return f"{kind}:{base64.b64encode(zlib.compress(data)).decode()}"


def _saved_reply(returned: Any) -> Any:
    """The reply in what a gate's task returned, or `None` if it is another task's value."""
    with suppress(ValueError, NotImplementedError, zlib.error):
        return _deserialize(returned)["reply"] if isinstance(returned, str) else None
    return None


def _deserialize(saved: str) -> dict[str, Any]:
    kind, data = saved.split(":")
    case: dict[str, Any] = _SERDE.loads_typed((kind, zlib.decompress(base64.b64decode(data))))
    return case
