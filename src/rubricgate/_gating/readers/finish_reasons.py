"""Each provider's words for why a reply ended, in the five that checks see."""

from typing import Any

ERROR, OTHER = "error", "other"

MOST_SERIOUS_FIRST = ("refusal", "content_filter", "length", "tool_call", "stop")

# One table, since frameworks and proxies pass on any provider's words.
_WORDS = {
    "stop": "stop end_turn stop_sequence completed complete eos eos_token",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded"
    " continuation incomplete",
    "content_filter": "content_filter content_filtered guardrail_intervened safety recitation"
    " blocklist prohibited_content spii image_safety image_prohibited_content image_recitation"
    " model_armor",
    "refusal": "refusal",
    "tool_call": "tool_call tool_calls tool_use function_call pause_turn compaction",
    ERROR: "error abort failed cancelled queued in_progress server_timeout"
    " schema_enforcement_failed malformed_function_call malformed_response malformed_model_output"
    " malformed_tool_use unexpected_tool_call too_many_tool_calls missing_thought_signature",
}
_STANDARD = {word: standard for standard, words in _WORDS.items() for word in words.split()}

PAUSES = ("pause_turn", "compaction")
"""The provider stopped in the middle of its own work, and expects to be asked to go on."""


def word_for(reason: Any) -> str:
    """A provider's reason, which may be an enum or in capitals, as a lower-case word."""
    return str(getattr(reason, "name", reason)).lower()


def standard_for(word: str) -> str:
    """One of `MOST_SERIOUS_FIRST`, or `ERROR`, or `OTHER`."""
    return _STANDARD.get(word, OTHER)
