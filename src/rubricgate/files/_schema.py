"""What a rubric file may say: its keys, the arguments of each check, and a JSON Schema of both."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import Field

from .._gating.decision import Stage
from .._gating.policy import Accept, Action, Escalate, Reject, Retry
from ..checks import Ref
from ..checks._factory import CATALOGUE, spelt_as
from ._parsing import Node, adapter


class Key(NamedTuple):
    kind: Any
    help: str


RUBRIC = {
    "name": Key(str, "Names the rubric in results, logs and the store."),
    "version": Key(int | str, "Raise it when the rubric's meaning changes."),
    "normalize": Key(bool, "Use the weights as proportions, whatever their sum."),
    "share": Key(list[str], "The only context keys that judges, stores and reviewers see."),
    "max_chars": Key(int, "A longer output is not scored."),
    "calibration_set": Key(str, "A data file of people's scores, relative to this file."),
}
CRITERION = {
    "weight": Key(float, "This criterion's share of the score; 0 only observes or vetoes."),
    "description": Key(str, "What is wanted. The judge and the retry feedback quote it."),
    "required": Key(bool, "Failing it vetoes the output."),
    "pass_at": Key(float, "The mark from 0 to 1, or the judged level, from which it passes."),
    "field": Key(str, "The part of a structured output to score, such as items.0.sku."),
    "tools": Key(list[str], "The tools that it applies to. By default, all."),
    "binding": Key(bool, "It is required, and no reviewer's approval or edit may fail it."),
}
JUDGE = {
    "model": Key(
        str | list[str], "A model such as openai:gpt-6.1-sol, or a list of them for a panel."
    ),
    "samples": Key(int, "How many times each model is asked. The median counts."),
    "timeout": Key(float, "Seconds for the whole verdict, retries included."),
    "retries": Key(int, "Further tries after a temporary fault or an unreadable answer."),
    "concurrency": Key(int, "The most requests in flight in one process. Others queue."),
}
GATE = {
    "gate_name": Key(str, "Names the gate in logs and the store; by default, the rubric's name."),
    "audit": Key(float, "The share of all calls to queue for a spot check, from 0 to 1."),
    "shadow": Key(bool, "Score and record, but always return the first output."),
    "background": Key(bool, "With shadow, return the output at once and score it afterwards."),
    "deadline": Key(float, "Seconds after which no retry starts, and unfinished scoring fails."),
    "stage": Key(Stage, "What the gate scores: output, input, tool_call or tool_result."),
    "tools": Key(list[str], "The tools to gate, at the two tool stages. By default, all."),
    "lazy_judge": Key(bool, "Skip the judge and models when they cannot change the outcome."),
    "accept_truncated": Key(bool, "Score a reply that was cut off, instead of failing it."),
    "log_text": Key(bool, "Also log outputs, context and the judge's rationales."),
}
RETRY = {
    "feedback": Key(bool, "Tell the next attempt what failed."),
    "show_draft": Key(bool, "A framework hook shows the model its failed draft."),
    "wait": Key(float, "Seconds between attempts."),
    "within": Key(float, "No retry starts later than this many seconds into the call."),
}
ESCALATE = {
    "timeout": Key(float, "Seconds to wait for a review."),
    "expires": Key(float, "Seconds after which the ticket closes, and nothing runs on it."),
    "meanwhile": Key(Any, "What the caller gets while there is no review."),
}

BARE_ACTIONS: dict[str, Action] = {
    "accept": Accept(),
    "retry": Retry(),
    "escalate": Escalate(),
    "reject": Reject(),
}

ROUTING = ("policy", "on_fail", "on_error")
TOP_LEVEL = ("criteria", "agent", "scale", "judge", *RUBRIC, *ROUTING, *GATE, "$schema")
SCALE = r"^(-?[0-9]{1,9}) *(?:-|–|\.\.|to) *(-?[0-9]{1,9})$"
LEVEL = r"^-?[0-9]{1,9}$"


def read_keys(entries: Mapping[str, Node], table: Mapping[str, Key]) -> dict[str, Any]:
    """The values of those of the table's keys that the file states."""
    return {name: entries[name].read(key.kind) for name, key in table.items() if name in entries}


_REF = Annotated[dict[Literal["ref"], str], Field(min_length=1)]


class Parameter(NamedTuple):
    name: str
    kind: Any
    """The part of its annotation that a file can hold; `None` if it takes a check."""
    required: bool
    takes_mapping: bool
    variadic: bool


class Signature(NamedTuple):
    parameters: dict[str, Parameter]
    main: Parameter | None
    """The argument that may stand alone."""


@cache
def signature_of(name: str) -> Signature:
    factory = CATALOGUE[name]
    hints = get_type_hints(factory)
    declared = list(inspect.signature(factory).parameters.values())
    parameters = {p.name: _parameter(p, hints[p.name]) for p in declared}
    # `{length: 80}` looks like a maximum, but the first argument is `min`.
    alone = [p for p in declared[:1] if p.kind is not p.KEYWORD_ONLY and p.name != "min"]
    return Signature(parameters, parameters[alone[0].name] if alone else None)


