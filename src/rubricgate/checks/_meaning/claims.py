"""Finds the statements of fact in an output, and rewrites each so that it stands alone.

The rest is small talk: courtesies, questions, offers and "I don't know". Each clause is classified
separately, so "Sorry, your refund was denied" keeps its claim. The rules are for English, except
that a question mark makes a question in any language.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .._text.figures import with_dates_spelled
from .._text.markdown import Sentence, sentences_in
from .._text.outputs import answer_start, fields_in, parsed_json
from .._text.words import FUNCTION_WORDS, NEGATIONS, Span, content_stems, lazy, stem, words_in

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
        text: What it states, without markup or small talk. Empty if it states nothing.
        quote: The whole sentence, as the feedback names it. All its figures are checked.
        span: Its place in the output, unless the output is structured.
        standalone: The text, completed with its pronoun's antecedent, the lead-in of its list, or
            the question that it answers. A lead-in has this and no `text`.
        is_bare: Whether it is a bare yes or no, and `text` was made from the question.
        is_title: Whether it is a heading or a label, of which only the figures are checked.
    """

    text: str
    quote: str
    span: Span | None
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
    reply = _YES_OR_NO.match(claim.quote.replace("’", "'"))
    return bool(reply) and not set(content_stems(claim.text)) - {"not", "yeah", "yep", "nop"}


def _is_short(text: str) -> bool:
    return len(text.split()) <= _WORDS_OF_A_SHORT_ANSWER and not has_verb(text)


def _yes_or_no(claim: Claim, question: str, *, is_alone: bool) -> Claim:
    """The claim with the statement that its yes or no makes of the question."""
    reply = _YES_OR_NO.match(claim.quote.replace("’", "'"))
    assert reply is not None
    if tagged := _TAGGED_STATEMENT.match(question):
        text = f"{'' if reply[1] else 'It is not true that '}{tagged[1]}."
        return claim._replace(text=text, standalone=text, is_bare=True) if is_alone else claim
    if not (asked := _CLOSED_QUESTION.match(question)):
        is_all = is_alone and reply.end() == len(claim.quote) and not question
        # With no question, nothing can show that it is true.
        return claim._replace(text=claim.quote if is_all else "", standalone="", is_bare=is_all)
    if reply.end() < len(claim.quote) and not is_alone:
        return claim
    verb, subject, rest = asked.groups()
    verbs = [] if reply[1] and verb.lower() in ("do", "does", "did") else [verb.lower()]
    words = [*subject.split(), *verbs, *([] if reply[1] else ["not"]), *rest.split()]
    is_about_the_agent = subject.lower() == "you" and verb.lower() in ("can", "could", "are")
    if is_about_the_agent and not claim_of(" ".join(["I", *words[1:]])):  # "Can you help?"
        return claim._replace(text="", standalone="")
    text = " ".join(_OTHER_PERSON.get(word.lower(), word) for word in words) + "."
    text = text[0].upper() + text[1:]
    return claim._replace(text=text, standalone=text, is_bare=True)


