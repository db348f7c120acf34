"""The commands that need the `stats` extra: compare, calibrate, tune and fit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .. import Anchored, Gate, Rubric, analysis
from ..analysis._internal import rubric_of
from ._arguments import deployment_options, open_store, store_option, time_option
from ._batches import FILE, batch_options, conclude, progress_bar
from ._rubrics import find_subject


@click.command()
@click.argument("rubric")
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option("--unpaired", is_flag=True, help="A and B answer different inputs.")
@click.option("--confidence", default=0.95, show_default=True)
@batch_options
def compare(rubric: str, a: str, b: str, unpaired: bool, as_json: bool, **options: Any) -> None:
    """Say whether the outputs in B are better than those in A. Exits 1 if they are worse."""
    with progress_bar() as progress:
        loaded = find_subject(rubric)
        result = analysis.compare(loaded, a, b, paired=not unpaired, progress=progress, **options)
    conclude(result, as_json, ran=not result.errors, met=result.verdict != "worse")


@click.command()
@click.argument("rubric")
@click.argument("data", type=FILE, required=False)
@click.option("--judge", metavar="MODEL", help="Use this model in place of the rubric's.")
@click.option("--baseline", type=FILE, help="Saved output of `score --json` or `calibrate --json`.")
@click.option("--strict", is_flag=True, help="Exit 1 unless the verdict is `trusted`.")
@store_option(required=False)
@click.option("--gate", help="With a store, use only this gate's reviews.")
@deployment_options
@time_option("--since", "With a store, only the calls from then on: 30d, or a date (UTC).")
@batch_options
def calibrate(
    rubric: str,
    data: str | None,
    judge: str | None,
    strict: bool,
    store_url: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Say whether the scores, and the policy if there is one, agree with people.

    Their labels (`good`, or scores in `human`) come from DATA, or else from --store, the rubric's
    calibration_set, or the store in the environment, in that order.
    """
    loaded = find_subject(rubric)
    if judge is not None:
        judged = _with_judge(rubric_of(loaded), judge)
        loaded = replace(loaded, rubric=judged) if isinstance(loaded, Gate) else judged
    source = click.get_current_context().get_parameter_source("store_url")
    if source is ParameterSource.ENVIRONMENT and (data or rubric_of(loaded).calibration_set):
        store_url = None
    store = None if store_url is None else open_store(store_url, options["gate"])
    with progress_bar() as progress:
        result = analysis.calibrate(loaded, data, store=store, progress=progress, **options)
    conclude(result, as_json, ran=result.complete, met=not strict or result.verdict == "trusted")


def _with_judge(rubric: Rubric, model: str) -> Rubric:
    from ..judge import Judge

    if not any(isinstance(criterion.check, Anchored) for criterion in rubric.criteria):
        raise ValueError(f"rubric {rubric.name!r} has no judged criteria; drop --judge")
    old = rubric.judge
    return replace(
        rubric, judge=replace(old, model=model) if isinstance(old, Judge) else Judge(model)
    )


@click.command()
@click.argument("rubric")
@click.argument("data", type=FILE)
@click.option("--risk", type=float, help="The share that may be bad. 0.1.")
@click.option("--confidence", default=0.9, show_default=True)
@click.option("--min-acceptance", type=float, help="The least share worth accepting. 0.5.")
@click.option("--criterion", metavar="NAME", help="Find this criterion's pass mark instead.")
@click.option("--max-stopped", type=float, help="The share of good outputs that it may fail.")
@batch_options
def tune(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Find a safe accept threshold, or a criterion's pass mark. Exits 1 if there is none.

    DATA must be a random sample of calls, labelled with a boolean `good`.
    """
    with progress_bar() as progress:
        result = analysis.tune(find_subject(rubric), data, progress=progress, **options)
    found = result.pass_at if isinstance(result, analysis.PassMark) else result.threshold
    conclude(result, as_json, ran=result.usable, met=found is not None)


@click.command()
@click.argument("rubric")
@click.argument("data", type=FILE)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False),
    help="Write the rubric's next version here, if the learned weights are better.",
)
@batch_options
def fit(rubric: str, data: str, output: str | None, as_json: bool, **options: Any) -> None:
    """Learn the weights that agree best with people, and test them by cross-validation.

    Each row of DATA needs a boolean `good`, or a person's score in `human.overall`.
    """
    source = rubric if Path(rubric).is_file() else None
    with progress_bar() as progress:
        subject = find_subject(rubric)
        result = analysis.fit(subject, data, output, source=source, progress=progress, **options)
    conclude(result, as_json)