def _parameter(declared: inspect.Parameter, hint: Any) -> Parameter:
    kind = None if get_origin(hint) is Callable else _in_file(hint)
    return Parameter(
        declared.name,
        kind,
        required=declared.default is declared.empty,
        takes_mapping=kind is Any or dict[str, Any] in _members(kind),
        variadic=declared.kind is declared.VAR_POSITIONAL,
    )


def _members(hint: Any) -> Iterator[Any]:
    yield from get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]


def _in_file(hint: Any) -> Any:
    """An annotation without what only Python can supply, such as a type or a compiled pattern."""
    kinds = tuple(filter(None, map(_plain, _members(hint))))
    return Any if Any in kinds else Union[kinds]  # noqa: UP007 (built from a tuple)


def _plain(hint: Any) -> Any:
    origin = get_origin(hint)
    if hint in (Any, object):
        return Any
    if hint is Ref:
        return _REF
    if hint in (str, int, float, bool, NoneType) or origin is Literal:
        return hint
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return dict[str, Any]
    if isinstance(origin, type) and issubclass(origin, Iterable):
        return list[_in_file(get_args(hint)[0])]  # type: ignore[misc]
    return None


_FLOOR = r"^(0(\.[0-9]*)?|\.[0-9]+|1(\.0*)?|[0-9](\.[0-9]+)?[eE]-[0-9]+)$"


def json_schema() -> dict[str, Any]:
    """A JSON Schema for rubric files. It checks their shape, and loading checks the rest."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rubricgate rubric",
        "if": {"required": ["criteria"]},
        "then": _closed(_top_level()),
        "else": _use("criteria"),
        "definitions": {
            "criteria": {
                "type": "object",
                "minProperties": 1,
                "additionalProperties": _criterion(),
            },
            "check": _check(),
            "action": {"anyOf": [_use("final_action"), {"const": "retry"}, _retry()]},
            "final_action": _final_action(),
        },
    }


def _top_level() -> dict[str, Any]:
    judge = _properties(JUDGE)
    return {
        "$schema": {"type": "string"},
        "criteria": _use("criteria"),
        "agent": _properties(RUBRIC)["name"],
        "scale": {"type": "string", "pattern": SCALE, "description": "Such as 1-5."},
        "judge": {"anyOf": [judge["model"], _closed(judge, "model")]},
        "policy": {
            **_closed({}),
            "description": "Score floors from 0 to 1, each with its action.",
            "patternProperties": {_FLOOR: _use("action")},
            "minProperties": 1,
        },
        "on_fail": {
            "type": "object",
            "description": "Criteria, each with the action to take if it fails.",
            "additionalProperties": _use("action"),
        },
        "on_error": _use("action"),
        **_properties(RUBRIC | GATE),
    }


def _criterion() -> dict[str, Any]:
    anchor = {"type": "string", "description": "What an output at this level is like."}
    keys = _properties(CRITERION) | {"check": _use("check")}
    return _closed(keys, "weight") | {"patternProperties": {LEVEL: anchor}}


def _check() -> dict[str, Any]:
    with_arguments = _closed({name: _arguments(name) for name in CATALOGUE})
    bare = [
        name
        for name in CATALOGUE
        if not any(p.required for p in signature_of(name).parameters.values())
    ]
    own = {"type": "string", "description": "A check of your own, handed in by name."}
    return {
        "anyOf": [{"enum": bare}, own, with_arguments | {"minProperties": 1, "maxProperties": 1}]
    }


def _arguments(name: str) -> dict[str, Any]:
    parameters, main = signature_of(name)
    required = [p.name for p in parameters.values() if p.required]
    forms = [_closed({p.name: _argument(p) for p in parameters.values()}, *required)]
    for alias in ("key", "keys"):
        if (known := spelt_as(alias, parameters)) != alias:
            named = {
                alias if p.name == known else p.name: _argument(p) for p in parameters.values()
            }
            forms.append(_closed(named, alias))
    if main is not None:
        forms.append(_argument(main))
    if not required:
        forms.append({"type": "null"})
    summary = (inspect.getdoc(CATALOGUE[name]) or "").partition("\n\n")[0]
    return {"description": summary, "anyOf": forms}


def _argument(parameter: Parameter) -> dict[str, Any]:
    if parameter.variadic:
        return {"type": "array", "items": _use("check")}
    if parameter.kind is None:
        return _use("check")
    return adapter(parameter.kind).json_schema()


def _final_action() -> dict[str, Any]:
    return {
        "anyOf": [
            {"enum": [name for name in BARE_ACTIONS if name != "retry"]},
            _closed({"fallback": {"description": "What the caller gets instead."}}, "fallback"),
            _closed({"escalate": _closed(_properties(ESCALATE))}, "escalate"),
        ]
    }


def _retry() -> dict[str, Any]:
    count = {"type": "integer", "minimum": 0, "description": "How many more times to call."}
    keys = {"retry": count, "then": _use("final_action"), **_properties(RETRY)}
    return _closed(keys, "retry")


def _properties(table: Mapping[str, Key]) -> dict[str, Any]:
    return {
        name: adapter(key.kind).json_schema() | {"description": key.help}
        for name, key in table.items()
    }


def _closed(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | {"required": list(required)} if required else closed


def _use(definition: str) -> dict[str, Any]:
    return {"$ref": f"#/definitions/{definition}"}
