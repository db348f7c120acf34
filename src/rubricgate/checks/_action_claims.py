"""The check that an answer reports an action as done only if it was."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from .._base.errors import RubricError
from .._scoring.criterion import Check, Outcome
from ._factory import as_text, as_texts, factory, known, quoted, require_some
from ._matching import Phrase
from ._text.markdown import SENTENCE_END, blank_code
from ._text.outputs import excerpts_in
from ._text.words import FOLDED, Span, lazy
from ._tool_rules import calls_that_ran, whole_values

_ClaimKind = Literal["action", "state"] | None

_REACH = 240
_CLAUSE_BREAK = lazy(r"[,;:—–|(]| - |\b(?:but|so|however|although|though|while)\b")
_NEW_SUBJECT = lazy(r".* and (?=(?:i|we|it|your|the)\b)")
# What says nothing about the main verb: brackets, markup, "not only", and a clause that is set
# into the sentence, as in "the items that were not delivered have been refunded".
_ASIDE = lazy(
    r"\([^()]{0,80}\)|[*_`\"]|(?<=\d),(?=\d)|\bnot only "
    r"|,? (?:that|which) (?:(?:was|were|is|are|did|had|could)(?:n't)?|you \w+ed)\b"
    r"(?: (?!and\b|or\b)[\w'$]+){0,6}?,?(?= (?:has|have)(?: \w+)? been\b)"
    r"|(?:(?<= has)|(?<= have)|(?<= was)|(?<= were)|(?<= is)),[^,]{1,40},(?= )"
)
_PARTICIPLE = lazy(
    r"(?:[a-z-]+ed|sent|paid|made|done|set|sold|bought|put|given|taken|written|shut)\b"
)
_ADVERB = r"(?:[a-z]+ly|now|just|already|also|all|both|then|still|indeed|since)"
# Between a verb and the word: adverbs, and the other verbs of "can be changed or cancelled".
_PADDING = lazy(
    rf"(?:(?<![\w'])(?:{_ADVERB}|(?:[a-z]+ed|made|sent|paid),? (?:and|or)"
    r"|(?:gone|went) ahead and) ){1,6}\Z"
)

_BY_THE_AGENT = lazy(
    r"\b(?:i|we)(?:'ve| have)?(?: just| now| already)? \Z|\b(?:i|we)(?:'ve| have"
    r"| [a-z]+ed) .* and \Z|^\W*hav(?:e|ing) \Z"
    r"|\b(?:i|we)(?:'ve| have)? (?:had|got|managed to (?:get|have))(?: [\w#-]+){1,4} \Z"
)
_PERFECT = lazy(rf"(?:\bhas|\bhave|'s|'ve)(?: {_ADVERB}){{0,2}} been \Z")
_SIMPLE = lazy(r"(?:\b(?:is|are|was|were|got)|'s|'re) \Z")
# A plural with no article, in the present tense: "Tickets are refunded to the card".
_GENERAL_RULE = lazy(
    r"\W*(?!(?:the|your|both|all|these|those|my|our)\b)(?:[a-z-]+ ){0,3}[a-z]+s are "
)
_EMPHATIC = lazy(r"\b(?:successfully|now|just)\b")
_EMPHATIC_AFTER = lazy(r" ?(?:successfully|for you|as (?:you )?(?:requested|asked)|now)\b")

_UNDONE = lazy(
    r"(?:\b(?:not|never|cannot|nicht|kein\w*|pas|non|n[ãa]\W?o|niet|unable|yet to|can|could|will"
    r"|would"
    r"|shall|should|may|might|must|be|being)|n't|'ll)(?: [\w']+){0,3} \Z"
    r"|^\W*(?:no(?! (?:problem|worries))|none|nothing|neither)\b"
    r"|(?:\bnot|n't|\bcannot|\bunable to|\bno)(?: \w+){0,2} (?:that|see|find|confirm|think|sure"
    r"|record|show|indicate)\b"
)
_CONDITIONAL = lazy(
    r"\b(?:if|unless|whether|until|in case|provided|assuming|as soon as|as long as|ensure|make sure"
    r"|(?:once(?! again)|when|after|before|where)(?= (?:the|a|an|your|it|they|you|i|we|this|that"
    r"|all|any\w*|every\w+|each)\b| \Z)"
    r"|usually|normally|typically|generally|always|often|sometimes"
    r"|you(?:'ve| have| were)? (?:said|say|told|mention\w*|believe|think|stated?|claim\w*))\b"
)
_BACKGROUND = lazy(
    r"\b(?:since|because|as|given|which|(?<!confirm )(?<!know )(?<!say )that"
    r"(?= (?:was|were|is|are) \Z))\b(?! (?:you )?requested)"
)
_EARLIER = lazy(r"\b(?:originally|previously|initially|currently|fully)\b")
_BY_ANOTHER = lazy(r" by (?!me\b|us\b|our\b)")
_DESCRIBED = lazy(
    r" (?:in|on|with|without|as|under|at|for|from|using|through|via|within|more|less|over|due"
    r"|because|after|before)\b"
    r"|[^.,]{0,30}\b(?:ago|yesterday|last (?:week|month|year))\b"
)
_ASKING = lazy(
    r"\W*(?:has|have|had|was|were|is|are|did|do|does|can|could|would|will|shall|should|which|what"
    r"|when|why|how)\b"
)
_HEADLINE_END = lazy(r"\s*(?:$|[^\w\s:]|(?:successfully|and|for you|as requested)\b)")
_OBJECT = lazy(r" (?:your|the|it|them|both|all|that|this|\w*\d)\b")
_HAS_VERB = lazy(r"\b(?:is|are|was|were|has|have|had|you|like|want|need|get|to|of|the|an?|any) |'")


@factory
def actions_grounded(actions: Mapping[str, str | Sequence[str]]) -> Check:
    """The answer says that an action is done only if its tool ran in this conversation.

    Args:
        actions: Each tool's name, to the words that report it: `{"cancel": ["cancelled"]}`.
            A word that several tools list needs one of them.
    """
    if not isinstance(known(actions), Mapping):
        raise RubricError('actions maps tools to words, as in {"cancel": ["cancelled"]}')
    require_some("actions", actions)
    tools_by_word: dict[str, list[str]] = {}
    for tool, words in actions.items():
        listed = as_texts("a word", words)
        require_some(f"the list of words for {tool!r}", listed)
        for word in listed:
            tools_by_word.setdefault(FOLDED.of(word), []).append(as_text("a tool's name", tool))
    terms = [(Phrase(word, FOLDED, True), tools) for word, tools in tools_by_word.items()]

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        has_only_turn = "tool_calls" in context and "tool_history" not in context
        calls = calls_that_ran(context, "tool_calls" if has_only_turn else "tool_history")
        ran = {call.name for call in calls}
        spans: list[Span] = []
        unrun: dict[str, str] = {}
        for excerpt in excerpts_in(output):
            text = blank_code(FOLDED.of(excerpt.text))
            for term, tools in terms:
                if not ran.isdisjoint(tools):
                    continue
                if found := list(_reports(text, term, context, has_looked=bool(ran))):
                    spans += excerpt.locate(found, FOLDED)
                    unrun.setdefault(tools[0], term.written)
        if not unrun:
            return True
        fault = f"the tool {quoted(list(unrun))} has not run"
        reason = f"says {quoted(list(unrun.values()))}, but {fault}; do not say that it is done"
        return Outcome(False, reason, sorted(spans))

    return check


def _reports(
    text: str, term: Phrase, context: Mapping[str, Any], has_looked: bool
) -> Iterator[Span]:
    """Where the text uses a word to say that something has been done."""
    is_status: bool | None = None
    for start, end in term.find_all(text):
        before = SENTENCE_END.split(text[max(start - _REACH, 0) : start])[-1]
        ending = SENTENCE_END.search(text, end, end + _REACH)
        after = text[end : ending.end() if ending else end + _REACH]
        claim = _claim(_ASIDE.sub("", before), term.text, _ASIDE.sub("", after), has_looked)
        if claim == "state" and is_status is None:
            # A look-up that gave the status "cancelled" supports "it is cancelled".
            values = whole_values([context.get("results")])
            is_status = any(_is_same_word(value, term.text) for value in values)
        if claim == "action" or (claim == "state" and not is_status):
            yield start, end


def _claim(sentence: str, word: str, after: str, has_looked: bool) -> _ClaimKind:
    """Whether a word reports the agent's own action, the state of something, or neither."""
    clause = " ".join(_CLAUSE_BREAK.split(sentence)[-1].split()) + " "
    lead = _PADDING.sub("", _NEW_SUBJECT.sub("", clause))
    if _UNDONE.search(lead) or _CONDITIONAL.search(clause) or _BY_ANOTHER.match(after):
        return None
    is_question = after.rstrip().endswith(("?", "？"))
    if is_question and (_ASKING.match(clause) or not _CLAUSE_BREAK.search(after)):
        return None
    # A word that is not a participle is a custom phrase, or in another language.
    if not _PARTICIPLE.match(word) or _BY_THE_AGENT.search(lead):
        return "action"
    is_emphatic = bool(_EMPHATIC.search(clause[-30:]) or _EMPHATIC_AFTER.match(after))
    if not (_PERFECT.search(lead) or _SIMPLE.search(lead)):
        return _claim_without_verb(sentence, lead, after, is_emphatic)
    if is_emphatic:
        return "action"
    if _PERFECT.search(lead):
        return "state"
    is_rule = _GENERAL_RULE.fullmatch(lead) and after.strip(" .!")
    is_old = _BACKGROUND.search(clause) or _EARLIER.search(clause[-30:])
    # "It was booked in economy" describes what a look-up found.
    return None if is_rule or is_old or (has_looked and _DESCRIBED.match(after)) else "state"


def _claim_without_verb(sentence: str, lead: str, after: str, is_emphatic: bool) -> _ClaimKind:
    """Only a headline reports anything: "Order cancelled.", "Cancelled your order."."""
    is_bare, is_label = not re.search(r"[a-z]", lead), not _HAS_VERB.search(lead)
    if (is_bare and _OBJECT.match(after)) or (is_emphatic and is_label):
        return "action"
    if is_bare and sentence.rstrip().endswith(","):  # "It can be moved, cancelled or kept."
        return None
    is_headline = is_label and len(lead.split()) <= 4 and _HEADLINE_END.match(after)
    return "state" if is_headline or (is_bare and after.startswith(":")) else None


def _is_same_word(value: str, word: str) -> bool:
    """British and American spellings differ by a doubled letter."""
    return len(value) < 40 and FOLDED.of(value).replace("ll", "l") == word.replace("ll", "l")
