"""`rubricgate run`: from a file of inputs and an agent to a file of outputs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from .. import analysis
from ._arguments import json_option
from ._batches import FILE, conclude
from ._main import CannotRun
from ._rubrics import find_subject, import_object, rubric_options

_AS_THE_POLICY = "policy"
_SECONDS_BETWEEN_LINES = 10


def _attempts(ctx: click.Context, option: click.Parameter, given: Any) -> bool | int:
    if given in (None, _AS_THE_POLICY):
        return given is not None
    count: int = click.IntRange(1).convert(given, option, ctx)
    return count


@contextmanager
def _progress() -> Iterator[Callable[[int, int], object]]:
    """A bar on a terminal. Elsewhere, such as in a CI log, a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        columns = BarColumn(), MofNCompleteColumn(), "calls", TimeRemainingColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    last_printed = time.monotonic()

    def print_line(done: int, total: int) -> None:
        nonlocal last_printed
        if time.monotonic() - last_printed >= _SECONDS_BETWEEN_LINES:
            click.echo(f"{done:,} of {total:,} calls made", err=True)
            last_printed = time.monotonic()

    yield print_line


@click.command()
@click.argument("rubric")
@click.argument("inputs", type=FILE)
@click.option("--agent", required=True, metavar="MODULE:FUNCTION", help="Sync or async.")
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False), help="A JSON Lines file."
)
@click.option(
    "--attempts",
    is_flag=False,
    flag_value=_AS_THE_POLICY,
    metavar="[N]",
    callback=_attempts,
    help="Record every attempt that the policy allows, or N attempts, for `tune`.",
)
@click.option("--concurrency", default=8, show_default=True, help="The most calls at once.")
@click.option(
    "--timeout", default=600.0, show_default=True, help="The seconds that one call may take."
)
@click.option("--overwrite", is_flag=True, help="Start again, and do not resume.")
@click.option("--id-field", default="id", metavar="NAME", help="Holds the row's name.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="Of the inputs. UTF-8.")
@rubric_options
@json_option
def run(rubric: str, inputs: str, agent: str, as_json: bool, **options: Any) -> None:
    """Call an agent on each row of INPUTS, and save its outputs.

    A row's fields are the agent's keyword arguments. The same command resumes a run that was
    interrupted, and retries the calls that failed. Exits 2 if a call failed.
    """
    try:
        # What the agent prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), _progress() as progress:
            function = import_object(agent, "--agent", "myapp.agent:answer")
            subject = find_subject(rubric)
            result = analysis.run(subject, inputs, function, progress=progress, **options)
    except KeyboardInterrupt:
        raise CannotRun("interrupted; run again, without --overwrite, to resume") from None
    conclude(result, as_json, ran=not result.errors)
