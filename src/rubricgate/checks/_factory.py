"""How built-in checks are made: from arguments, which are validated and saved, or from checks.

A factory reads the arguments that may be a `Ref` last, so that the others are validated at once.
A composed check may have sync and async parts, and an error in a part is an error of the whole.
"""

import functools
import inspect
import math
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, EnumType
from numbers import Real
from os import PathLike, fspath
from typing import Any, Literal, ParamSpec, TypeAlias, TypeGuard
from uuid import UUID

from .._base.errors import MissingContext, RubricError, Unscorable, is_number, suggest
from .._base.values import has_wildcard, pick, select
from .._scoring.criterion import Check, Outcome, require_check
from .._scoring.grading import as_outcome
from .._scoring.result import safe_reason
from ._text.figures import limit_from_text

P = ParamSpec("P")
Remedy: TypeAlias = Literal["fix", "do_first", "not_allowed"]

CATALOGUE: dict[str, Callable[..., Check]] = {}
"""Every factory, by name."""

# What the scorer and a live stream look for on a check, besides calling it.
_SCORER_OPTIONS = (
    "default_pass_at",
    "uses_model",
    "uses_judge",
    "submit",
    "warm_up",
    "watch_sentences",
)
_LIMITS = ("min", "max", "at_least")


@dataclass(frozen=True)
class Ref:
    """A check's argument that is taken from each call's context.

    Args:
        key: A key of the context, or a path such as `"order.id"`.

    Raises:
        RubricError: The key is empty or not text.
    """

    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not self.key:
            raise RubricError(f"Ref needs the name of a context key, not {self.key!r}")

    def _spec(self) -> dict[str, str]:
        return {"ref": self.key}


class Unresolved(Exception):
    """An argument is a `Ref`, so the check can only be built when it is called."""


class BuiltIn(functools.partial[object]):
    """A check that remembers how it was made. As a `partial`, it adds no Python call."""

    name: str
    arguments: dict[str, Any]
    is_built_in = True

    def _spec(self) -> dict[str, Any]:
        arguments = dict(self.arguments)
        if settings := getattr(self.func, "fingerprinted", None):
            # A default model may change between releases, while the device changes no score.
            arguments.update(settings)
            arguments.pop("device", None)
        return {"check": self.name, "args": arguments}

    def resolved(self, context: Mapping[str, Any]) -> Check:
        """The underlying function, with each `Ref` replaced by its value."""
        if not (keys := _ref_keys(self.arguments)):
            return self.func
        values = {name: _resolve(value, context) for name, value in self.arguments.items()}
        for name in _LIMITS:
            if isinstance(values.get(name), str):  # As a column of a CSV file gives it.
                values[name] = limit_from_text(values[name])
        try:
            check: Check = inspect.unwrap(CATALOGUE[self.name])(**values)
        except RubricError:  # Its message may quote the context, so it must not be logged.
            raise Unscorable(
                f"{self.name} cannot use the value of {', '.join(keys)} in the context; "
                "see that it is not empty and has the type that the argument takes"
            ) from None
        return check

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.name, self.arguments)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BuiltIn):
            return False
        return (self.name, self.arguments) == (other.name, other.arguments)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.name}({arguments})"


def factory(build: Callable[P, Check]) -> Callable[P, Check]:
    """List a function in the catalogue, and make the checks that it builds `BuiltIn`."""
    name = build.__name__

    @functools.wraps(build)
    def make(*args: P.args, **kwargs: P.kwargs) -> Check:
        try:
            bound = _bind(inspect.signature(build), args, kwargs)
            check = BuiltIn(build(*bound.args, **bound.kwargs))
        except Unresolved:
            check = BuiltIn(lambda output, context: _run_resolved(check, output, context))
        except RubricError as error:
            raise RubricError(f"{name}: {error}") from None
        check.name, check.arguments = name, _without_defaults(bound)
        vars(check).update(_scorer_options(check))
        return check

    CATALOGUE[name] = make
    return make


