"""The types that models share with their callers, apart from `models`, which imports PyTorch."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from ..._base.errors import Unscorable

Input: TypeAlias = tuple[str] | tuple[str, str]
Vector: TypeAlias = Sequence[float]


class ModelUnavailable(Unscorable):
    """A model cannot be loaded, or does not suit its check. The message names the remedy."""


class ModelKey(NamedTuple):
    """Checks with equal keys share one copy of a model."""

    name: str
    revision: str | None
    device: str
    task: Literal["classify", "embed"]
