"""The output stage: a model that asks the real one until the gates have decided."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile
from typing import Any, get_origin

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import BaseModel, InstanceOf, ValidationError
from pydantic_core import to_json

from rubricgate import RubricError, reply_text
from rubricgate.integrations import kit

from ._messages import documents_in, parts_of, text_content, text_of
from ._private_api import keeps_history, without_code_fence

SET_RESPONSE = "set_model_response"


class OutputType:
    """The agent's `output_schema`. One given as a dict or a `Schema` gives plain JSON data."""

    def __init__(self, ctx: InvocationContext) -> None:
        schema = getattr(ctx.agent, "output_schema", None)
        self.key, self.is_text = getattr(ctx.agent, "output_key", None), not schema
        self.kind = (
            str if self.is_text else None if isinstance(schema, dict | BaseModel) else schema
        )

    def conform(self, value: Any) -> Any:
        return kit.to_type(value, self.kind)

    def as_text(self, value: Any) -> str:
        return str(value) if self.is_text else to_json(value, by_alias=True).decode()

    def put(self, value: Any, event: Event) -> Event:
        """Make `value` the answer that an event gives."""
        event.content = text_content("assistant", self.as_text(value))
        if self.key:
            event.actions.state_delta[self.key] = kit.to_plain(value)
        return event

    def parse(self, reply: LlmResponse) -> Any:
        text, calls = text_of(reply), reply.get_function_calls()
        if self.is_text:  # It includes the output of any code that the provider ran.
            return str(reply_text(LlmResponse(content=reply.content)))
        try:
            if not calls:
                return self.conform(json.loads(without_code_fence(text)))
            args = calls[0].args or {}
            if get_origin(self.kind) is None and hasattr(self.kind, "model_fields"):
                return self.conform(args)
            return self.conform(args.get("items", args.get("response", args)))
        except ValueError as error:
            faults = (
                kit.faults_in(error) if isinstance(error, ValidationError) else "it is not JSON"
            )
            raise kit.Malformed(f"The answer does not fit its schema: {faults}") from None


class GatedModel(BaseLlm):
    """Wraps an agent's model for one request.

    Attributes:
        on_request: Called with the request before it is sent. It may raise.
        on_accept: Called with the text that the gates have passed.
    """

    inner: BaseLlm
    gates: InstanceOf[kit.AgentGates]
    ctx: InstanceOf[InvocationContext]
    on_request: Callable[[LlmRequest], None]
    on_accept: Callable[[str], None]

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        self.on_request(llm_request)
        step = AgentStep(self, llm_request, stream)
        if not self.gates.enforcing("output"):
            step.received = []
            async with aclosing(self.inner.generate_content_async(llm_request, stream)) as chunks:
                async for chunk in chunks:
                    step.received.append(chunk)
                    if chunk.partial:
                        yield chunk
            await self.gates.answer(step)
            for chunk in step.received:
                if not chunk.partial:
                    yield chunk
            return
        if llm_request.previous_interaction_id or keeps_history(self.inner):
            raise RubricError(
                "the provider keeps this conversation, and would keep rejected drafts in it; "
                "leave out use_interactions_api, previous_interaction_id and conversation, so "
                "that the ADK session keeps the history"
            )
        reply = step.deliverable(await self.gates.answer(step))
        self.on_accept(text := text_of(reply))
        if stream and text:
            yield LlmResponse(content=text_content("assistant", text), partial=True)
        yield reply


