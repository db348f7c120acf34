"""`on_topic`: compares a text's embedding with those of examples."""

from typing import Any

from ..._scoring import Outcome
from .check import ModelCheck, whole_text
from .protocol import Model, ModelKey, Steps, sigmoid

# The similarity that earns 0.5, and how fast the mark moves from there.
_BORDER = 0.37
_STEEPNESS = 20


class OnTopic(ModelCheck):
    def __init__(self, examples: list[str], model: str, device: str) -> None:
        super().__init__(ModelKey(model, device, "embed"))
        self._examples = examples
        self._example_vectors: Any = None

    def score(self, model: Model, output: object, given: Any) -> Steps[Outcome]:
        import numpy  # It comes with the model's library, which is loaded by now.

        if not (text := whole_text(output).strip()):
            return Outcome(0.0, "the text is empty")
        if self._example_vectors is None:
            parts = [part for each in self._examples for part in model.split(each, model.window)]
            self._example_vectors = numpy.array((yield [(part,) for part in parts]))
        vectors = numpy.array((yield [(part,) for part in model.split(text, model.window)]))
        # Each part of a long text must be near some example.
        similarity = float((vectors @ self._example_vectors.T).max(axis=1).min())
        mark = sigmoid((similarity - _BORDER) * _STEEPNESS)
        return Outcome(mark, "the text is off the topic" if mark < self.default_pass_at else "")
