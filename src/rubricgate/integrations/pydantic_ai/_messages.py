"""One run's conversation, its input gates, and the rebuilding of the model's responses."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult, BinaryContent, RunContext
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.messages import (
    FilePart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    SpeechPart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters

from rubricgate import RubricError
from rubricgate.integrations import kit

from ._private_api import AlwaysLoaded, set_prompt

Parts = Sequence[ModelResponsePart]
T = TypeVar("T")

_SHOWN_TO_USERS = (TextPart, SpeechPart, FilePart)
# A key in a request's metadata: the timestamps of its prompts that the input gates have passed.
_CLEARED = "rubricgate_input"
# A word that instructions are unlikely to share with a prompt by chance: a number or an address.
_DISTINCTIVE = re.compile(r"(?<!\S)(?=\S*[\d@])\S{3,}\w")
_STARTING: ContextVar["AgentRun | None"] = ContextVar("rubricgate_starting_run", default=None)


class AgentRun:
    """What the gates of one run of an agent share.

    Attributes:
        ctx: The context that pydantic-ai last gave one of our hooks.
        stages: The hooks of each gate, outermost first.
        executed: The ids of the tool calls that have reached our hooks.
        notes: By the `id` of a tool call, what to tell the model of its edited arguments.
    """

    def __init__(self, ctx: RunContext[Any]) -> None:
        self.ctx, self.has_begun = ctx, False
        self.stages: list[StageHooks] = []
        self.executed: set[str] = set()
        self.notes: dict[int, str] = {}
        self._prompt, self._instructions = ctx.prompt, ""
        self._attachments: list[UserPromptPart] = []
        # Prompts are known by their timestamps, since a history processor may rewrite them.
        self._inputs: set[datetime] = set()
        self._cleared: set[datetime] | None = None
        self._edits: list[tuple[UserPromptPart, str]] = []
        tag = ctx.conversation_id
        self.gates = kit.AgentGates([], self._history, keys=self._keys, conversation=tag)

    def _history(self) -> Iterator[ModelMessage]:
        """The messages, with a user's prompt apart from the tool results that it was sent with."""
        for message in self.ctx.messages:
            if len(message.parts) > 1 and (prompts := self._inputs_beside_results(message)):
                assert isinstance(message, ModelRequest)
                yield replace(message, parts=[p for p in message.parts if p not in prompts])
                yield ModelRequest(prompts)
            else:
                yield message

    def _inputs_beside_results(self, message: ModelMessage) -> list[UserPromptPart]:
        """Any other prompt beside a tool's result is that tool's attachment."""
        if not parts_in([message], ToolReturnPart):
            return []
        cleared = (message.metadata or {}).get(_CLEARED, ())
        return [
            part
            for part in parts_in([message], UserPromptPart)
            if part.timestamp in self._inputs
            or part.timestamp.timestamp() in cleared
            or (message.run_id == self.ctx.run_id and part.content == self._prompt)
        ]

    def _keys(self) -> dict[str, Any]:
        keys = {"deps": self.ctx.deps, "instructions": self._instructions}
        if self._prompt is not None:  # A history processor may have rewritten the message.
            [message] = kit.read_messages([{"role": "user", "content": self._prompt}])
            keys["prompt"] = message.text
        return keys

    def begin_request(self, ctx: RunContext[Any], request: ModelRequestContext) -> None:
        """Note the tools' attachments now: what a tool enqueued joins them later, and is input."""
        self._edits = []
        parts = request.model_request_parameters.instruction_parts or ()
        self._instructions = "\n\n".join(part.content for part in parts)
        own = [each for each in unanswered(ctx) if each.run_id == ctx.run_id]
        prompts = parts_in(
            [each for each in own if parts_in([each], ToolReturnPart)], UserPromptPart
        )
        self._attachments = [prompt for prompt in prompts if prompt.content != ctx.prompt]

    async def gate_input(
        self,
        ctx: RunContext[Any],
        request: ModelRequestContext,
        conform: Callable[[Any], Awaitable[Any]],
    ) -> bool:
        """Ask the input gates, and apply their edits. `False` if a fallback is the answer."""
        for prompt, text in self._edits:  # A request that is tried again starts without them.
            _replace_prompt(prompt, text, ctx, request)
        self.ctx, latest, cleared = ctx, unanswered(ctx), self._cleared
        new = {p.timestamp for p in parts_in(latest, UserPromptPart) if p not in self._attachments}
        if cleared is not None and new <= cleared:
            return True
        self._inputs |= new
        earlier = ctx.messages[: len(ctx.messages) - len(latest)]
        marked = {time for m in earlier if m.metadata for time in m.metadata.get(_CLEARED, ())}

        def is_cleared(message: kit.Message) -> bool:
            time = message.origin.timestamp
            return time.timestamp() in marked if cleared is None else time not in new - cleared

        try:
            verdict = await self.gates.input(conform=conform, is_cleared=is_cleared)
        finally:
            edits = [(m, text) for m, text in self.gates.replacements() if not is_cleared(m)]
            for message, text in edits:
                _replace_prompt(message.origin, text, ctx, request)
                self._edits.append((message.origin, text))
        verdict.unwrap()
        if verdict.action == "substitute":
            return False
        for message, text in edits:
            if message.origin.content == ctx.prompt:
                _refuse_copies(message.text, text, ctx, request)
                self._prompt = _edited_content(message.origin, text)
                set_prompt(ctx, self._prompt)
        self._cleared = new | (cleared or set())
        # A later turn may run in another process, which must not undo a person's approval.
        for each in unanswered(ctx) if self.gates.enforcing("input") else ():
            times = [prompt.timestamp for prompt in parts_in([each], UserPromptPart)]
            if marks := [time.timestamp() for time in times if time in self._cleared]:
                each.metadata = {**(each.metadata or {}), _CLEARED: marks}
        return True


