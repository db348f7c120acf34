"""The model of a gated agent: it asks the real one, and gives the runner the reply that passed."""

import copy
import inspect
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

import agents
from agents import (
    ItemHelpers,
    Model,
    ModelBehaviorError,
    ModelResponse,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    OpenAIResponsesModel,
)
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from rubricgate import NotAccepted, RubricError, Usage
from rubricgate.integrations import kit

from . import _private_api
from ._messages import NOT_ITS_AGENT, AgentRun, current_run
from ._tools import calls_to_repeat, refuse_unreadable_calls

_POSITIONAL = [*inspect.signature(Model.get_response).parameters][1:]
_FINISH_REASONS = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "error"), "length"),
    "content_filter": "content_filter",
}


@dataclass
class ModelReply:
    output: list[Any] = field(default_factory=list)
    response: ModelResponse | None = None
    """What the model returned; `None` for a reply that a gate made."""
    events: list[Any] = field(default_factory=list)
    finish_reason: str | None = None
    id: str | None = None
    is_local: bool = False

    def watch(self, completion: Any) -> None:
        """Save the fields that the SDK drops from a chat completion, or from its chunks."""
        choices = getattr(completion, "choices", None)
        if choices and choices[0].finish_reason:
            self.finish_reason = _FINISH_REASONS.get(choices[0].finish_reason.split(":")[0], "stop")
        elif choices and hasattr(choices[0], "delta") and not self.finish_reason:
            self.finish_reason = "length"  # It stays if the stream ends before its last chunk.
        self.id = getattr(completion, "id", None) or self.id
        self.is_local |= bool(getattr(completion, "timings", None)) or (
            getattr(completion, "system_fingerprint", None) == "fp_ollama"
        )

    @property
    def messages(self) -> list[Any]:
        return [item for item in self.output if item.type == "message"]

    @property
    def is_refusal(self) -> bool:
        return any(map(ItemHelpers.extract_refusal, self.messages))

    @property
    def continues(self) -> bool:
        """Whether the runner will go on. A call that the provider ran has its output beside it."""
        calls = [item for item in self.output if getattr(item, "call_id", None)]
        done = {item.call_id for item in calls if item.type.endswith("_output")}
        kinds = {item.type for item in self.output} - {"reasoning", "compaction"}
        is_interim = _private_api.is_interim(self.events[-1] if self.events else self.response)
        return (
            (is_interim and not self.is_refusal)
            or any(item.call_id not in done for item in calls)
            or "mcp_approval_request" in kinds
            or (bool(kinds) and "message" not in kinds)
        )

    def with_messages(self, messages: list[Any]) -> "ModelReply":
        kept = [i for i in self.output if i.type != "message" or any(i is m for m in messages)]
        return replace(self, output=kept)

    def without_reasoning(self, *, keep_items: bool) -> "ModelReply":
        """Reasoning that followed feedback may quote the draft, and Claude's is signed over it.

        OpenAI refuses a history in which an item lacks its reasoning, so there only the text goes.
        """
        blank: dict[str, Any] = {"summary": [], "content": None}
        kept = [
            item.model_copy(update=blank) if item.type == "reasoning" else item
            for item in self.output
            if keep_items or item.type != "reasoning"
        ]
        return replace(self, output=kept)


