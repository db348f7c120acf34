"""Takes greetings, apologies, questions, offers of help and "I don't know" out of a sentence.

It works clause by clause, so that "Sorry, your refund was denied" keeps its claim. The phrases are
English; a question is known by its mark in any language.
"""

from .._reading import lazy
from .words import FUNCTION_WORDS, words_in

_SUBJECT = r"(?:i|we|you|your|it|its|they|the|this|that|there|our|he|she|all)\b"
_CLAUSE_BREAK = lazy(
    r"(?i)((?:[,;:]\s+|\s+[-–]\s+|\s*—\s*)(?:(?:but|and|so|however|though|although),?\s+)?"
    rf"|\s+(?:but|because|although|though)\s+|\s+(?:and|as|since)\s+(?={_SUBJECT})"
    rf"|\s+so\s+(?!\w+ (?:can|could)\b)(?={_SUBJECT}|an? )|\s+and\s+(?=(?:have|has|already) ))"
)
_I_AM = r"(?:i'm|i am|we're|we are)"
_VERY = r"(?:(?:so|very|really|truly|terribly|sincerely|more than|always|do|completely) )*"
_SOURCES = (
    r"(?:the|our|your|my|these|this) (?:\w+ ){0,2}?(?:sources?|documents?|documentation|docs|"
    r"context|passages?|records?|information|policy|terms|results?|articles?|system)"
    r"(?: (?:provided|given|available|i have|i found))?"
)
# Words that only introduce a claim. What follows them is checked.
_INTRODUCTION = lazy(
    r"(?i)(?:(?:however|also|additionally|unfortunately|sadly|and|but|so|actually)\b,? "
    rf"|(?:according to|based on|as per|as stated in|from|looking at) {_SOURCES}(?:,|$) ?"
    rf"|{_SOURCES} (?:says?|states?|shows?|indicates?|mentions?|confirms?) (?:that )?"
    rf"|(?:{_I_AM} )?{_VERY}(?:happy|glad|pleased|sorry|delighted) to "
    r"(?:say|report|confirm|(?:tell|inform) you|let you know)(?: that)?,? "
    rf"|{_I_AM} afraid(?: that)? |(?:please )?(?:note|be aware|keep in mind|remember) that "
    r"|(?:did|do) you know that |did you know |it (?:looks like|seems|appears)(?: that)? "
    r"|i (?:can see|see|can confirm|found|think|believe) that |rest assured(?: that)?,? "
    r"|(?:i|we)(?: have|'ve)? (?:just )?(?:checked|looked (?:at|into|up))(?: \w+){0,3}"
    r"(?:, and|,| and) "
    r")+"
)
# These may name anything, since they say nothing about it.
_KNOWLEDGE = r"(?:[\w-]+ ){0,4}?(?:information|info|details?|data|answers?|idea|mention)"
_CANNOT = (
    r"(?:(?:i|we) (?:can't|cannot|can not|couldn't|could not|didn't|did not)"
    rf"|(?:{_I_AM}|i was|we were) (?:unable|not able|not equipped) to|i wasn't able to)"
)
_NOT_KNOWING = lazy(
    rf"(?i)(?:{_I_AM} (?:not (?:\w+ )?(?:sure|certain|aware)|unsure)"
    r"|(?:i|we) (?:\w+ly )?(?:do not|don't) (?:\w+ly )?know"
    rf"|(?:i|we) (?:\w+ly )?(?:(?:do not|don't) (?:\w+ly )?have|have no) {_KNOWLEDGE}"
    r"|i (?:\w+ly )?(?:do not|don't) (?:have|see)"
    rf"|{_CANNOT} (?:find|see|say|tell|confirm|answer|help|assist|verify|determine|locate|check)"
    # "We can't provide refunds" states a policy, where "I can't" only states the model's limits.
    rf"|{_CANNOT} provide {_KNOWLEDGE}|(?=i\b){_CANNOT} (?:access|provide (?:that|specific))"
    rf"|{_SOURCES} (?:do not|don't|does not|doesn't) (?:say|mention|specify|state|address|list"
    rf"|cover (?:that|this)$|(?:include|have|contain|provide) {_KNOWLEDGE})"
    # A policy that does not cover floods is a fact about floods, unlike a manual that does not.
    r"|(?:the|these|my|our) (?:\w+ )?(?:sources?|documents|documentation|docs|context|passages?)"
    r"(?: \w+){0,2} (?:do not|don't|does not|doesn't) (?:cover|discuss|explain)"
    r"|(?:there(?: is|'s) )?no (?:information|mention) (?:about|on|of|regarding|is|was)"
    r"|there(?: is|'s) no (?:information|mention)"
    r"|(?:[\w'-]+ ){1,5}(?:is|are|was|were)(?: not|n't) (?:mentioned|specified|stated) "
    rf"in {_SOURCES}$"
    r"|(?:that|this|it)(?: is not| isn't|'s not) (?:mentioned|specified|stated)"
    r")\b"
)
_COURTESY = lazy(
    rf"(?i)(?:(?:{_I_AM} )?{_VERY}(?:sorry (?:to hear|to see|to learn|for|about|if|you're|you are)"
    r"|sorry (?:that )?(?:you|this)(?:'ve| have)? (?:had|having|feel|happened|experienc\w+)"
    r"|(?:glad|happy) (?:to hear|you|i could))"
    rf"|(?:(?:i|we) )?{_VERY}apologi[sz]e (?:for|if)|(?:my |our )?(?:sincere )?apologies for"
    rf"|(?:many )?thank(?:s| you)(?: \w+){{0,2}} for|(?:i|we) {_VERY}appreciate"
    rf"|i {_VERY}(?:understand|know|can imagine) "
    r"(?:how|your|why|(?:that )?you(?:'re| are|'d| would)? "
    r"(?:want|need|like|feel|upset|frustrated))"
    r"|(?:i|we) hope|hope (?:this|that|you|it)|(?:i|we) look forward|welcome to"
    r")\b"
)
_GREETING = lazy(
    r"(?i:hi|hello|hey|dear|welcome(?: back)?|good (?:morning|afternoon|evening)|thanks|thank you)"
    r",?(?: (?:[A-Z][\w.'-]*|there)){1,3}(?:[,!.]\s*|$)"
)
# These are small talk unless they give a figure or an address.
_OFFER = lazy(
    r"(?i)(?:please |just )?(?:let (?:me|us) (?:know|check|look|see|help|find|explain|pull up)"
    r"|(?:one|an?) (?:moment|second|minute)(?: please)?$|bear with (?:me|us)$"
    r"|if (?:anything|something|that|this)(?:'s| is| was) (?:still )?(?:unclear|not clear)$"
    r"|(?:feel free|(?:don't|do not) hesitate) to (?:ask|reach|contact|get in touch|let|message)"
    r"|(?:i|we)(?:'d|'ll| would| will|'m| am|'re| are)(?: be)? (?:\w+ ){0,2}?"
    r"(?:happy|glad|here) to (?:help|assist|answer|look|check|explain)"
    r"|i can (?:\w+ly )?(?:help|assist|look into|check|connect you|put you)"
    r"|(?:if|should) you (?:have|need) (?:any |\w+ )?(?:\w+ )?(?:questions|help|assistance|else)"
    r"|(?:could|can|would) you|(?:provide|share|confirm) (?:me with )?your (?:\w+ ){0,2}"
    r"(?:number|name|email|address|details|id)\b"
    r"|(?:tell|give|send) me|(?:i|we)(?:'d| would)? (?:recommend|suggest) (?:that you |you )?"
    r"(?:contact|ask|check|reach|speak|consult)\w*"
    r"|(?:you (?:can|may|could|might)(?: want to)? )?(?:contact|reach out to|check with|ask) "
    r"(?!.*\b(?:within|before|by)\b)(?:[\w']++ ?){1,4}"
    r"(?:(?:for (?:more|further|help|assistance|details|any)|if|about) ?.*)?$"
    r"|here(?:'s| is| are) (?:[\w'-]++ ?){1,7}$|(?:enjoy|happy) \w+$"
    r"|(?:enjoy (?:your|the)|have an? (?:good|great|nice|lovely|wonderful|pleasant|safe)) "
    r"(?:\w++ ?){1,4}$|the \w+ (?:\w+ )?team$"
    r")"
)
_FIGURE_OR_ADDRESS = lazy(r"(?i)[\d@]|www\.|://|\w\.(?:com|org|net)\b|\bfree (?!to)")
_QUESTION_START = lazy(
    r"(?i)(?:wh(?:at|en|ere|ich|o|y)|how|would|could|can|may|shall|should|will|do|does|did|is|are"
    r"|was|were|have|has|any\w*|want|need)\b"
)
_QUESTION_MARK = lazy(r"[?？؟][\s\"'”’)!]*$")
_REASON_GIVEN = lazy(rf"(?i),\s+(?:because|since|as|given that)\s+({_SUBJECT}[^?]*)")
_TAG_QUESTION = lazy(r"(?i),\s*(?:right|ok|okay|correct|\w+n't \w+)\?\W*$")
# A clause made only of these and of function words states no fact.
_CONVERSATION = """
    absolutely afraid afternoon ah ahead alright annoying answer answers anything apologies
    apologise apologize appreciate ask asking assist assistance assured away awesome best better
    bye care certainly cheers clarify clear completely concern concerns conclusion confusing
    confusion congratulations course day definitely details disappointing disappointment else
    enjoy evening exactly excellent fantastic feel following follows frustrating frustration
    further glad good goodbye great greetings happy hear hello help helpful helps hey hi hmm hope
    inconvenience indeed information kind know let like lovely luck mean moment more morning much
    need news nice oh ok okay options other overall patience perfect pleasure point question
    questions really regards rest right sadly see sense short sincerely sorry sounds steps
    stressful summarize summary sure take thank thanks thing things totally understand
    understandable understood unfortunately upsetting wanted warm welcome wish wonderful worries
    worry wow
"""
_CONVERSATIONAL = frozenset(_CONVERSATION.split())
_SET_PHRASE = lazy(
    r"(?i)(?:oh )?no(?: problem| worries| trouble)?(?: at all)?$|(?:don't|do not|not to) worry$"
    r"|not (?:a problem|at all)$|(?:drive|travel|stay) safe(?:ly)?$|safe travels$"
    r"|as an? (?:\w+ )?(?:ai|language model)\b[\w ]{0,20}$"
    r"|i (?:know|realise|realize) (?:that|this)(?:'s| is) not \w+ you\b"
)
_NEGATIONS = frozenset({"not", "no", "never"})


