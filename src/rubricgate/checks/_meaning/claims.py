"""Finds the statements of fact in an output, and words each so that it stands alone."""

from collections.abc import Iterator
from typing import NamedTuple

from .._text import Place, answer_start, lazy, parsed_json
from .reading import Sentence, fields_in, sentences_in, with_dates_spelled
from .talk import claim_of, has_verb, is_question, offers_a_gift, without_greeting
from .words import content_stems, words_in

_WORDS_OF_A_TITLE = 5
_WORDS_OF_A_SHORT_ANSWER = 4
_REFERENCES = lazy(r"(?i)(?:sources?|references?|citations?)(?::|$)")
_NAME = r"(?:[A-Z][a-z'-]++,? ?){1,4}"
_SIGNATURE = lazy(rf"{_NAME}$")
_SIGN_OFF = lazy(
    r"(?i:(?:\w+ )?(?:regards|sincerely|best(?: wishes)?|cheers|warmly|thanks|thank you)),"
    rf"(?: {_NAME})?$"
)
_ANNOUNCES_THE_ANSWER = lazy(r"(?i)(?:\w+, )?the (?:\w+ )?answer\b.* is:$")
_OWN_LENGTH = lazy(r"(?i)\b\d+[- ]words?\b|\bword count:? \d+")

_PRONOUN = lazy(r"(?i)(?:it|its|they|their|he|his|she|her|this|that|these|those|both)\b")
_SUBJECT_PRONOUN = lazy(r"(It|He|She|They)(?= (?!.*\b(?:to|that)\b))")  # Not "It is wise to...".
_SUBJECT = lazy(
    r"(?!(?:I|We|You|There|It|This|That|They|He|She|If|For|In|On|At|When)\b)"
    r"((?:[\w'-]+ ){1,4}?)(?:(are|were|have)|is|was|has|costs|includes|contains|comes|takes) "
)
_ANOTHER_NOUN = lazy(r"\b(?:an?|the|your|our|one|[A-Z][a-z]+)\b")

_YES_OR_NO = lazy(
    r"(?i)(?:(yes|yeah|yep|correct)|no|nope)"
    r"(?:,? (?:it|they|you|we|there|he|she) (?:is|are|was|do|does|did|can|will|has|have)"
    r"(?:n't|'t|not| not)?)?(?:[.!]*$|[,!] )"
)
_CLOSED_QUESTION = lazy(
    r"(?i)(?:.*[,:] )?(is|are|was|were|am|do|does|did|can|could|will|would|should|may|has|have) "
    r"(i|you|we|it|they|he|she|there|(?:\S+ ){1,5}?(?=(?:\w+(?:ed|able)|an?|in|on|at|be)\b)"
    r"|(?<=is )(?:\S+ ){1,5}(?=\S+$)|(?:the|my|your|this|that) \S+|\S+) ?(.*?)\W*$"
)
_TAGGED_STATEMENT = lazy(r"(?i)(.+), (?:right|correct|\w+n't \w+)\?")
_OTHER_PERSON = {"i": "you", "me": "you", "my": "your", "am": "are", "you": "we", "your": "our"}


class Claim(NamedTuple):
    """A sentence of an output, and what it states.

    Attributes:
        text: What it states, without markup or talk; "" if it is all talk.
        quote: The whole sentence, as the feedback names it. All its figures are checked.
        span: Its place in the output, unless the output is structured.
        standalone: Its text with what a reader knows by then: its pronoun's meaning, the lead-in
            of its list, or the question that it answers. A lead-in has this and no `text`.
        is_bare: Whether it is a bare yes or no, and `text` was made from the question.
        is_title: Whether it is a heading or a label, of which only the figures are checked.
    """

    text: str
    quote: str
    span: Place | None
    standalone: str = ""
    is_bare: bool = False
    is_title: bool = False


def claims_in(output: object, question: str = "") -> list[Claim]:
    """The sentences of a text, or the fields of a structured output, in order."""
    if isinstance(output, str):
        answer = answer_only(output)
        if (data := parsed_json(answer)) is None:
            return _with_question(list(_claims_of_text(answer)), question)
        output = data
    claims: list[Claim] = []
    for field in fields_in(output):
        if not (field.value or "").strip():
            continue
        if field.is_prose:
            found = [claim._replace(span=None) for claim in _claims_of_text(field.value or "")]
            claims += _with_question(found, question)
        else:
            standalone = f"{field.owner}: {field.sentence}".removeprefix(": ")
            claims.append(Claim(field.sentence, f"{field.name}: {field.value}", None, standalone))
    return claims


def answer_only(text: str) -> str:
    """A text with a blank line in place of the model's reasoning, so that offsets stay true."""
    start = answer_start(text)
    return "\n".rjust(start) + text[start:] if start else text


def starts_with_pronoun(text: str) -> bool:
    """Whether a sentence may need the one before it to be understood."""
    return _PRONOUN.match(text) is not None


def with_antecedent(sentence: str, previous: str) -> str:
    """A sentence with the subject of the previous one for its pronoun, if nothing else fits."""
    pronoun, subject = _SUBJECT_PRONOUN.match(sentence), _SUBJECT.match(previous)
    if pronoun and subject and not _ANOTHER_NOUN.search(previous, subject.end()):
        is_plural = subject[2] is not None
        if is_plural == (pronoun[1] == "They"):
            return subject[1].rstrip() + sentence[pronoun.end() :]
    return sentence


