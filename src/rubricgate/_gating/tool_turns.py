"""Decides whether a reply's tool calls are its answer, or a step in the caller's own tool loop.

Few providers report that a call was forced, and a step cannot be expected to meet an answer's
criteria. So the arguments are scored as the answer only if the request or the rubric shows that
they are one. Any other call passes, unless it introduces content that the rubric forbids.
"""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from .._base.concurrency import Mode
from .._base.errors import Unscorable
from .._base.values import fields_of, select, to_type
from .._conversation.context import Context
from .._conversation.formats import read_messages
from .._conversation.message import Message
from .._replies.dispatch import read_reply, tool_arguments
from .._replies.turn import TOOL_TURN
from .._scoring.result import CriterionResult, criterion_results
from .._scoring.rubric import Rubric
from .settings import GateSettings

_UNSCORED_TURNS_BEFORE_WARNING = 3
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


async def answer_with_calls(
    settings: GateSettings,
    reply: Any,
    text: Any,
    context: Context,
    mode: Mode,
    deadline: float | None,
) -> Any:
    """What to score of a reply that calls tools. `text` is its other text, or `TOOL_TURN`."""
    rubric = settings.rubric
    is_structured = rubric.output_type is not None or any(c.field for c in rubric.criteria)
    # Without the conversation, the function could not hand a tool's result back to the model.
    is_one_shot = is_structured and "self" not in context and not _conversation_in(context)
    if text is TOOL_TURN and (_is_forced(reply, context) or is_one_shot):
        return read_reply(reply, tool_arguments).answer
    try:
        arguments = read_reply(reply, tool_arguments).answer
    except Unscorable:
        return text  # The caller's own loop tells the model that its call was malformed.
    if text is not TOOL_TURN:
        arguments = arguments[:-1] if text.strip() else arguments  # The text comes last.
    elif arguments is TOOL_TURN or (is_structured and _fits(arguments, rubric)):
        return arguments
    written = "\n".join(_lines(arguments))
    if not await _is_forbidden(written, settings, context, mode, deadline):
        return text
    return written if text is TOOL_TURN else f"{text}\n\n{written}"


def note_unscored_turn(settings: GateSettings) -> None:
    """Warn once if a gate's first replies all passed as steps, as forced calls may."""
    if settings.unscored_turns.count >= 0:
        settings.unscored_turns.count += 1
        if settings.unscored_turns.count == _UNSCORED_TURNS_BEFORE_WARNING:
            warnings.warn(
                f"gate {settings.name!r} has scored nothing, since every reply only called tools. "
                "If the tool call is the answer, write Gate(extract=rubricgate.tool_arguments)",
                stacklevel=1,
            )


def _requests_in(context: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The function's arguments, each dict among them, and the attributes of `self`."""
    yield context
    yield from (value for value in context.values() if isinstance(value, Mapping))
    yield getattr(context.get("self"), "__dict__", {})


def _conversation_in(context: Mapping[str, Any]) -> list[Message]:
    for request in _requests_in(context):
        for value in request.values():
            if isinstance(value, list | tuple):
                with suppress(Exception):  # It is a list of something else.
                    messages = read_messages(value)
                    if any(message.role == "user" for message in messages):
                        return messages
    return []


def _is_forced(reply: Any, context: Mapping[str, Any]) -> bool:
    """Whether the model had to call its one tool. OpenAI's Responses repeat their request."""
    for request in (*_requests_in(context), fields_of(reply) or {}):
        choice, tools = request.get("tool_choice"), request.get("tools")
        kind = choice if isinstance(choice, str) else (fields_of(choice) or {}).get("type")
        if isinstance(kind, str) and kind not in ("auto", "none", "allowed_tools"):
            if isinstance(tools, list | tuple):
                return len(tools) == 1
            return kind not in ("required", "any")
    return False


def _fits(arguments: Any, rubric: Rubric) -> bool:
    try:
        to_type(arguments, rubric.output_type)
        parts = [select(arguments, c.field) for c in rubric.criteria if c.field]
    except (LookupError, ValueError):
        return False
    return rubric.output_type is not None or any(parts)


def _lines(value: Any, label: str = "") -> Iterator[str]:
    """Each value after its name, since a name such as `password` tells a check what it is."""
    if (fields := fields_of(value)) is not None:
        for name, part in fields.items():
            yield from _lines(part, f"{name}: ")
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _lines(part, label)
    else:
        yield f"{label}{value}"


async def _is_forbidden(
    text: str,
    settings: GateSettings,
    context: Context,
    mode: Mode,
    deadline: float | None,
) -> bool:
    """Whether a check fails on something in the text, and not for what the text lacks."""
    if (scorer := settings.forbidding_scorer) is None:
        return False
    result = await scorer.score(text, context, mode, deadline=deadline)
    failed = [part for part in criterion_results(result) if part.status == "failed"]
    if failed and (conversation := _conversation_in(context)):
        if any(message.calls for message in conversation):
            return False  # The caller has run a tool before, so this is its loop.
        # A step may pass on what the model was given, as in a look-up by the user's email.
        given = " ".join(_normalized(message.full_text) for message in conversation)
        failed = [part for part in failed if _marks_new_text(part, text, given)]
    if not failed:
        return False
    on_empty = (await scorer.score("", context, mode, deadline=deadline)).criteria
    return any(on_empty[part.name].status == "passed" for part in failed)


def _marks_new_text(part: CriterionResult, text: str, given: str) -> bool:
    return any(_normalized(text[start:end]) not in given for start, end in part.spans)


def _normalized(text: str) -> str:
    """Without case or punctuation, since a model respells a phone number that it passes on."""
    return _NOT_ALPHANUMERIC.sub("", text).casefold()
