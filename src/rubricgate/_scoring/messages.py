"""What sharing needs to know of frameworks' messages."""

from typing import Any

from .._conversation import Sources, sources_in

__all__ = ["FinishReason", "Sources", "as_said", "sources_in"]


class FinishReason(str):
    """The standard `finish_reason`. The type tells it from a user's key of that name."""

    __slots__ = ()


def as_said(value: Any) -> dict[str, Any] | None:
    """A framework's message or document, reduced to what was said; `None` for anything else."""
    if hasattr(value, "page_content"):
        return {"content": value.page_content, "metadata": getattr(value, "metadata", {})}
    if getattr(value, "kind", None) in ("request", "response") and hasattr(value, "parts"):
        role = "user" if value.kind == "request" else "assistant"
        return {"role": role, "content": [p.content for p in value.parts if hasattr(p, "content")]}
    sender = getattr(value, "role", None) or getattr(value, "type", None)
    if isinstance(sender, str) and hasattr(value, "content"):
        role = {"human": "user", "ai": "assistant"}.get(sender, sender)
        known = role in ("user", "assistant", "system", "developer", "tool")
        return {"role": role, "content": value.content} if known else None
    return None