def claim_of(sentence: str) -> str:
    """What a sentence claims: itself without the small talk at either end, or "" for nothing."""
    text = sentence.replace("’", "'")
    if greeting := _GREETING.match(text):
        text = text[greeting.end() :]
    if _is_question(text):
        return _without_small_talk(_before_question(text) or _reason_in_question(text))
    return _without_small_talk(text)


def _is_question(text: str) -> bool:
    is_rhetorical = text.lower().startswith("did you know ") or _TAG_QUESTION.search(text)
    return bool(_QUESTION_MARK.search(text)) and not is_rhetorical


def _before_question(text: str) -> str:
    """The statement that a question is joined to, as in "It ships today, is that all right?"."""
    if _QUESTION_START.match(text) or text.lower().startswith(("if ", "to ", "for ", "before ")):
        return ""
    for joint in _CLAUSE_BREAK.finditer(text):
        if _QUESTION_START.match(text, joint.end()):
            return text[: joint.start()]
    return ""


def _reason_in_question(text: str) -> str:
    """The statement that ends a question, as in "Shall I upgrade you, since it is free?"."""
    found = _REASON_GIVEN.search(text)
    return found[1] if found else ""


def _without_small_talk(text: str) -> str:
    parts = _CLAUSE_BREAK.split(_without_introduction(text))  # Clauses, with the breaks between.
    while parts and _is_small_talk(_without_introduction(parts[0])):
        parts = _CLAUSE_BREAK.split(_without_introduction("".join(parts[2:]))) if parts[2:] else []
    while len(parts) > 2 and _is_small_talk(parts[-1], is_last=True):
        del parts[-2:]
    claim = "".join(parts).strip()
    return claim[:1].upper() + claim[1:]


def _without_introduction(text: str) -> str:
    found = _INTRODUCTION.match(text)
    return text[found.end() :] if found else text


def _is_small_talk(clause: str, *, is_last: bool = False) -> bool:
    clause = clause.strip(" .!:,…")
    if _NOT_KNOWING.match(clause) or _COURTESY.match(clause):
        return True
    if _FIGURE_OR_ADDRESS.search(clause):
        return False
    if _OFFER.match(clause):
        return True
    words = set(words_in(clause))
    if _SET_PHRASE.match(clause):
        return not (is_last and words <= _NEGATIONS)  # As in "Refundable: no".
    # "Breakfast: yes" and "Others can" end in words that mean something only there.
    return words <= _CONVERSATIONAL | FUNCTION_WORDS and not (is_last and words <= FUNCTION_WORDS)
