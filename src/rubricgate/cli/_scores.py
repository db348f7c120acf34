"""The commands that score recorded outputs: score and check."""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import click
from rich.cells import cell_len

from .. import analysis
from .._datasets import Row
from .._scoring import Rubric, RubricResult, criterion_results
from ..analysis._internal import (
    Bar,
    Batch,
    Options,
    check_scored,
    clip,
    counted,
    faults,
    figure,
    rubric_of,
    table_line,
)
from ._batches import FILE, batch_options, conclude, exit_with, progress_bar, scoring_options
from ._rubrics import find_subject

Scored = Iterable[tuple[Row, RubricResult]]

_NO_MARK = {"not_applicable": "-"}


@click.command()
@click.argument("rubric")
@click.argument("data", type=FILE)
@batch_options
def score(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Score each output in DATA. Saved --json output is a baseline."""
    subject = find_subject(rubric)
    loaded = rubric_of(subject)
    # On a terminal, the rows themselves show the progress.
    with progress_bar(wanted=not sys.stdout.isatty()) as progress:
        scored = Batch(subject, cast(Options, options | {"progress": progress})).run(data)
        result = check_scored(
            loaded, _as_json(scored) if as_json else _as_table(loaded, scored), Bar()
        )
    if result.passed:
        mean = figure(result.mean, result.interval)
        advice = f"The mean of {counted(result.scored, 'row')} is {mean}; to hold it, use `check`."
        result = replace(result, advice=advice)
    elif not result.complete:
        result = replace(result, advice=result.advice.replace("Cannot pass", "Incomplete", 1))
    if not as_json and result.scored + result.errors:
        click.echo(f"\n{replace(result, errored=(), vetoed=(), lowest=())}")
    elif not result.passed:
        click.echo(result.advice, err=True)
    exit_with(ran=result.complete, met=result.passed)


def _as_json(scored: Scored) -> Iterator[tuple[Row, RubricResult]]:
    for row, result in scored:
        sys.stdout.write(f"{json.dumps(analysis.ScoredRow(row.id, result, row.where).to_dict())}\n")
        yield row, result


def _as_table(rubric: Rubric, scored: Scored) -> Iterator[tuple[Row, RubricResult]]:
    """Each row is printed as it is scored, so the first one sets the width of the ids."""
    names = [clip(criterion.name, 16) for criterion in rubric.criteria]
    widths: list[int] = []
    for row, result in scored:
        if not widths:
            widths = [
                cell_len(clip(row.id, 40)) + 4,
                6,
                *(max(cell_len(name), 5) for name in names),
                0,
            ]
            click.echo(table_line(["id", "score", *names, "why"], widths))
        parts = criterion_results(result)
        total = (
            "ERROR" if not result.complete else "VETO" if result.vetoed else figure(result.score)
        )
        marks = [
            _NO_MARK.get(part.status, "error") if part.value is None else f"{part.value:.2f}"
            for part in parts
        ]
        why = faults([part for part in parts if part.status in ("failed", "error") and part.reason])
        click.echo(table_line([clip(row.id, 40), total, *marks, clip(why)], widths))
        yield row, result


@click.command()
@click.argument("rubric")
@click.argument("data", type=FILE)
@click.option("--min-mean", type=float, help="Fail if the mean score is below this.")
@click.option("--baseline", type=FILE, help="Saved output of `score --json`.")
@click.option("--max-drop", type=float, help="How far the mean may fall from the baseline's. 0.")
@click.option(
    "--min-accepted", type=float, help="Fail if the policy accepts a smaller share of the rows."
)
@batch_options
def check(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Say whether the outputs in DATA may ship."""
    with progress_bar() as progress:
        result = analysis.check(find_subject(rubric), data, progress=progress, **options)
    conclude(result, as_json, ran=result.complete, met=result.passed)


@click.command()
@click.argument("logs", type=click.Path(exists=True))
@click.option(
    "--gate",
    "gates",
    multiple=True,
    required=True,
    metavar="GATE",
    help="A rubric file with a policy, or module:name. Repeatable.",
)
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Write a row for each call.")
@click.option(
    "--store", "store_url", metavar="PATH_OR_URL", help="Keep the calls there, marked as replayed."
)
@click.option("--id-field", default="id", metavar="NAME", help="Holds the conversation's name.")
@scoring_options
def replay(
    logs: str, gates: tuple[str, ...], store_url: str | None, as_json: bool, **options: Any
) -> None:
    """Say what gates would have done to the conversations in LOGS, a file or a folder.

    Each row has `messages`. Exits 2 if a row cannot be read.
    """
    subjects: list[Any] = list(map(find_subject, gates))
    if store_url is not None:
        from ..store import Store

        options["store"] = click.get_current_context().with_resource(Store(store_url))
    with progress_bar(noun="conversations replayed") as progress:
        result = analysis.replay(subjects, logs, progress=progress, **options)
    conclude(result, as_json, ran=result.complete)
