"""Text as models write it, brought to a form that can be compared.

Each form is made character by character. So a stream can be converted in chunks, and a match can
be traced back to the original.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, cast

Place = tuple[int, int]
"""The start and end of a part of a text."""

IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Chinese and Japanese, as the inside of a character class."""

UNSPACED = f"{IDEOGRAPHS}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1100-\u11ff\uac00-\ud7af"
"""Scripts in which a word may touch the next one: also Thai, Lao, Burmese, Khmer and Korean."""

_LOOK_ALIKES = {
    **dict.fromkeys("‘’‚‛ʼ′", "'"),
    **dict.fromkeys("“”„‟″", '"'),
    **dict.fromkeys("‐‑‒–−", "-"),
    "٬": ",",
    "٫": ".",
    "٪": "%",
    "，": "，",  # It separates numbers, where an ASCII comma would join them.
}
_VARIANT_FORMS = ("<wide>", "<narrow>", "<font>", "<small>")
_MOST_CACHED = 50_000


class _Lazy:
    def __init__(self, source: str, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, found)
        return found


def lazy(source: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern that is compiled on first use, to keep `import rubricgate` quick.

    Write a possessive group as `(?>(?:...)+)`: before Python 3.11.5, `(?:...)++` matches wrongly.
    """
    return cast("re.Pattern[str]", _Lazy(source, flags))


class Form(dict[int, str]):
    """A conversion of text, with a table that fills as characters are met."""

    def __init__(self, convert: Callable[[str], str], convert_ascii: Callable[[str], str]) -> None:
        self._convert, self._convert_ascii = convert, convert_ascii

    def __missing__(self, code: int) -> str:
        converted = self._convert(chr(code))
        if len(self) < _MOST_CACHED:
            self[code] = converted
        return converted

    def of(self, text: str) -> str:
        """The text in this form."""
        if text.isascii():
            return self._convert_ascii(text)
        # The table is slow, and most text that is not ASCII has only a few curly quotes.
        runs = _NOT_ASCII.split(text)
        runs[::2] = map(self._convert_ascii, runs[::2])
        runs[1::2] = [run.translate(self) for run in runs[1::2]]
        return "".join(runs)

    def origins(self, text: str, offset: int = 0) -> list[int]:
        """For each character of `self.of(text)`, the index in `text` that it came from."""
        if text.isascii():
            return list(range(offset, offset + len(text)))
        return [index for index, char in enumerate(text, offset) for _ in self[ord(char)]]


def _plain(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Cf" or "\ufe00" <= char <= "\ufe0f" or char in "\u034f\u3164":
        return ""
    if category == "Zs":
        return " "
    if category == "Nd":
        return str(unicodedata.digit(char))
    if char not in _LOOK_ALIKES and unicodedata.decomposition(char).startswith(_VARIANT_FORMS):
        return unicodedata.normalize("NFKC", char)
    return _LOOK_ALIKES.get(char, char)


def _cased(char: str) -> str:
    return unicodedata.normalize("NFD", _plain(char))


def _folded(char: str) -> str:
    return "i" if char == "İ" else unicodedata.normalize("NFD", _plain(char).casefold())


PLAIN = Form(_plain, str.__str__)
"""No invisible characters; ASCII for curly quotes, odd spaces, hyphens, digits and wide letters."""
CASED = Form(_cased, str.__str__)
"""Plain, and with every accent apart from its letter."""
FOLDED = Form(_folded, str.lower)
"""The same, without case."""
LOWER = Form(lambda char: _plain(char).lower(), str.lower)
"""Plain and in lower case, with accents left on their letters."""

_NOT_ASCII = lazy(r"([^\x00-\x7f][^A-Za-z]*)")
_UNSPACED = lazy(f"[{UNSPACED}]")


def is_mark(char: str) -> bool:
    """Whether a character belongs to the one before: an accent, or the rest of a Korean block."""
    return char >= "\u0300" and (
        unicodedata.category(char)[0] == "M" or "\u1160" <= char <= "\u11ff"
    )


def is_wordlike(char: str) -> bool:
    """Whether a character is part of a word, in a script that puts spaces between words."""
    if char < "\u0300":
        return char.isalnum()
    return (char.isalnum() or is_mark(char)) and not _UNSPACED.match(char)


def encodable(text: str) -> str:
    """Text without lone surrogates, which native libraries refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()
