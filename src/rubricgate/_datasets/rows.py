"""Turns a data file, or records in memory, into rows to score."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.errors import suggest
from .._base.values import to_type
from .._conversation.context import Context, restore_standard
from .._conversation.formats import read_messages
from .._conversation.message import Message
from .cells import (
    CaseInsensitiveFields,
    as_bool,
    as_number,
    as_score,
    clear_optional,
    fit_empty_cells,
    from_cell,
    from_json,
    is_empty,
    nest_columns,
)
from .data_files import MAX_ROW_CHARS, Data, DataRecord, fold, records

_ABSENT = object()
RUN_KEY = "run_key"
"""The field by which `run` recognises its own rows. It never reaches a check."""

_CONTEXT_PREFIX = "context."
RESERVED_FIELDS = ("id", "output", "human", "good", "review_kind", "tags", RUN_KEY)
"""Fields that are not context. A context value of such a name is saved as `context.NAME`."""

_REPLAY_FIELDS = ("conversation", "turn", "gate", "action", "score", "failed")
_MESSAGE_BODIES = frozenset({"content", "parts", "tool_calls", "kwargs", "data", "arguments"})


class DataRow(NamedTuple):
    """A row to score.

    Attributes:
        id: The row's id, or its number if it has none.
        where: Such as "data.csv, line 3" or "row 3".
        is_text: It comes from a table, where every cell is text.
        error: Why there is no output to score, as in a row that `run` wrote for a failed call.
        conversation: The rows of one conversation are not independent of each other.
        gate: The gate that `replay` wrote the row for.
    """

    id: str | int
    output: Any
    context: Context
    human: Mapping[str, float]
    good: bool | None
    where: str
    is_escalation: bool = False
    is_text: bool = False
    error: str | None = None
    conversation: str | None = None
    gate: str | None = None


@dataclass(frozen=True, kw_only=True)
class RowReader:
    """Reads rows, given the names of their fields.

    Attributes:
        needs_output: Whether a record without an output is an error.
        output_paths: The criteria's `field` paths. With any, an output in JSON text is parsed.
        output_type: The rubric's output type, which says what an empty cell stands for.
        header_names: The columns that mark a table's header, in place of the usual ones.
        scores: Context paths that hold scores, each with the top of its scale.
        labelled: Read `human` and `good`. They stay out of the context either way.
    """

    id_field: str = "id"
    output_field: str = "output"
    human_field: str = "human"
    good_field: str = "good"
    encoding: str = "utf-8"
    limit: int = MAX_ROW_CHARS
    needs_output: bool = True
    output_paths: Sequence[str] = ()
    output_type: Any = None
    header_names: Sequence[str] | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    labelled: bool = False

    def rows(self, data: Data) -> Iterator[DataRow]:
        """Stream the rows. A `ValueError` names the line of one that cannot be read."""
        names = [self.output_field, self.output_field.partition(".")[0]]
        if not self.needs_output:
            names += [self.id_field, *self.scores]
        remedy = self._remedy("column", f"in columns named {self.output_field}.NAME")
        if self.header_names is not None:
            names, remedy = list(self.header_names), "(name the columns as the agent's parameters)"
        found = records(data, names, self.encoding, self.limit, remedy)
        for number, record in enumerate(found, 1):
            try:
                row = self._row(record, number)
            except ValueError as error:
                raise ValueError(f"{record.where}: {error}") from None
            yield row

    def _remedy(self, noun: str, place: str) -> str:
        """What to do about data with no output."""
        parts = f"put the output's parts {place}; " if self.output_paths else ""
        return f"({parts}--output-field names another {noun})"

    def _row(self, record: DataRecord, number: int) -> DataRow:
        fields, prefixed = self._fields(record)
        output, error = self._take_output(fields)
        name = self._take_id(fields)
        human, good = fields.take(self.human_field), fields.take(self.good_field)
        kind = fields.take("review_kind")
        conversation = _conversation(fields, None if kind is None else fields.take("tags"))
        gate = _take_replay_fields(fields)
        fields.update(prefixed)
        if error is None and gate is None and (reply := self._reply(output)) is not None:
            output = reply.text
            if reply.calls and not output:
                error = "the output is a message that only calls tools; use `rubricgate replay`"
        for path, largest in self.scores.items():
            _read_score(fields, path, largest)
        return DataRow(
            id=row_id(name, number),
            output=self._parsed(output, record.is_text),
            context=fields,
            human=self._labels(human) if self.labelled else {},
            good=as_bool(good, self.good_field) if self.labelled else None,
            where=record.where,
            is_escalation=kind is not None and fold(str(kind)) == "escalation",
            is_text=record.is_text,
            error=error,
            conversation=conversation,
            gate=gate,
        )

    def _take_output(self, fields: CaseInsensitiveFields) -> tuple[Any, str | None]:
        """The output, and the error that `run` recorded in its place, if there is one."""
        output = fields.take(self.output_field, _ABSENT)
        is_from_run = fields.take(RUN_KEY) is not None
        if is_from_run and (output is _ABSENT or is_empty(output)) and fields.get("error"):
            return None, f"the agent failed: {fields['error']}"
        if output is not _ABSENT:
            return output, None
        if not self.needs_output:
            return None, None
        remedy = self._remedy("field", f"in an object under {self.output_field!r}")
        if "messages" in fields:
            remedy += ". For whole conversations, use `rubricgate replay`"
        raise ValueError(
            f"the row has no field {self.output_field!r}; "
            f"{suggest(self.output_field, fields) if fields else 'it is empty'} {remedy}"
        )

    def _take_id(self, fields: CaseInsensitiveFields) -> Any:
        name = fields.take(self.id_field, _ABSENT)
        if name is _ABSENT and self.id_field != "id":
            # Otherwise a misspelt name would pair two files' rows by their position.
            raise ValueError(
                f"the row has no field {self.id_field!r} to be its id; "
                f"{suggest(self.id_field, [*fields, self.output_field])}"
            )
        return None if name is _ABSENT else name

    def _reply(self, output: Any) -> Message | None:
        """The output as a chat message, unless the rubric scores the message's own fields."""
        if isinstance(output, str) and not output.lstrip().startswith(("{", "[")):
            return None
        value = from_json(output)
        if isinstance(value, str) and value.startswith(("{'", "[{'")):  # As pandas writes it.
            with suppress(ValueError):
                value = from_cell(value, self.output_field)
        if not isinstance(value, dict | list) or (reply := _reply_in(value)) is None:
            return None
        steps = {path.partition(".")[0].removesuffix("?") for path in self.output_paths}
        if not steps.isdisjoint(value if isinstance(value, dict) else ("*", "0", "-1")):
            return None
        with suppress(ValueError):
            if self._is_typed and to_type(value, self.output_type) is not None:
                return None
        return reply

    def _parsed(self, output: Any, is_text: bool) -> Any:
        """The output as an object, if the rubric reads its parts."""
        parsed = from_json(output) if self.output_paths else output
        if is_text and isinstance(parsed, str) and (self.output_paths or self._is_typed):
            # An output that cannot be read is a bad answer, and not a bad file.
            with suppress(ValueError):
                return from_cell(parsed, self.output_field)
        return parsed

    @property
    def _is_typed(self) -> bool:
        return self.output_type not in (None, str)

    def _fields(self, record: DataRecord) -> tuple[CaseInsensitiveFields, dict[str, Any]]:
        """The record's fields, and the context saved under a prefix, as in `context.id`."""
        if record.error is not None:
            raise ValueError(record.error)
        if isinstance(record.fields, str):
            return CaseInsensitiveFields({self.output_field: record.fields}), {}
        if not isinstance(record.fields, Mapping):
            raise ValueError('a row must be an object, as in {"output": "..."}')
        fields = CaseInsensitiveFields(record.fields)
        if record.is_text:
            self._parse_cells(fields)
        prefixed = {}
        if "." in "".join(fields):
            for key in list(fields):
                if (
                    key.startswith(_CONTEXT_PREFIX)
                    and fold(name := key[len(_CONTEXT_PREFIX) :]) in RESERVED_FIELDS
                ):
                    prefixed[name] = fields.pop(key)
            nest_columns(fields, self.human_field)
            # In JSON, a dot is part of a name unless the output was flattened too.
            may_be_flat = record.is_text or fields.get(self.output_field) is None
            if (may_be_flat and self._nest_output(fields)) or record.is_text:
                self._nest_context(fields)
        return fields, prefixed

    def _parse_cells(self, fields: CaseInsensitiveFields) -> None:
        for name, cell in fields.items():
            is_nested = cell.lstrip().startswith(("[", "{", "(", "set("))
            if is_nested and fold(name) not in (fold(self.id_field), fold(self.output_field)):
                fields[name] = from_cell(cell, name)

    def _nest_output(self, fields: CaseInsensitiveFields) -> bool:
        if not nest_columns(fields, self.output_field, dict):
            return False
        for path in self.output_paths:
            clear_optional(fields[self.output_field], path)
        if self._is_typed:
            fit_empty_cells(fields[self.output_field], self.output_type)
        return True

    def _nest_context(self, fields: CaseInsensitiveFields) -> None:
        named = {
            fold(n) for n in (self.id_field, self.output_field, self.human_field, self.good_field)
        }
        dotted = [key for key in fields if fold(key) not in named and _is_path(key)]
        for name in dict.fromkeys(key.partition(".")[0] for key in dotted):
            nest_columns(fields, name)

    def _labels(self, human: Any) -> dict[str, float]:
        human = from_json(human)
        if not isinstance(human, Mapping):
            overall = as_number(human, self.human_field)
            return {} if overall is None else {"overall": float(overall)}
        marks = {
            fold(name): as_number(mark, f"{self.human_field}.{name}")
            for name, mark in human.items()
        }
        return {name: float(mark) for name, mark in marks.items() if mark is not None}


