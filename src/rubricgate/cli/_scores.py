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
    table_line,
)
from ._batches import FILE, batch_options, conclude, exit_with, progress_bar
from ._rubrics import find_rubric, find_subject

Scored = Iterable[tuple[Row, RubricResult]]


@click.command()
@click.argument("rubric")
@click.argument("data", type=FILE)
@batch_options
def score(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Score each output in DATA. Saved --json output is a baseline."""
    loaded = find_rubric(rubric)
    # On a terminal, the rows themselves show the progress.
    with progress_bar(wanted=not sys.stdout.isatty()) as progress:
        scored = Batch(loaded, cast(Options, options | {"progress": progress})).run(data)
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
        marks = ["error" if part.value is None else f"{part.value:.2f}" for part in parts]
        why = faults([part for part in parts if part.status != "passed" and part.reason])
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