class Request:
    """One request of the runner, which its gates may make of the model several times."""

    def __init__(self, model: Model, options: dict[str, Any], is_streamed: bool) -> None:
        self.model, self.options, self._is_streamed = model, options, is_streamed
        schema = options["output_schema"]
        self.schema = None if schema is None or schema.is_plain_text() else schema
        self.usage = agents.Usage()

    async def ask(self, items: list[Any]) -> ModelReply:
        reply = ModelReply()
        if self._is_streamed:
            reply.events = [event async for event in self.stream(items, reply)] + reply.events
        else:
            self._finish(reply, await self._watched(reply).get_response(**self._with(items)))
        return reply

    async def stream(self, items: list[Any], reply: ModelReply) -> AsyncGenerator[Any, None]:
        """Fill in `reply`, and yield every event but the last, which goes in `reply.events`."""
        done = []
        events: Any = self._watched(reply).stream_response(**self._with(items))
        async with aclosing(events):
            async for event in events:
                if event.type == "response.completed" or _private_api.is_interim(event):
                    reply.events.append(event)
                    continue
                if event.type == "response.output_item.done":
                    done.append(event.item)
                yield event
        if not reply.events:
            raise ModelBehaviorError("The model's stream ended before its response was complete.")
        whole = reply.events[-1].response
        self._finish(
            reply, ModelResponse(whole.output or done, _private_api.usage_of(whole), whole.id)
        )

    def conform(self, substitute: Any) -> Any:
        if self.schema is None:
            return kit.to_type(substitute, str)
        typed = kit.to_type(substitute, getattr(self.schema, "output_type", None))
        return self.schema.validate_json(self._as_text(typed))

    def substitute(self, value: Any) -> ModelReply:
        text = ResponseOutputText(type="output_text", text=self._as_text(value), annotations=[])
        message = ResponseOutputMessage(
            id=FAKE_RESPONSES_ID,
            type="message",
            role="assistant",
            status="completed",
            content=[text],
        )
        return ModelReply([message])

    def _as_text(self, value: Any) -> str:
        if self.schema is None:
            return str(value)
        data = to_jsonable_python(value, by_alias=True, round_trip=True)
        return _private_api.output_json(self.schema, data)

    def _with(self, items: list[Any]) -> dict[str, Any]:
        return self.options | {"input": items}

    def _watched(self, reply: ModelReply) -> Model:
        return _private_api.watching_completions(self.model, reply.watch)

    def _finish(self, reply: ModelReply, response: ModelResponse) -> None:
        reply.response, reply.output = response, list(response.output)
        reply.id = reply.id or response.response_id
        self.usage.add(response.usage)


class GatedModel(_private_api.ModelBase):
    """Every request of a gated agent passes through this."""

    def __init__(self, inner: "str | Model | None") -> None:
        self.inner: str | Model | None = inner.inner if isinstance(inner, GatedModel) else inner

    @property
    def model(self) -> Any:
        """The model's name, which the SDK and the gate's readers look for."""
        return getattr(self.inner, "model", None) if isinstance(self.inner, Model) else self.inner

    def resolved(self) -> Model:
        if isinstance(self.inner, Model):
            return self.inner
        run = current_run()
        if self.inner not in run.models:
            run.models[self.inner] = run.turn.config.model_provider.get_model(self.inner)
        return run.models[self.inner]

    async def end_run(self, error: BaseException | None) -> None:
        await current_run().gates.close(error)

    async def close(self) -> None:
        if isinstance(self.inner, Model):
            await self.inner.close()

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        if isinstance(request.error, NotAccepted):
            return ModelRetryAdvice(suggested=False, replay_safety="unsafe")
        return self.resolved().get_retry_advice(request)

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        run, request = self._begin(args, options, is_streamed=False)
        reply = await _reply_without_model(run, request) or await _answer(AgentStep(run, request))
        # A copy keeps the SDK's private fields, which `replace` would reset.
        response = copy.copy(reply.response) or ModelResponse([], agents.Usage(), None)
        response.output, response.usage = reply.output, request.usage
        return response

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        run, request = self._begin(args, options, is_streamed=True)
        reply, step = await _reply_without_model(run, request), AgentStep(run, request)
        if reply is None and not run.gates.enforcing("output"):
            step.streamed = ModelReply()
            async with aclosing(request.stream(run.items, step.streamed)) as events:
                async for event in events:
                    yield event
        for event in _events_for(reply or await _answer(step), request):
            yield event

    def _begin(
        self, args: Any, options: dict[str, Any], is_streamed: bool
    ) -> tuple[AgentRun, Request]:
        options |= zip(_POSITIONAL, args, strict=False)
        run, model = current_run(), self.resolved()
        if getattr(run.agent.model, "inner", None) is not self.inner:
            raise RubricError(NOT_ITS_AGENT)
        if run.failure is not None:
            raise run.failure  # Otherwise the SDK's own retries would add attempts.
        if not isinstance(self.inner, Model):
            options["model_settings"] = _private_api.with_defaults(
                run.agent, self.inner, model, options
            )
        run.instructions = options["system_instructions"]
        run.read(options["input"])
        _refuse_bypasses(run)
        run.gates.require_progress()
        return run, Request(model, options, is_streamed)


