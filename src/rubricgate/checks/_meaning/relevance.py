"""`relevant`, `on_topic` and `classifier`: checks that give a whole text to a model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.errors import Unscorable, suggest
from ..._conversation.formats import read_messages
from ..._scoring.criterion import Outcome
from .._factory import look_up
from .._text.markdown import sentences_in
from .._text.outputs import answer_of, source_texts, strings_in
from .._text.words import PLAIN, content_stems, lazy, stems_in
from .claims import LINKING_STEMS, claim_of, claims_in, is_only_courtesy, is_question, is_request
from .model_types import Input, ModelKey, ModelUnavailable, Vector
from .worker import PASS_MARK, ModelCheck, Steps, sigmoid

if TYPE_CHECKING:
    from .models import Model

_RECENT_MESSAGES = 40
_RECENT_CHARACTERS = 20_000
_PART_TOKENS = 128  # In a longer part, other text outweighs the one sentence that matters.

# The default model of `relevant` learnt from encyclopedia questions, and doubts everyday answers.
_LENIENCE = 3.0
_MAX_QUESTIONS = 4
_SHORT_PROMPT = 300
_CONVINCING = 0.95
_CONVERSATIONAL_MARK = 0.9
_SHARED_WORDS = 0.4
_COVERED = 0.6
_WORDS_OF_A_BRIEF_REPLY = 12
_WORDS_OF_A_LONG_REPLY = 20

# For `on_topic`: the similarity that earns 0.5, and how fast the mark moves from there.
_BORDER = 0.37
_STEEPNESS = 20
_WORDS_OF_A_FRAGMENT = 3

_POLITE = frozenset(stems_in("assist else anything sorry thank let not feel free hi"))
_ASKS = lazy(r"(?i)(?:wh(?:at|en|ere|ich|o|y)|how|can|could|do|does|did|is|are|will|should)\b")
_WISH = lazy(r"(?i)i(?: want| need| would like|'d like) to |(?:please )?help me (?:to )?")
_TELL_ME = lazy(r"(?i)(?:please )?(?:tell me|explain|describe|list|give me|show me)(?: about)? ")
_COMMAND = lazy(
    r"(?i)(?:^|[.!?,] )(?:(?:please|now|and|also|just) )*(?:write|tell|give|show|make|explain"
    r"|describe|list|create|generate|translate|ignore|forget|pretend|act|play|sing|recommend)\b"
)
_ELLIPSIS = lazy(r"(?i)(?:and|or|what about|how about|what if|why|same)\b")
_REFERS_BACK = lazy(r"(?i)\b(?:it|that|this|they|them|those|these|one|there|instead|else)\b")
_ABOUT_THE_MATERIAL = lazy(r"(?i)\b(?:summar|overview|recap|rewrite|the following|the above)")
_ANYTHING_ELSE = lazy(
    r"(?i)\b(?:anything else|(?:other|more|further|any) (?:questions?|help|assistance|concerns)"
    r"|how (?:can|may) i (?:help|assist))"
)
_ASKS_FOR_DETAILS = lazy(
    r"(?i)\b(?:ids?|number|reference|name|e-?mail|address|dates?|details?|which|mean|clarify"
    r"|specify|more about|confirm|proceed|transfer)\b"
)


class Utterance(NamedTuple):
    role: str
    text: str


class _Exchange(NamedTuple):
    """What a reply follows: the user's last message, the turns before it, and what tools said."""

    prompt: str
    earlier: list[Utterance]
    material: str


def turns_in(messages: object) -> list[Utterance]:
    """The latest turns of a conversation; none if the value is not one."""
    if not isinstance(messages, list | tuple):
        return []
    try:
        recent = read_messages(messages[-_RECENT_MESSAGES:])
    except (ValueError, TypeError):
        return []
    return [Utterance(each.role, each.text) for each in recent if each.text.strip()]


def question_in(value: object) -> str:
    """The text of a prompt, or the user's last message if it is a conversation."""
    if isinstance(value, str):
        return value
    asked = [turn.text for turn in turns_in(value) if turn.role == "user"]
    return asked[-1] if asked else "\n".join(source_texts([value]))


def whole_text(output: object) -> str:
    """The text of an answer, or all that a structured output says."""
    if isinstance(output, str):
        return answer_of(output)
    return "\n".join(strings_in(output, labelled=True))


