"""What the commands share: their options, loading a rubric, progress and the exit code."""

import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from .. import Gate, Rubric, RubricError
from .. import checks as built_in_checks
from .._base.errors import suggest
from ..analysis._results import CommandResult

if TYPE_CHECKING:
    from ..store import Store


Decorator = Callable[[Any], Any]


class CannotRun(click.ClickException):
    """A failure to run at all, as opposed to quality that fell short."""

    exit_code = 2


def stacked(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, listed in `--help` in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def store_option(*, required: bool = True) -> Decorator:
    return click.option(
        "--store",
        "store_url",
        envvar="RUBRICGATE_STORE",
        show_envvar=True,
        required=required,
        metavar="PATH_OR_URL",
        help="A SQLite file or a PostgreSQL URL.",
    )


def open_store(url: str, gate: str | None) -> "Store":
    """Open a store until the command ends. A `gate` that it has never recorded is an error."""
    from ..store import Store
    from ..store._queries.deployments import gate_names

    store = click.get_current_context().with_resource(Store(url, create=False))
    if gate is not None and gate not in (known := gate_names(store)):
        remedy = suggest(gate, known) if known else "it has recorded no calls yet"
        raise ValueError(f"--gate: the store has no gate {gate!r}; {remedy}")
    return store


_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def _parse_time(ctx: click.Context, option: click.Parameter, given: str | None) -> datetime | None:
    if given is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+) ?([hdw])", given.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        moment = datetime.fromisoformat(given.strip())
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give an age such as 12h, 30d or 8w, or a date such as 2026-01-31"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def time_option(name: str, help: str) -> Decorator:
    return click.option(name, metavar="AGE_OR_DATE", callback=_parse_time, help=help)


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    ctx.meta[f"rubricgate.{option.name}"] = value


json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
encoding_option = click.option(
    "--encoding", default="utf-8", show_default=True, metavar="NAME", help="The data's encoding."
)


def field_option(name: str, holds: str) -> Decorator:
    help = f"The field that holds {holds}."
    return click.option(
        f"--{name}-field", default=name, show_default=True, metavar="NAME", help=help
    )


# `load_subject` applies these two, so the command's function gets no parameter for them.
rubric_options = stacked(
    click.option(
        "--checks",
        metavar="MODULE",
        multiple=True,
        expose_value=False,
        callback=_remember,
        help="A module with your own checks, for the rubric file to name. Repeatable.",
    ),
    click.option(
        "--output-type",
        metavar="MODULE:TYPE",
        expose_value=False,
        callback=_remember,
        help="The type that each output is converted to before it is scored.",
    ),
)


def load_subject(target: str) -> Rubric | Gate:
    """Load a rubric file, or import `module:attribute`. With a policy, the result is a gate."""
    meta = click.get_current_context().meta
    modules, type_name = meta["rubricgate.checks"], meta["rubricgate.output_type"]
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


def _load_file(target: str, checks: Mapping[str, Any], output_type: Any) -> Rubric | Gate:
    from ..files._loading import load_as_written

    path = Path(target)
    if path.suffix == ".py":
        raise RubricError(f"name the rubric in {target} too, as in {path.stem}:rubric")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".csv", ".tsv"):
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
    is_alias = type(found).__module__.split("_")[0] in ("types", "typing")
    if not isinstance(found, type) and not is_alias:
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


@contextmanager
def progress_bar(
    noun: str = "rows scored", *, wanted: bool = True
) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if that is a terminal.

    It gives a function to call for each item, or with the number done and the total.
    """
    if not (wanted and sys.stderr.isatty()):
        yield lambda *counts: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (
        BarColumn(),
        TaskProgressColumn(),
        f"{{task.completed:,.0f}} {noun}",
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)

        def update(done: int | None = None, total: int | None = None) -> None:
            bar.update(task, advance=1 if done is None else None, completed=done, total=total)

        yield update


def echo_result(data: object, text: str, as_json: bool) -> None:
    """Print `data` as JSON, or else `text`."""
    click.echo(json.dumps(data, allow_nan=False) if as_json else text)


def finish(result: CommandResult, as_json: bool, *, ran: bool = True, met: bool = True) -> None:
    """Print the result, and exit."""
    click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else str(result))
    exit_with(ran=ran, met=met)


def exit_with(*, ran: bool = True, met: bool = True) -> None:
    """Exit with 2 unless the command `ran` properly, and 1 unless the quality `met` the bar."""
    click.get_current_context().exit(2 if not ran else 0 if met else 1)