_SUBJECT_WORD = r"(?:i|we|you|your|it|its|they|the|this|that|there|our|he|she|all)\b"
_CLAUSE_BREAK = lazy(
    r"(?i)((?:[,;:]\s+(?!\d{4}\b)|\s+[-–]\s+|\s*—\s*)(?:(?:but|and|so|however|though|although),?\s+)?"
    rf"|\s+(?:but|because|although|though)\s+|\s+(?:and|since)\s+(?={_SUBJECT_WORD})"
    rf"|\s+as\s+(?=(?:i|we|you|it|they)\b|(?:your|the) (?:\w+ ){{1,3}}(?:is|are|was|has)\b)"
    rf"|\s+so\s+(?!\w+ (?:can|could)\b)(?={_SUBJECT_WORD}|an? )|\s+and\s+(?=(?:have|has|already) ))"
)
_NEW_STATEMENT = lazy(r"(?i)\b(?:but|because|although|though|however|since|as|so)\b|[;:—]")
_VERB = lazy(
    r"(?i)\b(?:is|are|was|were|has|have|had|will|can|cannot|must|may|costs?|takes?|includes?|does"
    r"|do|\w+n't)\b|'(?:re|ll|ve)\b|\b(?:it|that|there)'s\b"
)
_SUBORDINATE = lazy(
    r"(?i)(?:if|once|when|whenever|should|before|after|while|to|in order|for|given|regarding"
    r"|due to|within|otherwise|in case|in the meantime|so that|based on|without|as an?)\b"
)
_SOURCES = (
    r"(?:sources?|documents?|documentation|docs|context|passages?|excerpts?|snippets?|articles?"
    r"|knowledge base|(?:search|retrieved|provided|given|available|supplied|structured) "
    r"(?:results?|texts?|data|materials?|content|records?|details|information)"
    r"|(?:results?|texts?|data|materials?|content|records?|details|information) "
    r"(?:provided|given|supplied|available to me|i have|i found|i can (?:see|access)))"
)
_CITED = (
    rf"(?:(?:the|our|your|my|these|this|both|all) )?(?:\w+ ){{0,2}}?"
    rf"(?:{_SOURCES}|records?|information|policy|terms|results?|system|text|data)"
    r"(?: \d\d?(?:(?:, | and |, and )\d\d?)*)?"
    rf"(?: (?:provided|given|available|above))?(?: in (?:the )?(?:\w+ )?{_SOURCES})?"
)
# Words that only introduce a claim. What follows them is checked.
_INTRODUCTION = lazy(
    r"(?i)(?:(?:however|also|additionally|unfortunately|sadly|and|but|so|actually|therefore|thus"
    r"|overall|finally|as(?= they)"
    r"|furthermore|moreover|in (?:summary|conclusion|addition|short))\b,? "
    r"|(?:according to|based (?:\w+ )?on|as per|as (?:stated|mentioned|noted|described) in|from|in"
    rf"|looking at) {_CITED}(?:,|:|$) ?"
    rf"|{_CITED} (?:also )?(?:(?:say|state|show|indicate|confirm|suggest)s (?:that )?"
    r"|(?:say|state|show|indicate|mention|confirm|suggest|note|explain)s? that )"
    r"|(?:(?:i|we)(?:'m|'re| am| are) )?(?:\w+ )?(?:happy|glad|pleased|sorry|delighted) to "
    r"(?:say|report|confirm|(?:tell|inform) you|let you know)(?: that)?,? "
    r"|i(?:'m| am) afraid(?: that)? |(?:did|do) you know that |did you know "
    r"|(?:please |it(?:'s| is) \w+ (?:to )?)?(?:note|noting|be aware|keep in mind|remember) that "
    r"|it (?:looks like|seems|appears)(?: that)? |rest assured(?: that)?,? "
    r"|i(?: have|'ve| can)? (?:see|confirm|confirmed|found|think|believe|noticed?|know) "
    r"(?:that |(?=(?:you|it|they|there|(?:the|your)(?: \w+){1,3}) (?:have|has|is|are|was)\b))"
    r"|i understand that (?!you|th(?:is|at)\b|it\b)"
    r")+"
)
_GREETING = lazy(
    r"(?i:hi|hello|hey|dear|welcome(?: back)?|good (?:morning|afternoon|evening)|thanks|thank you)"
    r",?(?: (?!I\b)(?:[A-Z][\w.'-]*|there)){1,3}(?:[,!.]\s*|$)"
)
_QUESTION_START = lazy(
    r"(?i)(?:wh(?:at|en|ere|ich|o|y)|how|would|could|can|may|shall|should|will|do|does|did|is|are"
    r"|was|were|have|has|any\w*|want|need)\b"
)
_QUESTION_MARK = lazy(r"[?？؟][\s\"'”’)!]*$")
_REASON_GIVEN = lazy(rf"(?i),\s+(?:because|since|as|given that)\s+({_SUBJECT_WORD}[^?]*)")
_TAG_QUESTION = lazy(r"(?i),\s*(?:right|ok|okay|correct|\w+n't \w+)\?\W*$")
_GIFT = lazy(r"(?i)(?<!feel )(?<!toll-)\b(?:free|complimentary)\b")

