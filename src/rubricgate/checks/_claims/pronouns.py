"""Says what the pronoun at the start of a sentence stands for."""

from .._reading import lazy

_PRONOUN = lazy(r"(?i)(?:it|its|they|their|he|his|she|her|this|that|these|those|both)\b")
_SUBJECT_PRONOUN = lazy(r"(It|He|She|They)(?= (?!.*\b(?:to|that)\b))")  # Not "It is wise to...".
_SUBJECT = lazy(
    r"(?!(?:I|We|You|There|It|This|That|They|He|She|If|For|In|On|At|When)\b)"
    r"((?:[\w'-]+ ){1,4}?)(?:(are|were|have)|is|was|has|costs|includes|contains|comes|takes) "
)
_ANOTHER_NOUN = lazy(r"\b(?:an?|the|your|our|one|[A-Z][a-z]+)\b")


def starts_with_pronoun(text: str) -> bool:
    """Whether a sentence may need the one before it to be understood."""
    return _PRONOUN.match(text) is not None


def with_antecedent(sentence: str, previous: str) -> str:
    """One sentence that stands alone.

    The subject of the previous sentence replaces the pronoun, if nothing else could be meant.
    Otherwise the two are joined, which a model judges less surely.
    """
    pronoun, subject = _SUBJECT_PRONOUN.match(sentence), _SUBJECT.match(previous)
    if pronoun and subject and not _ANOTHER_NOUN.search(previous, subject.end()):
        is_plural = subject[2] is not None
        if is_plural == (pronoun[1] == "They"):
            return subject[1].rstrip() + sentence[pronoun.end() :]
    return f"{previous.rstrip('.!')}, and {sentence[0].lower()}{sentence[1:]}"
