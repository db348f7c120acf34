"""Reduces text to word stems, so that "returned" in an output matches "returns" in a source."""

from functools import lru_cache

from .._reading import FOLDED, IDEOGRAPHS, lazy

_WORD = lazy(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}]+(?:[\u0300-\u036f]+[^\W_{IDEOGRAPHS}]*)*")
_ONLY_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
_THOUSANDS_COMMA = lazy(r",(?<=\d,)(?=\d{3}\b)")
_ENDING = lazy(r"(?<=\w{3})(?:ations?|ments?|ings?|ie[sd]|e[sd]|ly|(?<!s)s|[ey])$")
_STEM_LENGTH = 6
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_SAME_AS = {
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    **dict.fromkeys(("no", "never", "cannot"), "not"),
    "paid": "pay",
    "sent": "send",
    "took": "take",
    "made": "make",
    "bought": "buy",
}
_FUNCTION_WORDS = """
    a about after again also am an and another any are as at be because been being both but by ca
    can could d did do does each for from get gets go goes got had has have he her here hers him
    his how however i if in into is it its just ll m may me might mine must my now of on once onto
    or our ours per please re s said says shall she should so some still such than that the their
    theirs them then there these they this those to too up us ve very was we well were what when
    where whereas which while who whom whose why will with within wo would yes yet you your yours
"""


def words_in(text: str) -> list[str]:
    """The words of a text in lower case. Each Chinese or Japanese character is a word."""
    folded = _THOUSANDS_COMMA.sub("", FOLDED.of(text)).replace("n't", " not")
    if folded.isascii():  # Several times as fast as the pattern.
        return folded.encode().translate(_ONLY_WORDS).decode().split()
    return _WORD.findall(folded)


def stems_in(text: str) -> list[str]:
    """The stems of all the words of a text, in order."""
    return list(map(stem, words_in(text)))


def content_stems(text: str) -> list[str]:
    """The stems of the words that carry meaning, in order."""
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


FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
