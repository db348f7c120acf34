"""The built-in judge of anchored criteria, over pydantic-ai models and LangChain chat models."""

from ._judge import Judge

__all__ = ["Judge"]
