"""What a check asks of a model, in terms that need no inference library."""

import math
from collections.abc import Generator, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from ..._scoring import Unscorable

T = TypeVar("T")

Input: TypeAlias = tuple[str] | tuple[str, str]
Vector: TypeAlias = Sequence[float]
Steps: TypeAlias = Generator[list[Input], list[Vector], T]
"""Work that yields inputs for the model and is sent a vector for each, so calls share batches."""


class ModelUnavailable(Unscorable):
    """A model cannot be loaded, or does not suit its check. The message names the remedy."""


class ModelKey(NamedTuple):
    """Checks with equal keys share one copy of a model."""

    name: str
    device: str
    task: Literal["classify", "embed"]


class Model(Protocol):
    """A loaded model with its tokenizer.

    Attributes:
        labels: A classifier's labels in lower case, in the order of its outputs.
        is_multi_label: Whether each label is a yes or no of its own.
        window: How many tokens of text one input can hold.
    """

    labels: list[str]
    is_multi_label: bool
    window: int

    def count_tokens(self, text: str) -> int:
        """The length of a text for this model."""

    def split(self, text: str, tokens: int) -> list[str]:
        """Overlapping parts that cover a text, each of at most so many tokens."""

    def similar_words(self, words: list[str], among: list[str]) -> list[str]:
        """For each word, the few of `among` that are closest to it in meaning."""

    def run(self, inputs: list[Input]) -> list[Vector]:
        """The logits, or the embedding of length 1, of each input."""


def softmax(logits: Vector) -> list[float]:
    """The probability of each label, where exactly one holds."""
    highest = max(logits)
    weights = [math.exp(logit - highest) for logit in logits]
    total = sum(weights)
    return [weight / total for weight in weights]


def sigmoid(logit: float) -> float:
    """The probability of a label that holds or not by itself."""
    return softmax([logit, 0])[0]
