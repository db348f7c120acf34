"""Built-in checks. Each function here but `redact` is a factory: call it to get a check.

A factory raises `RubricError` if an argument is not valid.
"""

from ._action_claims import actions_grounded
from ._citations import links_within, quotes_grounded
from ._factory import Ref, all_of, any_of, from_context, not_
from ._json import is_json
from ._matching import (
    contains,
    ends_with,
    equals,
    excludes,
    fuzzy_contains,
    matches,
    not_blank,
    one_of,
    similar_to,
    starts_with,
)
from ._meaning import classifier, grounded, on_topic, relevant, words_grounded
from ._numbers_and_ids import ids_grounded, numbers_grounded
from ._pii import no_pii
from ._refusal import no_refusal
from ._secrets import no_secrets, redact
from ._size import (
    bullet_count,
    in_range,
    length,
    occurrences,
    paragraph_count,
    sentence_count,
    word_count,
)
from ._style import no_ai_preamble, no_placeholders, no_repetition, not_truncated
from ._tool_rules import called_tool, comes_from, confirmed, tool_call_count

__all__ = [
    "Ref",
    "actions_grounded",
    "all_of",
    "any_of",
    "bullet_count",
    "called_tool",
    "classifier",
    "comes_from",
    "confirmed",
    "contains",
    "ends_with",
    "equals",
    "excludes",
    "from_context",
    "fuzzy_contains",
    "grounded",
    "ids_grounded",
    "in_range",
    "is_json",
    "length",
    "links_within",
    "matches",
    "no_ai_preamble",
    "no_pii",
    "no_placeholders",
    "no_refusal",
    "no_repetition",
    "no_secrets",
    "not_",
    "not_blank",
    "not_truncated",
    "numbers_grounded",
    "occurrences",
    "on_topic",
    "one_of",
    "paragraph_count",
    "quotes_grounded",
    "redact",
    "relevant",
    "sentence_count",
    "similar_to",
    "starts_with",
    "tool_call_count",
    "word_count",
    "words_grounded",
]
