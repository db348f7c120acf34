"""Loads the RUBRIC argument, with the `--checks` and `--output-type` that go with it."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import click

from .. import Gate, Rubric, RubricError
from .. import checks as built_in_checks
from .._base import suggest

F = TypeVar("F", bound=Callable[..., Any])

_DATA_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv")


def rubric_options(command: F) -> F:
    """Add `--checks` and `--output-type`, which `find_subject` and `find_rubric` then apply.

    The command's function gets no parameter for either.
    """
    output_type = click.option(
        "--output-type",
        metavar="MODULE:TYPE",
        expose_value=False,
        callback=_remember,
        help="The type that each output is turned into before it is scored.",
    )
    checks = click.option(
        "--checks",
        metavar="MODULE",
        multiple=True,
        expose_value=False,
        callback=_remember,
        help="A module with the checks of your own that the rubric file names. Repeatable.",
    )
    return checks(output_type(command))


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    ctx.meta[f"rubricgate.{option.name}"] = value


def _remembered(name: str) -> Any:
    ctx = click.get_current_context(silent=True)
    return None if ctx is None else ctx.meta.get(f"rubricgate.{name}")


def find_subject(target: str) -> Rubric | Gate:
    """Load a rubric file, or import `module:attribute`. With a policy, the result is a gate."""
    modules, type_name = _remembered("checks") or (), _remembered("output_type")
    output_type = None if type_name is None else _import_type(type_name)
    if Path(target).is_file():
        checks = {name: check for each in modules for name, check in _checks_in(each).items()}
        return _load_file(target, checks, output_type)
    if not re.fullmatch(r"[\w.]+:\w+", target) or ".py:" in target:
        raise RubricError(
            f"there is no rubric file {target}; write one with `rubricgate init`, "
            "or name a rubric in Python as package.module:attribute"
        )
    if modules:
        raise RubricError(f"--checks is for a rubric file, and {target} has its checks; drop it")
    module, _, attribute = target.partition(":")
    found = getattr(_import_module(module, "RUBRIC"), attribute, None)
    if not isinstance(found, Rubric | Gate):
        raise RubricError(f"{target} is not a Rubric or a Gate; name a module-level one")
    if output_type is None:
        return found
    if isinstance(found, Gate):
        return replace(found, rubric=replace(found.rubric, output_type=output_type))
    return replace(found, output_type=output_type)


def find_rubric(target: str) -> Rubric:
    """Like `find_subject`, without the policy."""
    found = find_subject(target)
    return found.rubric if isinstance(found, Gate) else found


def _load_file(target: str, checks: Mapping[str, Any], output_type: Any) -> Rubric | Gate:
    from ..files._loading import load_as_written

    path = Path(target)
    if path.suffix == ".py":
        raise RubricError(f"name the rubric in {target} too, as in {path.stem}:rubric")
    if path.suffix.lower() in _DATA_SUFFIXES:
        raise RubricError(f"{target} is a data file; give the rubric first, and then the data")
    return load_as_written(target, checks=checks, output_type=output_type)


def import_object(target: str, option: str, example: str) -> Any:
    """Import `module:attribute`, where the attribute may be dotted. Errors name `option`."""
    module, _, path = target.rpartition(":")
    if not module or not re.fullmatch(r"\w+(\.\w+)*", path):
        raise RubricError(f"{option}: give a module and a name in it, as in {example}")
    found: Any = _import_module(module, option)
    for name in path.split("."):
        if not hasattr(found, name):
            known = [each for each in dir(found) if not each.startswith("_")]
            raise RubricError(f"{option}: {module} has no {path!r}; {suggest(name, known)}")
        found = getattr(found, name)
    return found


def _import_module(name: str, option: str) -> ModuleType:
    """Import a module by its dotted name, or by its path from the current folder."""
    if name.endswith(".py") or "/" in name or os.sep in name:
        name = ".".join(Path(os.path.relpath(name.removesuffix(".py"))).parts)
    if not all(name.split(".")):
        raise RubricError(
            f"{option}: give the module's dotted name, and put its folder on PYTHONPATH "
            "if it lies outside the current one"
        )
    if os.curdir not in sys.path:
        sys.path.insert(0, os.curdir)  # As `python -m` does, and a console script does not.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports is missing.
        raise RubricError(
            f"{option}: No module named {name!r}; run from the folder that holds it, "
            "or put that folder on PYTHONPATH"
        ) from None


def _import_type(target: str) -> Any:
    found = import_object(target, "--output-type", "myapp.models:Answer")
    # Aliases such as list[Answer] and `Answer | None` are types too.
    if not isinstance(found, type) and type(found).__module__.split("_")[0] not in (
        "types",
        "typing",
    ):
        raise RubricError(f"--output-type: {target} is not a type; name a class, such as a model")
    return found


def _checks_in(target: str) -> Mapping[str, Any]:
    """A module's public functions by name, or the mapping at `module:name`."""
    if re.search(r":\w+$", target):
        found = import_object(target, "--checks", "myapp.checks")
        if isinstance(found, Mapping):
            return found
        if not callable(found):
            raise RubricError(f"--checks: {target} is neither a check nor a dict of checks")
        return {target.rpartition(":")[2]: found}
    module = _import_module(target, "--checks")
    return {
        name: value
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_") and not _hides_built_in(name, value, module)
    }


def _hides_built_in(name: str, value: Any, module: ModuleType) -> bool:
    """Whether an import, such as `from operator import contains`, would replace our check."""
    is_imported = inspect.isroutine(value) and value.__module__ != module.__name__
    return is_imported and value.__name__ == name and name in built_in_checks.__all__