def failure(
    reason: str,
    for_logs: str,
    value: bool | float = False,
    spans: Sequence[tuple[int, int]] = (),
    remedy: Remedy = "fix",
) -> Outcome:
    """A failure whose reason quotes the output, with a second wording that is safe to log."""
    return Outcome(value, reason, spans, summary=for_logs, remedy=remedy)


def spelt_as(name: str, parameters: Collection[str]) -> str:
    """An argument's name in a check's signature. Every check takes `key` and `keys` alike."""
    other = {"key": "keys", "keys": "key"}.get(name, name)
    return other if other in parameters else name


def is_collection(value: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, Collection | Iterator) and not isinstance(value, str | bytes | Mapping)


def look_up(context: Mapping[str, Any] | None, path: str) -> Any:
    """The value under a key or a path. A path with `*` or `?` gives a list of all that it finds."""
    if context is not None and path in context:
        return context[path]
    try:
        if has_wildcard(path):
            return list(_matches(context, path))
        return pick(context, path)
    except LookupError:
        # A live context gives [] for a tool that has not run. A saved one is a plain dict.
        key, tool, *_ = [*path.split("."), ""]
        results = context.get("results") if context and key == "results" else None
        if (
            isinstance(results, Mapping)
            and "tool_history" in (context or ())
            and not results.get(tool)
        ):
            return []
        raise MissingContext(path) from None


def _matches(value: Any, path: str) -> Iterator[Any]:
    """Items that lack the rest of the path are skipped: "no such order" has no `items`."""
    head, star, rest = path.partition("*.")
    for _, item in select(value, f"{head}*" if star else path):
        with suppress(LookupError):
            yield from _matches(item, rest) if star else [item]


def _scorer_options(check: BuiltIn) -> dict[str, Any]:
    """The options set on the check's function. A composed check inherits its parts' models."""
    parts: list[Any] = [*check.arguments.get("checks", ()), check.arguments.get("check")]
    options = {
        name: getattr(check.func, name) for name in _SCORER_OPTIONS if hasattr(check.func, name)
    }
    if any(getattr(part, "uses_model", False) for part in parts):
        options["uses_model"] = True
    if warm_ups := [part.warm_up for part in parts if hasattr(part, "warm_up")]:
        options["warm_up"] = lambda: [warm_up() for warm_up in warm_ups]
    return options


def _bind(signature: inspect.Signature, args: Any, kwargs: Any) -> inspect.BoundArguments:
    kwargs = {spelt_as(name, signature.parameters): value for name, value in kwargs.items()}
    if unknown := sorted(kwargs.keys() - signature.parameters.keys()):
        name = unknown[0]
        remedy = suggest(name, signature.parameters) if signature.parameters else "it takes none"
        raise RubricError(f"there is no argument {name!r}; {remedy}")
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        listed = ", ".join(signature.parameters) or "none"
        raise RubricError(f"{error}; its arguments are: {listed}") from None
    for name, value in bound.arguments.items():
        if isinstance(signature.parameters[name].default, bool) and not isinstance(value, bool):
            raise RubricError(f"{name} must be true or false, not {value!r}")
        if name == "model" and isinstance(value, PathLike):
            value = fspath(value)  # So that a rubric file can hold it.
        bound.arguments[name] = value if name == "schema" and callable(value) else _copied(value)
    # Only a literal is a mistake: a list that comes from the context may well be empty.
    if bound.arguments.get("terms") == []:
        raise RubricError("terms is empty, so the check could never fail")
    return bound


def _copied(value: Any) -> Any:
    """A copy of an argument, with every kind of collection as a list."""
    if isinstance(value, EnumType):
        members: Iterable[Any] = value
        return [member.value for member in members]
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if is_collection(value):
        return list(value)
    return deepcopy(value) if isinstance(value, dict) else value


def _without_defaults(bound: inspect.BoundArguments) -> dict[str, Any]:
    defaults = {name: _copied(p.default) for name, p in bound.signature.parameters.items()}
    return {name: value for name, value in bound.arguments.items() if value != defaults[name]}


def _rebuild(name: str, arguments: dict[str, Any]) -> Check:
    named = dict(arguments)
    return CATALOGUE[name](*named.pop("checks", ()), **named)


