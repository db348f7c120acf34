"""Normalises text so that it can be compared, and splits it into words and stems.

Each `Form` converts character by character. So a stream can be converted in chunks, and a match
can be traced back to the original.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

Span = tuple[int, int]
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
_MAX_CACHED = 50_000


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
    """A normal form of text, as a `str.translate` table that fills on demand."""

    def __init__(self, convert: Callable[[str], str], convert_ascii: Callable[[str], str]) -> None:
        self._convert, self._convert_ascii = convert, convert_ascii

    def __missing__(self, code: int) -> str:
        converted = self._convert(chr(code))
        if len(self) < _MAX_CACHED:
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

    def origins(self, text: str) -> list[int]:
        """For each character of `self.of(text)`, the index in `text` that it came from."""
        if text.isascii():
            return list(range(len(text)))
        return [index for index, char in enumerate(text) for _ in self[ord(char)]]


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


WORD = lazy(
    rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}](?>(?:[^\W_{IDEOGRAPHS}]++|[\u0300-\u036f\u0900-\u0963])*)"
)
"""A word with its accents and vowel signs, or one Chinese or Japanese character."""
ALPHANUMERIC = lazy(r"[^\W_]")
_ONLY_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
_THOUSANDS_COMMA = lazy(r",(?<=\d,)(?=\d{3}\b)")
_ENDING = lazy(r"(?<=\w{3})(?:ations?|ments?|ings?|ie[sd]|e[sd]|ly|(?<!s)s|e|(?<![aeiou])y)$")
# Cutting every stem short joins more forms ("reserve", "reservation") than a Snowball stemmer does.
_STEM_LENGTH = 6
_NUMBER_WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen
"""
NUMBER_WORDS = {word: value for value, word in enumerate(_NUMBER_WORDS.split())}
_IRREGULAR = """
    bought:buy brought:bring built:build came:come caught:catch children:child chose:choose
    chosen:choose died:die death:die dead:die fell:fall felt:feel fought:fight found:find gave:give
    given:give grew:grow held:hold kept:keep knew:know known:know led:lead left:leave lost:lose
    made:make men:man met:meet paid:pay ran:run saw:see seen:see sent:send sold:sell spent:spend
    spoke:speak stolen:steal stole:steal taken:take told:tell took:take used:use using:use
    women:woman won:win written:write wrote:write no:not never:not cannot:not non:not none:not
"""
_SAME_AS = {
    **{word: str(value) for word, value in NUMBER_WORDS.items() if value <= 12},
    **dict(pair.split(":") for pair in _IRREGULAR.split()),
}

_FUNCTION_WORDS = """
    a about after again also am an and another any are as at be because been being both but by ca
    can could d did do does each for from get gets go goes got had has have he her here hers him
    his how however i if in into is it its just ll m may me might mine must my now of on once onto
    or our ours per please re s said says shall she should so some still such than that the their
    theirs them then there these they this those to too up us ve very was we well were what when
    where whereas which while who whom whose why will with within wo would yes yet you your yours
    having itself themselves himself herself yourself myself
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
NEGATIONS = frozenset(
    {"not", "no", "never", "cannot", "non", "none", "nor", "neither", "without", "unable"}
    | {"lack", "lacks", "lacking", "unavailable", "nothing", "absence"}
)


def words_in(text: str) -> list[str]:
    """The words of a text in lower case. Each Chinese or Japanese character is a word."""
    folded = _THOUSANDS_COMMA.sub("", FOLDED.of(text)).replace("n't", " not")
    if folded.isascii():  # Several times as fast as the pattern.
        return folded.encode().translate(_ONLY_WORDS).decode().split()
    return WORD.findall(folded)


def stems_in(text: str) -> list[str]:
    """The stems of all the words of a text, in order."""
    return list(map(stem, words_in(text)))


def content_stems(text: str) -> list[str]:
    """The stems of the words other than function words, in order."""
    return [stem(word) for word in words_in(text) if word not in FUNCTION_WORDS]


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    """A word without its English ending. A number stays whole."""
    word = _SAME_AS.get(word, word)
    if not word.isalpha():
        return word.lstrip("0") or "0"
    root = _ENDING.sub("", word)
    is_doubled = len(root) > 3 and root[-1] == root[-2]
    return (root[:-1] if is_doubled else root)[:_STEM_LENGTH]