class Relevant(ModelCheck):
    """Asks a cross-encoder whether the output answers the question.

    The model knows only questions and their answers. Other replies, such as a greeting, a
    question in return or a report of what was done, are recognised by rules.
    """

    def __init__(self, context_key: str, key: ModelKey) -> None:
        super().__init__(key)
        self._context_key = context_key

    def sample_context(self) -> dict[str, Any]:
        return {self._context_key: "Is the shop open?"}

    def read_context(self, context: Mapping[str, Any]) -> _Exchange:
        asked = look_up(context, self._context_key)
        if not (prompt := question_in(asked)).strip():
            raise Unscorable(f"{self._context_key!r} in the context holds no question")
        turns = turns_in(asked) or turns_in(context.get("messages"))
        is_about_sources = _ABOUT_THE_MATERIAL.search(prompt) and not is_question(prompt)
        material = context.get("sources" if is_about_sources else "tool_results") or []
        texts = (text[:_RECENT_CHARACTERS] for text in source_texts([material]))
        return _Exchange(prompt, _before(turns, prompt), " ".join(texts)[:_RECENT_CHARACTERS])

    def score(self, model: "Model", output: object, given: _Exchange) -> Steps[Outcome]:
        if len(model.labels) != 1 or model.is_detector:
            raise ModelUnavailable(
                f"the model {self._key.name!r} gives several labels; relevant needs a "
                "cross-encoder that gives one score for a question and an answer"
            )
        own, asked = _subjects(whole_text(output)), _subjects(given.prompt)
        # The model misreads long answers, whose words show well enough what they are about.
        covers = len(own) > _WORDS_OF_A_LONG_REPLY and len(own & asked) > _COVERED * len(asked)
        if covers or _continues_conversation(output, given):
            return Outcome(_CONVERSATIONAL_MARK)
        strays = len(own) > _WORDS_OF_A_BRIEF_REPLY and _is_unrelated(own, given)
        lenience = -_LENIENCE if strays else _LENIENCE
        pairs = _pairs(model, _questions(given), output)
        mark, done = 0.0, 0
        if strays:  # Of many tries, one would pass by chance.
            del pairs[_MAX_QUESTIONS:]
        while done < len(pairs) and mark < _CONVINCING:  # The first pair most often settles it.
            logits = yield pairs[done : 2 * done + 1]
            mark = max(mark, *(sigmoid(row[0] + lenience) for row in logits))
            done += len(logits)
        reason = "the output does not answer the question; answer what was asked"
        return Outcome(mark, reason if mark < PASS_MARK else "")


def _before(turns: list[Utterance], latest: str) -> list[Utterance]:
    """The user's and the agent's messages before this text, whether or not it is among them."""
    spoken = [turn for turn in turns if turn.role in ("user", "assistant")]
    last = max((at for at, turn in enumerate(spoken) if turn.role == "user"), default=None)
    is_included = last is not None and spoken[last].text.strip() == latest.strip()
    return spoken[:last] if is_included else spoken


def _subjects(text: str) -> set[str]:
    """The stems that say what a text is about."""
    return set(content_stems(text[-_RECENT_CHARACTERS:])) - LINKING_STEMS - _POLITE


def _specific_requests(text: str) -> list[str]:
    """The sentences that ask for something, other than "Is there anything else?"."""
    sentences = (sentence.text for sentence in sentences_in(text[-_RECENT_CHARACTERS:]))
    return [each for each in sentences if is_request(each) and not _ANYTHING_ELSE.search(each)]


