"""A gate on a Google ADK agent."""

from rubricgate._extras import needs_extra

with needs_extra("adk"):
    from ._attach import gated

__all__ = ["gated"]
