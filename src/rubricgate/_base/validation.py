"""Checks on the arguments that users give, with messages that name the remedy."""

import difflib
import sys
from collections.abc import Iterable
from typing import TypeGuard


class RubricError(ValueError):
    """A rubric, a check or a policy is wrongly put together."""


def flag(name: str, value: object) -> bool:
    """Read a yes-or-no option. Text is refused, since `"false"` would count as true."""
    if value is None or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    if type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    remedy = '; compare text first, as in value == "true"' if isinstance(value, str) else ""
    raise RubricError(f"{name} must be True or False, not {value!r}{remedy}")


def suggest(name: object, valid: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names)}"


def is_number(value: object) -> TypeGuard[float]:
    """Whether a float can hold it: not a bool, NaN, infinity or a vast integer."""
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
