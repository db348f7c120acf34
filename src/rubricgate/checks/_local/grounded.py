"""`grounded`: asks an entailment model whether each claim follows from its evidence."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache, partial
from typing import Any

from ..._scoring import Outcome
from .._catalogue import look_up
from .._claims import Claim, Evidence, SentenceWatch, claims_in, outcome_of, passages_in
from .check import ModelCheck
from .protocol import Input, Model, ModelKey, ModelUnavailable, Steps, softmax

_SUPPORTING_LABELS = ("entailment", "entailed", "supported", "supports", "consistent")
# Sizes of evidence, in characters.
_CLOSEST = 600
_BROAD = 1400
_CONVINCING = 0.9
_CLAIMS_AT_ONCE = 8


class Grounded(ModelCheck):
    def __init__(self, keys: list[str], model: str, device: str) -> None:
        super().__init__(ModelKey(model, device, "classify"))
        self._context_keys = keys

    def read_context(self, context: Mapping[str, Any]) -> list[object]:
        values = [look_up(context, key) for key in self._context_keys]
        return [copy(value) if isinstance(value, list | dict) else value for value in values]

    def score(self, model: Model, output: object, given: list[object]) -> Steps[Outcome]:
        entailment = _Entailment(model, self._supporting_label(model))
        claims = claims_in(output)
        evidence = Evidence(passages_in(given) if claims else [])
        marks = yield from _marks(entailment, claims, evidence)
        return outcome_of(claims, marks, self._context_keys)

    def watch_sentences(self, context: Mapping[str, Any], pass_at: float) -> SentenceWatch:
        """Enforce this check on a stream."""
        sources = self.read_context(context)
        evidence = cache(lambda: Evidence(passages_in(sources)))

        def mark(model: Model, claims: list[Claim]) -> Steps[list[float]]:
            entailment = _Entailment(model, self._supporting_label(model))
            return (yield from _marks(entailment, claims, evidence()))

        return SentenceWatch(lambda claims: self.on_model(partial(mark, claims=claims)), pass_at)

    def _supporting_label(self, model: Model) -> int:
        for index, label in enumerate(model.labels):
            if label in _SUPPORTING_LABELS and len(model.labels) > 1:
                return index
        raise ModelUnavailable(
            f"the model {self.model_name!r} has no label 'entailment', only "
            f"{', '.join(model.labels[:10])}; grounded needs an entailment (NLI) model"
        )


class _Entailment:
    """The probability that a premise entails a statement, whatever their lengths."""

    def __init__(self, model: Model, label: int) -> None:
        self.model = model
        self._label = label

    def of(self, premises_and_statements: list[tuple[str, str]]) -> Steps[list[float]]:
        """Every part of a long statement must follow from some part of its premise."""
        plans = [self._inputs(*pair) for pair in premises_and_statements]
        logits = iter((yield [each for plan in plans for options in plan for each in options]))
        return [
            min(max(softmax(next(logits))[self._label] for _ in options) for options in plan)
            for plan in plans
        ]

    def _inputs(self, premise: str, statement: str) -> list[list[Input]]:
        model = self.model
        return [
            [
                (piece, part)
                for piece in model.split(premise, model.window - model.count_tokens(part))
            ]
            for part in model.split(statement, model.window // 2)
        ]


def _marks(
    entailment: _Entailment, claims: Sequence[Claim], evidence: Evidence
) -> Steps[list[float]]:
    """A few claims at a time, so that a long output does not hold up other calls."""
    marks: dict[str, float] = {}
    statements = list(dict.fromkeys(claim.in_context for claim in claims))
    for first in range(0, len(statements), _CLAIMS_AT_ONCE):
        marks |= yield from _support(
            entailment, statements[first : first + _CLAIMS_AT_ONCE], evidence
        )
    found = []
    for claim in claims:
        mark = marks[claim.in_context]
        if (
            claim.antecedent
            and max(mark, marks.get(claim.antecedent.text, 1)) < ModelCheck.default_pass_at
        ):
            # The fault may lie only in the sentence before, and the feedback should say so.
            mark = (yield from _support(entailment, [claim.text], evidence))[claim.text]
        found.append(mark)
    return found


def _support(
    entailment: _Entailment, statements: list[str], evidence: Evidence
) -> Steps[dict[str, float]]:
    """Try the cheapest test first: no model, then the closest evidence, then broad evidence."""
    marks = {text: 1.0 for text in statements if evidence.has_verbatim(text)}
    marks |= {text: 0.0 for text in statements if text not in marks and evidence.rules_out(text)}
    closest = {text: evidence.closest(text, _CLOSEST) for text in statements if text not in marks}
    marks |= yield from _tried(entailment, closest)
    broad = {}
    for text in closest:
        if marks.get(text, 0) < _CONVINCING:
            synonyms = entailment.model.similar_words(*evidence.words_to_compare(text, _BROAD))
            broad[text] = evidence.broad(" ".join([text, *synonyms]), _BROAD)
    return marks | (yield from _tried(entailment, broad))


def _tried(entailment: _Entailment, premises: Mapping[str, str]) -> Steps[dict[str, float]]:
    pairs = [(premise, statement) for statement, premise in premises.items() if premise]
    marks = (yield from entailment.of(pairs)) if pairs else []
    return {statement: mark for (_, statement), mark in zip(pairs, marks, strict=True)}
