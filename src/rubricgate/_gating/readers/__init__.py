"""Finds the answer inside what an SDK or a framework returned, without importing either.

Each family of SDKs has a module of readers, which add a reply or a chunk to a `Turn`.
"""

from .dispatch import (
    Extract,
    Reply,
    answer_in,
    is_users_own,
    read_into,
    read_reply,
    reply_text,
    tool_arguments,
    usage_in,
)
from .framework_replies import tool_result_text
from .turn import TOOL_TURN, StreamText, Turn, standard_finish_reason

__all__ = [
    "TOOL_TURN",
    "Extract",
    "Reply",
    "StreamText",
    "Turn",
    "answer_in",
    "is_users_own",
    "read_into",
    "read_reply",
    "reply_text",
    "standard_finish_reason",
    "tool_arguments",
    "tool_result_text",
    "usage_in",
]
