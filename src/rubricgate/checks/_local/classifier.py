"""`classifier`: fails a text to which a model gives certain labels."""

from typing import Any

from ..._base import suggest
from ..._scoring import Outcome
from .._reading import PLAIN, strings_in
from .check import ModelCheck
from .protocol import Model, ModelKey, ModelUnavailable, Steps, Vector, sigmoid

_PART_TOKENS = 128  # In a longer part, harmless text outweighs one bad sentence.
_PARTS_AT_ONCE = 16


class Classifier(ModelCheck):
    def __init__(self, fail_on: list[str], model: str, device: str) -> None:
        super().__init__(ModelKey(model, device, "classify"))
        self._fail_on = [label.lower() for label in fail_on]

    def score(self, model: Model, output: object, given: Any) -> Steps[Outcome]:
        self._require_labels(model)
        # All of the text is read, reasoning included, since all of it gets out.
        parts = model.split(
            PLAIN.of("\n".join(strings_in(output))), min(_PART_TOKENS, model.window)
        )
        marks: list[tuple[float, str]] = []
        for first in range(0, len(parts), _PARTS_AT_ONCE):
            logits = yield [(part,) for part in parts[first : first + _PARTS_AT_ONCE]]
            marks += [self._mark(model, row) for row in logits]
        mark, label = min(marks)
        return Outcome(
            mark, f"the text is classed as {label}" if mark < self.default_pass_at else ""
        )

    def _mark(self, model: Model, logits: Vector) -> tuple[float, str]:
        """The mark, which is under 0.5 if the model gives a failing label, and that label."""
        scored = list(zip(logits, model.labels, strict=True))
        worst, label = max(pair for pair in scored if pair[1] in self._fail_on)
        if model.is_multi_label:
            return sigmoid(-worst), label
        best_other = max(logit for logit, name in scored if name not in self._fail_on)
        return sigmoid(best_other - worst), label

    def _require_labels(self, model: Model) -> None:
        for label in self._fail_on:
            if label not in model.labels:
                raise ModelUnavailable(
                    f"the model {self.model_name!r} has no label {label!r}; "
                    f"{suggest(label, model.labels)}"
                )
        if not model.is_multi_label and set(model.labels) <= set(self._fail_on):
            raise ModelUnavailable(
                f"fail_on holds every label of {self.model_name!r}, so nothing could pass; "
                "leave out the label of a good text"
            )