# An abstention has a negative word, and a word for knowledge or for the sources.
_LACK = lazy(
    r"(?i)n't\b|\b(?:not|no|none|nothing|neither|cannot|unable|lacks?|without|insufficient|silent"
    r"|impossible|(?:hard|difficult) to|beyond|outside|missing|fails? to|un(?:clear|known|sure"
    r"|certain|specified))\b"
)
_KNOWLEDGE = lazy(
    r"(?i)\b(?:(?:no|any|enough|\w*sufficient|that|this|the|such|have|provide|contain|include|give"
    r"|find|lacks?|specific|relevant|more|additional|further|detailed) (?:\w+ )??"
    r"(?<!your )(?<!personal )(?<!payment )(?<!card )info(?:rmation)?"
    r"|(?:information|details|data|anything|nothing|guidance) (?:about|on|regarding|related)"
    r"|mention(?:s|ed)?|specif(?:y|ies|ied)|stated|no idea|un(?:clear|sure|specified)"
    r"|(?:be|to) (?:determined?|answer(?:ed)?|say|tell|know)|not (?:\w+ly )?(?:clear|sure)"
    r"|my (?:knowledge|scope|expertise)|beyond me|(?:the|an) answer|(?:my|the) search"
    r"|(?:enough|sufficient|insufficient|no|any) (?:\w+ )?(?:details?|answer|indication|results)"
    r"|(?:something|anything|question|what) (?:that )?i|f(?:ou|i)nd (?:nothing|anything)"
    r"|(?:offer|provide|give|contain|include) (?:any )?specific"
    # With no object, or with a question as its object: "The records don't say when".
    r"|do(?:es)?(?:n't| not) (?:\w+ly )?(?:say|state|indicate|tell (?:me|us))"
    r"(?=\W*$| (?:wh(?:at|en|ere|ich|o|y|ether)|how|if|anything)\b))\b"
)
_IN_THE_SOURCES = lazy(
    r"(?i)\b(?:the|these|those|my|our|this|given|provided|retrieved|available) (?:\w+ ){0,2}"
    rf"(?:{_SOURCES}|handbook|manual|faqs?|materials?|database|texts?|notes|guide)\b|\bpassages?\b"
)
_TELLING = lazy(
    r"(?i)\b(?:say|state|cover|discuss|explain|address|contain|includ|provid|list|describ|indicat"
    r"|give|offer|answer|show|appear|f[io]u?nd|available|about|detail|refer|talk|tell|ha[sv]"
    r"|clarif|confirm|silent|scope|relevant|in\b)"
)

