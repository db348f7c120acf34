"""The tokens that a reply cost."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Usage:
    """The tokens of one answer, as its provider reported them.

    Attributes:
        input_tokens: Tokens sent, including those read from or written to a prompt cache.
        output_tokens: Tokens generated, including those of reasoning.
        model: The model's name, where the reply gives it.
        cache_read_tokens: The part of `input_tokens` that was read from a prompt cache.
        cache_write_tokens: The part of `input_tokens` that was written to one.
        local: The model ran on the user's own machine, and so has no price.
    """

    input_tokens: int
    output_tokens: int
    model: str | None = None
    cache_read_tokens: int = field(default=0, repr=False)
    cache_write_tokens: int = field(default=0, repr=False)
    local: bool = field(default=False, repr=False)
