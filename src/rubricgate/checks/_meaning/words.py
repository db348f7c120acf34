"""Reduces English text to word stems, and knows which words carry no fact of their own."""

from functools import lru_cache

from .._text import FOLDED, IDEOGRAPHS, lazy

_WORD = lazy(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}]+(?:[\u0300-\u036f]+[^\W_{IDEOGRAPHS}]*)*")
_ONLY_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
_THOUSANDS_COMMA = lazy(r",(?<=\d,)(?=\d{3}\b)")
_ENDING = lazy(r"(?<=\w{3})(?:ations?|ments?|ings?|ie[sd]|e[sd]|ly|(?<!s)s|e|(?<![aeiou])y)$")
# Cutting every stem short joins more forms ("reserve", "reservation") than a Snowball stemmer does.
_STEM_LENGTH = 6
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_IRREGULAR = """
    bought:buy brought:bring built:build came:come caught:catch children:child chose:choose
    chosen:choose died:die death:die dead:die fell:fall felt:feel fought:fight found:find gave:give
    given:give grew:grow held:hold kept:keep knew:know known:know led:lead left:leave lost:lose
    made:make men:man met:meet paid:pay ran:run saw:see seen:see sent:send sold:sell spent:spend
    spoke:speak stolen:steal stole:steal taken:take told:tell took:take used:use using:use
    women:woman won:win written:write wrote:write no:not never:not cannot:not non:not none:not
"""
_SAME_AS = {
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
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

# A writer adds these to any retelling: they link, attribute or sum up what the sources say.
_LINKING_WORDS = """
    according add additional additionally address allow along already although among answer appear
    approximately area around article aspect author available based became become begin called cause
    certain choice come concern conclusion consider contain context continue correct current
    currently customer data describe despite detail different discuss document due during either
    emphasize ensure especially even example experience explain express feature feedback finally
    find first focus follow further furthermore general give help highlight important include
    indicate individual information instance instead involve issue keep key know known last later
    lead like list locate made main make many mean meanwhile mention method mixed moreover most
    multiple need negative next note number occur offer often operate option other out over overall
    overview part particular passage people person place point popular positive possible potential
    praise present process provide quality question range rating receive recent recommend refer
    regard relate remain report result reveal review second see seem serve several show significant
    similar since situate source specific specifically start state step structured successfully
    suggest suitable summarize summary take tell term text therefore thing though through throughout
    thus together total type typically ultimately under unfortunately unique use usually variety
    various way whether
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


LINKING_STEMS = frozenset(map(stem, _LINKING_WORDS.split()))
