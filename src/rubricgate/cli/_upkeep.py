"""The commands that look after a store: backfill, export, prune and migrate."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any

import click
from rich.console import Console
from rich.progress import Progress

from .._scoring.values import printable
from ..analysis._text import counted
from ..store import Backfill, Store, _migrations
from ..store._upkeep.csv_export import write_csv
from ..store._database import Database
from ..store._export import calibration_row, reviewed_tickets
from ..store._location import locate
from ..store._series import backfill_means
from ._arguments import find_rubric, json_option, open_store, store_option, time_option
from ._main import CannotRun


@click.command()
@click.argument("rubric")
@store_option()
@click.option("--gate", help="Re-score this gate's calls. By default, those of this rubric's name.")
@time_option("--since", "Only calls from then on: 30d, or a date (UTC).")
@time_option("--until", "Only calls before then.")
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=4,
    show_default=True,
    help="Judge requests at a time.",
)
@json_option
def backfill(rubric: str, store_url: str, as_json: bool, **options: Any) -> None:
    """Score stored outputs with RUBRIC, beside their original scores. Safe to rerun."""
    loaded, console = find_rubric(rubric), Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    store = open_store(store_url, options["gate"])
    with bar:
        task = bar.add_task("Scoring", total=None)
        done = store.backfill(
            loaded, progress=lambda n, total: bar.update(task, completed=n, total=total), **options
        )
    if done == Backfill():
        raise CannotRun(
            f"found no such calls; name their gate with --gate if their rubric was not called "
            f"{loaded.name!r}, and check --since and --until"
        )
    click.echo(json.dumps(asdict(done)) if as_json else _describe(done))
    if not as_json:
        calls, old, new = backfill_means(
            store, loaded, options["gate"], options["since"], options["until"]
        )
        if calls:
            click.echo(
                f"On {counted(calls, 'call')} that both rubrics scored, the mean of first attempts "
                f"was {old:.3f} and is now {new:.3f}. "
                "The dashboard (`rubricgate serve`) plots both."
            )
    if done.errors:
        raise click.exceptions.Exit(2)


def _describe(done: Backfill) -> str:
    lines = [f"Scored {done.scored:,}; {done.already_scored:,} had this rubric's score already."]
    if done.without_text:
        lines.append(
            f"{done.without_text:,} have no stored text. To keep it from now on, use "
            'Store(..., keep_text="all").'
        )
    if done.errors:
        lines.append(
            f"{done.errors:,} could not be scored, and a rerun tries them again. "
            f"The first: {printable(str(done.first_error))}"
        )
    return "\n".join(lines)


@click.command()
@store_option()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. By default, standard output.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv"], case_sensitive=False),
    help="By default the file's suffix, and without one jsonl.",
)
@click.option("--gate", help="Only this gate's reviews.")
@click.option("--json", "form", flag_value="jsonl", help="The same as --format jsonl.")
def export(store_url: str, output: Path | None, form: str | None, gate: str | None) -> None:
    """Write the reviewed tickets as a calibration set, for `calibrate` and `tune`."""
    suffix = output.suffix.lower() if output else ""
    if form is None and suffix not in ("", ".csv", ".jsonl"):
        raise click.UsageError(
            "an export is CSV, or has one JSON object a line; "
            "name the file *.csv or *.jsonl, or give --format"
        )
    store = open_store(store_url, gate)
    if output and output.resolve() == Path(store._database.name).resolve():
        raise click.UsageError("--output is the store itself; name another file")
    counts: Counter[str] = Counter()
    # Written aside first, so that an export that fails or finds nothing costs no earlier one.
    with TemporaryFile("w+", encoding="utf-8") as draft:
        rows = _rows(store, gate, counts)
        if form == "csv" or (form is None and suffix == ".csv"):
            write_csv(rows, draft)
        else:
            draft.writelines(f"{json.dumps(row)}\n" for row in rows)
        is_empty = not counts["audit"] + counts["escalation"]
        if is_empty and output and output.is_file() and output.stat().st_size:
            raise CannotRun(
                f"found no reviewed ticket with its text, so {printable(str(output))} "
                "is left as it was"
            )
        draft.seek(0)
        with _private_file(output) as file:
            copyfileobj(draft, file)
    left_out = f"; left out {counts['no text']:,} with no stored text" if counts["no text"] else ""
    click.echo(
        f"Exported {counts['audit']:,} audited and {counts['escalation']:,} escalated{left_out}.",
        err=True,
    )


@contextmanager
def _private_file(path: Path | None) -> Iterator[IO[str]]:
    """An export holds what the store does, so a new file is its owner's alone."""
    if path is not None and not path.exists():
        path.touch(0o600)
    with click.open_file(path or "-", "w", encoding="utf-8") as file:
        yield file


def _rows(store: Store, gate: str | None, counts: Counter[str]) -> Iterator[dict[str, Any]]:
    for ticket in reviewed_tickets(store, gate=gate):
        if ticket.output is None:
            counts["no text"] += 1
        else:
            row = calibration_row(ticket)
            counts[row["review_kind"]] += 1
            yield row


@click.command()
@store_option()
@time_option("--text-older-than", "Drop inputs, outputs, rationales, edits and notes; keep scores.")
@time_option("--rows-older-than", "Delete the calls altogether, with their scores and reviews.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@json_option
def prune(
    store_url: str,
    text_older_than: datetime | None,
    rows_older_than: datetime | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Drop old text or old calls, for good. Open tickets are spared."""
    if text_older_than is None and rows_older_than is None:
        raise click.UsageError("say what to drop: --text-older-than 30d or --rows-older-than 365d")
    rows = text = 0
    with Store(store_url, create=False) as store:
        if text_older_than is not None:
            text = store.prune(text_older_than, dry_run=dry_run)
        if rows_older_than is not None:
            rows = store.prune(rows_older_than, text_only=False, dry_run=dry_run)
    verb = "Would drop" if dry_run else "Dropped"
    click.echo(
        json.dumps({"text": text, "rows": rows, "dry_run": dry_run})
        if as_json
        else f"{verb} the text of {text:,} calls, and {rows:,} whole calls."
    )


@click.command()
@store_option()
@json_option
def migrate(store_url: str, as_json: bool) -> None:
    """Bring a store's schema up to date, or set up a new store."""
    database = Database(locate(store_url), create=True)
    with closing(database):
        found, head = database.migrate(), _migrations.HEAD
    outcome = {None: "Set up {} with", head: "{} already has"}.get(found, "Moved {} to")
    click.echo(
        json.dumps({"from": found, "to": head})
        if as_json
        else f"{outcome.format(printable(database.name))} schema {head}."
    )
