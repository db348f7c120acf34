"""Keeps a conversation valid for its provider, although the gate leaves parts of it out.

Claude signs each thinking block over everything before it, and refuses a history in which that has
changed. OpenAI can keep the history itself, drafts included.
"""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage

from rubricgate import RubricError

_THINKING = ("thinking", "redacted_thinking", "reasoning_content")


def for_history(message: AIMessage, *, follows_a_gap: bool) -> AIMessage:
    """The message as it may be kept: a tool call loses its text, which nothing has scored.

    Args:
        follows_a_gap: Its request had something that is not kept, such as a draft or feedback.
    """
    drops_text = bool(message.tool_calls and message.text)
    if not (drops_text or follows_a_gap):
        return message
    content = "" if drops_text else message.content
    if isinstance(message.content, list):
        blocks = []
        for block in message.content:
            if drops_text and (isinstance(block, str) or block.get("type") == "text"):
                follows_a_gap = True
            elif not (follows_a_gap and _is_signed(block)):
                blocks.append(block)
        content = blocks or ""
    metadata = dict(message.response_metadata)
    # `use_previous_response_id` goes on from the latest message that has such an id.
    if str(metadata.get("id")).startswith("resp_"):
        del metadata["id"]
    return message.model_copy(update={"content": content, "response_metadata": metadata})


def _is_signed(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    if block.get("type") == "non_standard":
        return _is_signed(block.get("value"))
    if block.get("type") == "reasoning":
        return "signature" in (block.get("extras") or {})
    return block.get("type") in _THINKING


class RefuseServerHistory(BaseCallbackHandler):
    """Stops a request whose reply OpenAI would add to a conversation before it is scored."""

    raise_error = run_inline = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        options = run.get("invocation_params") or {}
        if options.get("conversation") or (options.get("extra_body") or {}).get("conversation"):
            raise RubricError(
                "with conversation=, OpenAI stores each draft before the gate has scored it, and "
                "shows it to later turns; keep the history in a checkpointer, with or without "
                "use_previous_response_id=True"
            )
