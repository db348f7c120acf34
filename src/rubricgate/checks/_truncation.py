"""The check that a reply was not cut off by the model's token limit."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from .._scoring import Check, Outcome
from ._catalogue import factory

# The standard value, and the providers' own words for it, which a user's key may hold.
_TOKEN_LIMIT = frozenset({"length", "max_tokens", "max_output_tokens"})


@factory
def not_truncated() -> Check:
    """The model did not stop at its token limit: `finish_reason` is not `length`.

    A reply that has no finish reason, such as a plain string, passes.

    Returns:
        The check.
    """
    truncated = Outcome(False, "the answer was cut off at the token limit; give a shorter one")

    def check(output: object, context: Mapping[str, Any] | None) -> bool | Outcome:
        reason = context.get("finish_reason") if context else None
        name = reason.name if isinstance(reason, Enum) else reason
        return str(name).lower() not in _TOKEN_LIMIT or truncated

    return check
