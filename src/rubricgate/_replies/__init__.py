"""Finds the answer inside what an SDK or a framework returned, without importing either.

Each family of SDKs has a module of readers, which add a reply or a chunk to a `Turn`.
"""

from .dispatch import Reply, answer_in, read_reply, reply_text, tool_arguments, usage_in
from .framework_replies import tool_result_text
from .streams import Collector, areplay, hold, hold_until, replay
from .turn import TOOL_TURN, Held, Usage, standard_finish_reason

__all__ = [
    "TOOL_TURN",
    "Collector",
    "Held",
    "Reply",
    "Usage",
    "answer_in",
    "areplay",
    "hold",
    "hold_until",
    "read_reply",
    "replay",
    "reply_text",
    "standard_finish_reason",
    "tool_arguments",
    "tool_result_text",
    "usage_in",
]
