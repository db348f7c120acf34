"""The commands of `rubricgate.analysis`, and `schema` and `warm-up`."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import click
from click.core import ParameterSource
from rich.cells import cell_len

from .. import Anchored, Gate, Rubric, analysis
from .._base.errors import counted, printable
from .._datasets.rows import DataRow
from .._scoring.result import CriterionResult, RubricResult, criterion_results
from ..analysis._baselines import baseline_line
from ..analysis._batches import Batch, Options, rubric_of
from ..analysis._check import Requirements, check_scored
from ..analysis._results import SUBJECTS, clip, figure, reasons_of, table_line
from ..files import json_schema
from ..files._saving import TEMPLATES, write_template
from ._options import (
    CannotRun,
    Decorator,
    echo_result,
    encoding_option,
    exit_with,
    field_option,
    finish,
    import_object,
    json_option,
    load_subject,
    open_store,
    progress_bar,
    rubric_options,
    stacked,
    store_option,
    time_option,
)

Scored = Iterable[tuple[DataRow, RubricResult]]

_FILE = click.Path(exists=True, dir_okay=False)
_NEW_FILE = click.Path(dir_okay=False)
_SECONDS_BETWEEN_LINES = 10

# Each option has the name of the keyword argument that it is passed on as.
_scoring_options = stacked(
    encoding_option,
    click.option("--concurrency", type=int, help="The most judge calls at once.  [default: 8]"),
    click.option("--cache", type=_NEW_FILE, help="Keep scores in this file, for a rerun to reuse."),
    rubric_options,
    json_option,
)
_data_options = stacked(
    field_option("output", "the output to score"),
    field_option("id", "the row's id"),
    field_option("human", "people's scores"),
    field_option("good", "the good or bad label"),
    _scoring_options,
)
_call_filters = stacked(
    click.option("--gate", help="Only this gate's calls."),
    click.option("--stage", type=click.Choice(list(SUBJECTS)), help="Only calls at this stage."),
    click.option(
        "--mode", type=click.Choice(["live", "shadow", "replayed"]), help="Only calls in this mode."
    ),
    time_option("--since", "Only calls from then on: 30d, or a date (UTC)."),
)
_stored_calls = stacked(store_option(), _call_filters)
_rubric_and_data = stacked(click.argument("rubric"), click.argument("data", type=_FILE))


def _confidence_option(default: float) -> Decorator:
    return click.option("--confidence", default=default, show_default=True, help="From 0 to 1.")


@click.command()
@_rubric_and_data
@_data_options
def score(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Score each output in DATA. Saved --json output is a baseline."""
    subject = load_subject(rubric)
    loaded = rubric_of(subject)
    # On a terminal, the rows themselves show the progress.
    with progress_bar(wanted=not sys.stdout.isatty()) as progress:
        scored = Batch(subject, cast(Options, options | {"progress": progress})).run(data)
        result = check_scored(
            loaded, _as_json(scored) if as_json else _as_table(loaded, scored), Requirements()
        )
    if result.passed:
        mean = figure(result.mean, result.interval)
        advice = f"The mean of {counted(result.scored, 'row')} is {mean}; `check` can enforce it."
        result = replace(result, advice=advice)
    elif not result.complete:
        result = replace(result, advice=result.advice.replace("Cannot pass", "Incomplete", 1))
    if not as_json and result.scored + result.errors:
        click.echo(f"\n{replace(result, errored=(), vetoed=(), lowest=())}")
    elif not result.passed:
        click.echo(result.advice, err=True)
    exit_with(ran=result.complete, met=result.passed)


def _as_json(scored: Scored) -> Iterator[tuple[DataRow, RubricResult]]:
    for row, result in scored:
        sys.stdout.write(baseline_line(row, result))
        yield row, result


def _mark(part: CriterionResult) -> str:
    if part.value is None:
        return "-" if part.status == "not_applicable" else "error"
    return f"{part.value:.2f}"


