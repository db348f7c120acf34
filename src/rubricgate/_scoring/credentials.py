"""Recognises the names of secrets, whose values are never shared or fingerprinted."""

import re
from functools import lru_cache

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_CREDENTIAL = re.compile(
    r"pass(word|wd|phrase)|secret(?!ar)|credential|authori[sz]ation|"
    r"(api|access|private|signing|encryption|session|license|master|ssh|openai|anthropic)_?key(?!word)|"
    r"(^|_)(pwd|auth|bearer|jwt|cookies?|dsn|otp)($|_)|token(_?(value|\d+))?$|"
    r"(access|refresh|api)_?tokens?|connection_?string|(database|db)_?(url|uri|pass)"
)


@lru_cache(maxsize=4096)
def is_credential(key: str) -> bool:
    """Whether a key or a variable is named like a password, a token or an API key."""
    return _CREDENTIAL.search(_WORD_BREAK.sub("_", key).lower()) is not None
