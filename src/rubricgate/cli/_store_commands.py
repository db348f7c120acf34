"""The commands that look after a store: serve, backfill, export, prune, migrate and notify."""

import ipaddress
import secrets
import socket
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from .._base.errors import counted, printable
from .._extras import needs_extra
from ..analysis._batches import rubric_of
from ..store import Backfill, Store
from ..store._export import export_format, export_reviews
from ..store._notifications import Notifier
from ..store._queries.figures import BackfillComparison, compare_backfill
from ..store._tickets import EVENTS, KINDS
from ..store._upkeep import migrate_store
from ._options import (
    CannotRun,
    echo_result,
    exit_with,
    json_option,
    load_subject,
    open_store,
    progress_bar,
    rubric_options,
    store_option,
    time_option,
)


@click.command()
@store_option()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8400,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--token",
    envvar="RUBRICGATE_TOKEN",
    show_envvar=True,
    help="What visitors must present. By default a new one is made, and printed in a link.",
)
@click.option(
    "--max-body-size",
    type=click.IntRange(1),
    metavar="BYTES",
    help="The largest request to accept, if 2 MB is too little.",
)
def serve(
    store_url: str, host: str, port: int, token: str | None, max_body_size: int | None
) -> None:
    """Serve the web app and its JSON API."""
    from ..web._app import MAX_BODY_SIZE, create_app

    with needs_extra("web"):
        import uvicorn

    secret = token or secrets.token_urlsafe(24)
    with Store(store_url, create=False) as store, _listen(host, port) as listener:
        app = create_app(store, token=secret, max_body_size=max_body_size or MAX_BODY_SIZE)
        # A token that was given is not repeated, since this output often goes to a log.
        _announce(listener, "" if token else f"?token={secret}")
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CannotRun(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio would not set it.
    return listener


def _announce(listener: socket.socket, query: str) -> None:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    name = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
    click.echo(f"Open http://{name}:{port}/{query}")
    if not address.is_loopback:
        click.echo("Other machines can connect, unencrypted: put HTTPS in front.", err=True)
    click.echo("Press Ctrl+C to stop.", err=True)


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
@rubric_options
@json_option
def backfill(rubric: str, store_url: str, as_json: bool, **options: Any) -> None:
    """Score stored outputs with RUBRIC, beside their original scores. Safe to rerun."""
    loaded, store = rubric_of(load_subject(rubric)), open_store(store_url, options["gate"])
    with progress_bar("calls scored") as progress:
        done = store.backfill(loaded, progress=progress, **options)
    if done == Backfill():
        raise CannotRun(
            f"found no such calls; name their gate with --gate if their rubric was not called "
            f"{loaded.name!r}, and check --since and --until"
        )
    both = compare_backfill(store, loaded, options["gate"], options["since"], options["until"])
    echo_result(asdict(done) | {"vetoed": both.new_vetoes}, _describe(done, both), as_json)
    exit_with(ran=not done.errors)


def _describe(done: Backfill, both: BackfillComparison) -> str:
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
    if both.calls:
        lines.append(
            f"On {counted(both.calls, 'call')} that both rubrics scored, the mean of first "
            f"attempts was {both.old_mean:.3f} and is now {both.new_mean:.3f}. "
            "The dashboard (`rubricgate serve`) plots both."
        )
    if both.old_vetoes or both.new_vetoes:
        lines.append(
            f"A required criterion now vetoes {both.new_vetoes:,} of them, against "
            f"{both.old_vetoes:,} before. A vetoed attempt counts as 0 in the means."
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
    """Write reviewed tickets as data for `calibrate` and `tune`."""
    form = export_format(output, form)
    open_output = partial(click.open_file, output or "-", "w", encoding="utf-8")
    done = export_reviews(open_store(store_url, gate), gate, form, output, open_output)
    left_out = f"; left out {done.without_text:,} with no stored text" if done.without_text else ""
    if done.of_fallbacks:
        left_out += f"; left out {counted(done.of_fallbacks, 'audit')} of a fallback's answer"
    click.echo(
        f"Exported {done.audits:,} audited and {done.escalations:,} escalated{left_out}.", err=True
    )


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
    """Permanently delete old text or old calls. Open tickets are kept."""
    if text_older_than is None and rows_older_than is None:
        raise click.UsageError("say what to drop: --text-older-than 30d or --rows-older-than 365d")
    rows = text = 0
    with Store(store_url, create=False) as store:
        if text_older_than is not None:
            text = store.prune(text_older_than, dry_run=dry_run)
        if rows_older_than is not None:
            rows = store.prune(rows_older_than, text_only=False, dry_run=dry_run)
    verb = "Would drop" if dry_run else "Dropped"
    summary = f"{verb} the text of {text:,} calls, and {rows:,} whole calls."
    echo_result({"text": text, "rows": rows, "dry_run": dry_run}, summary, as_json)


@click.command()
@store_option()
@json_option
def migrate(store_url: str, as_json: bool) -> None:
    """Bring a store's schema up to date, or set up a new store."""
    name, found, head = migrate_store(store_url)
    outcome = {None: "Set up {} with", head: "{} already has"}.get(found, "Moved {} to")
    summary = f"{outcome.format(printable(name))} schema {head}."
    echo_result({"from": found, "to": head}, summary, as_json)


@click.command()
@click.argument("url", envvar="RUBRICGATE_NOTIFY_URL")
@store_option()
@click.option(
    "--secret",
    envvar="RUBRICGATE_WEBHOOK_SECRET",
    show_envvar=True,
    help="Signs each webhook. Slack needs none.",
)
@click.option("--slack", is_flag=True, help="Send Slack messages. A Slack URL implies it.")
@click.option("--link", metavar="URL", help="Where `rubricgate serve` is, to link to each ticket.")
@click.option("--with-output", is_flag=True, help="Also send outputs, edits, notes and messages.")
@click.option("--gate", help="Only this gate's tickets.")
@click.option("--kind", type=click.Choice(KINDS), help="Only tickets of this kind.")
@click.option("--event", type=click.Choice(EVENTS), help="Only this event.")
@click.option("--name", help="The name to resume under. By default, one for this URL and filters.")
@click.option("--from-now", is_flag=True, help="On the first run, skip earlier events.")
@click.option("--skip-refused", is_flag=True, help="Go on after a message that gets a 400.")
@click.option("--once", is_flag=True, help="Send what is due and exit, instead of waiting.")
@json_option
def notify(store_url: str, as_json: bool, **options: Any) -> None:
    """Post to URL whenever a ticket is opened, resolved or closed. It resumes where it stopped."""
    store = open_store(store_url, options["gate"])
    done = Notifier(**options).run(store, lambda line: click.echo(printable(line), err=True))
    refused = f"; {done.refused:,} refused" if done.refused else ""
    echo_result(done._asdict(), f"Sent {counted(done.sent, 'event')}{refused}.", as_json)
