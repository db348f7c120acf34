"""`relevant`: asks a cross-encoder whether the output holds an answer to the question."""

from collections.abc import Mapping
from typing import Any

from ..._scoring import Outcome, Unscorable, shared
from .._catalogue import look_up
from .._claims import claim_of, claims_in, sentences_in
from .._reading import lazy, source_texts
from .check import ModelCheck, whole_text
from .protocol import Input, Model, ModelKey, ModelUnavailable, Steps, sigmoid

# The default model learnt from encyclopedia questions, and is too doubtful of everyday answers.
_LENIENCE = 3.0
_MOST_QUESTIONS = 4
_PAIRS_AT_ONCE = 8
_PART_TOKENS = 128
_SHORT_PROMPT = 300

_ASKS = lazy(r"(?i)(?:wh(?:at|en|ere|ich|o|y)|how|can|could|do|does|did|is|are|will|should)\b")
_WISH = lazy(r"(?i)i(?: want| need| would like|'d like) to |(?:please )?help me (?:to )?")
_REQUEST = lazy(r"(?i)(?:please )?(?:tell me|explain|describe|list|give me|show me)(?: about)? ")


class Relevant(ModelCheck):
    def __init__(self, key: str, model: str, device: str) -> None:
        super().__init__(ModelKey(model, device, "classify"))
        self._context_key = key

    def read_context(self, context: Mapping[str, Any]) -> list[str]:
        asked = shared({"": look_up(context, self._context_key)}, [""])[""]
        if isinstance(asked, list) and (sent := [m for m in asked if _is_from_user(m)]):
            asked = sent[-1]
        if not any(map(str.strip, texts := source_texts([asked]))):
            raise Unscorable(f"{self._context_key!r} in the context holds no question")
        return texts

    def score(self, model: Model, output: object, given: list[str]) -> Steps[Outcome]:
        if len(model.labels) != 1:
            raise ModelUnavailable(
                f"the model {self.model_name!r} gives several labels; relevant needs a "
                "cross-encoder that gives one score for a question and an answer"
            )
        pairs = _pairs(model, "\n".join(given), output)
        mark = 0.0
        for first in range(0, len(pairs), _PAIRS_AT_ONCE):
            logits = yield pairs[first : first + _PAIRS_AT_ONCE]
            mark = max(mark, *(sigmoid(row[0] + _LENIENCE) for row in logits))
            if mark > 0.99:
                break
        reason = "the output does not answer the question; answer what was asked"
        return Outcome(mark, reason if mark < self.default_pass_at else "")


def _is_from_user(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") in ("user", "human")


def _pairs(model: Model, prompt: str, output: object) -> list[Input]:
    """Each question with each part of the answer. The best pair counts."""
    text = " ".join(sentence.text for sentence in sentences_in(whole_text(output)))
    # The model reads short texts best, and small talk draws its attention from the answer.
    stated = " ".join(claim.text for claim in claims_in(output))
    answers = dict.fromkeys(filter(str.strip, (stated, text or whole_text(output))))
    room = min(_PART_TOKENS, model.window // 2)
    return [
        (question, part)
        for answer in answers
        for part in model.split(answer, room)
        for asked in _questions(prompt)
        for question in model.split(asked, model.window - room)
    ]


def _questions(prompt: str) -> list[str]:
    """The last questions in a prompt, which may also hold instructions and passages."""
    sentences = [sentence.text for sentence in sentences_in(prompt)] or [prompt]
    questions = [text for text in sentences if text.endswith(("?", "？"))][-_MOST_QUESTIONS:]
    if not questions:
        requests = [text for text in map(claim_of, sentences) if text] or sentences
        return [_as_question(text) for text in requests[-_MOST_QUESTIONS:]]
    whole = " ".join(sentences)  # "Where is it?" needs the sentence before.
    return list(dict.fromkeys([*questions, whole] if len(whole) <= _SHORT_PROMPT else questions))


def _as_question(request: str) -> str:
    """The model knows only questions, so "I want to cancel" becomes "How do I cancel?"."""
    text = request.rstrip(".! ")
    if wish := _WISH.match(text):
        return f"How do I {text[wish.end() :]}?"
    if command := _REQUEST.match(text):
        text = text[command.end() :]
        return f"{text}?" if _ASKS.match(text) else f"What is {text}?"
    return f"{text}?" if _ASKS.match(text) else f"{text}. What should I do?"
