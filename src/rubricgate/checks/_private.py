"""Checks that nothing private is in an output, and `redact`, which takes it out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from .._scoring.criterion import Check, Outcome
from .._scoring.errors import RubricError, suggest
from ._arguments import Texts, as_texts, require_some
from ._catalogue import factory
from ._detectors.pii import KINDS, personal_data
from ._detectors.secrets import secrets
from ._detectors.terms import Forbidden
from ._reading import PLAIN, UNSPACED, lazy, strings_in
from ._window import Span, Window

Kind = Literal["email", "phone", "card", "iban", "ssn", "ip"]

_LONGEST_TOKEN = 500
_LONGEST_SPACED = 100
_TOKEN_REVERSED = lazy(rf"[^\s{UNSPACED}]*")
_NUMBER_OPENING = lazy(r"[A-Za-z]{2}\d|\d|[+(] ?(?!\D)")
_NOT_ALPHANUMERIC = lazy(r"[\W_]")
_ROUNDS = 5


@factory
def no_pii(kinds: Sequence[Kind] | None = None, allow: Texts = ()) -> Check:
    """No email address, phone, card, IBAN, US SSN or IP address, other than those in `allow`."""
    return PersonalData(kinds, allow).check


@factory
def no_secrets() -> Check:
    """No API key, access token, private key or labelled password."""
    return Secrets().check


def redact(
    text: str,
    kinds: Sequence[Kind] | None = None,
    allow: str | Sequence[str] = (),
    *,
    terms: str | Sequence[str] = (),
) -> str:
    """Put a label such as `[redacted email]` in place of personal data, secrets and `terms`.

    `kinds` and `allow` are those of `no_pii`.
    """
    if not isinstance(text, str):
        raise TypeError(f"redact takes text, not {type(text).__name__}; pass one field at a time")
    text = _replaced(text, Forbidden(as_texts("terms", terms), True, True))
    windows = (Secrets(), PersonalData(kinds, allow))
    # Taking one thing out can lay bare another that touched it.
    for _ in range(_ROUNDS):
        before = text
        for window in windows:
            text = _replaced(text, window)
        if text == before:
            return text
    return "[redacted]"


class PersonalData:
    """The window of `no_pii`."""

    form = PLAIN

    def __init__(self, kinds: object, allow: object) -> None:
        named = KINDS if kinds is None else as_texts("kinds", kinds)
        self._kinds = list(dict.fromkeys(kind.lower() for kind in named))
        require_some("kinds", self._kinds)
        for kind in self._kinds:
            if kind not in KINDS:
                raise RubricError(f"there is no kind {kind!r}; {suggest(kind, KINDS)}")
        self._allowed = {PLAIN.of(value).strip().lower() for value in as_texts("allow", allow)}
        self._allowed_numbers = {_NOT_ALPHANUMERIC.sub("", value) for value in self._allowed}

    def check(self, output: object, context: object) -> bool | Outcome:
        found = _kinds_in(output, self)
        return not found or _remove(KINDS[kind][0] for kind in found)

    def spans(self, text: str) -> Iterator[Span]:
        for span in personal_data(text, self._kinds):
            if not (self._allowed and self._allows(text[span.start : span.end].lower(), span.kind)):
                yield span

    def settled(self, text: str) -> int:
        # Numbers run on over spaces, and a word after one may be its label.
        number = _NUMBER_OPENING.search(text, max(len(text) - _LONGEST_SPACED, 0))
        return min(_last_token(text), number.start() if number else len(text))

    def _allows(self, value: str, kind: str) -> bool:
        if kind == "email":
            return not self._allowed.isdisjoint([value.lstrip("_."), value[value.index("@") :]])
        if kind == "ip":
            return value in self._allowed
        number = _NOT_ALPHANUMERIC.sub("", value)
        if kind == "phone":
            return any(_is_same_phone(number, allowed) for allowed in self._allowed_numbers)
        return number in self._allowed_numbers


class Secrets:
    """The window of `no_secrets`."""

    form = PLAIN

    def check(self, output: object, context: object) -> bool | Outcome:
        found = _kinds_in(output, self)
        return not found or _remove(found)

    def spans(self, text: str) -> Iterator[Span]:
        return secrets(text)

    def settled(self, text: str) -> int:
        header = text.find("-----BEGIN", max(len(text) - _LONGEST_SPACED, 0))
        return min(_last_token(text), len(text) if header < 0 else header)


def _is_same_phone(one: str, other: str) -> bool:
    """Whether they differ at most by a country code or a trunk prefix."""
    short, full = sorted((one.lstrip("0"), other.lstrip("0")), key=len)
    return short == full or (len(short) > 8 and len(full) - len(short) < 4 and full.endswith(short))


def _last_token(text: str) -> int:
    token = _TOKEN_REVERSED.match(text[: -_LONGEST_TOKEN - 1 : -1])
    return len(text) - (token.end() if token else 0)


def _kinds_in(output: object, window: Window) -> list[str]:
    found: list[str] = []
    for text in strings_in(output, labelled=True):
        if spans := list(window.spans(PLAIN.of(text))):
            found += [span.kind for span in _merged(spans)]
    return found


def _remove(names: Iterable[str]) -> Outcome:
    listed = ", ".join(f"{name} ({count})" for name, count in Counter(names).items())
    return Outcome(False, f"remove every {listed}")


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that overlap become one, of the kind that starts first or else is longest."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def _replaced(text: str, window: Window) -> str:
    if not (spans := _merged(window.spans(window.form.of(text)))):
        return text
    origins = window.form.origins(text)
    parts, position = [], 0
    for start, end, kind in spans:
        parts += [text[position : origins[start]], f"[redacted {kind}]"]
        position = origins[end - 1] + 1
    return "".join([*parts, text[position:]])
