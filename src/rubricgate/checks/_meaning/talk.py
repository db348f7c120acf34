"""Tells the claims in a sentence from its talk: courtesies, questions, offers and "I don't know".

It goes clause by clause, so that "Sorry, your refund was denied" keeps its claim. A clause is talk
by its grammar and by the classes of its words, not by its exact wording. The classes are English;
a question is known by its mark in any language.
"""

from .._text import lazy
from .words import FUNCTION_WORDS, NEGATIONS, stem, words_in

_SUBJECT = r"(?:i|we|you|your|it|its|they|the|this|that|there|our|he|she|all)\b"
_CLAUSE_BREAK = lazy(
    r"(?i)((?:[,;:]\s+(?!\d{4}\b)|\s+[-–]\s+|\s*—\s*)(?:(?:but|and|so|however|though|although),?\s+)?"
    rf"|\s+(?:but|because|although|though)\s+|\s+(?:and|since)\s+(?={_SUBJECT})"
    rf"|\s+as\s+(?=(?:i|we|you|it|they)\b|(?:your|the) (?:\w+ ){{1,3}}(?:is|are|was|has)\b)"
    rf"|\s+so\s+(?!\w+ (?:can|could)\b)(?={_SUBJECT}|an? )|\s+and\s+(?=(?:have|has|already) ))"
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
_REASON_GIVEN = lazy(rf"(?i),\s+(?:because|since|as|given that)\s+({_SUBJECT}[^?]*)")
_TAG_QUESTION = lazy(r"(?i),\s*(?:right|ok|okay|correct|\w+n't \w+)\?\W*$")
_GIFT = lazy(r"(?i)(?<!feel )(?<!toll-)\b(?:free|complimentary)\b")

# Not knowing is a lack, of knowledge or in the sources.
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
    r"|(?:offer|provide|give|contain|include) (?:any )?specific)\b"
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
_COURTEOUS = frozenset(
    map(stem, ["apologise", "apologize", "appreciate", "assist", "help", "hope", "look"])
) | frozenset(map(stem, ["proceed", "regret", "sorry", "thank", "understand", "value", "wish"]))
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
    """What a sentence claims: itself without the clauses that are talk, or "" for nothing."""
    text = without_greeting(sentence)
    if is_question(text):
        text = _before_question(text) or _reason_in_question(text)
    parts = _CLAUSE_BREAK.split(_without_introduction(text))
    kept: list[str] = []
    runs_on = False  # The clause before is talk that may go on in a list.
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
    """Whether a text has no subject of its own, as "Hi", "Thanks!" and "Yes, go ahead" have not."""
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
