"""A pending tool call or input: its validation, and its progress through several gates."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from referencing import Registry

from ..._base.errors import RubricError
from ..._base.values import to_plain
from ._run import Case, GatedRun, Verdict

MAX_ROUNDS = 5
"""How often one gate decides on one call or input while the other gates keep changing it."""

_SCALARS: dict[str, TypeAdapter[Any]] = {
    "integer": TypeAdapter(int),
    "number": TypeAdapter(float),
    "boolean": TypeAdapter(bool),
}


@dataclass(frozen=True)
class PendingCall:
    """A call that the model has made, and that the tool gates have yet to pass.

    Args:
        name: The tool's name.
        arguments: As the model wrote them.
        id: The provider's id for the call.
        key: Names this one call in every process, and no other call, so that a resumed run finds
            its tickets. A provider's id is not enough, since some providers repeat them.
        turn: The same for the parallel calls of one model reply, and for no others.
        schema: The tool's parameters, as a pydantic model or a JSON Schema. The arguments are
            converted to its types and given its defaults before they are scored.
        validate: The framework's own validation, to use instead. It is given the arguments or a
            reviewer's edit, and raises `ValueError` if they do not fit.
        conform_edit: The same, for an edit alone. It may be `async def`.
        conform_result: Converts a fallback or an edit that replaces the tool's result.
        aliases: Other names by which `tools=` may mean this tool.
    """

    name: str
    arguments: Any = field(repr=False)
    _: KW_ONLY
    id: str | None = None
    key: str | None = None
    turn: Hashable = field(default_factory=object)
    schema: type[BaseModel] | Mapping[str, Any] | None = None
    validate: Callable[[Any], dict[str, Any]] | None = None
    conform_edit: Callable[[Any], Any] | None = None
    conform_result: Callable[[Any], Any] | None = None
    aliases: tuple[str, ...] = ()


@dataclass(eq=False)
class Progress:
    """How far one input or tool call has come through the gates.

    Attributes:
        value: The value now, after validation and edits.
        given: The value as the adapter last gave it, as plain data.
        passed: The gates that have accepted or approved `value`.
        rounds: How many earlier values each gate has passed.
        approvals: Every verdict that came from a ticket, including those about earlier values.
        stopped: The verdict that ended it.
        shadows: Whether each shadow gate accepted it.
    """

    value: Any
    given: Any = None
    is_edited: bool = False
    passed: dict[GatedRun, Verdict] = field(default_factory=dict)
    rounds: dict[GatedRun, int] = field(default_factory=dict)
    approvals: list[tuple[GatedRun, Verdict]] = field(default_factory=list)
    stopped: Verdict | None = None
    shadows: dict[GatedRun, bool] = field(default_factory=dict)

    def change(self, value: Any, seen: Any) -> bool:
        """Set the value. If it differs from the plain data `seen`, all gates decide again."""
        is_different = bool(to_plain(value) != seen)
        if is_different:
            for run in self.passed:
                self.rounds[run] = self.rounds.get(run, 0) + 1
            self.value, self.passed = value, {}
        return is_different

    async def ask_in_turn(
        self, runs: Sequence[GatedRun], ask: Callable[[GatedRun, int], Awaitable[Verdict]]
    ) -> Verdict:
        """Ask until a gate objects or all pass one value. `ask` gets a gate and its `rounds`."""
        for run in runs:
            if not run.is_enforcing and run not in self.shadows:
                decision = (await ask(run, 0)).decision
                self.shadows[run] = decision is None or decision.action == "accept"
        enforcing = [run for run in runs if run.is_enforcing]
        while self.stopped is None and (left := [r for r in enforcing if r not in self.passed]):
            run, earlier = left[0], self.rounds.get(left[0], 0)
            if earlier >= MAX_ROUNDS:
                raise RubricError(
                    "the gates keep changing each other's edits; have each Fallback(using=) give "
                    "a value that the other gates accept"
                )
            seen = to_plain(self.value)  # A copy, since a fallback may edit the value in place.
            verdict = await ask(run, earlier)
            if verdict.action != "proceed":
                self.stopped = None if verdict.can_resume else verdict
                return verdict
            if (verdict.is_edited or verdict.ticket) and self.change(verdict.value, seen):
                self.is_edited = True
            self.passed[run] = verdict
            if verdict.ticket is not None:
                self.approvals.append((run, verdict))
        passed = [*self.passed.values(), *(verdict for _, verdict in self.approvals)]
        last = passed[-1] if passed else Verdict("proceed")
        return self.stopped or replace(last, value=self.value, is_edited=self.is_edited)

    async def claim(self) -> Verdict | None:
        """Claim every approval, even of earlier arguments. Returns the refusal if one fails."""
        for run, approval in self.approvals:
            if (claimed := await Case(run).claim(approval)).action != "proceed":
                return claimed
        return None


def validated(call: PendingCall, arguments: Any) -> dict[str, Any]:
    """The call's own arguments, or an edit of them, as its tool will see them."""
    if call.validate is not None:
        return call.validate(arguments)
    return validate_arguments(arguments, call.schema)


