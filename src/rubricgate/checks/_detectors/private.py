"""The windows that search for personal data and for secrets."""

from collections.abc import Iterator

from .._text import PLAIN, UNSPACED, lazy
from . import pii, secrets
from .search import Span

_LONGEST_TOKEN = 500
_LONGEST_SPACED = 100
_TOKEN_REVERSED = lazy(rf"[^\s{UNSPACED}]*")
_NUMBER_OPENING = lazy(r"[A-Za-z]{2}\d|\d|[+(] ?(?!\D)")
_NOT_ALPHANUMERIC = lazy(r"[\W_]")


class PersonalData:
    """The window of `no_pii`."""

    form = PLAIN
    column_label = staticmethod(pii.column_label)

    def __init__(self, kinds: list[str], allow: list[str]) -> None:
        self._kinds = kinds
        self._allowed = {PLAIN.of(value).strip().lower() for value in allow}
        self._allowed_numbers = {_NOT_ALPHANUMERIC.sub("", value) for value in self._allowed}

    def spans(self, text: str) -> Iterator[Span]:
        """The matches, which may overlap."""
        for span in pii.personal_data(text, self._kinds):
            if not (self._allowed and self._allows(text[span.start : span.end].lower(), span.kind)):
                yield span

    def settled(self, text: str) -> int:
        """An index before which more text can neither start nor undo a match."""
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
    column_label = staticmethod(secrets.column_label)

    def spans(self, text: str) -> Iterator[Span]:
        """The matches, which may overlap."""
        return secrets.secrets(text)

    def settled(self, text: str) -> int:
        """An index before which more text can neither start nor undo a match."""
        header = text.find("-----BEGIN", max(len(text) - _LONGEST_SPACED, 0))
        return min(_last_token(text), len(text) if header < 0 else header)


def _is_same_phone(one: str, other: str) -> bool:
    """Whether they differ at most by a country code or a trunk prefix."""
    short, full = sorted((one.lstrip("0"), other.lstrip("0")), key=len)
    return short == full or (len(short) > 8 and len(full) - len(short) < 4 and full.endswith(short))


def _last_token(text: str) -> int:
    token = _TOKEN_REVERSED.match(text[: -_LONGEST_TOKEN - 1 : -1])
    return len(text) - (token.end() if token else 0)
