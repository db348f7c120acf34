"""Checks that nothing private is in an output, and `redact`, which takes it out."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from .._base import RubricError, suggest
from .._scoring import Check, Outcome
from ._arguments import Texts, as_texts, require_some
from ._catalogue import factory
from ._detectors.pii import KINDS
from ._detectors.private import PersonalData, Secrets
from ._detectors.search import Window, search
from ._detectors.terms import Forbidden
from ._text import strings_in

Kind = Literal["email", "phone", "card", "iban", "ssn", "ip"]

_ROUNDS = 5


@factory
def no_pii(kinds: Sequence[Kind] | None = None, allow: Texts = ()) -> Check:
    """No email address, phone, card, IBAN, US SSN or IP address, other than those in `allow`.

    Args:
        kinds: Some of "email", "phone", "card", "iban", "ssn" and "ip"; all by default.
        allow: Values that may appear. `"@example.com"` allows every address at that domain.

    Raises:
        RubricError: An argument is not valid.
    """
    return _Absence(_personal_data(kinds, allow)).check


@factory
def no_secrets() -> Check:
    """No API key, access token, private key or labelled password."""
    return _Absence(Secrets()).check


def redact(
    text: str,
    kinds: Sequence[Kind] | None = None,
    allow: str | Sequence[str] = (),
    *,
    terms: str | Sequence[str] = (),
) -> str:
    """Put a label such as `[redacted email]` in place of personal data, secrets and `terms`.

    Args:
        text: The text to clean.
        kinds: The kinds of personal data to replace, as for `no_pii`; all by default.
        allow: Values to leave in place, as for `no_pii`.
        terms: Words and phrases to replace too, as whole words in any case.

    Returns:
        A text that passes `no_pii` and `no_secrets`.

    Raises:
        TypeError: `text` is not a string.
        RubricError: Another argument is not valid.
    """
    if not isinstance(text, str):
        raise TypeError(f"redact takes text, not {type(text).__name__}; pass one field at a time")
    if written := as_texts("terms", terms):
        text = _replaced(text, Forbidden(written, whole_words=True, ignore_case=True))
    windows = (Secrets(), _personal_data(kinds, allow))
    # Replacing one match can reveal another that touched it.
    for _ in range(_ROUNDS):
        before = text
        for window in windows:
            text = _replaced(text, window)
        if text == before:
            return text
    return "[redacted]"


class _Absence:
    """A check that a window finds nothing. Its reason gives only kinds and counts."""

    def __init__(self, window: Window) -> None:
        self.window = window

    def check(self, output: object, context: object) -> bool | Outcome:
        """Search every string of the output."""
        texts = strings_in(output, labelled=True)
        if not (spans := [span for text in texts for span in search(self.window, text)]):
            return True
        names = Counter(KINDS[span.kind][0] if span.kind in KINDS else span.kind for span in spans)
        listed = ", ".join(f"{name} ({count})" for name, count in names.items())
        places = [span[:2] for span in spans] if isinstance(output, str) else []
        return Outcome(False, f"remove every {listed}", places)


def _personal_data(kinds: object, allow: object) -> PersonalData:
    named = KINDS if kinds is None else as_texts("kinds", kinds)
    distinct = list(dict.fromkeys(kind.lower() for kind in named))
    require_some("kinds", distinct)
    for kind in distinct:
        if kind not in KINDS:
            raise RubricError(f"there is no kind {kind!r}; {suggest(kind, KINDS)}")
    return PersonalData(distinct, as_texts("allow", allow))


def _replaced(text: str, window: Window) -> str:
    parts, position = [], 0
    for start, end, kind in search(window, text):
        parts += [text[position:start], f"[redacted {kind}]"]
        position = end
    return "".join([*parts, text[position:]])
