"""A gate on a Google ADK agent."""

from rubricgate._extras import needs_extra

with needs_extra("adk"):
    from rubricgate.integrations.adk._gated import gated

__all__ = ["gated"]