def _refuse_bypasses(run: AgentRun) -> None:
    turn, gates = run.turn, run.gates
    if turn.provider_keeps_history and any(gates.run_of(h).is_enforcing for h in gates.hooks):
        raise RubricError(
            "with conversation_id, previous_response_id or compaction by response id, the provider "
            "keeps the history, where a gate can neither read it nor remove a draft; pass session= "
            'instead, and give a session that compacts compaction_mode="input"'
        )
    if turn.has_error_handlers and gates.enforcing("output"):
        raise RubricError(
            "an answer from error_handlers= would bypass the output gate; catch MaxTurnsExceeded "
            "or ModelRefusalError around Runner.run instead, and give your answer there"
        )


async def _reply_without_model(run: AgentRun, request: Request) -> ModelReply | None:
    """An input gate's fallback, or calls that are made again so that the run can pause."""
    try:
        verdict = await run.gate_input(request.conform)
        reply = None if verdict.action == "proceed" else request.substitute(verdict.unwrap())
    except NotAccepted as error:
        run.failure = error
        raise
    nests = [each.nest_handoff_history for each in request.options["handoffs"]]
    is_nested = any(run.turn.config.nest_handoff_history if n is None else n for n in nests)
    if reply is None and is_nested and run.has_replaced_input:
        raise RubricError(
            "an input was edited or withheld, but nest_handoff_history would give the next agent "
            "what was typed; turn it off for an agent with an input gate"
        )
    if reply is None and (calls := await calls_to_repeat(run, request.options["tools"])):
        reply = ModelReply(calls)
    if reply is not None:
        run.annotate(reply.output)
    return reply


async def _answer(step: "AgentStep") -> ModelReply:
    run, request = step.run, step.request
    try:
        reply = await _as_delivered(await run.gates.answer(step), run, request)
    except BaseException as error:
        run.turn.context.usage.add(request.usage)
        run.failure = error if isinstance(error, NotAccepted) else None
        raise
    run.begin_step(reply.output)
    refuse_unreadable_calls(run, request.options["tools"], reply.output)
    return reply


async def _as_delivered(verdict: kit.Verdict, run: AgentRun, request: Request) -> ModelReply:
    value = verdict.unwrap()
    if verdict.action == "substitute":
        return request.substitute(value)
    reply: ModelReply = verdict.reply
    if verdict.action == "tool_turn":
        reply = reply if value else reply.with_messages([])
    elif len(reply.messages) > 1 and not reply.continues:
        # The last message is the answer. The others came between the provider's own tools.
        is_kept = await run.gates.text_beside_calls("\n".join(map(_text_of, reply.messages[:-1])))
        if not is_kept and run.gates.enforcing("output"):
            reply = reply.with_messages(reply.messages[-1:])
    if verdict.follows_feedback:
        return reply.without_reasoning(keep_items=isinstance(request.model, OpenAIResponsesModel))
    return reply