def _as_table(rubric: Rubric, scored: Scored) -> Iterator[tuple[DataRow, RubricResult]]:
    """Each row is printed as it is scored, so the first one sets the width of the ids."""
    names = [clip(criterion.name, 16) for criterion in rubric.criteria]
    widths: list[int] = []
    for row, result in scored:
        if not widths:
            mark_widths = [max(cell_len(name), 5) for name in names]
            widths = [cell_len(clip(row.id, 40)) + 4, 6, *mark_widths, 0]
            click.echo(table_line(["id", "score", *names, "why"], widths))
        parts = criterion_results(result)
        total = "VETO" if result.vetoed else figure(result.score)
        total = total if result.complete else "ERROR"
        why = reasons_of(
            [part for part in parts if part.status in ("failed", "error") and part.reason]
        )
        click.echo(table_line([clip(row.id, 40), total, *map(_mark, parts), clip(why)], widths))
        yield row, result


@click.command()
@_rubric_and_data
@click.option("--min-mean", type=float, help="Fail if the mean score is below this.")
@click.option("--baseline", type=_FILE, help="Saved output of `score --json`.")
@click.option("--max-drop", type=float, help="The drop allowed from the baseline.  [default: 0]")
@click.option(
    "--min-accepted", type=float, help="Fail if the policy accepts a smaller share of the rows."
)
@_data_options
def check(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Say whether the outputs in DATA may ship."""
    with progress_bar() as progress:
        result = analysis.check(load_subject(rubric), data, progress=progress, **options)
    finish(result, as_json, ran=result.complete, met=result.passed)


@click.command()
@click.argument("logs", type=click.Path(exists=True))
@click.argument("more_gates", nargs=-1, metavar="--gate GATE...")
@click.option(
    "--gate",
    "gates",
    multiple=True,
    required=True,
    metavar="GATE",
    help="A rubric file with a policy, or module:name. Repeatable.",
)
@click.option("-o", "--output", type=_NEW_FILE, help="Write a row for each call.")
@click.option(
    "--store", "store_url", metavar="PATH_OR_URL", help="Save the calls here, marked as replayed."
)
@field_option("id", "the conversation's id")
@_scoring_options
def replay(
    logs: str,
    gates: tuple[str, ...],
    more_gates: tuple[str, ...],
    store_url: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Say what gates would have done to recorded conversations.

    LOGS is a file or a folder, and each of its rows has `messages`. Exits 2 if one is unreadable.
    """
    subjects: list[Any] = list(map(load_subject, gates + more_gates))
    if store_url is not None:
        from ..store import Store

        options["store"] = click.get_current_context().with_resource(Store(store_url))
    with progress_bar("conversations replayed") as progress:
        result = analysis.replay(subjects, logs, progress=progress, **options)
    finish(result, as_json, ran=result.complete)


def _parse_attempts(ctx: click.Context, option: click.Parameter, given: Any) -> bool | int:
    if given in (None, "policy"):
        return given is not None
    count: int = click.IntRange(1).convert(given, option, ctx)
    return count


def _progress_lines() -> Callable[[int, int], None]:
    """Prints a line now and then, for a CI log, where there is no bar."""
    last_printed = time.monotonic()

    def print_line(done: int, total: int) -> None:
        nonlocal last_printed
        if time.monotonic() - last_printed >= _SECONDS_BETWEEN_LINES:
            click.echo(f"{done:,} of {total:,} calls made", err=True)
            last_printed = time.monotonic()

    return print_line


@click.command()
@click.argument("rubric")
@click.argument("inputs", type=_FILE)
@click.option("--agent", required=True, metavar="MODULE:FUNCTION", help="The agent to call.")
@click.option("-o", "--output", required=True, type=_NEW_FILE, help="The JSON Lines file to write.")
@click.option(
    "--attempts",
    is_flag=False,
    flag_value="policy",
    metavar="[N]",
    callback=_parse_attempts,
    help="Record every attempt that the policy allows, or N attempts, for `tune`.",
)
@click.option("--concurrency", default=8, show_default=True, help="The most calls at once.")
@click.option(
    "--timeout", default=600.0, show_default=True, help="The seconds that one call may take."
)
@click.option("--overwrite", is_flag=True, help="Start again, and do not resume.")
@field_option("id", "the row's id")
@encoding_option
@rubric_options
@json_option
def run(rubric: str, inputs: str, agent: str, as_json: bool, **options: Any) -> None:
    """Call an agent on each row of INPUTS, and save its outputs.

    A row's fields are the agent's keyword arguments. The same command resumes a run that was
    interrupted, and retries the calls that failed. Exits 2 if a call failed.
    """
    try:
        # What the agent prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), progress_bar("calls made") as bar:
            progress = bar if sys.stderr.isatty() else _progress_lines()
            function = import_object(agent, "--agent", "myapp.agent:answer")
            subject = load_subject(rubric)
            result = analysis.run(subject, inputs, function, progress=progress, **options)
    except KeyboardInterrupt:
        raise CannotRun("interrupted; run again, without --overwrite, to resume") from None
    finish(result, as_json, ran=not result.errors)


@click.command()
@click.argument("rubric")
@click.argument("a", type=_FILE)
@click.argument("b", type=_FILE)
@click.option("--unpaired", is_flag=True, help="A and B answer different inputs.")
@_confidence_option(0.95)
@_data_options
def compare(rubric: str, a: str, b: str, unpaired: bool, as_json: bool, **options: Any) -> None:
    """Say whether B's outputs beat A's. Exits 1 if they are worse."""
    with progress_bar() as progress:
        loaded = load_subject(rubric)
        result = analysis.compare(loaded, a, b, paired=not unpaired, progress=progress, **options)
    finish(result, as_json, ran=not result.errors, met=result.verdict != "worse")


@click.command()
@click.argument("rubric")
@click.argument("data", type=_FILE, required=False)
@click.option("--judge", metavar="MODEL", help="Use this model in place of the rubric's.")
@click.option(
    "--baseline", type=_FILE, help="Saved output of `score --json` or `calibrate --json`."
)
@click.option("--strict", is_flag=True, help="Exit 1 unless the verdict is `trusted`.")
@store_option(required=False)
@_call_filters
@_data_options
def calibrate(
    rubric: str,
    data: str | None,
    judge: str | None,
    strict: bool,
    store_url: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Say whether the scores and the policy agree with people.

    Their labels (`good`, or scores in `human`) come from DATA, or else from --store, the rubric's
    calibration_set, or the store in the environment, in that order. --gate, --stage, --mode and
    --since choose among a store's reviews.
    """
    loaded = load_subject(rubric)
    if judge is not None:
        judged = _with_judge(rubric_of(loaded), judge)
        loaded = replace(loaded, rubric=judged) if isinstance(loaded, Gate) else judged
    source = click.get_current_context().get_parameter_source("store_url")
    if source is ParameterSource.ENVIRONMENT and (data or rubric_of(loaded).calibration_set):
        store_url = None
    store = None if store_url is None else open_store(store_url, options["gate"])
    with progress_bar() as progress:
        result = analysis.calibrate(loaded, data, store=store, progress=progress, **options)
    finish(result, as_json, ran=result.complete, met=not strict or result.verdict == "trusted")


def _with_judge(rubric: Rubric, model: str) -> Rubric:
    from ..judge import Judge

    if not any(isinstance(criterion.check, Anchored) for criterion in rubric.criteria):
        raise ValueError(f"rubric {rubric.name!r} has no judged criteria; drop --judge")
    old = rubric.judge
    return replace(
        rubric, judge=replace(old, model=model) if isinstance(old, Judge) else Judge(model)
    )


@click.command()
@_rubric_and_data
@click.option("--risk", type=float, help="The share that may be bad.  [default: 0.1]")
@_confidence_option(0.9)
@click.option("--min-acceptance", type=float, help="The least share to accept.  [default: 0.5]")
@click.option("--criterion", metavar="NAME", help="Find this criterion's pass mark instead.")
@click.option("--max-stopped", type=float, help="The share of good outputs that it may fail.")
@_data_options
def tune(rubric: str, data: str, as_json: bool, **options: Any) -> None:
    """Find a safe accept threshold, or a criterion's pass mark. Exits 1 if there is none.

    DATA must be a random sample of calls, labelled with a boolean `good`.
    """
    with progress_bar() as progress:
        result = analysis.tune(load_subject(rubric), data, progress=progress, **options)
    found = result.pass_at if isinstance(result, analysis.PassMark) else result.threshold
    finish(result, as_json, ran=result.usable, met=found is not None)


@click.command()
@_rubric_and_data
@click.option(
    "-o",
    "--output",
    type=_NEW_FILE,
    help="Write the rubric's next version here, if the learned weights are better.",
)
@_data_options
def fit(rubric: str, data: str, output: str | None, as_json: bool, **options: Any) -> None:
    """Learn the weights that agree best with people.

    Each row of DATA needs a boolean `good`, or a person's score in `human.overall`. The weights
    are tested by cross-validation.
    """
    source = rubric if Path(rubric).is_file() else None
    with progress_bar() as progress:
        subject = load_subject(rubric)
        result = analysis.fit(subject, data, output, source=source, progress=progress, **options)
    finish(result, as_json)


@click.command()
@_stored_calls
@json_option
def report(store_url: str, as_json: bool, **options: Any) -> None:
    """Summarise each gate's scores, actions and cost."""
    result = analysis.report(open_store(store_url, options["gate"]), **options)
    finish(result, as_json, ran=bool(result.revisions))


@click.command()
@_stored_calls
@click.option("--window", default=5000, show_default=True, help="How many recent calls to watch.")
@click.option("--floor", type=float, help="The mean score to expect. By default, the past's.")
@json_option
def drift(store_url: str, as_json: bool, **options: Any) -> None:
    """Look for a lasting drop in scores, or a rise in unscored calls. Exits 1 on an alarm."""
    result = analysis.drift(open_store(store_url, options["gate"]), **options)
    ran = result.alarm or any(each.mean is not None for each in result.revisions if each.current)
    finish(result, as_json, ran=ran, met=not result.alarm)


@click.command()
@_stored_calls
@click.option("--max", type=float, help="The bad share to certify, such as 0.05.")
@_confidence_option(0.95)
@json_option
def risk(store_url: str, as_json: bool, **options: Any) -> None:
    """Bound the bad share of what a gate lets through.

    The bound comes from reviewed audits, and is valid however often you look. Exits 1 if it is
    above --max, or if no audit has a review.
    """
    result = analysis.risk(open_store(store_url, options["gate"]), **options)
    finish(result, as_json, met=bool(result.reviewed) and result.certified is not False)


@click.command()
@click.argument("rubric")
@click.option(
    "--logs",
    type=click.Path(exists=True),
    help="Conversations, as for replay, in which to look up the tools and arguments that it names.",
)
@rubric_options
@json_option
def lint(rubric: str, logs: str | None, as_json: bool) -> None:
    """Find common mistakes in a rubric and its policy. Exits 1 if there are any."""
    flaws = analysis.lint(load_subject(rubric), logs=logs)
    text = "\n".join(printable(str(flaw)) for flaw in flaws) or "No flaws found."
    echo_result({"flaws": [asdict(flaw) for flaw in flaws]}, text, as_json)
    exit_with(met=not flaws)


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of rubric files, for your editor."""
    click.echo(json.dumps(json_schema(), indent=2))


@click.command()
@click.argument("path", default="rubric.yaml", type=click.Path(path_type=Path))
@click.option(
    "--template",
    type=click.Choice(TEMPLATES, case_sensitive=False),
    default="starter",
    show_default=True,
    help="For any text, answers from retrieved sources, replies to customers, tool calls, or a "
    "tool-using agent.",
)
@json_option
def init(path: Path, template: str, as_json: bool) -> None:
    """Write a first rubric to PATH, by default rubric.yaml.

    The agent template is two gates, answers.yaml and tools.yaml, and its PATH may be a folder.
    """
    paths = [str(each) for each in write_template(path, template)]
    if len(paths) == 1:
        data: dict[str, Any] = {"path": paths[0]}
        next_step = f"edit it, then score your data with: rubricgate score {paths[0]} outputs.jsonl"
    else:
        data = {"path": paths[0], "paths": paths}
        next_step = f"edit them, then run: rubricgate replay LOGS --gate {' --gate '.join(paths)}"
    echo_result(data, f"Wrote {' and '.join(paths)}; {next_step}", as_json)


@click.command("warm-up")
@click.argument("rubric")
@rubric_options
@json_option
def warm_up(rubric: str, as_json: bool) -> None:
    """Download and load the models of a rubric's checks."""
    loaded = rubric_of(load_subject(rubric))
    loaded.warm_up()
    ready = [criterion.name for criterion in loaded.criteria if hasattr(criterion.check, "warm_up")]
    summary = f"Ready: {', '.join(ready)}." if ready else "No check of this rubric has a model."
    echo_result({"ready": ready}, printable(summary), as_json)
