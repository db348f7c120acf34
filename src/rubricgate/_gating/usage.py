"""The tokens that a reply cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """The tokens of one answer, as its provider reported them.

    Attributes:
        input_tokens: Tokens sent, including those read from or written to a prompt cache.
        output_tokens: Tokens generated, including those of reasoning.
        model: The model's name, where the reply gives it.
    """

    input_tokens: int
    output_tokens: int
    model: str | None = None