class AgentStep(kit.ModelStep):
    may_resume = True  # `ModelSettings.retry` catches a provider's error, and asks again.

    def __init__(self, run: AgentRun, request: Request) -> None:
        self.run, self.request = run, request
        self.schema = request.schema and _private_api.answer_type(request.schema)
        self.streamed: ModelReply | None = None
        """The reply, if no gate holds it and it has been streamed already."""

    async def ask(self, correction: kit.Correction | None) -> ModelReply:
        if self.streamed is not None:
            return self.streamed
        if correction is None:
            return await self.request.ask(list(self.run.items))
        if correction.reply:  # The model's own text, which may be malformed or wrapped by the SDK.
            correction = replace(correction, draft=_answer_text(correction.reply))
        items = correction.apply(self.run.items, lambda role, text: {"role": role, "content": text})
        return await self.request.ask(items)

    async def read(self, reply: ModelReply) -> Any:
        if reply.continues:
            return kit.TOOL_TURN
        text, schema = _answer_text(reply), self.request.schema
        if reply.finish_reason == "content_filter" and (reply.is_refusal or not text.strip()):
            raise kit.Unscorable("the provider's content filter left no text")
        try:
            return text if schema is None else schema.validate_json(text)
        except ModelBehaviorError:
            pass
        try:
            _private_api.raise_validation_error(schema, text)
        except ValidationError as error:
            raise kit.Malformed(kit.faults_in(error)) from None
        raise kit.Malformed("The reply is not JSON that fits the schema.")

    def messages(self, reply: ModelReply) -> list[Any]:
        return reply.output

    def conform(self, substitute: Any) -> Any:
        return self.request.conform(substitute)

    def finish_reason(self, reply: ModelReply) -> str | None:
        if reply.finish_reason in ("length", "content_filter"):
            return reply.finish_reason
        if reply.is_refusal:
            return "refusal"
        # Under the Responses API, the SDK raises for any other ending.
        is_known = reply.finish_reason or isinstance(self.request.model, OpenAIResponsesModel)
        return "stop" if is_known else None

    def usage(self, reply: ModelReply) -> Usage | None:
        if reply.response is None or not (used := reply.response.usage).total_tokens:
            return None
        name, cached = getattr(self.request.model, "model", None), used.input_tokens_details
        return Usage(
            used.input_tokens,
            used.output_tokens,
            name if isinstance(name, str) else None,
            cache_read_tokens=cached.cached_tokens or 0,
            cache_write_tokens=getattr(cached, "cache_write_tokens", None) or 0,
            local=reply.is_local,
        )

    def response_id(self, reply: ModelReply) -> str | None:
        return None if reply.id == FAKE_RESPONSES_ID else reply.id


def _answer_text(reply: ModelReply) -> str:
    return _text_of(reply.messages[-1]) if reply.messages else ""


def _text_of(message: Any) -> str:
    return "".join(getattr(p, "text", None) or getattr(p, "refusal", "") for p in message.content)


def _events_for(reply: ModelReply, request: Request) -> Iterator[Any]:
    """The model's own events if its reply is unchanged, or else new ones for what is left."""
    # The model's last event is kept, since it tells the runner whether to go on.
    last = reply.events[-1] if reply.events else _empty_completion(request.model)
    whole = last.response.model_copy(
        update={"output": reply.output, "usage": _private_api.streamed_usage(request.usage)}
    )
    if reply.response is not None and reply.output == reply.response.output:
        yield from reply.events[:-1]
        yield last.model_copy(update={"response": whole})
        return
    for number, (kind, name, fields) in enumerate(_parts(whole)):
        yield kind(type=f"response.{name}", sequence_number=number, **fields)
    yield last.model_copy(update={"response": whole, "sequence_number": number + 1})


def _empty_completion(model: Model) -> responses.ResponseCompletedEvent:
    empty = responses.Response(
        id=FAKE_RESPONSES_ID,
        object="response",
        created_at=time.time(),
        model=str(getattr(model, "model", "")),
        status="completed",
        output=[],
        tools=[],
        tool_choice="auto",
        parallel_tool_calls=False,
    )
    return responses.ResponseCompletedEvent(
        type="response.completed", response=empty, sequence_number=0
    )


def _parts(whole: responses.Response) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    begun = whole.model_copy(update={"output": [], "usage": None, "status": "in_progress"})
    yield responses.ResponseCreatedEvent, "created", {"response": begun}
    for index, item in enumerate(whole.output):
        at = {"output_index": index}
        empty = item.model_copy(update={"content": []}) if item.type == "message" else item
        yield responses.ResponseOutputItemAddedEvent, "output_item.added", at | {"item": empty}
        for number, part in enumerate(item.content if item.type == "message" else ()):
            within = at | {"item_id": item.id, "content_index": number}
            if part.type == "output_text":
                blank = {"part": part.model_copy(update={"text": ""})}
                yield responses.ResponseContentPartAddedEvent, "content_part.added", within | blank
                delta = {"delta": part.text, "logprobs": []}
                yield responses.ResponseTextDeltaEvent, "output_text.delta", within | delta
            yield (
                responses.ResponseContentPartDoneEvent,
                "content_part.done",
                within | {"part": part},
            )
        yield responses.ResponseOutputItemDoneEvent, "output_item.done", at | {"item": item}