# What the speaker does in the conversation, as opposed to what it does in the world.
_SPEAKER = lazy(
    r"(?i)(?:(i|we)|let me|let us|let's|allow me to)(?:'(?:m|re|d|ll|ve))?\b"
    r"(?: (?:am|are|was|were|be|been|have|had|do|did|can|could|will|would|shall|may|must|now|just"
    r"|also|still|first|then|very|so|more than|always|\w+ly|going|go ahead and|able|like|love"
    r"|want|wanted|try|happy|glad|here|ready|rather|to)\b(?!'))* ?([\w']*)(.*)"
)
_DESCRIBES = lazy(r"(?i)\w (?:that|which) (?:includes?|comes?|costs?|offers?|covers?|gives?)\b")
_REFUSING = lazy(r"(?i)(?:\w+n't|cannot|not|unable|no)$")
_SPEAKING_VERBS = """
    a access advise afraid an answer apologise apologize appreciate ask assist aware best certain
    check clarify connect could double escalate explain find gather guide hear help hope imagine
    investigate know locate look my need note proceed pull realise realize regret require retrieve
    review search see sorry summarize sure sympathize thank transfer understand value verify walk
    welcome wish
"""
_SPEAKING = frozenset(map(stem, _SPEAKING_VERBS.split()))
_COURTEOUS_VERBS = """
    apologise apologize appreciate assist help hope look proceed regret sorry thank understand value
    wish
"""
_COURTEOUS = frozenset(map(stem, _COURTEOUS_VERBS.split()))
_REQUEST = lazy(
    r"(?i)(?:(?:please|just|kindly|(?:i|we)(?:'d| would)? (?:\w+ly )?(?:recommend|suggest|advise)"
    r"|that|you(?: can| may| could| might|'ll| will)?(?: (?:want|need|wish) to)?"
    r"|it (?:is|would be|may be|might be) (?:best|better|helpful|advisable) to) )*"
    r"(?:let (?:me|us) know|(?:could|can|would) you|feel free|(?:don't|do not) hesitate"
    r"|(?:provide|share|confirm|specify|clarify)(?: me| us)?(?: with)? "
    r"(?:your|if|whether|which|what|more|the (?:\w+ ){0,2}(?:id|number|details|reason|dates?)\b)"
    r"|(?:tell|give|send|ask|write to|talk to|chat with|bear with) me\b|hold on|bear with us"
    r"|(?:contact(?:ing)?(?! lens)|ask(?:ing)?(?= (?:the|an?|your) )|transferring"
    r"|reach(?:ing)? out|check(?:ing)? with|consult(?:ing)?|speak(?:ing)? "
    r"(?:to|with))\b(?!.*\b(?:within|before|by|refund)\b))"
    r"|(?:please|kindly) (?:try to|provide|share|confirm|specify|clarify|choose|select|hold|wait"
    r"|reply)\b"
)
_HELPING = lazy(
    r"(?i)(?:this|that|it) (?:will|would|may|can|should) (?:help|allow|enable) (?:me|us)\b"
    r"|(?:they|the best \w+).*\b(?:(?:help|assist) you|to (?:contact|ask|speak))\b"
    r"|looking forward|they (?:can|may|might|will) (?:provide|give) you (?:with )?(?:more )?info"
)
_COURTESY = lazy(
    r"(?i)(?:(?:so|very|many|my|our|sincere|a|one|just) )*"
    r"(?:sorry (?:to|for|about|if|you|that you|that this)|thank(?:s| you)|apologies|hope (?:this|"
    r"that|you|it)|(?:glad|happy) (?:to|you|i)|welcome to|(?:moment|second|minute)(?: please)?$"
    r"|(?:enjoy(?: your| the)?|good luck|wishing you|have an? (?:good|great|nice|lovely|pleasant"
    r"|safe|wonderful|fantastic)) (?:\w++ ?){1,4}$|(?:happy|safe|enjoy) \w+$"
    r"|the \w+ (?:\w+ )?team$|(?:oh )?no(?: problem| worries| trouble)?(?: at all)?$"
    r"|(?:don't|do not|not to) worry$|not (?:a problem|at all)$|(?:drive|travel|stay) safe"
    r"|as an? (?:\w+ )?(?:ai|assistant|language model)\b)"
)
_ANNOUNCEMENT = lazy(r"(?i)(?:here|below)(?:'s| is| are)\b|the following (?:is|are)\b")
# A clause made only of these and of function words states no fact.
_CONVERSATION = """
    absolutely afraid afternoon ah ahead alright annoying answer answers anything apologies
    apologise apologize appreciate ask asking assist assistance assured away awesome best better bye
    care certainly cheers choice clarify clear completely concern concerns conclusion confirm
    confusing confusion congratulations course day definitely details difficult disappointing
    disappointment else enjoy evening exactly excellent fantastic feel finally first following
    follows frustrating frustration further glad good goodbye great greetings happy hear hello help
    helpful helps hey hi hmm hope inconvenience indeed information kind know lastly let like lovely
    luck mean meanwhile moment more morning much need news next nice oh ok okay options other
    otherwise overall patience perfect pleasure point proceed question questions really regards rest
    right sadly see sense short sincerely situation sorry sounds steps stressful summarize summary
    sure take thank thanks thing things totally understand understandable understood unfortunately
    upsetting wanted warm welcome wish wonderful worries worry wow
"""
_CONVERSATIONAL = frozenset(_CONVERSATION.split()) | FUNCTION_WORDS


def claim_of(sentence: str) -> str:
    """A sentence without its clauses of small talk. Empty if it claims nothing."""
    text = without_greeting(sentence)
    if is_question(text):
        text = _before_question(text) or _reason_in_question(text)
    parts = _CLAUSE_BREAK.split(_without_introduction(text))
    kept: list[str] = []
    runs_on = False  # The previous clause is small talk, which a list may continue.
    for joint, part in zip(["", *parts[1::2]], parts[::2], strict=True):
        clause = _without_introduction(f"{part}, ").strip(" .!:,…")
        if runs_on and not (_NEW_STATEMENT.search(joint) or _states_something(clause)):
            continue
        runs_on = _is_request_or_limit(clause)
        if runs_on and kept and _SUBORDINATE.match(kept[0]) and not _gives_a_fact(kept):
            kept = []  # As in "If you have other questions, let me know".
        if not runs_on and not _is_courtesy(clause, ends_a_claim=bool(kept)):
            kept.append(joint + part if kept else _without_introduction(part))
    claim = "".join(kept).strip()
    return claim[:1].upper() + claim[1:]


