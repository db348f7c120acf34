"""The review form: a field for each part of the output, and the `Review` that it comes back as."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import zip_longest
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, quote

from .._gating.decision import Review, Ticket
from ..store._edits import UnfitEdit, without_repeats
from ..store._export import as_text
from ..store._tickets import scales_of
from ._wording import label_of, one_line, outline, showable

Path: TypeAlias = tuple[str | int, ...]
Schema: TypeAlias = Mapping[str, Any]

ABSENT: Any = object()
"""The value of an optional field that the output does not have."""

_SCORE = "score."
_MAX_CHOICES = 11
_OVERALL = {0: "Bad", 0.25: "Poor", 0.5: "Fair", 0.75: "Good", 1: "Great"}
_CHECKED = {0: "Fail", 1: "Pass"}

_MAX_PARTS = 50  # A longer list or object, or a deeper value, is edited as JSON.
_MAX_DEPTH = 6
_MAX_LINE_LENGTH = 60
_NUMBER = re.compile(r"-?(\d+|\d*\.\d+)", re.ASCII)
# pydantic reads bare digits as seconds since 1970, so "20270106" would be a day in that year.
_FORMATS = {
    "date": (r"\d{4}-\d\d-\d\d", "a date, such as 2027-01-06"),
    "date-time": (r"\d{4}-\d\d-\d\d([T ].+)?", "a date and time, such as 2027-01-06 14:30"),
    "time": (r"\d\d:\d\d(:[\d.]+)?(Z|[+-][\d:]+)?", "a 24-hour time, such as 14:30"),
}


class Scale(NamedTuple):
    """One thing to score. `choices` are the marks on offer, each with its wording."""

    name: str
    description: str
    choices: Mapping[float, str]
    is_anchored: bool

    @property
    def field(self) -> str:
        """The name of its radio buttons."""
        return _SCORE + self.name


def scales(definition: Mapping[str, Any]) -> list[Scale]:
    """The overall mark, then judged criteria, then checks."""
    ranges = scales_of(definition)
    found = {"overall": Scale("overall", "", _OVERALL, is_anchored=False)}
    for criterion in sorted(definition["criteria"], key=lambda c: "anchors" not in c):
        name, choices = criterion["name"], _choices(criterion, *ranges[criterion["name"]])
        found[name] = Scale(name, criterion["description"], choices, "anchors" in criterion)
    return list(found.values())


def _choices(criterion: Mapping[str, Any], low: int, high: int) -> Mapping[Any, str]:
    if "anchors" not in criterion:
        return _CHECKED
    anchors = {int(level): text for level, text in criterion["anchors"].items()}
    stride = -((low - high) // (_MAX_CHOICES - 1))  # A scale of 0 to 100 goes in tens.
    levels = sorted({*range(low, high, stride), *anchors})
    return {level: anchors.get(level, "") for level in levels}


@dataclass
class FormField:
    """A control for one part of the output, or a group of such fields.

    Attributes:
        value: What the output has here, or `ABSENT`.
        schema: The JSON Schema of the value, with references resolved and without `null`.
        parts: The fields of an object, or the items of a list. A list ends with a blank item,
            which the reviewer may fill in to add one.
    """

    path: Path
    value: Any
    schema: Schema
    kind: Literal["text", "integer", "number", "decimal", "choice", "json", "object", "list"]
    is_nullable: bool = False
    parts: list["FormField"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of its control, such as `output.lines.0.price`."""
        steps = (quote(str(step), safe="", errors="replace") for step in self.path)
        return ".".join(["output", *(step.replace(".", "%2E") for step in steps)])

    @property
    def is_absent(self) -> bool:
        """Whether the output lacks this field."""
        return self.value is ABSENT

    @property
    def text(self) -> str:
        """The value as its control holds it."""
        if self.value is ABSENT or self.value is None:
            return ""
        is_json = self.kind == "json"
        text = json.dumps(self.value, indent=2, ensure_ascii=False) if is_json else self.value
        return _with_plain_line_ends(showable(as_text(text)))

    @property
    def is_multiline(self) -> bool:
        """Whether it needs a text area."""
        is_long = len(self.text) > _MAX_LINE_LENGTH or "\n" in self.text
        return self.kind == "json" or (self.kind == "text" and (is_long or not self.path))

    @property
    def choices(self) -> dict[str, Any]:
        """The values that a choice offers, by their text."""
        return {as_text(value): value for value in self.schema.get("enum", [True, False])}

    @property
    def has_open_shape(self) -> bool:
        """Whether it may take fields or items that the schema does not describe."""
        groups = (part for part in self.walk() if part.parts)
        return any(not (part.schema.keys() & {"properties", "items"}) for part in groups)

    def walk(self) -> Iterator["FormField"]:
        """This field and all that it holds."""
        yield self
        for part in self.parts:
            yield from part.walk()


