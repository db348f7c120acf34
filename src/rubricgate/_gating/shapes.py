"""The former name of `readers`."""

from .readers.shapes import TOOL_TURN, answer_in, text_in_chunk

__all__ = ["TOOL_TURN", "answer_in", "text_in_chunk"]
