"""What a gate scores of a returned value, with or without an `extract=`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ..usage import Usage
from .dispatch import read_into
from .turn import TOOL_TURN, StreamText, Turn

Extract = Callable[[Any], Any] | None


class Reply(NamedTuple):
    """What a gate needs of a returned value.

    Attributes:
        answer: What to score, or `TOOL_TURN`.
        finish_reason: `stop`, `length`, `content_filter`, `refusal` or `tool_call`, if known.
        usage: The tokens, if the reply has them.
        raw: The SDK's object, if users' own checks and `field=` get it in place of `answer`.
    """

    answer: Any
    finish_reason: str | None = None
    usage: Usage | None = None
    raw: Any = None


def read_reply(returned: Any, extract: Extract = None) -> Reply:
    """Read a returned value or a held stream.

    Raises:
        Unscorable: The reply failed, is not finished, or has nothing that can be read.
    """
    if extract is None and type(returned) is str:
        return Reply(returned)
    is_users = is_users_own(extract)
    turn = _turn_despite_errors(returned) if is_users else _turn_in(returned)
    if turn is None:
        return Reply(extract(returned) if extract and is_users else returned)
    turn.require_answer()
    if not (extract and is_users):
        answer = turn.answer(with_calls=extract is tool_arguments)
    elif not isinstance(returned, StreamText):
        answer = extract(returned)
    else:  # Chunks that are not strings have been through `extract` one by one.
        answer = extract(str(returned)) if returned.is_plain else str(returned)
    raw = returned if turn.keeps_object and extract is None and not turn.is_stream else None
    return Reply(answer, turn.finish_reason(), turn.usage(), raw)


def usage_in(returned: Any) -> Usage | None:
    """The tokens of any value, even of a reply that `read_reply` refuses. Never raises."""
    turn = _turn_despite_errors(returned)
    return None if turn is None else turn.usage()


def answer_in(returned: Any) -> Any:
    """The text or parsed output of a reply, even of a failed one; any other value as it is.

    This is for showing and storing. What is scored comes from `read_reply`.
    """
    turn = None if isinstance(returned, str) else _turn_in(returned)
    return returned if turn is None else turn.answer()


def reply_text(reply: Any) -> Any:
    """As `Gate(extract=reply_text)`, gives every check a reply's text and never the SDK's object.

    Args:
        reply: What an SDK or a framework returned.

    Returns:
        Its text, or its parsed output if it has one. A value of an unknown type is returned as
        it is.
    """
    answer = answer_in(reply)
    return "" if answer is TOOL_TURN else answer


def tool_arguments(reply: Any) -> Any:
    """As `Gate(extract=tool_arguments)`, scores a tool call that stands for the answer.

    Args:
        reply: What an SDK or a framework returned.

    Returns:
        The parsed arguments of its tool call, or its text if it calls no tool. If it has several
        calls, or text beside a call, a list of them all. A value of an unknown type is returned
        as it is.
    """
    turn = _turn_in(reply)
    answer = reply if turn is None else turn.answer(with_calls=True)
    return "" if answer is TOOL_TURN else answer


def is_users_own(extract: Extract) -> bool:
    """Whether `extract` is a user's function. Ours need the whole turn, so are never called."""
    return extract is not None and extract is not reply_text and extract is not tool_arguments


def _turn_in(returned: Any) -> Turn | None:
    if isinstance(returned, StreamText):
        return returned.turn
    turn = Turn()
    return turn if read_into(turn, returned) else None


def _turn_despite_errors(returned: Any) -> Turn | None:
    """A user's `extract` may know how to read what no reader can."""
    with suppress(Exception):
        return _turn_in(returned)
    return None