def is_replayed_call(fields: CaseInsensitiveFields) -> bool:
    """Whether `replay -o` wrote the row."""
    return all(name in fields for name in ("gate", "conversation", "stage", "action"))


def _take_replay_fields(fields: CaseInsensitiveFields) -> str | None:
    """Remove the results that `replay -o` wrote, which could sway a judge. Returns their gate."""
    if not is_replayed_call(fields):
        return None
    taken = {name: fields.take(name) for name in _REPLAY_FIELDS}
    fields.update(restore_standard(fields))
    return str(taken["gate"])


def _conversation(fields: CaseInsensitiveFields, tags: Any) -> str | None:
    name = fields.get("conversation")
    if isinstance(tags, dict):
        name = tags.get("conversation", name)
    if isinstance(name, float) and name.is_integer():  # pandas does this to a column with gaps.
        name = int(name)
    return (str(name).strip() or None) if isinstance(name, str | int) else None


def _reply_in(value: Any) -> Message | None:
    """The model's message, if `value` is one, or a reply or a conversation that ends in one."""
    match value:
        case {"choices": [{"message": inner}]} | {"candidates": [{"content": inner}]}:
            return _reply_in(inner)
        case {"generations": [[{"message": inner}]] | [{"message": inner}]}:
            return _reply_in(inner)
        case {"object": "response", "output": inner} | {"messages": inner}:
            return _reply_in(inner)
        case {"role": "assistant" | "model"} | {"type": "ai"} | {"lc": 1} | {"kind": "response"}:
            # A structured answer may have a `role` too.
            if not _MESSAGE_BODIES.isdisjoint(value):
                return _reply_in([value])
        case [*_, dict() as last] if not _MESSAGE_BODIES.isdisjoint(last):
            with suppress(ValueError):
                messages = read_messages(value)
                return messages[-1] if messages and messages[-1].role == "assistant" else None
    return None


def _is_path(name: str) -> bool:
    return "." in name and all(step and step == step.strip() for step in name.split("."))


def row_id(value: Any, number: int) -> str | int:
    """The id in a cell, or else the row's number."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, int):
        return number if value is None else value
    return str(value).strip() or number


def _read_score(fields: CaseInsensitiveFields, path: str, largest: float) -> None:
    """Convert the text at `path` to a number, if there is any."""
    key, _, rest = (path, "", "") if path in fields else path.partition(".")
    value = fields.get(key)
    if rest and isinstance(value, Mapping):
        inner = CaseInsensitiveFields(value)  # A copy: the caller's own rows stay as they were.
        _read_score(inner, rest, largest)
        fields.put(key, inner)
    elif not rest and isinstance(value, str):
        fields.put(key, as_score(value, path, largest))