def json_schema(kind: Any, run: GatedRun) -> dict[str, Any] | None:
    """What a reviewer's edit must fit, from a type or a JSON Schema, if the gate can escalate."""
    if kind is None or kind is str or not run.settings.can_escalate:
        return None
    if isinstance(kind, Mapping):
        return dict(kind)
    with suppress(PydanticUserError, TypeError):  # It has no JSON form, or cannot be hashed.
        return _schema_of_type(kind)
    return None


@lru_cache(maxsize=256)
def _schema_of_type(kind: Any) -> dict[str, Any]:
    return TypeAdapter(kind).json_schema()


def validate_arguments(
    arguments: Any, schema: type[BaseModel] | Mapping[str, Any] | None
) -> dict[str, Any]:
    """Convert a tool's arguments to its parameters' types, and fill in their defaults.

    A server would do both after they had been scored, so `"900"` could pass a check as text.

    Args:
        arguments: A mapping of names to values.
        schema: A pydantic model, whose fields go by their aliases, or a JSON Schema.

    Raises:
        ValueError: They do not fit. The message quotes none of the values.
    """
    if not isinstance(arguments, Mapping):
        raise ValueError("they must be an object of names and values")
    if schema is None:
        return dict(arguments)
    if isinstance(schema, Mapping):
        return _JsonSchema(schema).validated(dict(arguments))
    try:
        parsed = schema.model_validate(dict(arguments))
    except ValidationError as error:
        raise ValueError(faults_in(error)) from None
    aliases = {name: each.alias for name, each in schema.model_fields.items()}
    return {aliases.get(name) or name: value for name, value in parsed}


def faults_in(error: Exception) -> str:
    """What a validation `error` found wrong, without the values, which nothing has scored."""
    if not isinstance(error, ValidationError):
        return str(error)
    faults = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{where}: {what}" if where else what for where, what in faults)


class _JsonSchema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._root = dict(schema)
        kind = validator_for(self._root, Draft202012Validator)
        # With an empty registry, a server's `$ref` to a URL is never fetched.
        self._validator = kind(self._root, registry=Registry())

    def validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        converted: dict[str, Any] = self._converted(arguments, self._root)
        if (error := best_match(self._validator.iter_errors(converted))) is None:
            return converted
        if error.validator == "required":
            raise ValueError(f"{error.json_path}: {error.message}")
        raise ValueError(f"{error.json_path} fails {error.validator}: {error.validator_value!r}")

    def _fits(self, value: Any, schema: Any) -> bool:
        return bool(self._validator.evolve(schema=schema).is_valid(value))

    def _converted(self, value: Any, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return value
        if schema.get("$ref", "").startswith("#/"):
            section, _, name = schema["$ref"].removeprefix("#/").partition("/")
            return self._converted(value, self._root.get(section, {}).get(name))
        choices = schema.get("anyOf") or schema.get("oneOf") or []
        if isinstance(kinds := schema.get("type"), list):
            choices = [{**schema, "type": kind} for kind in kinds]
        for choice in sorted(choices, key=lambda choice: not self._fits(value, choice)):
            if self._fits(converted := self._converted(value, choice), choice):
                return converted
        if isinstance(value, dict):
            fields = schema.get("properties", {})
            given = {key: self._converted(each, fields.get(key)) for key, each in value.items()}
            return {**self._defaults(fields), **given}
        if isinstance(value, list):
            return [self._converted(each, schema.get("items")) for each in value]
        if isinstance(value, str) and (scalar := _SCALARS.get(str(kinds))):
            with suppress(ValueError):
                return scalar.validate_python(value)
        return value

    def _defaults(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: to_plain(each["default"])
            for key, each in fields.items()
            if isinstance(each, dict) and "default" in each
            if self._fits(each["default"], each)
        }
