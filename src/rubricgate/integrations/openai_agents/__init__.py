"""Gates for the OpenAI Agents SDK."""

from rubricgate._extras import needs_extra

with needs_extra("openai-agents"):
    from ._attach import gated

__all__ = ["gated"]
