"""The output stage: a model that asks the real one until the gate has ruled."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, get_origin

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import BaseModel, InstanceOf, ValidationError
from pydantic_core import to_json

from rubricgate import RubricError, Usage
from rubricgate.integrations import kit
from rubricgate.integrations.adk._history import SET_RESPONSE, parts_of, standard_context, text_of
from rubricgate.integrations.adk._internals import keeps_history, without_code_fence

_ENDINGS = {"STOP": "stop", "MAX_TOKENS": "length"} | dict.fromkeys(
    ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), "content_filter"
)


def said(text: str, role: str = "model") -> types.Content:
    return types.Content(role=role, parts=[types.Part(text=text)])


def faults_in(error: ValidationError) -> str:
    """What is wrong, without the values, which are the model's own unscored words."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())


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
        event.content = said(self.as_text(value))
        if self.key:
            event.actions.state_delta[self.key] = kit.to_plain(value)
        return event

    def parse(self, reply: LlmResponse) -> Any:
        text, calls = text_of(reply), reply.get_function_calls()
        if self.is_text:
            return text
        try:
            if not calls:
                return self.conform(json.loads(without_code_fence(text)))
            args = calls[0].args or {}
            if get_origin(self.kind) is None and hasattr(self.kind, "model_fields"):
                return self.conform(args)
            return self.conform(args.get("items", args.get("response", args)))
        except ValueError as error:
            faults = faults_in(error) if isinstance(error, ValidationError) else "it is not JSON"
            raise kit.Malformed(f"The answer does not fit its schema: {faults}") from None


class GatedModel(BaseLlm):
    """Serves one request. `turns` counts the agent's earlier requests in this run."""

    inner: BaseLlm
    run: InstanceOf[kit.GatedRun]
    ctx: InstanceOf[InvocationContext]
    turns: int
    release: Callable[[str], None]

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        step = _Step(self, llm_request, stream)
        if not self.run.is_enforcing:
            step.received = []
            async with aclosing(self.inner.generate_content_async(llm_request, stream)) as chunks:
                async for chunk in chunks:
                    step.received.append(chunk)
                    if chunk.partial:
                        yield chunk
            await self.run.answer(step)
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
        reply = step.deliverable(await self.run.answer(step))
        self.release(text := text_of(reply))
        if stream and text:
            yield LlmResponse(content=said(text), partial=True)
        yield reply


class _Step(kit.ModelStep):
    def __init__(self, model: GatedModel, request: LlmRequest, stream: bool) -> None:
        self._model, self._request, self._stream = model, request, stream
        self._output = OutputType(model.ctx)
        self._tokens: dict[str, int] = {}
        self._has_asked = False
        self.received: list[LlmResponse] | None = None

    async def ask(self, correction: kit.Correction | None) -> LlmResponse:
        chunks = self.received
        if chunks is None:
            if self._has_asked:
                self._model.ctx.increment_llm_call_count()
            self._has_asked = True
            # A model may change the request that it is given.
            own = {
                "contents": self._contents(correction),
                "config": self._request.config.model_copy(),
            }
            request = self._request.model_copy(update=own)
            stream = self._model.inner.generate_content_async(request, self._stream)
            async with aclosing(stream):
                chunks = [chunk async for chunk in stream]
        reply = _whole(chunks)
        for name, count in reply.usage_metadata or ():
            if isinstance(count, int):
                self._tokens[name] = self._tokens.get(name, 0) + count
        return reply

    def _contents(self, correction: kit.Correction | None) -> list[types.Content]:
        contents = list(self._request.contents)
        if correction and correction.feedback:
            turns = [
                i for i, c in enumerate(contents) if any(p.function_call for p in c.parts or ())
            ]
            since = min(correction.tool_turns, self._model.turns, len(turns))
            at = turns[-since] if since else len(contents)
            draft = [said(correction.draft)] if correction.draft else []
            contents[at:at] = [*draft, said(correction.feedback, "user")]
        return contents

    async def read(self, reply: LlmResponse) -> Any:
        calls = reply.get_function_calls()
        if any(map(self._is_tool_call, calls)):
            return kit.TOOL_TURN
        if reply.error_code and self.finish_reason(reply) != "length":
            raise kit.Unscorable(f"the model's reply ended with {reply.error_code}")
        return self._output.parse(reply)

    def _is_tool_call(self, call: types.FunctionCall) -> bool:
        return self._output.is_text or call.name != SET_RESPONSE

    def context(self, reply: LlmResponse | None) -> dict[str, Any]:
        return standard_context(self._model.ctx, reply)

    def conform(self, substitute: Any) -> Any:
        return self._output.conform(substitute)

    def finish_reason(self, reply: LlmResponse) -> str | None:
        return _ENDINGS.get(reply.finish_reason.name) if reply.finish_reason else None

    def usage(self, reply: LlmResponse) -> Usage | None:
        if (used := reply.usage_metadata) is None:
            return None
        sent = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
        made = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
        # Through LiteLLM, reasoning is among the candidates' tokens too; the total has it once.
        made = used.total_token_count - sent if used.total_token_count else made
        return Usage(sent, made, reply.model_version)

    def deliverable(self, verdict: kit.Verdict) -> LlmResponse:
        """What ADK may see, with the tokens of every attempt."""
        value, reply = verdict.unwrap(), verdict.reply
        if verdict.action == "tool_turn":
            kept = [
                part
                for part in parts_of(reply)
                if (
                    self._is_tool_call(c)
                    if (c := part.function_call)
                    else part.thought or not part.text
                )
            ]
            quoting = dict.fromkeys(("grounding_metadata", "logprobs_result"))
            content = types.Content(role="model", parts=kept)
            reply = reply.model_copy(update={"content": content, **quoting})
        elif verdict.action == "substitute" or reply.get_function_calls():
            # An answer given by a call goes out as text, so nothing beside it goes out unscored.
            value = value if reply is None else self._output.parse(reply)
            content = said(self._output.as_text(value))
            reply = LlmResponse(content=content, finish_reason=types.FinishReason.STOP)
        assert isinstance(reply, LlmResponse)
        if not self._tokens:
            return reply
        usage = reply.usage_metadata or types.GenerateContentResponseUsageMetadata()
        return reply.model_copy(update={"usage_metadata": usage.model_copy(update=self._tokens)})


async def rule_on_added_text(
    ctx: InvocationContext, event: Event, runs: list[kit.GatedRun]
) -> None:
    """Gate what a callback or a planner said in the model's place. It cannot be asked again."""
    if event.partial or event.get_function_calls():
        kept = [part for part in parts_of(event) if part.thought or not part.text]
        event.content = types.Content(role="model", parts=kept)
        return
    output = OutputType(ctx)
    for run in runs:
        try:
            value = output.parse(event)
        except kit.Malformed as error:
            value = kit.Unscorable(str(error))
        verdict = await run.rule(value, partial(standard_context, ctx), conform=output.conform)
        if verdict.action != "proceed" or verdict.is_edited:
            output.put(verdict.unwrap(), event)


def _whole(chunks: list[LlmResponse]) -> LlmResponse:
    """One reply from a stream, which may end with its text and its calls apart."""
    finals = [chunk for chunk in chunks if not chunk.partial] or chunks
    fields = {name: value for chunk in finals for name, value in chunk if value is not None}
    if parts := [part for chunk in finals for part in parts_of(chunk)]:
        fields["content"] = types.Content(role="model", parts=parts)
    return LlmResponse(**{**fields, "partial": False})