def editor_for(output: Any, schema: Schema | None, *, as_json: bool = False) -> FormField:
    """The fields in which to edit an output. `as_json` gives one text area for all of it."""
    if as_json and not isinstance(output, str | None):
        return FormField((), output, {}, "json")
    return _field((), ABSENT if output is None else output, schema or {}, schema or {})


def _field(path: Path, value: Any, stated: Any, root: Schema, in_blank: bool = False) -> FormField:
    options = _options(stated, root)
    is_nullable = value is None or any(option.get("type") == "null" for option in options)
    options = [option for option in options if option.get("type") != "null"]
    types = {option.get("type") for option in options}
    # Of a union, the member that the value belongs to.
    matching = [option for option in options if _is_of(value, option)] or options
    schema = matching[0] if len(matching) == 1 else {}
    schema = {**schema, **(stated if isinstance(stated, dict) and "type" not in stated else {})}
    found = FormField(path, value, schema, "text", is_nullable)
    kind = _type_of(value) or schema.get("type")
    is_blank = value is ABSENT or value is None

    if "enum" in schema or kind == "boolean":
        found.kind = "choice"
    elif types == {"number", "string"} and (is_blank or _NUMBER.fullmatch(str(value))):
        found.kind = "decimal"  # How pydantic describes a Decimal.
    elif kind in ("number", "integer"):
        found.kind = "integer" if schema.get("type") == "integer" else "number"
    elif kind in ("object", "array"):
        parts = _keys_of(value, schema) if kind == "object" else _items_of(value, schema)
        # Types can be recursive, so groups that are not there go one level deep.
        if 0 < len(parts) <= _MAX_PARTS and len(path) < _MAX_DEPTH and not (is_blank and in_blank):
            found.kind = "object" if kind == "object" else "list"
            found.parts = [
                _field((*path, step), part, of, root, is_blank) for step, part, of in parts
            ]
        else:
            found.kind = "json"
    elif kind is None and options:
        found.kind = "text" if "string" in types else "json"
    return found


def _keys_of(value: Any, schema: Schema) -> list[tuple[Any, Any, Any]]:
    """Each key that an object has or may have, with its value and its schema."""
    given, listed = value if isinstance(value, dict) else {}, schema.get("properties", {})
    others = schema.get("additionalProperties")
    return [(key, given.get(key, ABSENT), listed.get(key, others)) for key in given | listed]


def _items_of(value: Any, schema: Schema) -> list[tuple[Any, Any, Any]]:
    """Each item of a list, and then a blank one if the schema says what to ask for."""
    items, each = list(value) if isinstance(value, list) else [], schema.get("items")
    if each:
        items.append(ABSENT)
    fixed = dict(enumerate(schema.get("prefixItems", ())))
    return [(place, item, fixed.get(place, each)) for place, item in enumerate(items)]


def _options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that a schema allows, each with one type. None if it says nothing."""
    if not isinstance(schema, dict) or not schema or depth > _MAX_DEPTH:
        return []
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return _options(target, root, depth + 1)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [option for member in members for option in _options(member, root, depth + 1)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema | {"enum": [schema["const"]]} if "const" in schema else schema]


def _type_of(value: Any) -> str | None:
    names = {bool: "boolean", int: "integer", float: "number", str: "string"}
    return {**names, dict: "object", list: "array"}.get(type(value))


def _is_of(value: Any, schema: Schema) -> bool:
    if isinstance(value, dict) and not value.keys() <= schema.get("properties", value).keys():
        return False
    kind = _type_of(value)
    return schema.get("type") in (kind, "number" if kind == "integer" else kind)


class Change(NamedTuple):
    """One difference between an output and its edit, in words."""

    label: str
    before: str
    after: str


class Mistakes(ValueError):
    """What is wrong with the form. `by_field` has each message under its control's name."""

    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__("; ".join(by_field.values()))
        self.by_field = by_field