class AgentStep(kit.ModelStep):
    def __init__(self, model: GatedModel, request: LlmRequest, stream: bool) -> None:
        self._model, self._request, self._stream = model, request, stream
        self._output = OutputType(model.ctx)
        self.schema = self._output.kind
        self._tokens: dict[str, int] = {}
        self._has_asked = False
        self.received: list[LlmResponse] | None = None
        """The reply's chunks, if no gate holds it and it has been streamed already."""

    async def ask(self, correction: kit.Correction | None) -> LlmResponse:
        chunks = await self._send(correction) if self.received is None else self.received
        reply = _joined(chunks)
        if not reply.finish_reason and _ended_early(chunks, self._model.inner):
            reply.finish_reason = types.FinishReason.MAX_TOKENS
        for name, count in reply.usage_metadata or ():
            if isinstance(count, int):
                self._tokens[name] = self._tokens.get(name, 0) + count
        return reply

    async def _send(self, correction: kit.Correction | None) -> list[LlmResponse]:
        if self._has_asked:
            self._model.ctx.increment_llm_call_count()
        self._has_asked = True
        contents = list(self._request.contents)
        if correction is not None:
            contents = _with_feedback(contents, correction)
        # A model may change the request that it is given.
        copies = {"contents": contents, "config": self._request.config.model_copy()}
        request = self._request.model_copy(update=copies)
        stream = self._model.inner.generate_content_async(request, self._stream)
        async with aclosing(stream):
            return [chunk async for chunk in stream]

    async def read(self, reply: LlmResponse) -> Any:
        if any(map(self._is_tool_call, reply.get_function_calls())):
            return kit.TOOL_TURN
        kit.answer_in(reply)  # It raises for a reply that failed, or that a filter emptied.
        return self._output.parse(reply)

    def _is_tool_call(self, call: types.FunctionCall) -> bool:
        return self._output.is_text or call.name != SET_RESPONSE

    def messages(self, reply: LlmResponse) -> list[Any]:
        return [*documents_in(reply), types.Content(role="model", parts=parts_of(reply))]

    def conform(self, substitute: Any) -> Any:
        return self._output.conform(substitute)

    def deliverable(self, verdict: kit.Verdict) -> LlmResponse:
        """The reply to give to ADK, with the token counts of all attempts."""
        value, reply = verdict.unwrap(), verdict.reply
        if verdict.action == "tool_turn":
            parts = parts_of(reply) if value else without_text(reply)
            kept = [p for p in parts if not p.function_call or self._is_tool_call(p.function_call)]
            quoting = {} if value else dict.fromkeys(("grounding_metadata", "logprobs_result"))
            content = types.Content(role="model", parts=kept)
            reply = reply.model_copy(update={"content": content, **quoting})
        elif verdict.action == "substitute" or reply.get_function_calls():
            # An answer given by a call goes out as text, so nothing beside it goes out unscored.
            value = value if verdict.action == "substitute" else self._output.parse(reply)
            content = text_content("assistant", self._output.as_text(value))
            reply = LlmResponse(content=content, finish_reason=types.FinishReason.STOP)
        assert isinstance(reply, LlmResponse)
        if verdict.follows_feedback:
            # Thoughts that follow feedback may quote the draft, and Claude's are signed over it.
            parts = [part for part in parts_of(reply) if not part.thought]
            reply = reply.model_copy(update={"content": types.Content(role="model", parts=parts)})
        if not self._tokens:
            return reply
        usage = reply.usage_metadata or types.GenerateContentResponseUsageMetadata()
        return reply.model_copy(update={"usage_metadata": usage.model_copy(update=self._tokens)})


def without_text(reply: LlmResponse) -> list[types.Part]:
    return [part for part in parts_of(reply) if part.thought or not part.text]


def _with_feedback(contents: list[types.Content], correction: kit.Correction) -> list[Any]:
    """After a transfer, ADK rewords the earlier agent's tool turns, so those are not counted."""
    latest = takewhile(lambda each: each.role != "user" or _has_results(each), reversed(contents))
    tool_turns = min(correction.tool_turns, sum(each.role == "model" for each in latest))
    return replace(correction, tool_turns=tool_turns).apply(contents, text_content)


def _has_results(content: types.Content) -> bool:
    return any(part.function_response for part in content.parts or ())


async def gate_added_text(ctx: InvocationContext, event: Event, gates: kit.AgentGates) -> None:
    """Gate text that a callback or a planner wrote in the model's place, with no retry."""
    if event.partial or event.get_function_calls():
        if event.partial or not await gates.text_beside_calls(text_of(event)):
            event.content = types.Content(role="model", parts=without_text(event))
        return
    output = OutputType(ctx)
    try:
        value = output.parse(event)
    except kit.Malformed as error:
        value = kit.Unscorable(str(error))
    verdict = await gates.final_answer(value, output.conform)
    if verdict.action != "proceed":
        output.put(verdict.unwrap(), event)


def _ended_early(chunks: list[LlmResponse], model: BaseLlm) -> bool:
    """Whether a reply with no finish reason was cut off. ADK's own models always give one."""
    gives_reason = type(model).__module__.startswith("google.adk.") and not hasattr(model, "models")
    partial = [bool(chunk.partial) for chunk in chunks]
    return any(partial) and (gives_reason or all(partial)) and not chunks[-1].error_code


def _joined(chunks: list[LlmResponse]) -> LlmResponse:
    """One reply from a stream, which may end with its text and its calls apart."""
    finals = [chunk for chunk in chunks if not chunk.partial] or chunks
    fields = {name: value for chunk in finals for name, value in chunk if value is not None}
    if parts := [part for chunk in finals for part in parts_of(chunk)]:
        fields["content"] = types.Content(role="model", parts=parts)
    return LlmResponse(**{**fields, "partial": False})