def _claims_of_text(text: str) -> Iterator[Claim]:
    previous = ""  # The last claim that names its subject.
    is_signing = False
    for sentence in sentences_in(text):
        signed = _SIGN_OFF.match(sentence.text) or (is_signing and _SIGNATURE.match(sentence.text))
        is_signing = bool(signed) and not has_verb(sentence.text)
        if is_signing or _is_reference(sentence):
            continue
        standalone = stated = _stated(sentence)
        if starts_with_pronoun(stated):
            standalone = with_antecedent(stated, previous)
        elif stated:
            previous = stated
            is_whole = has_verb(stated) or ": " in stated
            if not is_whole and (lead_in := claim_of(sentence.lead_in)):
                standalone = f"{lead_in.rstrip(':')}: {stated}"
        quote = sentence.text if stated else _OWN_LENGTH.sub("", sentence.text)
        is_title = _is_title(sentence)
        if sentence.kind == "lead_in" and not is_title:
            standalone = claim_of(quote)
        yield Claim(stated, quote, (sentence.start, sentence.end), standalone, is_title=is_title)


def _stated(sentence: Sentence) -> str:
    """What a sentence claims. The lead-in of a list is checked with its items."""
    if sentence.kind == "lead_in" or _is_title(sentence):
        return ""
    if sentence.kind == "cell":
        return with_dates_spelled(sentence.text)
    claim = claim_of(_OWN_LENGTH.sub("", sentence.text))
    if offers_a_gift(sentence.text) and not offers_a_gift(claim) and not _is_denial(sentence.text):
        claim = without_greeting(sentence.text)
    if not claim:
        return ""
    return with_dates_spelled(claim if claim[-1] in '.!?。"”' else f"{claim.rstrip(':,')}.")


def _is_denial(text: str) -> bool:
    return not {"not", "no", "cannot", "unable", "whether"}.isdisjoint(words_in(text))


def _is_title(sentence: Sentence) -> bool:
    if _ANNOUNCES_THE_ANSWER.match(sentence.text):
        return True
    is_label = sentence.kind in ("heading", "lead_in") or sentence.text.endswith(":")
    most = 2 * _WORDS_OF_A_TITLE if sentence.kind == "heading" else _WORDS_OF_A_TITLE
    is_short = len(sentence.text.split()) <= most
    return is_label and is_short and not has_verb(sentence.text)


def _is_reference(sentence: Sentence) -> bool:
    """Whether it is an entry in a list of sources, which names a document and states nothing."""
    listed_under = (sentence.lead_in or sentence.heading) if sentence.kind == "item" else ""
    is_listed = _REFERENCES.match(listed_under) or _REFERENCES.match(sentence.text)
    return bool(is_listed) and not has_verb(sentence.text)


def _with_question(claims: list[Claim], prompt: str) -> list[Claim]:
    """Completes a short answer, such as "Yes." or "Lisbon", from the question."""
    stating = [claim for claim in claims if claim.text]
    bare = next((claim for claim in claims[:2] if _is_bare(claim)), None)
    is_short = len(stating) == 1 and _is_short(stating[0].text)
    if not (bare or is_short):
        return claims
    asked = [each.text for each in sentences_in(prompt[-2000:])]
    question = next(filter(is_question, reversed(asked)), "".join(asked[-1:]))
    if bare:
        whole = _yes_or_no(bare, question, is_alone=not stating)
    elif is_question(question):
        bare = stating[0]
        whole = bare._replace(standalone=f"{question} {bare.text}")
    else:
        return claims
    return [whole if claim is bare else claim for claim in claims]


def _is_bare(claim: Claim) -> bool:
    said = _YES_OR_NO.match(claim.quote.replace("’", "'"))
    return bool(said) and not set(content_stems(claim.text)) - {"not", "yeah", "yep", "nop"}


def _is_short(text: str) -> bool:
    return len(text.split()) <= _WORDS_OF_A_SHORT_ANSWER and not has_verb(text)


def _yes_or_no(claim: Claim, question: str, *, is_alone: bool) -> Claim:
    """The claim with the statement that its yes or no makes of the question."""
    said = _YES_OR_NO.match(claim.quote.replace("’", "'"))
    assert said is not None
    if tagged := _TAGGED_STATEMENT.match(question):
        text = f"{'' if said[1] else 'It is not true that '}{tagged[1]}."
        return claim._replace(text=text, standalone=text, is_bare=True) if is_alone else claim
    if not (asked := _CLOSED_QUESTION.match(question)):
        is_all = is_alone and said.end() == len(claim.quote) and not question
        # With no question, nothing can show that it is true.
        return claim._replace(text=claim.quote if is_all else "", standalone="", is_bare=is_all)
    if said.end() < len(claim.quote) and not is_alone:
        return claim
    verb, subject, rest = asked.groups()
    verbs = [] if said[1] and verb.lower() in ("do", "does", "did") else [verb.lower()]
    words = [*subject.split(), *verbs, *([] if said[1] else ["not"]), *rest.split()]
    is_about_the_agent = subject.lower() == "you" and verb.lower() in ("can", "could", "are")
    if is_about_the_agent and not claim_of(" ".join(["I", *words[1:]])):  # "Can you help?"
        return claim._replace(text="", standalone="")
    text = " ".join(_OTHER_PERSON.get(word.lower(), word) for word in words) + "."
    text = text[0].upper() + text[1:]
    return claim._replace(text=text, standalone=text, is_bare=True)