def read_form(body: bytes) -> dict[str, str]:
    """The posted fields by name."""
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: _with_plain_line_ends(value) for name, value in pairs}


def _with_plain_line_ends(text: str) -> str:
    """Browsers send each line end as CRLF, whatever it was."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def edited(editor: FormField, form: Mapping[str, str]) -> Any:
    """The output with the form's changes. A field that was not changed keeps its exact value.

    Raises:
        Mistakes: Some fields cannot be read.
    """
    mistakes: dict[str, str] = {}

    def value_of(part: FormField) -> Any:
        if part.kind in ("object", "list"):
            kept = [each for each in part.parts if f"remove.{each.name}" not in form]
            values = {each.path[-1]: value_of(each) for each in kept}
            values = {key: value for key, value in values.items() if value is not ABSENT}
            if not values and (part.value is ABSENT or part.value is None):
                return part.value
            return values if part.kind == "object" else list(values.values())
        if (text := form.get(part.name, part.text)) == part.text:
            return part.value
        try:
            return _parsed(part, text)
        except ValueError as error:
            mistakes[part.name] = f"{label_of(part.path) or 'this'} {error}"
            return part.value

    value = value_of(editor)
    if mistakes:
        raise Mistakes(mistakes)
    return None if value is ABSENT else value


def _parsed(part: FormField, typed: str) -> Any:
    """Raises `ValueError`, with words that follow the field's name."""
    text = typed.strip()
    if not text and (part.is_absent or (part.is_nullable and part.path)):
        return ABSENT if part.is_absent else None
    if not text and (part.kind != "text" or not part.path):
        raise ValueError("cannot be empty" + ("" if part.path else "; to give nothing, reject it"))
    if part.kind == "choice":
        if typed not in part.choices:
            raise ValueError(f"must be one of {', '.join(part.choices)}")
        return part.choices[typed]
    if part.kind == "json":
        return _parsed_json(text)
    if part.kind != "text":
        return _parsed_number(part, text)
    if (known := _FORMATS.get(part.schema.get("format", ""))) is None:
        return typed if part.is_multiline else text
    if not re.fullmatch(known[0], text, re.ASCII):
        raise ValueError(f"must be {known[1]}")
    return text


def _parsed_number(part: FormField, text: str) -> int | float | str:
    if not (_NUMBER.fullmatch(text) and math.isfinite(float(text))):
        example = (
            "a whole number, such as 45" if part.kind == "integer" else "a number, such as 45.50"
        )
        raise ValueError(f"must be {example}, with no comma, currency or unit")
    is_whole = Decimal(text) == int(Decimal(text))
    if part.kind == "integer" and not is_whole:
        raise ValueError("must be a whole number, such as 45")
    if part.kind == "decimal" and not isinstance(part.value, int | float):
        return text
    return int(Decimal(text)) if is_whole and not isinstance(part.value, float) else float(text)


def _parsed_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except UnfitEdit as error:
        raise ValueError(f"has {error.problems[0].path[0]!r} twice; keep one of them") from None
    except json.JSONDecodeError as error:
        line = one_line(text.split("\n")[error.lineno - 1])
        raise ValueError(
            f"must stay valid JSON; check the quotes, commas and brackets near line "
            f"{error.lineno}: {line}"
        ) from None


def at_fields(editor: FormField, problems: Sequence[tuple[Path, str]]) -> Mistakes:
    """The store's objections to an edit, each at the nearest field that the form has."""
    names = {part.path: part.name for part in editor.walk()}
    by_field = {}
    for path, message in problems:
        nearest = next(path[:end] for end in range(len(path), -1, -1) if path[:end] in names)
        by_field[names[nearest]] = f"{label_of(path)}: {message}" if path else message
    return Mistakes(by_field)