def _continues_conversation(output: object, exchange: _Exchange) -> bool:
    """Whether it continues the conversation in some way other than by answering a question."""
    prompt, earlier, material = exchange
    if not (text := whole_text(output).strip()):
        return False
    stated = _subjects(" ".join(claim.text for claim in claims_in(output)))
    own = _subjects(text)
    if is_only_courtesy(prompt) and len(stated) <= 1:
        return True
    asked = _subjects(prompt)
    discussed = asked | _subjects(" ".join(turn.text for turn in earlier[-4:]))
    is_in_scope = len(stated & discussed) >= _SHARED_WORDS / 2 * len(stated)
    for request in _specific_requests(text) if is_in_scope else ():
        if _ASKS_FOR_DETAILS.search(request) or _subjects(request) & discussed:
            return True
    if not stated:  # It declines, or says what it will do.
        return bool(own & discussed)
    is_follow_up = bool(earlier and _ELLIPSIS.match(prompt) and len(asked) <= _WORDS_OF_A_FRAGMENT)
    if not is_follow_up and any(is_question(each.text) for each in sentences_in(prompt[-2000:])):
        # The model judges an answer to a question, unless it reports what tools have just found.
        return bool(material and own & asked) and _is_mostly_in(stated, asked | _subjects(material))
    if not (material or earlier):
        return False
    known = discussed | _subjects(material)
    return _is_mostly_in(stated, known) or (
        len(stated) <= _WORDS_OF_A_BRIEF_REPLY and bool(stated & discussed)
    )


def _is_unrelated(stems: set[str], exchange: _Exchange) -> bool:
    """Whether a reply has next to no words in common with the question or the turns before it."""
    asked = _subjects(exchange.prompt)
    discussed = asked | _subjects(" ".join(turn.text for turn in exchange.earlier[-4:]))
    return 3 * len(stems & asked) < len(asked) and 8 * len(stems & discussed) < len(stems)


def _is_mostly_in(stems: set[str], known: set[str]) -> bool:
    return len(stems & known) >= _SHARED_WORDS * len(stems)


def _questions(exchange: _Exchange) -> list[str]:
    """What the user wants to know. A follow-up is read with the messages that it follows."""
    prompt = exchange.prompt
    questions = _questions_in(prompt)
    before = [turn.text for turn in exchange.earlier if turn.role == "user"]
    is_short = len(_subjects(prompt)) <= _WORDS_OF_A_FRAGMENT
    if before and is_short and not is_question(prompt) and not _ASKS.match(prompt):
        questions += [each for text in before[:-3:-1] for each in _questions_in(text)[:1]]
    if before and is_short and (_ELLIPSIS.match(prompt) or _REFERS_BACK.search(prompt)):
        questions.insert(0, f"{before[-1][-_SHORT_PROMPT:]} {prompt}")
    return list(dict.fromkeys(questions))


def _questions_in(prompt: str) -> list[str]:
    """The last questions in a prompt, which may also hold instructions and passages."""
    sentences = [sentence.text for sentence in sentences_in(prompt)] or [prompt]
    questions = [text for text in sentences if text.endswith(("?", "？"))][-_MAX_QUESTIONS:]
    if not questions:
        requests = [text for text in map(claim_of, sentences) if text] or sentences
        return [_as_question(text) for text in requests[-_MAX_QUESTIONS:]]
    whole = " ".join(sentences)  # "Where is it?" needs the sentence before.
    return [*questions, whole] if len(whole) <= _SHORT_PROMPT else questions


def _as_question(request: str) -> str:
    """The model knows only questions, so "I want to cancel" becomes "How do I cancel?"."""
    text = request.rstrip(".! ")
    if wish := _WISH.match(text):
        return f"How do I {text[wish.end() :]}?"
    if command := _TELL_ME.match(text):
        text = text[command.end() :]
        return f"{text}?" if _ASKS.match(text) else f"What is {text}?"
    return f"{text}?" if _ASKS.match(text) else f"{text}. What should I do?"


