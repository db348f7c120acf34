"""fixtures/surface.txt lists the public surface, so that no change to it goes unnoticed.

`python -m tests.test_surface` rewrites it. A line that goes from it is a break, which needs a gain
for users and an upgrade step in the changelog, unless no page of the manual showed it.
"""

import dataclasses
import importlib
import inspect
import re
import tempfile
import typing
from pathlib import Path

import click
import pytest

import rubricgate
from rubricgate import Accept, Anchored, Criterion, Escalate, Gate, Retry, Rubric, capture
from rubricgate.cli import main
from rubricgate.store import Store
from rubricgate.testing import ScriptedAgent, ScriptedJudge
from rubricgate.web import create_app
from tests.conftest import captured_logs

FROZEN = Path(__file__).parent / "fixtures" / "surface.txt"
BUILT_BY_USERS = {
    *("Accept", "Anchored", "Criterion", "Escalate", "Fallback", "Gate", "Judge", "Outcome"),
    *("Ref", "Reject", "Retry", "Rubric", "ScriptedAgent", "ScriptedJudge", "Store"),
    *("GateCallback", "GateCapability", "GateMiddleware", "GatedRunnable"),
    *(
        "AgentGates",
        "PendingCall",
        "GateHook",
        "GateSelector",
        "OpenTelemetryHook",
        "Paused",
        "RubricEvaluator",
        "Usage",
    ),
}


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("rubricgate")


def public_modules():
    for sdk in ("agents", "google.adk"):
        pytest.importorskip(sdk)
    root = Path(rubricgate.__file__).parent
    for path in sorted(root.rglob("*.py")):
        parts = [p for p in path.relative_to(root.parent).with_suffix("").parts if p != "__init__"]
        if not any(part.startswith("_") for part in parts):
            yield importlib.import_module(".".join(parts))


def signature_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    parameters = [p for p in parameters if p.name != "self" and not p.name.startswith("_")]
    for p in (p for p in parameters if p.kind is p.VAR_KEYWORD):
        for options in typing.get_args(p.annotation):  # Unpack[SomeTypedDict]
            yield from (
                f"{name}: {key}, an option" for key in vars(options).get("__annotations__", ())
            )
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    is_async = inspect.iscoroutinefunction(function)
    yield f"{name}({', '.join(required)}){' async' * is_async}"
    for position, p in enumerate(named):
        place = f" {position}" if p.kind <= p.POSITIONAL_OR_KEYWORD else ""
        default = "" if p.default is p.empty else f" = {p.default!r}"
        yield f"{name}: {p.name}{default}, {p.kind.description}{place}"


def classes_named_by(owner, annotations):
    """Our classes that users are handed, though no module exports them."""
    names = vars(inspect.getmodule(owner))
    found = (names.get(word) for word in re.findall(r"\w+", " ".join(map(str, annotations))))
    return [value for value in found if inspect.isclass(value) and is_ours(value)]


def class_facts(name, kind, seen):
    if issubclass(kind, Exception):
        yield from (f"{name} subclasses {base.__name__}" for base in kind.__mro__[1:-2])
    if kind.__name__ in BUILT_BY_USERS:
        yield from signature_facts(name, kind)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    members = {f.name: f for f in fields}
    members |= {k: v for base in kind.__mro__[::-1] if is_ours(base) for k, v in vars(base).items()}
    # Which of a framework's hooks an integration overrides is its own business.
    inherited = {name for base in kind.__mro__ if not is_ours(base) for name in dir(base)}
    for member in (m for m in members.keys() - inherited if not m.startswith("_")):
        yield f"{name}.{member}"
        if callable(method := getattr(kind, member, None)) and is_ours(method):
            yield from signature_facts(f"{name}.{member}", method)
    for part in classes_named_by(kind, (f.type for f in fields if not f.name.startswith("_"))):
        if part not in seen and dataclasses.is_dataclass(part):
            seen.add(part)
            yield from class_facts(part.__name__, part, seen)


def python_facts():
    exported = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in public_modules()
        for name in getattr(module, "__all__", ())
    }
    seen = set(filter(inspect.isclass, exported.values()))
    for name, value in exported.items():
        yield name
        if inspect.isclass(value):
            yield from class_facts(name, value, seen)
        elif inspect.isfunction(value):
            yield from signature_facts(name, value)


def command_facts(name, command):
    needed = [p.name for p in command.params if p.required]
    yield f"$ {name}, needing [{', '.join(needed)}]"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    yield from (f"$ {name}: argument {n} is {p.name}" for n, p in enumerate(arguments))
    for option in (p for p in command.params if isinstance(p, click.Option)):
        variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or []
        for flag in [*option.opts, *option.secondary_opts, *variables]:
            yield f"$ {name} {flag}{'' if option.is_flag else ' VALUE'}"
        for choice in getattr(option.type, "choices", ()):
            yield f"$ {name} {option.opts[0]} {choice}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from command_facts(f"{name} {child}", command.get_command(context, child))


def route_facts():
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "gate.db")) as store:
        for route in create_app(store, token="a-token-that-is-long-enough").routes:
            if "static" not in route.path:
                yield from (f"{method} {route.path}" for method in route.methods - {"HEAD"})


def log_facts():
    criteria = [
        Criterion("judged", 0.5, Anchored({1: "Bad.", 5: "Good."})),
        Criterion("broken", 0.5, lambda output, context: context["absent"]),
        Criterion("veto", 0, lambda output, context: False, required=True),
    ]
    rubric = Rubric(criteria, judge=ScriptedJudge(3))
    policy = {1: Accept(), 0: Retry(1, then=Escalate(to=lambda ticket: None))}
    with captured_logs() as events, capture(tags={"request": 1}):
        for shadow in (False, True):
            Gate(rubric, policy, shadow=shadow, log_text=True).run(ScriptedAgent("draft"))
    for event in events:
        yield from (f"log {event['event']}: {key}" for key in event.keys() - {"event", "log_level"})
        for criterion in event["criteria"].values():
            yield from (f"log {event['event']}: criteria.NAME.{key}" for key in criterion)


def surface():
    return {*python_facts(), *command_facts("rubricgate", main), *route_facts(), *log_facts()}


def frozen():
    return set(FROZEN.read_text("utf-8").splitlines())


def test_nothing_public_has_gone_or_changed():
    assert sorted(frozen() - surface()) == [], "see docs/stability.md before you remove these"


def test_all_that_is_public_is_frozen():
    assert sorted(surface() - frozen()) == [], "make it private, or: python -m tests.test_surface"


if __name__ == "__main__":
    FROZEN.write_text("".join(f"{fact}\n" for fact in sorted(surface())), "utf-8")