def changes(before: Any, after: Any, path: Path = ()) -> Iterator[Change]:
    """Each value that an edit changes, adds or removes."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from changes(before.get(key, ABSENT), after.get(key, ABSENT), (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        for place, old, new in _changed_items(before, after):
            yield from changes(old, new, (*path, place))
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Change(label_of(path), *_differing_parts(_shown(before), _shown(after)))


def _changed_items(before: list[Any], after: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Each changed item's index, old value and new value. Items that only moved are left out."""
    old, new = dict(enumerate(before)), dict(enumerate(after))
    for place, item in enumerate(before):
        if (same := next((at for at in new if new[at] == item), None)) is not None:
            del old[place], new[same]
    if not old and not new:  # At most the order differs.
        old, new = dict(enumerate(before)), dict(enumerate(after))
    for was, now in zip_longest(old, new, fillvalue=-1):
        yield now if was < 0 else was, old.get(was, ABSENT), new.get(now, ABSENT)


def _shown(value: Any) -> str:
    if value is ABSENT or value is None:
        return "(none)"
    return "(empty)" if value == "" else " ".join(outline(value).split())


def _differing_parts(before: str, after: str) -> tuple[str, str]:
    """Long texts are cut to the stretch in which they differ."""
    if max(len(before), len(after)) <= _MAX_LINE_LENGTH:
        return before, after
    start = before.rfind(" ", 0, len(_common_start(before, after))) + 1
    end = len(_common_start(before[start:][::-1], after[start:][::-1]).rpartition(" ")[0])
    old, new = (text[start : len(text) - end].strip() for text in (before, after))
    around = f"{'… ' * bool(start)}{{}}{' …' * bool(end)}"
    return around.format(one_line(old)), around.format(one_line(new))


def _common_start(one: str, other: str) -> str:
    differences = (at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b)
    return one[: next(differences, None)]


def review_from(form: Mapping[str, str], editor: FormField, reviewer: str | None) -> Review:
    """Raises `ValueError`, in words for the reviewer."""
    action, output = form.get("action"), None
    if action in ("approve", "edit"):
        output = edited(editor, form)
        is_changed = output != (None if editor.is_absent else editor.value)
        if action == "approve" and is_changed:
            raise ValueError("you made a change: save your edit, or undo it and then approve")
        if action == "edit" and not is_changed:
            raise ValueError("nothing has changed: make a change, or approve it as it is")
    if action != "reject" and form.get("message", "").strip():
        raise Mistakes({"message": "the agent gets this only if you reject; clear it to go on"})
    given = {
        "action": action,
        "output": output if action == "edit" else None,
        "reviewer": reviewer or form.get("reviewer", "").strip() or None,
        "note": form.get("note", "").strip() or None,
        "scores": _marks(form),
        "message": (action == "reject" and form.get("message", "").strip()) or None,
    }
    return Review.from_dict(given)


def typed_text(editor: FormField, form: Mapping[str, str]) -> str:
    """All that a reviewer wrote in a form that cannot be saved, for them to copy."""
    written = [
        (label_of(part.path), form[part.name])
        for part in editor.walk()
        if form.get(part.name, part.text) != part.text
    ]
    written += [(name.capitalize(), form[name]) for name in ("message", "note") if form.get(name)]
    return "\n\n".join(f"{label}: {text}" if label else text for label, text in written)


def changes_by_review(ticket: Ticket) -> list[Change]:
    """What a ticket's edit changed in a structured output."""
    edit = None if ticket.review is None else ticket.review.output
    return list(changes(ticket.output, edit)) if isinstance(edit, dict | list) else []


def _marks(form: Mapping[str, str]) -> dict[str, float]:
    given = {name: text for name, text in form.items() if name.startswith(_SCORE) and text}
    marks = {name.removeprefix(_SCORE): float(text) for name, text in given.items()}
    return {name: int(mark) if mark.is_integer() else mark for name, mark in marks.items()}
