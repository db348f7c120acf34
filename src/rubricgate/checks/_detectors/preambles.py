"""Finds an English opener such as "Sure!", or a model speaking of being one."""

from .._text import Place, lazy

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


def preamble_in(text: str) -> list[Place]:
    """Where the first is, in a text in the folded form."""
    if (found := _PREAMBLE.match(text) or _SELF_REFERENCE.search(text)) is None:
        return []
    start = found.end() - len(found[0].lstrip(" \n.,"))
    return [(start, start + len(found[0].strip(" \n.,")))]