def without_greeting(sentence: str) -> str:
    """A sentence without its "Hi Kim,", and with straight apostrophes."""
    text = sentence.replace("’", "'")
    return text[greeting.end() :] if (greeting := _GREETING.match(text)) else text


def is_question(text: str) -> bool:
    is_rhetorical = text.lower().startswith("did you know ") or _TAG_QUESTION.search(text)
    return bool(_QUESTION_MARK.search(text)) and not is_rhetorical


def has_verb(text: str) -> bool:
    """Whether a text has one of the commonest verbs, and so is more than a label."""
    return _VERB.search(text) is not None


def offers_a_gift(text: str) -> bool:
    return _GIFT.search(text) is not None


def admits_not_knowing(text: str) -> bool:
    """Whether a text says that the speaker or its sources lack some knowledge."""
    if not _LACK.search(text):
        return False
    return bool(_KNOWLEDGE.search(text) or (_IN_THE_SOURCES.search(text) and _TELLING.search(text)))


def is_request(sentence: str) -> bool:
    """Whether a sentence asks the listener for something."""
    clauses = _CLAUSE_BREAK.split(without_greeting(sentence))[::2]
    return is_question(sentence) or any(map(_REQUEST.match, clauses))


def is_only_courtesy(text: str) -> bool:
    """Whether a text has no topic of its own, like "Hi", "Thanks!" and "Yes, go ahead"."""
    words = words_in(without_greeting(text))
    return set(words) <= _CONVERSATIONAL | NEGATIONS | {"yeah", "yep", "nope", "fine", "all", "lot"}


def _before_question(text: str) -> str:
    """The statement that a question is joined to, as in "It ships today, is that all right?"."""
    if _QUESTION_START.match(text) or _SUBORDINATE.match(text):
        return ""
    for joint in _CLAUSE_BREAK.finditer(text):
        if _QUESTION_START.match(text, joint.end()):
            return text[: joint.start()]
    return ""


def _reason_in_question(text: str) -> str:
    """The statement that ends a question, as in "Shall I upgrade you, since it is free?"."""
    found = _REASON_GIVEN.search(text)
    return found[1] if found else ""


def _without_introduction(text: str) -> str:
    found = _INTRODUCTION.match(text)
    return text[found.end() :] if found else text


def _states_something(clause: str) -> bool:
    """Whether a clause is a statement of its own, and not the rest of a list."""
    words = words_in(clause)
    if not words or words[0] in ("or", "if", "whether", "which", "such", "including", "how"):
        return False
    return words[0] in ("i", "we", "it", "they", "you") or has_verb(" ".join(clause.split()[:5]))


def _gives_a_fact(clauses: list[str]) -> bool:
    """Whether a main clause follows the subordinate one that these start with."""
    return any(_states_something(clause.lstrip(",; ")) for clause in clauses[1:])


def _is_request_or_limit(clause: str) -> bool:
    """Whether it asks for something, offers help, or says what the speaker cannot do or know."""
    if _REQUEST.match(clause) or _HELPING.match(clause) or admits_not_knowing(clause):
        return True
    if not (speaker := _SPEAKER.match(clause)):
        return False
    subject, verb, rest = speaker.groups()
    if _DESCRIBES.search(rest) and not _REFUSING.match(verb):
        return False
    if (subject or "").lower() == "we":  # "We can't give refunds" states a policy.
        following = words_in(rest)[:1] if _REFUSING.match(verb) else []
        needs_the_listener = verb == "need" and "your" in words_in(rest)
        return (
            needs_the_listener
            or stem(verb.lower()) in _COURTEOUS
            or following in (["know"], ["find"])
        )
    if verb == "I":  # "I'm glad I could help"
        return True
    if _REFUSING.match(verb):  # "I have not charged you" reports on the world.
        return not words_in(f"{rest} .")[:1] or not words_in(rest)[0].endswith("ed")
    return subject is None or not verb or stem(verb.lower()) in _SPEAKING


def _is_courtesy(clause: str, *, ends_a_claim: bool) -> bool:
    words = set(words_in(clause))
    # "Breakfast: yes" and "Refundable: no" end in words that mean something only there.
    if ends_a_claim and words and words <= FUNCTION_WORDS | NEGATIONS:
        return False
    return bool(words <= _CONVERSATIONAL or _COURTESY.match(clause) or _ANNOUNCEMENT.match(clause))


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
LINKING_STEMS = frozenset(map(stem, _LINKING_WORDS.split()))
