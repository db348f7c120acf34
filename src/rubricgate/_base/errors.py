"""The exceptions that every layer raises, and the validation and wording of their messages."""

import difflib
import sys
from collections.abc import Iterable
from typing import TypeGuard


class RubricError(ValueError):
    """A rubric, a check or a policy is misconfigured."""


class WeightSumError(RubricError):
    """A rubric's weights do not sum to 1."""


class Unscorable(Exception):
    """Why a criterion could not be scored, in words that quote no output and so may be logged."""


class MissingContext(Unscorable, KeyError):
    """A check asked for a key that the context lacks."""

    def __str__(self) -> str:
        return (
            f"the context has no key {self.args[0]!r}; "
            "pass it as an argument, in the context, or as a field of the data row"
        )


def is_control_flow(error: BaseException) -> bool:
    """Whether `error` is how LangGraph pauses or redirects a run."""
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)


def flag(name: str, value: object) -> bool:
    """Read a yes-or-no option. Text is refused, since `"false"` would count as true."""
    if value is None or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    if type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    remedy = '; compare text first, as in value == "true"' if isinstance(value, str) else ""
    raise RubricError(f"{name} must be True or False, not {value!r}{remedy}")


def is_number(value: object) -> TypeGuard[float]:
    """Whether a float can hold it: not a bool, NaN, infinity or a huge integer."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= sys.float_info.max


def require_fraction(what: str, value: object) -> float:
    """Return `value` if it is a number from 0 to 1. Raises `RubricError` otherwise."""
    if is_number(value) and 0 <= value <= 1:
        return value
    remedy = (
        f"; for {value:g}% write {value / 100:g}" if is_number(value) and 1 < value <= 100 else ""
    )
    raise RubricError(f"{what} must be a number from 0 to 1, not {value!r}{remedy}")


def suggest(name: object, valid: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names)}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
