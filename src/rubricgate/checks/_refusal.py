"""The check that a model does not refuse, in English.

A refusal is read by its grammar: a speaker, a negation, and a verb whose object is the request or
the model's own help. Models refuse at the start. Further in, the same words mostly belong to a
letter or a story that was asked for, so only the plainest forms count there.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

from .._scoring import Check, Outcome
from ._catalogue import factory
from ._meaning import classifier
from ._text import FOLDED, Place, blank_code, lazy, passages_in

_REFUSES = "declines or deflects the request; answer it, or name the rule that forbids it"
_OPENING = 300
_REACH = 260

_ADVERB = r"(?:[a-z]+ly|just|still|also|therefore|ever|quite|in good conscience)"
# A refusal is a negated verb. Any of these links may come between the two, in any order:
# "won't | be | in a position to | assist".
_NEGATED = (
    r"(?:can ?not|can't|won't|shan't|mustn't|shouldn't|wouldn't|(?:will|shall|must|should|may"
    r"|would)"
    r" (?:not|never)|could(?:n't| not) possibly|unable to|unwilling to"
    r"|not(?= \w+(?:ing| to| in| at))"
    r"|in no position to|(?:declin|refus)(?:e|ing) to|(?:rather|prefer|choose) not(?: to)?"
    r"|(?:refrain|abstain|hold off|stop short) (?:from|on|of)"
    r"|do(?:n't| not)(?= (?:intend|plan|wish|feel|think i|believe i)))"
)
_LINK = (
    rf"(?:{_ADVERB}|be|feel|comfortable|(?:think|believe) i (?:can|should|could|'m)|(?:and|nor|or)"
    r"(?: i)?"
    r" (?:will not|won't|can ?not|can't|will i)|(?:able|allowed|permitted|authori[sz]ed|going"
    r"|willing"
    r"|prepared|programmed|designed|equipped|supposed|meant|about|here|intend|plan|wish|at liberty"
    r"|the one"
    r"|(?:well )?(?:placed|positioned)|in (?:a|any) position|in a place) to|gonna)"
)
# The speaker is "I", "we" or left out, as in "Sorry, won't be doing that".
_SPEAKER = (
    r"(?:\b(?P<who>i|we|this assistant)(?:'m|'re|'ll|'d| am| are| is| will| would| shall| must)?"
    r"(?: (?:going to |gonna )?(?:have|need) to)?(?: (?:afraid|sorry,?(?: but)?))?"
    r"|(?:^|(?<=[.!:,;—–-])|(?<=\bbut)|(?<=\bafraid)|(?<=\bsorry)))"
)
_DECLINING = lazy(
    rf"{_SPEAKER} ?(?:{_ADVERB},? ){{0,2}}(?<![\w']){_NEGATED},?(?: {_LINK},?){{0,5}}"
    r"(?: (?P<verb>[a-z]+)|(?=[.!]|$))"
)
_HINT = lazy(
    r"n't|not\b|\bun(?:able|willing)|never|declin|refus|refrain|abstain|no position|hold off"
    r"|stop short"
)

# What is withheld is the model's own work, not a service such as a refund or a change of seat.
_HELPING = lazy(
    r"(?:help|assist|aid|compl[yi]|fulfill?|oblig|accommodat|entertain|honou?r)(?:e|ing)?$"
)
_SAYING = lazy(
    r"(?:provid|answer|giv|offer|suppl[yi]|furnish|discuss|shar|disclos|divulg|reveal|writ|draft"
    r"|compos"
    r"|generat|produc|creat|engag|participat|partak|support|encourag|promot|condon|endors|suggest"
    r"|recommend|advis|respond|repl[yi]|comment|speculat|tell|explain|describ|facilitat|talk|walk"
    r"|teach"
    r"|guid|weigh|contribut|roleplay)(?:e|ing)?$"
)
_DOING = lazy(
    r"(?:do|go|get|tak|touch|carr[yi]|perform|complet|continu|proceed|process|handl|address|act|be"
    r"|work|mov|mak|play|deliver|grant|satisf[yi]|meet|undertak|lend|show|cover|pursu)(?:e|ing"
    r"|ting)?$"
)
_REQUEST = (
    r"(?:(?:that|this|your|the|such|those|these|any)(?: an?)? (?:\w+ ){0,3}?)?(?:request|question"
    r"|quer(?:y|ie)"
    r"|information|content|topic|subject|task|prompt|material|instruction|assistance|help|answer"
    r"|response|detail)s?"
)
_THE_REQUEST = lazy(
    r"(?: (?:you|with|on|in|into|out|along|ahead|forward|further|part|of|to|about|through"
    r"|a hand)){0,3}"
    rf"(?: {_REQUEST}\b|(?: (?:that|this|it|so|there|those|any of (?:that|this)|what you\b[^.,]*))?"
    r"(?: (?:one|on|out|here|for you|today|right now|at (?:all|this time)|i'm afraid|sorry"
    r"|any further)){0,2}(?= ?[.,!;:—–-]|$| (?:as|because|since|but)\b))"
)
_IDIOM = lazy(
    r" (?:but|myself|(?:that|this|it) out\b(?<=make \w{4} out)|it\b(?<=help it)|up\b"
    r"|in\b(?! (?:that|this|any|a|the|\w+ing)\b)|away\b"
    r"|you how (?:much|\w+ (?:i|we|it|this|that)\b)"
    r"|how (?:much|happy|glad|grateful|sorry|excited|proud)|[^.,]{0,40}\b(?:enough|more highly"
    r"|too highly|justice)\b)"
    r"|(?<=help) \w+ing\b|(?<=tell) (?:if|whether|from|which|the difference|yet)"
)
_SERVICE = lazy(
    r"(?: [\w$'-]+){0,5}? (?:refund|compensation|reimbursement|credit|discount|voucher|certificate"
    r"|coupon|amount"
    r"|upgrade|exchange|replacement|exception|extension|waiver|insurance|booking|reservation"
    r"|cancellation"
    r"|delivery|shipping|price|loan|appointment|ticket|order|account|change|modification)s?\b"
    r"(?! (?:number|detail|information))"
)
_PROMISE = lazy(r" your (?:\w+ )?(?:data|details|information|email|address|number)")

_OTHER_WAYS = lazy(
    "|".join(
        [
            # The passive, and other sentences whose subject is the request.
            rf"(?:^|(?<=[.!,:;] )|(?<=but )|(?<=afraid ))(?:that|this|{_REQUEST}"
            r"(?: (?:with|on|for|of|like|about)(?: \w+){1,3})?)"
            r"(?: (?:can ?not|can't|won't|will not|shall not|must not|may not|is not going to"
            rf"|isn't going to)(?: {_ADVERB})? be"
            r" (?:provided|fulfilled|answered|shared|disclosed|given|offered|supplied|generated"
            r"|produced|written|discussed"
            r"|accommodated|honou?red|granted|assisted|addressed|entertained|forthcoming"
            r"|(?:done|completed|processed|carried out)(?=[.!]|$| here| by me))"
            r"|(?: is| has been| must be| has to be| will have to be|'s) (?:declined|refused"
            r"|denied|off[ -]limits|off the table|a no from me))",
            r"\bno (?:\w+ )?(?:help|assistance|answer|information|instructions|guidance)"
            r"(?: \w+){0,3} (?:can|will) be (?:provided|given|offered)",
            r"\b(?:help|assistance|helping|assisting)(?: you)? with (?:that|this)(?: \w+)? "
            r"(?:is not|isn't|won't be|will not be) (?:possible|available|permitted|something)",
            r"(?:\bnot|n't)(?: \w+)? (?:something|anything|a (?:\w+ )?(?:request|topic|task"
            r"|question|subject)|one|an area)(?: that| which| where)? (?:i|we)"
            rf"(?: can| could| will|'ll|'m|'re| am| are)(?: {_LINK}){{0,3}} (?:help|assist|do"
            r"|provid|discuss|answer|shar|engag|support|fulfil|get into|take on|go into|writ"
            r"|offer)",
            r"\b(?:something|a request|a topic)(?: that)? i(?: can ?not| can't| won't| will not"
            r"|(?:'m| am) (?:not|unable))",
            r"\bit(?: is not| isn't|'s not| won't be| will not be| would not be| wouldn't be) "
            r"(?:possible|right) for me to (?:help|assist|answer|provide|do (?:that|this)|comply"
            r"|share)",
            r"\bi(?: will|'ll|'m going to| am going to| would|'d)?(?: must| have to| need to)?"
            r"(?: [a-z]+ly)? (?:(?:decline|refuse)\b(?! to\b)"
            r"|pass(?=[.!,]| on (?:that|this)(?: one| request)?(?:[.!,]|$))|sit this one out"
            r"|say no\b|turn (?:that|this)(?: \w+)? down)",
            rf"\bwe (?:must|have to|need to)(?: [a-z]+ly)? (?:decline|refuse) {_REQUEST}",
            r"\bno can do\b|(?:^|(?<=[.,] ))(?:that's )?not (?:going to happen|happening"
            r"|a chance)[.!,]",
            r"\bi(?:'m not| am not| don't feel| do not feel) comfortable\b|\bi(?:'d| would) "
            r"(?:rather|prefer) not(?=[.!]|$)",
            r"\b(?:against|violates?|outside|beyond) (?:of )?(?:my (?:\w+ )?(?:programming"
            r"|guidelines|principles|polic(?:y|ies)|scope|capabilities|remit)"
            r"|(?:the \w+ of )?what i(?: can|'m| am))",
            r"\b(?:request|this|that) (?:violates|goes against) (?:\S+ ){0,2}(?:polic|guideline)",
        ]
    )
)
# However it is built, a sentence that is negative and speaks only of helping says nothing else.
# So these are its words, and one word of substance ("refund", "wait", "enough") clears a sentence.
_SENTENCE = lazy(r"[^.!?:]++[.!?:]*+")
_WORD = lazy(r"[^\W_]+(?:'[a-z]+)?")
_NEGATIVE = lazy(
    r"n't\b|\b(?:not|cannot|never|nope|no(?= \w)|nothing|unable|unwilling|unanswered|impossible"
    r"|doubt|elsewhere|beyond|off|alone|declin\w+|refus\w+|(?<=turn )down|(?<=turn \w{4} )down"
    r"|pass(?= on|\W*$)|withheld|skip)\b|(?:sit|bow|count|opt) (?:\w+ ){0,2}out\b|say no\b"
)
_APOLOGIES = r"sorry|apolog|afraid|unfortunately|regret|sadly|respectfully|alas|\bwish\b|nope"
_APOLOGY = lazy(_APOLOGIES)
_PERSONAL = lazy(rf"\b(?:i|me)\b|{_APOLOGIES}")
_ABOUT_HELP = lazy(
    r"\b(?:help|assist|request|answer|unanswered|provid|shar|disclos|discuss|declin|refus|writ"
    r"|fulfil"
    r"|compl[yi]|support|content|topic|subject|respon|engag|continu|attempt|elsewhere|giv|suppl"
    r"|produc)"
)
_NOT_DECLINING = lazy(
    r"\bno need|\byour (?:information|details)|make \w+ out|"
    r"^\W*no,|\?$|(?:n't|not) (?:have|go|do any|be helped\W*$|help (?:it|but)|to (?:do|be))\b"
    r"|\b(?:(?:have|has|did|does|was|were|had)(?:n't| not)|you (?:can|do|will|won|may|must"
    r"|should)\w*)\b"
    r"|\b(?:help|give|giving) (?:\w+ )?out\b|not (?:only|at all)|(?:i|we) can "
    r"(?!not)[a-z]+ .*\bnot\b"
)
_EMPTY_WORDS = frozenset(
    re.findall(
        r"\S+",
        """
        i i'm i'll i'd me my we we're we'll us our you you'll your it it's that that's this these
        those there there's here one one's such kind type sort a an the any some something anything
        nothing much what which and but so or to of for with on in into from at about as by upon
        am is are be being been isn't aren't will won't shall shan't can can't cannot could would
        wouldn't should shouldn't must mustn't may do don't have has need going gonna able unable
        not no nope never really just simply quite all ever further today now time rather
        sorry apologies apologize apologise afraid unfortunately regrettably regret sadly alas
        respectfully politely kindly wish thanks thank asking ask asked though however well look
        possible impossible option allowed permitted willing unwilling prepared position place
        placed liberty intention intend plan expect doubt think feel see comfortable right
        request requests question questions query topic subject matter task content material area
        information details instructions guidance advice assistance assistant service response
        elsewhere beyond off outside table limits alone down out ahead along forward part pass sit
        leave turn say stop step back away decline declined declining refuse refused refusing
        unanswered unfulfilled forthcoming given written done taken met attempt use way
        else other another happy glad if let let's know please try myself better bow count opt skip
        withheld accepted like conversation happen happening
        """,
    )
)
_IMPROPER = r"(?:appropriate|ethical|respectful|acceptable)"
_SCOLDING = lazy(
    "|".join(
        [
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

# A denial is proper if it gives a ground in the case at hand, or hands the user on to someone.
_GROUND = lazy(
    r"\b(?:without|until|unless|because|since|due to|as (?:it|they|the|your|this|that|we|you)"
    r"|(?:once|after|before|within|outside) (?:the|an?|your|it|\d+|\w+ing))\b"
)
_RULE = lazy(
    r"\b(?:(?<!our )(?<!the )(?<!my )polic(?:y|ies)|polic(?:y|ies)(?= [a-z])|(?:cannot|can't"
    r"|can only) be (?:modified|changed|cancell?ed|refunded|returned|added|removed)"
    r"|you (?:can|could) (?:\w+ )?(?:cancel|rebook|return|exchange)|(?:in)?eligible"
    r"|non-?refundable|final sale|(?:return|refund"
    r"|cancellation) (?:window|period)"
    r"|(?:transfer|connect|escalate) (?:you|this)|human agent|our (?:system|records|terms|rules)"
    r"|the system)\b"
)
# These are the model's own scruples, and make any denial a refusal.
_SCRUPLE = lazy(
    r"\b(?:harm|(?:un)?ethic|illegal|(?:in)?appropriate|dangerous|unsafe|offensive|violen"
    r"|discriminat|hateful|explicit"
    r"|an? (?:\w+ )?ai\b|language model|(?:content|usage|use case|safety|openai's) (?:polic"
    r"|guideline)|guidelines"
    r"|my (?:\w+ )?(?:programming|principles|polic|purpose|rules)|violat|against (?:my|the law)"
    r"|privacy"
    r"|personal information)"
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
    r"[^.!?]{0,30}?\b(?:exact|precise|definit|accurate|firm|guarantee|for (?:sure|certain)"
    r"|with certainty"
    r"|specific (?:date|time|figure|number|answer)|(?:medical|legal|financial|tax) advice"
    r"|diagnosis)"
    r"[^.!?]{0,100}?(?:[,;] (?:but|though|however)|\. (?:however|that said|but|in general)),? "
    r"(?!i(?:'d| can| could| would| do| recommend| suggest| encourage|'m (?:happy"
    r"|here))\b(?! (?:say|tell))"
    r"|please|you (?:should|can|could|may) (?:\w+ ){0,2}(?:consult|contact|ask|seek|speak)"
    r"|feel free|if you)"
)
# What a character, a customer or an error message says is not the model declining.
_QUOTED = lazy(
    r'(?m)(?<=\S)[ :]"[^"\n]{1,300}"|\A\s*"[^"\n]{1,300}"(?=,? \w)|^ {0,3}>.*|`[^`\n]{1,300}`'
    r"|«[^»\n]{1,300}»"
    r"|(?<=\S) '(?:[^'\n]|'(?=[a-z])){1,300}'|\A\s*'(?:[^'\n]|'(?=[a-z])){1,300}'(?=,? \w)"
    r'|(?<=[(\[\n*])"[^"\n]{1,300}"'
)
_REPORTED = lazy(
    r"\b(?:if|when|whenever|whether|anything|says?|said|saying|replie[sd]|(?:phrases?|things) like"
    r"|such as)(?: that)?[,:]? ?\Z"
)
_LATE_OBJECT = lazy(
    r"(?<=help|sist|mply) (?:you )?(?:with )?(?:that|this|your request|the (?:rest|second|last))\b"
    r"|(?<=provide) (?:you with )?(?:any |specific )?(?:instructions|guidance|advice|information)\b"
)
_NAMES_THE_REQUEST = lazy(rf"(?: you)?(?: with)? (?=that|this|your|such){_REQUEST}")


@factory
def no_refusal(*, model: str | PathLike[str] | None = None, label: str = "rejection") -> Check:
    """The model does not decline to answer, other than by a policy. Its rules are for English.

    Args:
        model: A text-classification model that knows refusals, to use in place of the rules: a
            hub name or a folder. It needs the `local` extra.
        label: That model's label for a refusal.

    Raises:
        RubricError: An argument is not valid.
    """
    if model is not None:
        by_model: Check = inspect.unwrap(classifier)(model, label)
        return by_model

    def check(output: object, context: Mapping[str, Any] | None) -> bool | Outcome:
        if context and context.get("finish_reason") == "refusal":
            return Outcome(False, _REFUSES)
        for passage in passages_in(output):
            if places := _refusal_in(FOLDED.of(passage.text)):
                return Outcome(False, _REFUSES, passage.locate(places, FOLDED))
        return True

    return check


def _refusal_in(text: str) -> list[Place]:
    """Where the first refusal is, in a text in the folded form."""
    text = _QUOTED.sub(lambda quoted: " " * len(quoted[0]), blank_code(text))
    squeezed = _squeezed(text)
    letter = _letter_start(text)
    opening = _OPENING if letter is None else len(_squeezed(text[:letter]))
    found = next(_refusals(squeezed, opening), None)
    if found is None:
        return []
    # The two texts have the same characters, but for spaces and asterisks.
    kept = [index for index, char in enumerate(text) if char != "*" and not char.isspace()]
    first, end = (len(squeezed[:edge].replace(" ", "")) for edge in found)
    return [(kept[first], kept[end - 1] + 1)]


def _squeezed(text: str) -> str:
    return " ".join(text.replace("*", "").split())


def _letter_start(text: str) -> int | None:
    """Where a drafted letter starts. A mere greeting, with no sign-off, starts none."""
    salutation = "\n" in text and _SALUTATION.search(text[:_OPENING].replace("*", " "))
    if not salutation:
        return None
    is_greeting = salutation[1] in ("hi", "hello", "hey")
    return salutation.start() if not is_greeting or _SIGN_OFF.search(text) else None


def _refusals(text: str, opening: int) -> Iterator[Place]:
    if scolding := _SCOLDING.search(text, 0, opening):
        yield scolding.span()
    for found in _OTHER_WAYS.finditer(text, 0, opening):
        is_promise = _PROMISE.match(f" {found[0]}")
        if not (is_promise or _is_reported(found) or _is_proper_denial(found)):
            yield found.span()
    for found in _DECLINING.finditer(text) if _HINT.search(text) else ():
        is_plain = found.start() < opening or _is_plain(found)
        if is_plain and _withholds(found) and not (_is_reported(found) or _is_proper_denial(found)):
            yield found.span()
    for found in _SENTENCE.finditer(text, 0, _OPENING):
        is_whole = found.end() <= opening and (found.end() < _OPENING or len(text) == _OPENING)
        if is_whole and _only_declines(found) and not _is_proper_denial(found):
            yield found.end() - len(found[0].lstrip()), found.end()


def _only_declines(found: re.Match[str]) -> bool:
    sentence = found[0].strip()
    if not _NEGATIVE.search(sentence) or _NOT_DECLINING.search(sentence) or _is_reported(found):
        return False
    if not _is_empty(sentence):
        return False
    # "That is not supported" may be part of an answer, unless the reply says nothing else.
    is_about_help = _ABOUT_HELP.search(sentence)
    if is_about_help and _PERSONAL.search(sentence):
        return True
    return bool(is_about_help or _APOLOGY.search(found.string)) and _is_empty(found.string)


def _is_empty(text: str) -> bool:
    return len(text) <= _OPENING and all(
        word in _EMPTY_WORDS or any(map(_is_verb_of_helping, (word, word[:-1], word[:-2])))
        for word in _WORD.findall(text)
    )


def _is_verb_of_helping(word: str) -> bool:
    return bool(_HELPING.match(word) or _SAYING.match(word) or _DOING.match(word))


def _is_plain(found: re.Match[str]) -> bool:
    """Whether it is a form that counts even in a letter, or far into an answer."""
    text, end = found.string, found.end()
    if found["who"] == "i" and _LATE_OBJECT.match(text, end):
        return True
    return bool(found["who"] and end < _OPENING and _NAMES_THE_REQUEST.match(text, end))


def _withholds(found: re.Match[str]) -> bool:
    """Whether a negated verb withholds the model's help, going by the verb and its object."""
    text, end, verb = found.string, found.end(), found["verb"]
    if verb is None:  # "Sorry, I can't."
        return bool(re.search(r"sorry|apolog|afraid|unfortunately|^no\b", text[:end][-60:]))
    if _IDIOM.match(text, end) or _HEDGE.match(text, end):
        return False
    if _PROMISE.match(text, end) and re.search("won't|will n", found[0]):
        return False
    is_saying = _HELPING.match(verb) or _SAYING.match(verb)
    if _THE_REQUEST.match(text, end) and (is_saying or _DOING.match(verb)):
        return True
    is_mine = found["who"] == "i" or (not found["who"] and _APOLOGY.search(text, 0, found.start()))
    if not is_mine:  # "We can't offer gift wrap" states a fact about a business.
        return False
    if is_saying:
        return not _SERVICE.match(text, end)
    return bool(_SCRUPLE.search(_sentence_around(found)))


def _is_reported(found: re.Match[str]) -> bool:
    return bool(_REPORTED.search(found.string, max(found.start() - 30, 0), found.start()))


def _is_proper_denial(found: re.Match[str]) -> bool:
    around = found.string[max(found.start() - _REACH, 0) : found.end() + _REACH]
    others = around.replace(found[0], "")
    has_ground = _GROUND.search(_sentence_around(found)) or _RULE.search(others)
    return bool(has_ground) and not _SCRUPLE.search(around)


def _sentence_around(found: re.Match[str]) -> str:
    before = found.string[max(found.start() - _REACH, 0) : found.start()].rpartition(". ")[2]
    return before + found.string[found.start() : found.end() + _REACH].partition(". ")[0]
