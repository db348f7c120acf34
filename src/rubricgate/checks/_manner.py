"""Checks for the ways a model's answer goes wrong whatever the subject."""

from collections.abc import Callable, Mapping
from typing import Any

from .._scoring import Check, Outcome
from ._arguments import as_count, quoted
from ._catalogue import factory, failure
from ._detectors.placeholders import placeholders_in
from ._detectors.preambles import preamble_in
from ._detectors.refusal import refusal_in
from ._detectors.repetition import repetition_in
from ._text import FOLDED, LOWER, PLAIN, Form, Place, blank_code, passages_in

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


@factory
def no_ai_preamble() -> Check:
    """No "As an AI language model", and no opener such as "Sure! Here is". English only."""
    return _forbidding(
        preamble_in, FOLDED, "has a preamble or speaks of being an AI", "give the answer alone"
    )


@factory
def no_placeholders() -> Check:
    """Nothing is left to fill in, such as [Your Name], {{date}} or TODO."""
    return _forbidding(placeholders_in, PLAIN, "has a placeholder", "fill it in or leave it out")


@factory
def no_repetition(*, max: int = 2) -> Check:
    """No sentence occurs more than `max` times, and no phrase goes round in a loop.

    Args:
        max: How often a sentence may occur.

    Raises:
        RubricError: An argument is not valid.
    """
    most = as_count("max", max, least=1)
    return _forbidding(
        lambda text: repetition_in(text, most), LOWER, "repeats itself", "say each thing once"
    )


def _forbidding(find: Callable[[str], list[Place]], form: Form, fault: str, remedy: str) -> Check:
    """A check that `find` finds nothing outside code. It is given the text in this form."""

    def check(output: object, context: object) -> bool | Outcome:
        for passage in passages_in(output):
            text = blank_code(form.of(passage.text))
            if places := find(text):
                found = quoted([text[slice(*places[0])]])
                spans = passage.locate(places, form)
                return failure(f"{fault}: {found}; {remedy}", f"{fault}; {remedy}", spans=spans)
        return True

    return check