def _ref_keys(arguments: Mapping[str, Any]) -> list[str]:
    groups = (value if isinstance(value, list) else [value] for value in arguments.values())
    return [repr(item.key) for group in groups for item in group if isinstance(item, Ref)]


def _resolve(value: Any, context: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_resolve(item, context) for item in value]
    if not isinstance(value, Ref):
        return value
    # None would otherwise read as "no limit" or "no schema", and everything would pass.
    if (found := look_up(context, value.key)) is None:
        raise Unscorable(f"the value of {value.key!r} in the context is None")
    if isinstance(found, Iterator):  # A retry would find it used up.
        raise Unscorable(f"the value of {value.key!r} in the context is an iterator; pass a list")
    return found


def _run_resolved(check: BuiltIn, output: Any, context: Mapping[str, Any]) -> object:
    returned = check.resolved(context)(output, context)
    if not isinstance(returned, Outcome):
        return returned
    keys = ", ".join(_ref_keys(check.arguments))
    for_logs = f"fails {check.name} against {keys}"
    return failure(returned.reason, for_logs, returned.value, returned.spans, returned.remedy)


Texts: TypeAlias = str | Ref | Sequence[str | Ref]


def known(value: Any) -> Any:
    """The value itself. Raises `Unresolved` for a `Ref`, whose value comes with each call."""
    if isinstance(value, Ref):
        raise Unresolved
    return value


def as_list(value: object) -> list[Any]:
    """A collection as a list, or one value as a list of one."""
    items = value if is_collection(value) else [value]
    return [known(item) for item in items]


def as_text(what: str, value: object) -> str:
    """A text that is not blank. `what` names the argument in the error."""
    value = value.value if isinstance(value, Enum) else known(value)
    if is_number(value) or isinstance(value, Decimal | UUID):
        return str(value)
    if not isinstance(value, str):
        raise RubricError(f"{what} must be text, not {type(value).__name__}")
    if not value.strip():
        raise RubricError(f"{what} must not be blank")
    return value


def as_texts(what: str, value: object) -> list[str]:
    """One text or several, none of them blank."""
    return [as_text(what, item) for item in as_list(value)]


def as_keys(key: object) -> list[str]:
    """One or more context keys. A `Ref` names a key too, so it means the same as its key."""
    keys = [Ref(name).key for name in as_list(key.key if isinstance(key, Ref) else key)]
    require_some("key", keys)
    return keys


def require_some(what: str, items: Collection[object]) -> None:
    """Refuse an empty collection."""
    if not items:
        raise RubricError(f"{what} is empty; give at least one")


def as_count(what: str, value: object, *, least: int = 0) -> int:
    """A whole number that is `least` or more."""
    number = _as_number(what, value)
    if number < least or number != int(number):
        raise RubricError(f"{what} must be a whole number, {least} or more, not {value!r}")
    return int(number)


def as_bounds(low: object, high: object, *, counts: bool = True) -> tuple[float, float]:
    """Inclusive limits, with infinity for one that is not given."""
    if low is None and high is None:
        raise RubricError("give min=, max= or both")
    read = as_count if counts else _as_number
    lowest = -math.inf if low is None else read("min", low)
    highest = math.inf if high is None else read("max", high)
    if lowest > highest:
        raise RubricError(f"min ({low}) is above max ({high})")
    return lowest, highest


