"""The command that posts ticket events to a webhook or to Slack."""

import json
from typing import Any

import click

from .._base import counted, printable
from ..store._internal import EVENTS, KINDS, Notifier
from ._arguments import json_option, open_store, store_option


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
    click.echo(
        json.dumps(done._asdict()) if as_json else f"Sent {counted(done.sent, 'event')}{refused}."
    )
