"""The former name of `readers`."""

from .readers import TOOL_TURN, answer_in

__all__ = ["TOOL_TURN", "answer_in"]