def quoted(items: Sequence[object], limit: int = 10) -> str:
    """A list for a reason, kept short."""
    shown = ", ".join(f'"{str(item)[:120]}"' for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def _as_number(what: str, value: object) -> float:
    number = float(value) if isinstance(value, Decimal) else known(value)
    if not is_number(number):
        raise RubricError(f"{what} must be a number, not {value!r}")
    return number


_EASIEST_FIRST = ("do_first", "fix", "not_allowed")


@factory
def not_(check: Check) -> Check:
    """The opposite of `check`: a mark of 0.9 becomes 0.1."""
    name = check.name if isinstance(check, BuiltIn) else getattr(check, "__name__", "the check")
    for_logs = f"must not satisfy {name}"
    reason = f"must not satisfy {check!r}"[:300] if isinstance(check, BuiltIn) else for_logs

    def invert(outcomes: list[Outcome]) -> bool | Outcome:
        value = outcomes[0].value
        return value == 0 or failure(reason, for_logs, value is not True and round(1 - value, 12))

    return _composed([check], invert)


@factory
def all_of(*checks: Check) -> Check:
    """Every one of the `checks` passes; the lowest mark counts."""
    return _composed(checks, lambda outcomes: _joined(outcomes, min, "; "))


@factory
def any_of(*checks: Check) -> Check:
    """One of the `checks` passes, tried in order; the highest mark counts."""
    return _composed(checks, lambda outcomes: _joined(outcomes, max, "; or "), until_pass=True)


@factory
def from_context(path: str, scale: tuple[float, float] = (0, 1)) -> Check:
    """A score computed elsewhere, read from the context; `scale` is its worst and best value.

    Args:
        path: A context key, or a path such as `"review.stars"`.
        scale: The worst and the best value. A value outside them counts as an error.
    """
    key = Ref(path).key
    ends: Any = scale
    if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(map(is_number, ends))):
        raise RubricError(f"scale must be two numbers, the worst and the best, not {scale!r}")
    worst, best = scale
    if worst == best:
        raise RubricError("the two ends of scale must differ")

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        number = _as_float(look_up(context, key))
        if number is None or not 0 <= (mark := (number - worst) / (best - worst)) <= 1:
            raise Unscorable(
                f"{key!r} in the context is not a number from {worst} to {best}; "
                "correct it, or set scale="
            )
        return mark == 1 or Outcome(abs(mark), f"{key} is {number:g}; the best is {best}")

    return check


def _as_float(value: object) -> float | None:
    """Text is read too, since that is how a CSV file gives numbers."""
    try:
        return float(value) if isinstance(value, Real | Decimal | str) else None
    except ValueError:
        return None


def _composed(
    checks: Sequence[Check],
    combine: Callable[[list[Outcome]], bool | Outcome],
    *,
    until_pass: bool = False,
) -> Check:
    require_some("the list of checks", checks)
    for position, check in enumerate(checks, 1):
        require_check(check, f"argument {position}")
        if getattr(check, "uses_judge", False):
            raise RubricError(f"argument {position} asks the judge; give it a criterion of its own")

    def proceed(output: object, context: object, outcomes: list[Outcome]) -> object:
        """Stays sync until a check returns an awaitable, so sync callers need no event loop."""
        while len(outcomes) < len(checks) and not (until_pass and any(outcomes[-1:])):
            returned = checks[len(outcomes)](output, context)
            if returned is not True and inspect.isawaitable(returned):
                return resume(returned, output, context, outcomes)
            outcomes.append(_graded(checks[len(outcomes)], returned))
        return combine(outcomes)

    async def resume(
        pending: Awaitable[object], output: object, context: object, outcomes: list[Outcome]
    ) -> object:
        rest = proceed(output, context, [*outcomes, _graded(checks[len(outcomes)], await pending)])
        return await rest if inspect.isawaitable(rest) else rest

    return lambda output, context: proceed(output, context, [])


def _graded(check: Check, returned: object) -> Outcome:
    """A check with its own pass mark becomes pass or fail, since a model seldom gives a full 1."""
    outcome = as_outcome(returned, check)
    pass_at = getattr(check, "default_pass_at", None)
    return outcome if pass_at is None else replace(outcome, value=outcome.value >= pass_at)


def _joined(outcomes: list[Outcome], choose: Callable[..., Any], joint: str) -> bool | Outcome:
    if (value := choose(outcome.value for outcome in outcomes)) == 1:
        return True
    explained = [outcome for outcome in outcomes if not outcome and outcome.reason]
    # The hardest remedy counts if all must pass, and the easiest if one will do.
    remedies = sorted((each.remedy for each in outcomes if not each), key=_EASIEST_FIRST.index)
    return failure(
        joint.join(outcome.reason for outcome in explained),
        joint.join(filter(None, map(safe_reason, explained))),
        value,
        spans=sorted({span for outcome in outcomes if not outcome for span in outcome.spans}),
        remedy=remedies[-1 if choose is min else 0],
    )