class StageHooks(AlwaysLoaded):
    """One gate's hooks in one run. The first of a stage asks all the gates of that stage."""

    run: AgentRun

    def __init__(self, hook: kit.GateHook, id: str | None) -> None:
        self.id, self.hook = id, hook

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        run = _STARTING.get()
        # A run that has begun is another agent's, whose tool is running this one.
        if run is None or run.has_begun or run.ctx.run_id != ctx.run_id:
            run = AgentRun(ctx)
        self.run = run
        run.stages.append(self)
        run.gates.add(self.hook)
        token, error = _STARTING.set(run), None
        try:
            with run.gates.run_of(self.hook).collecting_context():
                return await self._finish(await handler(), ctx)
        except BaseException as raised:
            error = raised
            raise
        finally:
            _STARTING.reset(token)
            if run.stages[0] is self:
                await run.gates.close(error)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.run.has_begun = True

    async def _finish(
        self, result: AgentRunResult[Any], ctx: RunContext[Any]
    ) -> AgentRunResult[Any]:
        return result

    def gates(self, ctx: RunContext[Any]) -> kit.AgentGates:
        """The run's gates, reading the conversation from `ctx`."""
        self.run.ctx = ctx
        return self.run.gates

    @property
    def is_enforcing(self) -> bool:
        return self.run.gates.run_of(self.hook).is_enforcing

    @property
    def is_first(self) -> bool:
        return next(each for each in self.run.stages if type(each) is type(self)) is self


def parts_in(messages: Sequence[ModelMessage], kind: type[T]) -> list[T]:
    return [part for message in messages for part in message.parts if isinstance(part, kind)]


def unanswered(ctx: RunContext[Any]) -> list[ModelMessage]:
    """The requests since the model last spoke. A UI sends the user's text as history."""
    return [*takewhile(lambda each: isinstance(each, ModelRequest), reversed(ctx.messages))][::-1]


def _edited_content(prompt: UserPromptPart, text: str) -> Any:
    """The new text, and the files that no gate could read."""
    if isinstance(prompt.content, str) or text == kit.WITHHELD:
        return text
    files = [item for item in prompt.content if not _is_text(item)]
    return [text, *files] if files else text


def _is_text(item: Any) -> bool:
    if isinstance(item, BinaryContent):
        return bool(kit.read_messages([("user", [item])])[0].documents)
    return isinstance(item, str | TextContent)


def _replace_prompt(
    prompt: UserPromptPart, text: str, ctx: RunContext[Any], request: ModelRequestContext
) -> None:
    def replaced(message: ModelMessage) -> ModelMessage:
        if not isinstance(message, ModelRequest) or prompt not in message.parts:
            return message
        new = replace(prompt, content=_edited_content(prompt, text))
        return replace(message, parts=[new if part == prompt else part for part in message.parts])

    request.messages = list(map(replaced, request.messages))
    ctx.messages[:] = map(replaced, ctx.messages)


def _refuse_copies(
    typed: str, edit: str, ctx: RunContext[Any], request: ModelRequestContext
) -> None:
    """Refuse instructions that copy removed text. They are built before the gate decides."""
    parts = request.model_request_parameters.instruction_parts or ()
    made = [part.content for part in parts if part.dynamic]
    made += [part.content for part in parts_in(unanswered(ctx), SystemPromptPart)]
    removed = [each for each in (typed, *_DISTINCTIVE.findall(typed)) if each not in edit]
    if any(each.casefold() in text.casefold() for each in removed for text in made):
        raise RubricError(
            "the agent's instructions hold text that the input gate removed from the prompt; "
            "do not copy ctx.prompt into instructions or a system prompt"
        )


def answer_parts(response: ModelResponse, parameters: ModelRequestParameters) -> Parts | None:
    """The parts that the agent's output would be made from. `None` if the run goes on."""
    if response.state == "suspended":
        return None
    if calls := response.tool_calls:
        names = {tool.name for tool in parameters.output_tools}
        return [call for call in calls if call.tool_name in names][:1] or None
    return (parameters.allow_image_output and _first_image(response)) or _last_text(response)


