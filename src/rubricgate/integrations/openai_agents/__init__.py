"""Gates for the OpenAI Agents SDK."""

from rubricgate._extras import needs_extra, require_release

with needs_extra("openai-agents"):
    require_release("openai-agents", "0.30")
    from ._attach import gated

__all__ = ["gated"]
