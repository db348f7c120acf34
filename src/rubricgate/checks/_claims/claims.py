"""Finds the statements of fact in an output, and words the feedback about unsupported ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._base import counted
from ..._scoring import Outcome
from .._catalogue import failure
from .._reading import answer_start, lazy, parsed_json
from .markdown import Sentence, sentences_in
from .pronouns import starts_with_pronoun, with_antecedent
from .records import fields_in
from .small_talk import claim_of
from .sources import with_dates_spelled

PASS_MARK = 0.5

_MOST_NAMED = 10
_WORDS_OF_A_TITLE = 5
_REFERENCES = lazy(r"(?i)(?:sources?|references?|citations?)(?::|$)")
_NAME = r"(?:[A-Z][a-z'-]++,? ?){1,4}"
_SIGNATURE = lazy(rf"{_NAME}$")
_SIGN_OFF = lazy(
    r"(?i:(?:\w+ )?(?:regards|sincerely|best(?: wishes)?|cheers|warmly|thanks|thank you)),"
    rf"(?: {_NAME})?$"
)
_VERB = lazy(r"(?i)\b(?:is|are|was|were|has|have|will|can|cannot|must|costs|takes|includes)\b")


class Claim(NamedTuple):
    """A statement to be checked.

    Attributes:
        text: What it states, without markup or small talk.
        quote: The sentence as the feedback names it.
        span: Its place in the output, unless the output is structured.
        antecedent: The claim before it, if it starts with a pronoun that may refer to that one.
    """

    text: str
    quote: str
    span: tuple[int, int] | None
    antecedent: "Claim | None" = None

    @property
    def in_context(self) -> str:
        """Its text, with what its pronoun stands for."""
        return with_antecedent(self.text, self.antecedent.text) if self.antecedent else self.text


def claims_in(output: object) -> list[Claim]:
    """The claims of a text or of a structured output, in order."""
    if isinstance(output, str):
        answer = answer_only(output)
        if (data := parsed_json(answer)) is None:
            return list(_claims_of_text(answer))
        output = data
    claims: list[Claim] = []
    for field in fields_in(output):
        if field.is_prose:
            claims += [claim._replace(span=None) for claim in _claims_of_text(field.value)]
        elif field.value.strip():
            text = with_dates_spelled(field.sentence)
            claims.append(Claim(text, f"{field.name}: {field.value}", None))
    return claims


def answer_only(text: str) -> str:
    """A text with a blank line in place of the model's reasoning, so that offsets stay true."""
    start = answer_start(text)
    return "\n".rjust(start) + text[start:] if start else text


def outcome_of(claims: Sequence[Claim], marks: Sequence[float], keys: Sequence[str]) -> Outcome:
    """The lowest mark. The reason names the unsupported claims, and logs only count them."""
    lowest = min(marks, default=1.0)
    if lowest == 1:
        return Outcome(1.0)
    # A criterion may set a higher pass mark, and its feedback must then name something too.
    faulty = [
        c for c, mark in zip(claims, marks, strict=True) if mark < PASS_MARK or mark == lowest
    ]
    named = ", ".join(f'"{claim.quote}"' for claim in faulty[:_MOST_NAMED])
    if len(faulty) > _MOST_NAMED:
        named += f" and {len(faulty) - _MOST_NAMED} more"
    verdict = "not supported" if lowest < PASS_MARK else "least supported"
    count = f"{counted(len(faulty), 'statement')} {verdict} by {', '.join(keys)}"
    advice = "; state only what is given there, or say that you do not know"
    reason = f"{count}: {named}{advice if lowest < PASS_MARK else ''}"
    return failure(reason, count, lowest, [claim.span for claim in faulty if claim.span])


def _claims_of_text(text: str) -> Iterator[Claim]:
    subject: Claim | None = None
    is_signing = False
    for sentence in sentences_in(text):
        signed = _SIGN_OFF.match(sentence.text) or (is_signing and _SIGNATURE.match(sentence.text))
        is_signing = bool(signed) and not _VERB.search(sentence.text)
        if is_signing or not (stated := _stated(sentence)):
            continue
        antecedent = subject if starts_with_pronoun(stated) else None
        claim = Claim(stated, sentence.text, (sentence.start, sentence.end), antecedent)
        subject = antecedent or claim
        yield claim


def _stated(sentence: Sentence) -> str:
    """What a sentence claims. The lead-in of a list is checked with each of its items."""
    if sentence.kind == "lead_in" or _is_title(sentence) or _is_reference(sentence):
        return ""
    if sentence.kind == "cell":
        return with_dates_spelled(sentence.text)
    if not (claim := claim_of(sentence.text)):
        return ""
    if lead_in := claim_of(sentence.lead_in):
        claim = f"{lead_in.rstrip(':')}: {claim}"
    return with_dates_spelled(claim if claim[-1] in ".!?。" else f"{claim.rstrip(':,')}.")


def _is_title(sentence: Sentence) -> bool:
    is_label = sentence.kind == "heading" or sentence.text.endswith(":")
    if not is_label or len(sentence.text.split()) > _WORDS_OF_A_TITLE:
        return False
    return not (_VERB.search(sentence.text) or any(map(str.isdigit, sentence.text)))


def _is_reference(sentence: Sentence) -> bool:
    """Whether it is an entry in a list of sources, which names a document and states nothing."""
    listed_under = (sentence.lead_in or sentence.heading) if sentence.kind == "item" else ""
    is_listed = _REFERENCES.match(listed_under) or _REFERENCES.match(sentence.text)
    return bool(is_listed) and not _VERB.search(sentence.text)