def with_only_answer(
    response: ModelResponse, written: Parts, answer: Parts, parameters: ModelRequestParameters
) -> ModelResponse:
    """The response with `answer` in place of `written`, and no other text, file or output call."""
    output_tools = {tool.name for tool in parameters.output_tools}

    def is_kept(part: ModelResponsePart) -> bool:
        if any(part is own for own in written):
            return answer is written
        if isinstance(part, ToolCallPart):
            return part.tool_name not in output_tools
        return not isinstance(part, _SHOWN_TO_USERS)

    kept = [part for part in response.parts if is_kept(part)]
    if answer is written and len(kept) == len(response.parts):
        return response
    parts = with_parts(response, kept).parts
    return with_new_parts(response, parts if answer is written else [*parts, *answer])


def as_tool_turn(response: ModelResponse, *, keeps_text: bool) -> ModelResponse:
    """A turn on the way to the answer, with nothing in it for users but text that was accepted."""
    dropped = (SpeechPart, FilePart) if keeps_text else _SHOWN_TO_USERS
    kept = [part for part in response.parts if not isinstance(part, dropped)]
    return response if len(kept) == len(response.parts) else with_parts(response, kept)


def with_parts(response: ModelResponse, kept: Parts) -> ModelResponse:
    """Keep some of the response's parts, without any thinking whose signature that breaks."""
    parts, is_intact = [], True
    for part in response.parts:
        if not any(part is other for other in kept):
            is_intact = False
        elif is_intact or not _is_signed_over_history(part, response):
            parts.append(part)
    return _unlinked(response, parts)


def with_new_parts(response: ModelResponse, parts: Parts) -> ModelResponse:
    # The id would let a provider recall its own copy, and the details can hold every token.
    return replace(response, parts=parts, provider_response_id=None, provider_details=None)


def without_signed_thinking(response: ModelResponse) -> ModelResponse:
    """Drop signed thinking, from a response that will follow messages it did not answer."""
    parts = [part for part in response.parts if not _is_signed_over_history(part, response)]
    return _unlinked(response, parts)


def without_thinking(response: ModelResponse) -> ModelResponse:
    """Drop all reasoning, from an answer to feedback, since it may quote the failed draft."""
    parts = [
        # A provider that is sent a part's id also wants the reasoning that led to it.
        replace(part, id=None) if isinstance(part, TextPart | ToolCallPart) else part
        for part in response.parts
        if not isinstance(part, ThinkingPart)
    ]
    return replace(response, parts=parts, provider_response_id=None)


def _unlinked(response: ModelResponse, parts: Parts) -> ModelResponse:
    """Drop the id, so that no later request reuses the provider's copy with the dropped parts."""
    id = response.provider_response_id if response.state == "suspended" else None
    return replace(response, parts=parts, provider_response_id=id)


def _is_signed_over_history(part: ModelResponsePart, response: ModelResponse) -> bool:
    """Claude refuses a thinking block unless everything before it is as it was."""
    if not isinstance(part, ThinkingPart) or not part.signature:
        return False
    return response.provider_name == "anthropic" or "claude" in (response.model_name or "").lower()


def _first_image(response: ModelResponse) -> Parts:
    return [p for p in response.parts if isinstance(p, FilePart) and p.content.is_image][:1]


def _last_text(response: ModelResponse) -> Parts:
    """As pydantic-ai reads it: text before a provider's own tool counts only if none follows."""
    earlier: Parts = []
    latest: list[ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, NativeToolCallPart):
            earlier, latest = latest or earlier, []
        elif isinstance(part, TextPart | SpeechPart) and part.content:
            latest.append(part)
    return latest or earlier


def with_feedback(
    request: ModelRequestContext, feedback: str, draft: ModelResponse | None, at: int
) -> list[ModelMessage]:
    """Put a draft and its feedback before the message at `at`."""
    before, after = request.messages[:at], request.messages[at:]
    if draft is None and before and (prompt := _prompt_with_feedback(before[-1], feedback)):
        return [*before[:-1], prompt, *after]
    # Prepend a dummy prompt, so that the feedback is not formatted as the first message.
    exchange = [ModelRequest.user_text_prompt("..."), *_exchange(draft, feedback)]
    _, *added = request.model.prepare_messages(exchange, request.model_request_parameters)
    return [*before, *added, *after]


def _prompt_with_feedback(message: ModelMessage, feedback: str) -> ModelRequest | None:
    """Append feedback to the prompt, since many chat templates refuse two user messages."""
    if not isinstance(message, ModelRequest) or not message.parts:
        return None
    *earlier, prompt = message.parts
    if not isinstance(prompt, UserPromptPart):
        return None
    asked = prompt.content
    content = f"{asked}\n\n{feedback}" if isinstance(asked, str) else [*asked, feedback]
    return replace(message, parts=[*earlier, replace(prompt, content=content)])


def _exchange(draft: ModelResponse | None, feedback: str) -> list[ModelMessage]:
    # Not a RetryFeedbackPart: it brings a system note about its fence, which small models answer
    # in place of the question.
    if draft is None or not (draft.text or draft.tool_calls or draft.files):
        return [ModelRequest([UserPromptPart(feedback)])]
    results: list[ModelRequestPart] = [
        ToolReturnPart(call.tool_name, feedback, call.tool_call_id, outcome="retried")
        for call in draft.tool_calls
    ]
    return [draft, ModelRequest(results or [UserPromptPart(feedback)])]
