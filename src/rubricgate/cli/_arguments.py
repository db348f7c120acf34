"""Arguments that several commands share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .._base import suggest

if TYPE_CHECKING:
    from ..store import Store

F = TypeVar("F", bound=Callable[..., Any])


def store_option(*, required: bool = True) -> Callable[[F], F]:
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
    from ..store._internal import gate_names

    store = click.get_current_context().with_resource(Store(url, create=False))
    if gate is not None and gate not in (known := gate_names(store)):
        remedy = suggest(gate, known) if known else "it has recorded no calls yet"
        raise ValueError(f"--gate: the store has no gate {gate!r}; {remedy}")
    return store


def deployment_options(command: F) -> F:
    """Adds `--stage` and `--mode`, which with `--gate` name a deployment."""
    stages = click.Choice(["input", "tool_call", "tool_result", "output"])
    modes = click.Choice(["live", "shadow", "replayed"])
    command = click.option("--mode", type=modes, help="Only the calls in this mode.")(command)
    return click.option("--stage", type=stages, help="Only the calls at this stage.")(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")


_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def _moment(ctx: click.Context, option: click.Parameter, given: str | None) -> datetime | None:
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


def time_option(name: str, help: str) -> Callable[[F], F]:
    return click.option(name, metavar="AGE_OR_DATE", callback=_moment, help=help)
