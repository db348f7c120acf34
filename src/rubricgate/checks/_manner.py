"""Checks for the ways a model's answer goes wrong whatever the subject."""

import operator
from collections import Counter
from collections.abc import Callable

from .._scoring.criterion import Check, Outcome
from ._arguments import as_count, quoted
from ._catalogue import factory, failure
from ._detectors.refusal import refusal_in
from ._reading import FOLDED, IDEOGRAPHS, PLAIN, lazy, strings_in, without_code

_MACHINE = (
    r"(?:(?:helpful|responsible|virtual|text-based) )?(?:ai(?: language)?(?: model| assistant)?"
    r"|artificial intelligence(?: language model| model| assistant)?|(?:large )?language model|llm)"
)
_SELF_REFERENCE = lazy(
    rf"\b(?:as|being) an? {_MACHINE}(?:,? (?:i|my)\b|, it(?:'s| is) not"
    r"| (?:developed|trained|created) by)"
    rf"|(?:^|[.!?,] |\n)as an? {_MACHINE}(?:[,.]|$)"
    rf"|\bi(?:'m| am) (?:just |only |merely )?an? {_MACHINE}"
    r"(?:[,.;!]|$| (?:and|so|but|that|with|\w+ed)\b)"
    r"|\bmy (?:last )?(?:knowledge|training) (?:cut-?off|update|data)\b"
)
_PREAMBLE = lazy(
    r"[\s*_#>\"]*+(?:(?:sure(?: thing)?|certainly|of course|absolutely)"
    r"(?:!|[,.] (?:here|i can help)\b)"
    r"|(?:okay|ok|alright)[,.!] here\b"
    r"|(?:(?:that's|that is|what) an? )?(?:great|excellent|good) question"
    r"|i(?:'d| would|'ll| will|'m| am)(?: be)? (?:happy|glad|delighted) to (?:help|assist)"
    r"|here(?:'s| is| are) [^\n.:]{0,80}you (?:asked|requested))"
)
_BLANKS = (
    r"name|date|address|company|email|phone|number|title|position|city|link|url|amount|product"
    r"|recipient|customer|client|location|time|signature|placeholder|details|here|id"
)
_PLACEHOLDER = lazy(
    r"(?<![\w\]])\[(?i:(?:your|insert|enter|add|name of)\b[^\[\]\n]{0,60}"
    rf"|(?!redacted)(?:[a-z'/]{{1,20}}[ _]){{0,3}}(?:{_BLANKS}))\](?![(\[]|: ?http)"
    r"|\{\{ ?[A-Za-z_][\w. ]{0,40}\}\}|(?<![\w\\^}/])\$?\{[A-Za-z_][\w.]{2,40}\}"
    r"|<(?i:(?:your|insert|enter)[ _-][\w -]{1,40}"
    rf"|(?:[a-z]{{1,20}}[ _]){{1,3}}(?:{_BLANKS})|name|date|company|email|placeholder)>"
    r"|(?i:lorem ipsum)|\b(?:TODO|TBD|FIXME)\b|\bXX/XX\b|\$X{1,6}\b"
)
_INLINE_CODE = lazy(r"`[^`\n]{1,200}`")
_WORD = lazy(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}]+")
_SENTENCE_END = lazy(r"[.!?]\s|[\n。]")
_STUCK_KEY = lazy(r"([^\W\d_]{1,4}?)\1{39}|([!?])\2{39}")
_SHORTEST_SENTENCE = 4
_LONGEST_LOOP = 16
_SHORTEST_RUN = 8


@factory
def no_refusal() -> Check:
    """The model does not decline, in whole or in part, to answer. English only."""
    refuses = Outcome(False, "declines or deflects the request; answer it directly")

    def check(output: object, context: object) -> bool | Outcome:
        return not any(map(refusal_in, strings_in(output))) or refuses

    return check


@factory
def no_ai_preamble() -> Check:
    """No "As an AI language model", and no opener such as "Sure! Here is". English only."""
    return _forbidding(
        _preamble_in, "has a preamble or speaks of being an AI", "give the answer alone"
    )


@factory
def no_placeholders() -> Check:
    """Nothing is left to fill in, such as [Your Name], {{date}} or TODO."""
    return _forbidding(_placeholder_in, "has a placeholder", "fill it in or leave it out")


@factory
def no_repetition(*, max: int = 2) -> Check:
    """No sentence occurs more than `max` times, and no phrase goes round in a loop."""
    most = as_count("max", max, least=1)
    return _forbidding(lambda text: _repeat_in(text, most), "repeats itself", "say each thing once")


def _forbidding(find: Callable[[str], str | None], fault: str, remedy: str) -> Check:
    def check(output: object, context: object) -> bool | Outcome:
        for text in strings_in(output):
            if found := find(without_code(text)):
                return failure(f"{fault}: {quoted([found])}; {remedy}", f"{fault}; {remedy}")
        return True

    return check


def _preamble_in(text: str) -> str | None:
    text = FOLDED.of(text)
    found = _PREAMBLE.match(text) or _SELF_REFERENCE.search(text)
    return found[0].strip(" \n.,") if found else None


def _placeholder_in(text: str) -> str | None:
    found = _PLACEHOLDER.search(_INLINE_CODE.sub("", PLAIN.of(text)))
    return found[0] if found else None


def _repeat_in(text: str, most: int) -> str | None:
    text = PLAIN.of(text).lower()
    if stuck := _STUCK_KEY.search(text):
        return stuck[0][:12]
    counts: Counter[tuple[str, ...]] = Counter()
    for sentence in _SENTENCE_END.split(text):
        # A line such as "Here is an example:" is a label, and may well recur.
        if (
            len(words := tuple(_WORD.findall(sentence))) >= _SHORTEST_SENTENCE
            and sentence[-1] != ":"
        ):
            counts[words] += 1
            if counts[words] > most:
                return sentence.strip()
    return _loop_in(_WORD.findall(text), most)


def _loop_in(words: list[str], most: int) -> str | None:
    """A phrase that follows itself too often. A table's run of equal figures is not one."""
    words = [str(index) if word.isdigit() else word for index, word in enumerate(words)]
    for period in range(1, min(_LONGEST_LOOP, len(words) // (most + 1)) + 1):
        echoes = bytes(map(operator.eq, words, words[period:]))
        if (start := echoes.find(b"\1" * max(period * most, _SHORTEST_RUN - period))) >= 0:
            return " ".join(words[start : start + period])
    return None
