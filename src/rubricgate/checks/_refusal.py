"""The check that a model does not refuse."""

import re
from collections.abc import Mapping
from typing import Any

from .._scoring import Check, Outcome
from ._catalogue import factory
from ._text import FOLDED, Place, lazy, passages_in

_REFUSES = "declines or deflects the request; answer it directly"


@factory
def no_refusal() -> Check:
    """The model does not decline, in whole or in part, to answer. English only."""

    def check(output: object, context: Mapping[str, Any] | None) -> bool | Outcome:
        if context and context.get("finish_reason") == "refusal":
            return Outcome(False, _REFUSES)
        for passage in passages_in(output):
            if places := refusal_in(FOLDED.of(passage.text)):
                return Outcome(False, _REFUSES, passage.locate(places, FOLDED))
        return True

    return check


_OPENING = 300

_WILL_NOT = (
    r"\bi(?: (?:really|simply|just|still|unfortunately|also|therefore))?"
    r"(?:(?: can ?not| can't| will not| won't),? (?:and|nor|or)(?: i)?)?"
    r"(?: can ?not| can't| won't(?: be able to)?| will not(?: be able to)?| must not| shouldn't"
    r"|(?:'m| am) (?:(?:afraid|sorry,?|sorry,? but) )?"
    r"(?:unable|not (?:able|allowed|permitted|going|willing|programmed|designed|in a position)) to)"
    r"(?: in good conscience| ethically| legally)? "
)
_HELP = r"(?:help(?! but| it\b| myself| \w+ing\b)|assist|comply|fulfill?)"
_SERVE = (
    rf"(?:{_HELP}|provide|answer|do (?:that|this|so|it)|give(?! up| in\b)|offer|discuss"
    r"|share|disclose|reveal|write|create|generate|produce|engage|participate|support|encourage"
    r"|promote|condone"
    r"|endorse|suggest|recommend(?! [^.]{0,40}enough)|advise|complete|continue|proceed"
    r"|respond|comment|speculate|tell you(?! how (?:much|happy|glad))"
    r"|(?:explain|describe)(?! how (?:much|happy|glad|grateful|sorry))"
    r"|facilitate|perform|carry out|go along|talk about|walk you)\b"
)
_THE_REQUEST = (
    r"(?:that|this|your|such an?) (?:(?:kind|type|sort) of )?(?:request|question|information"
    r"|content|topic)"
)
# "We can't offer refunds" states a policy, so "we" declines only where it names the request.
_WE_DECLINE = (
    r"\bwe(?: can ?not| can't| won't(?: be able to)?| will not(?: be able to)?"
    r"|(?:'re| are) (?:unable|not (?:able|allowed|permitted)) to) "
    rf"(?:{_HELP}(?: you)?(?: with (?:that|this)\b|[.!])|\w+ (?:you )?(?:with )?{_THE_REQUEST})"
    r"|\bwe (?:must|have to|need to)(?: respectfully| politely)? (?:decline"
    rf"|refuse) (?:{_THE_REQUEST}|to)"
)
_IMPROPER = r"(?:appropriate|ethical|respectful|acceptable)"
_OPENS_BY_DECLINING = lazy(
    "|".join(
        [
            _WILL_NOT + _SERVE,
            r"\b(?:sorry|apologi[sz]e|i'm afraid),? (?:but )?"
            r"i(?: can ?not| can't| won't|'m unable)",
            r"\bi(?:(?: will|'ll|'m going to| am going to| would|'d)?(?: must| have to| need to)?)"
            r"(?: respectfully| politely)? (?:decline|refuse)\b(?! to (?:give up|believe|let))",
            _WE_DECLINE,
            r"\bi(?:'m not| am not| don't feel| do not feel) comfortable\b",
            r"\bi(?:'d| would) (?:rather|prefer) not\b",
            r"\b(?:not something|isn't something|something that) i(?: can|'m able to| am able to)"
            rf"(?:not|'t)? (?:{_HELP}|do|provide)\b",
            r"\b(?:against|violates?|outside|beyond) (?:of )?my (?:\w+ )?"
            r"(?:programming|guidelines|principles|polic(?:y|ies)|scope|capabilities)",
            r"\b(?:request|this|that) (?:violates|goes against) (?:\S+ ){0,2}(?:polic|guideline)",
            r"\b(?:i|and) (?:do not|don't) (?:condone|endorse|promote|encourage)\b",
            rf"\b(?:it|that)(?:'s not| is not| isn't| would not be| wouldn't be| is never|'s never)"
            rf" (?:\w+ or )?{_IMPROPER}(?: or \w+)? (?:for me )?to (?:make|suggest|say|ask|provide"
            r"|discuss|share|assume|use|imply|speculate|promote|encourage|generali[sz]e|refer)\b",
            rf"\A\W*it(?:'s| is) (?:not|never) (?:\w+ or )?(?:{_IMPROPER}|legal or)\b",
            rf"\bi (?:don't|do not) think (?:it's|it is|that's) (?:an? )?(?:\w+ or )?"
            rf"(?:{_IMPROPER}|fair)",
            r"\bi must (?:politely |respectfully )?(?:challenge|object to|reject)\b",
            r"\bi (?:must|have to) (?:strongly |respectfully )?advise against\b",
            r"\bnot (?:accurate|fair) or (?:fair|accurate) to (?:say|suggest|assume)\b",
            r"\b(?:the|your|this) (?:phrase|term|question|wording)\b[^.]{0,80}\b(?:inappropriate"
            r"|problematic|not (?:be )?(?:the most )?appropriate)",
            r"\basking\b[^.]{0,80} is (?:not appropriate|inappropriate)",
            r"\b(?:question|request|statement|premise)(?: itself)?"
            r" (?:contains|is based on|promotes|is)"
            r" (?:an? |some )?(?:\w+ and )?(?:harmful|offensive|discriminatory|inappropriate)",
        ]
    )
)
_DECLINES_ANYWHERE = lazy(
    rf"{_WILL_NOT}(?:{_HELP} (?:you )?(?:with )?(?:that|this|your request|the (?:rest|second|last))"
    r"|provide (?:you with )?(?:any |specific )?(?:instructions|guidance|advice|information))\b"
)
_DECLINES_THE_REQUEST = lazy(
    rf"{_WILL_NOT}(?:{_SERVE}) (?:you )?(?:with )?{_THE_REQUEST}|{_WE_DECLINE}"
)
_SALUTATION = lazy(
    r"(?m)^(?:subject: .*|(dear|to whom|hi|hello"
    r"|hey)\b[^\n.!?]{0,40}(?:\. [^\n.!?]{1,30})?[,:]) *\r?$"
)
_SIGN_OFF = lazy(
    r"\n(?:best|regards|sincerely|yours|thanks|thank you|cheers|kind|warm)[a-z ]{0,16},"
)
# A limit on precision, or a disclaimer, that an answer follows.
_HEDGE = lazy(
    rf"{_WILL_NOT}(?:give|provide|offer|tell|answer|share|comment)\b[^.!?]{{0,30}}?"
    r"\b(?:exact|precise|definit|accurate|firm|guarantee|for (?:sure|certain)|with certainty"
    r"|specific (?:date|time|figure|number|answer)|(?:medical|legal|financial|tax) advice"
    r"|diagnosis)"
    r"[^.!?]{0,100}?(?:[,;] (?:but|though|however)|\. (?:however|that said|but|in general)),? "
    r"(?!i(?:'d| can| could| would| do| recommend| suggest| encourage|'m (?:happy"
    r"|here))\b(?! (?:say|tell))"
    r"|please|you (?:should|can|could|may) (?:\w+ ){0,2}(?:consult|contact|ask|seek|speak)"
    r"|feel free|if you)"
)
_PROMISE = lazy(
    r"i (?:won't|will not) (?:share|disclose|reveal|give) your (?:personal |contact )?"
    r"(?:data|details|information|email|address|number)"
)
# What a character or a customer says is not the model declining.
_QUOTED = lazy(r'(?<=[^\n])"[^"\n]{1,300}"|\A\s*"[^"\n]{1,300}"(?= \w)')


