"""The `output` stage: asking the model, and reading or replacing its reply."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import agents
from agents import ItemHelpers, Model, ModelBehaviorError, ModelResponse
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from rubricgate import Usage
from rubricgate.integrations import kit

from . import _internals
from ._history import before_turns, standard_context
from ._run import Run


@dataclass
class Reply:
    output: list[Any] = field(default_factory=list)
    response: ModelResponse | None = None
    """What the model returned; `None` for a reply that a gate made."""
    events: list[Any] = field(default_factory=list)
    finish_reason: str | None = None

    @property
    def messages(self) -> list[Any]:
        return [item for item in self.output if item.type == "message"]

    @property
    def calls_tools(self) -> bool:
        """Whether the runner will go on. A call that the provider ran has its output beside it."""
        calls = [item for item in self.output if getattr(item, "call_id", None)]
        done = {item.call_id for item in calls if item.type.endswith("_output")}
        kinds = {item.type for item in self.output} - {"reasoning", "compaction"}
        return (
            any(item.call_id not in done for item in calls)
            or "mcp_approval_request" in kinds
            or (bool(kinds) and "message" not in kinds)
        )

    def keeping(self, messages: list[Any]) -> "Reply":
        kept = [i for i in self.output if i.type != "message" or any(i is m for m in messages)]
        return replace(self, output=kept)


class Request:
    """One request of the runner, which its gates may make of the model several times."""

    def __init__(self, model: Model, options: dict[str, Any], is_streamed: bool) -> None:
        self.model, self.options, self._is_streamed = model, options, is_streamed
        schema = options["output_schema"]
        self.schema = None if schema is None or schema.is_plain_text() else schema
        self.usage = agents.Usage()

    async def ask(self, items: list[Any]) -> Reply:
        reply = Reply()
        if self._is_streamed:
            reply.events = [event async for event in self.stream(items, reply)] + reply.events
        else:
            self._finish(reply, await self._noting(reply).get_response(**self._with(items)))
        return reply

    async def stream(self, items: list[Any], reply: Reply) -> AsyncGenerator[Any, None]:
        """Fill in `reply`, and yield every event but the last, which goes in `reply.events`."""
        done = []
        events: Any = self._noting(reply).stream_response(**self._with(items))
        async with aclosing(events):
            async for event in events:
                if event.type == "response.completed":
                    reply.events.append(event)
                    continue
                if event.type == "response.output_item.done":
                    done.append(event.item)
                yield event
        if not reply.events:
            raise ModelBehaviorError("The model's stream ended before its response was complete.")
        whole = reply.events[-1].response
        self._finish(reply, ModelResponse(whole.output or done, _internals.usage_of(whole), None))

    def conform(self, substitute: Any) -> Any:
        if self.schema is None:
            return kit.to_type(substitute, str)
        fitted = kit.to_type(substitute, getattr(self.schema, "output_type", None))
        return self.schema.validate_json(self._written(fitted))

    def substitute(self, value: Any) -> Reply:
        text = ResponseOutputText(type="output_text", text=self._written(value), annotations=[])
        message = ResponseOutputMessage(
            id=FAKE_RESPONSES_ID,
            type="message",
            role="assistant",
            status="completed",
            content=[text],
        )
        return Reply([message])

    def _written(self, value: Any) -> str:
        if self.schema is None:
            return str(value)
        data = to_jsonable_python(value, by_alias=True, round_trip=True)
        return _internals.output_json(self.schema, data)

    def _with(self, items: list[Any]) -> dict[str, Any]:
        return self.options | {"input": items}

    def _noting(self, reply: Reply) -> Model:
        return _internals.noting_finish_reason(self.model, partial(setattr, reply, "finish_reason"))

    def _finish(self, reply: Reply, response: ModelResponse) -> None:
        reply.response, reply.output = response, list(response.output)
        self.usage.add(response.usage)


Ask = Callable[[list[Any]], Awaitable[Reply]]


async def gate_answer(
    gate: kit.GatedRun, run: Run, request: Request, ask: Ask, items: list[Any]
) -> Reply:
    verdict = await gate.answer(_Step(run, request, ask, items))
    answer = verdict.unwrap()
    if verdict.action == "substitute":
        return request.substitute(answer)
    reply: Reply = verdict.reply
    if not gate.is_enforcing:
        return reply
    # The runner takes the last message as the answer, and nothing has scored the others.
    return reply.keeping([] if verdict.action == "tool_turn" else reply.messages[-1:])


class _Step(kit.ModelStep):
    may_resume = True  # `ModelSettings.retry` catches a provider's error, and asks again.

    def __init__(self, run: Run, request: Request, ask: Ask, items: list[Any]) -> None:
        self._run, self._request, self._ask, self._items = run, request, ask, items

    async def ask(self, correction: kit.Correction | None) -> Reply:
        items = list(self._items)
        if correction is not None and correction.feedback is not None:
            draft = _text_in(correction.reply) if correction.reply else correction.draft
            said = [{"role": "assistant", "content": draft}] if draft else []
            at = before_turns(items, correction.tool_turns)
            items[at:at] = [*said, {"role": "user", "content": correction.feedback}]
        return await self._ask(items)

    async def read(self, reply: Reply) -> Any:
        if reply.calls_tools:
            return kit.TOOL_TURN
        if reply.finish_reason == "content_filter":
            raise kit.Unscorable("the provider filtered the reply")
        text, schema = _text_in(reply), self._request.schema
        try:
            return text if schema is None else schema.validate_json(text)
        except ModelBehaviorError:
            pass
        try:
            _internals.explain_misfit(schema, text)
        except ValidationError as error:
            raise kit.Malformed(describe(error)) from None
        raise kit.Malformed("The reply is not JSON that fits the schema.")

    def context(self, reply: Reply | None) -> dict[str, Any]:
        hosted = [kit.to_plain(i) for i in reply.keeping([]).output] if reply else []
        return standard_context([*self._run.items, *hosted], self._run.turn.context.context)

    def conform(self, substitute: Any) -> Any:
        return self._request.conform(substitute)

    def finish_reason(self, reply: Reply) -> str | None:
        if reply.finish_reason in ("length", "content_filter"):
            return reply.finish_reason
        if any(map(ItemHelpers.extract_refusal, reply.messages)):
            return "refusal"
        is_known = reply.finish_reason or isinstance(
            self._request.model, agents.OpenAIResponsesModel
        )
        return "stop" if is_known else None

    def usage(self, reply: Reply) -> Usage | None:
        if reply.response is None or not (used := reply.response.usage).total_tokens:
            return None
        name = getattr(self._request.model, "model", None)
        return Usage(used.input_tokens, used.output_tokens, name if isinstance(name, str) else None)


def describe(error: ValidationError) -> str:
    """What does not fit, without the values."""
    faults = (f"{'.'.join(map(str, e['loc'])) or 'the JSON'}: {e['msg']}" for e in error.errors())
    return "; ".join(faults)


def _text_in(reply: Reply) -> str:
    parts = reply.messages[-1].content if reply.messages else ()
    return "".join(getattr(part, "text", None) or getattr(part, "refusal", "") for part in parts)
