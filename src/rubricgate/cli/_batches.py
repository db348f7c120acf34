"""What the commands that score a data file share: their options, progress bar and output."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import click

from ..analysis._internal import Finding
from ._arguments import json_option
from ._main import CannotRun
from ._rubrics import rubric_options

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False)

_FIELDS = {
    "output": "the output to score",
    "id": "the row's name",
    "human": "people's scores",
    "good": "whether the output is good",
}


def batch_options(command: F) -> F:
    """Adds `scoring_options`, and the options that name a data file's fields."""
    command = scoring_options(command)
    for name, what in reversed(_FIELDS.items()):
        option = click.option(
            f"--{name}-field", default=name, metavar="NAME", help=f"Holds {what}."
        )
        command = option(command)
    return command


def scoring_options(command: F) -> F:
    """Adds `rubric_options`, `as_json`, and options that are named as `analysis` names them."""
    options: list[Callable[[F], F]] = [
        click.option("--encoding", default="utf-8", metavar="NAME", help="Of the data. UTF-8."),
        click.option("--concurrency", type=int, help="The most judge calls at once. 8."),
        click.option(
            "--cache",
            type=click.Path(dir_okay=False),
            help="Keep finished rows in this file, so that a second run does not pay for them.",
        ),
        rubric_options,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def progress_bar(
    *, wanted: bool = True, noun: str = "rows scored"
) -> Iterator[Callable[[], object] | None]:
    """On stderr, and only on a terminal. An interruption must not look like poor quality."""
    try:
        if not (wanted and sys.stderr.isatty()):
            yield None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = BarColumn(), f"{{task.completed:,.0f}} {noun}", TimeElapsedColumn()
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield partial(bar.advance, bar.add_task("", total=None))
    except KeyboardInterrupt:
        raise CannotRun("interrupted; a run with --cache FILE resumes where it stopped") from None


def conclude(finding: Finding, as_json: bool, *, ran: bool = True, met: bool = True) -> None:
    """Print the result, and exit: 2 unless it `ran` properly, 1 unless it `met` the bar."""
    click.echo(json.dumps(finding.to_dict(), allow_nan=False) if as_json else str(finding))
    exit_with(ran=ran, met=met)


def exit_with(*, ran: bool, met: bool) -> None:
    click.get_current_context().exit(2 if not ran else 0 if met else 1)