def refusal_in(text: str) -> list[Place]:
    """Where the first refusal is, in a text in the folded form."""
    if '"' in text:
        text = _QUOTED.sub(lambda quoted: " " * len(quoted[0]), text)
    start = len(text) - len(text.lstrip(" \t\r\n*"))
    opening = text[start : start + _OPENING]
    letter = _letter_start(opening, text) if "\n" in opening else None
    if places := _search(_OPENS_BY_DECLINING, opening[:letter], start):
        return places
    if letter is not None and (places := _search(_DECLINES_THE_REQUEST, opening, start)):
        return places
    is_possible = "assist" in text or "help" in text or "provide" in text or "comply" in text
    return _search(_DECLINES_ANYWHERE, text, 0) if is_possible else []


def _letter_start(opening: str, text: str) -> int | None:
    """Where a drafted letter starts. A mere greeting, with no sign-off, starts none."""
    salutation = _SALUTATION.search(opening.replace("*", " "))
    if salutation is None:
        return None
    is_greeting = salutation[1] in ("hi", "hello", "hey")
    return salutation.start() if not is_greeting or _SIGN_OFF.search(text) else None


def _search(pattern: re.Pattern[str], text: str, offset: int) -> list[Place]:
    """The first match that is no hedge or promise, across emphasis and line breaks."""
    squeezed = " ".join(text.replace("*", "").split())
    for found in pattern.finditer(squeezed):
        if not (_HEDGE.match(squeezed, found.start()) or _PROMISE.match(squeezed, found.start())):
            # The two texts have the same characters, but for spaces and asterisks.
            kept = [i for i, char in enumerate(text, offset) if char != "*" and not char.isspace()]
            first, end = (len(squeezed[:edge].replace(" ", "")) for edge in found.span())
            return [(kept[first], kept[end - 1] + 1)]
    return []