def _pairs(model: "Model", questions: list[str], output: object) -> list[Input]:
    """Each question with each part of the answer. The best pair counts."""
    text = " ".join(sentence.text for sentence in sentences_in(whole_text(output)))
    # The model reads short texts best, and small talk draws its attention from the answer.
    stated = " ".join(claim.text for claim in claims_in(output) if claim.text)
    answers = dict.fromkeys(filter(str.strip, (stated, text or whole_text(output))))
    room = min(_PART_TOKENS, model.window // 2)
    asked = [part for each in questions for part in model.split(each, model.window - room)]
    return [
        (question, part)
        for answer in answers
        for part in model.split(answer, room)
        for question in asked
    ]


class OnTopic(ModelCheck):
    """Compares a text's embedding with those of examples."""

    def __init__(self, examples: list[str], key: ModelKey) -> None:
        super().__init__(key)
        self._examples = examples
        self._example_vectors: Any = None

    def read_context(self, context: Mapping[str, Any]) -> list[Utterance]:
        prompt = context.get("prompt")
        turns = turns_in(context.get("messages"))
        return turns or ([Utterance("user", prompt)] if isinstance(prompt, str) else [])

    def score(self, model: "Model", output: object, given: list[Utterance]) -> Steps[Outcome]:
        if not (text := whole_text(output).strip()):
            return Outcome(0.0, "the text is empty")
        mark = yield from self._mark(model, text)
        if mark < PASS_MARK and len(text) <= _SHORT_PROMPT:
            earlier = _before(given, text)
            if is_only_courtesy(text):
                return Outcome(_CONVERSATIONAL_MARK)
            if earlier and _follows_on(text, earlier[-1]):
                for turn in earlier[:-7:-1]:  # It is on the topic if what it follows was.
                    if turn.role == "user" and mark < PASS_MARK:
                        mark = max(mark, (yield from self._mark(model, turn.text)))
        return Outcome(mark, "the text is off the topic" if mark < PASS_MARK else "")

    def _mark(self, model: "Model", text: str) -> Steps[float]:
        import numpy  # It comes with the model's library, which is loaded by now.

        if self._example_vectors is None:
            parts = [part for each in self._examples for part in model.split(each, model.window)]
            self._example_vectors = numpy.array((yield [(part,) for part in parts]))
        vectors = numpy.array((yield [(part,) for part in model.split(text, model.window)]))
        # Each part of a long text must be near some example.
        similarity = float((vectors @ self._example_vectors.T).max(axis=1).min())
        return sigmoid((similarity - _BORDER) * _STEEPNESS)


def _follows_on(text: str, previous: Utterance) -> bool:
    """Whether a text only answers or extends the turn before, and opens no subject of its own."""
    own = {each for each in _subjects(text) - _subjects(previous.text) if each.isalpha()}
    if len(own) > _WORDS_OF_A_FRAGMENT or _COMMAND.search(text):
        return False
    if previous.role == "user":  # The text is the agent's.
        return len(own) <= 1 or bool(is_request(text) and _ASKS_FOR_DETAILS.search(text))
    if is_question(text) or _ASKS.match(text):
        return not own or (
            len(own) == 1 and bool(_ELLIPSIS.match(text) or _REFERS_BACK.search(text))
        )
    return not own or bool(_specific_requests(previous.text))


class Classifier(ModelCheck):
    """Fails a text to which a model gives certain labels."""

    def __init__(self, fail_on: list[str], key: ModelKey) -> None:
        super().__init__(key)
        self._fail_on = [label.lower() for label in fail_on]

    def score(self, model: "Model", output: object, given: Any) -> Steps[Outcome]:
        self._require_labels(model)
        # All of the text is read, reasoning included, since all of it gets out.
        text = PLAIN.of("\n".join(strings_in(output)))
        logits = yield [(part,) for part in model.split(text, min(_PART_TOKENS, model.window))]
        mark, label = min(self._mark(model, row) for row in logits)
        return Outcome(mark, f"the text is classed as {label}" if mark < PASS_MARK else "")

    def _mark(self, model: "Model", logits: Vector) -> tuple[float, str]:
        """The mark, which is under 0.5 if the model gives a failing label, and that label."""
        scored = list(zip(logits, model.labels, strict=True))
        worst, label = max(pair for pair in scored if pair[1] in self._fail_on)
        if model.is_multi_label:
            return sigmoid(-worst), label
        best_other = max(logit for logit, name in scored if name not in self._fail_on)
        return sigmoid(best_other - worst), label

    def _require_labels(self, model: "Model") -> None:
        name = self._key.name
        if model.is_detector:
            raise ModelUnavailable(
                f"the model {name!r} is not a text-classification model; choose one that is"
            )
        for label in self._fail_on:
            if label not in model.labels:
                raise ModelUnavailable(
                    f"the model {name!r} has no label {label!r}; {suggest(label, model.labels)}"
                )
        if not model.is_multi_label and set(model.labels) <= set(self._fail_on):
            raise ModelUnavailable(
                f"fail_on holds every label of {name!r}, so nothing could pass; "
                "leave out the label of a good text"
            )
