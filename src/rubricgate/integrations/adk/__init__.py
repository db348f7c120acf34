"""A gate on a Google ADK agent."""

from rubricgate._extras import needs_extra, require_release

with needs_extra("adk"):
    require_release("google-adk", "2.17")
    from ._attach import gated

__all__ = ["gated"]
