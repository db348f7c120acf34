"""`rubricgate review`: the queue of tickets, from a terminal."""

import json
from collections.abc import Callable
from typing import IO, Any

import click
from click.core import ParameterSource

from .._gating import AlreadyResolved, Review
from ..store import Store
from ..store._internal import KINDS, STATUSES, as_data
from ._arguments import F, json_option, open_store, store_option
from ._main import CannotRun
from ._review_session import draft_of, explain_loss, revise, work_through
from ._ticket_view import confirmation, details, quoted, summary


def _pairs(kind: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    def parse(ctx: click.Context, option: click.Parameter, given: list[str]) -> dict[str, Any]:
        if not all("=" in pair for pair in given):
            raise click.BadParameter("write NAME=VALUE")
        split = (pair.split("=", 1) for pair in given)
        return {name: kind(value, option, ctx) for name, value in split}

    return parse


def _options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed([store_option(required=False), *options]):
            command = option(command)
        return command

    return apply


_reviewer = click.option(
    "--reviewer", envvar=["USER", "USERNAME"], help="Who is reviewing; by default, your login."
)
_filters = (
    click.option("--gate", help="Only this gate's tickets."),
    click.option("--kind", type=click.Choice(KINDS, case_sensitive=False)),
    click.option(
        "--tag",
        "tags",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_pairs(click.STRING),
        help="Only tickets with this tag. Repeatable.",
    ),
)
_ruling_options = _options(
    click.argument("ticket_id"),
    _reviewer,
    click.option("--note", help="Why you ruled so. No model sees it."),
    click.option(
        "--score",
        "scores",
        multiple=True,
        metavar="NAME=MARK",
        callback=_pairs(click.FLOAT),
        help="A mark for a criterion or `overall`: a level if anchored, else 0 to 1. Repeatable.",
    ),
    json_option,
)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """The subcommand's options, with those that were typed before its name."""
    ctx = click.get_current_context()
    typed = {
        name: value
        for context in (ctx.parent, ctx)
        if context is not None
        for name, value in context.params.items()
        if name in options and context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    return options | typed


def _open(options: dict[str, Any]) -> tuple[Store, dict[str, Any]]:
    """The store, and the options other than its location."""
    options = _given(options)
    if (url := options.pop("store_url")) is None:
        raise click.UsageError("name the store with --store, or set RUBRICGATE_STORE")
    return open_store(url, options.get("gate")), options


@click.group(invoke_without_command=True)
@_options(*_filters, _reviewer)
def review(**options: Any) -> None:
    """Work through the open tickets, or act on one with a subcommand."""
    if click.get_current_context().invoked_subcommand is None:
        store, filters = _open(options)
        work_through(store, filters.pop("reviewer"), filters)


@review.command("list")
@_options(*_filters, json_option)
@click.option(
    "--status",
    type=click.Choice(STATUSES),
    default="open",
    help="`resolved` lists each ticket with the time of its review, the ruling and the reviewer.",
)
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@click.option("--after", metavar="TICKET_ID", help="Start after this ticket.")
def list_tickets(as_json: bool, limit: int, **options: Any) -> None:
    """List open tickets, oldest first, or the others in the order in which they closed."""
    store, filters = _open(options)
    found = store.tickets(limit=limit + 1, **filters)
    page = found[:limit]
    if as_json:
        click.echo(json.dumps([as_data(ticket) for ticket in page]))
        return
    click.echo("\n".join(map(summary, page)) or f"No {filters['status']} tickets.")
    if len(found) > limit:
        click.echo(f"There are more: add --after {page[-1].id}", err=True)


@review.command()
@_options(click.argument("ticket_id"), json_option)
def show(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Show a ticket's input, attempts and review."""
    store, _ = _open(options)
    click.echo(
        json.dumps(as_data(store.ticket(ticket_id))) if as_json else details(store, ticket_id)
    )


@review.command()
@_ruling_options
def approve(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Let a ticket's output through as it is."""
    store, notes = _open(options)
    _resolve(store, ticket_id, Review.approve(**notes), as_json)


@review.command()
@_ruling_options
@click.option("--message", help="What to tell the model, such as what to offer instead.")
def reject(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Give a ticket no answer."""
    store, notes = _open(options)
    _resolve(store, ticket_id, Review.reject(**notes), as_json)


@review.command()
@_ruling_options
@click.option("--output", help="The new output; JSON, if the original is structured.")
@click.option(
    "--file", type=click.File(encoding="utf-8-sig"), help="Read it from here; - is stdin."
)
def edit(
    ticket_id: str, as_json: bool, output: str | None, file: IO[str] | None, **options: Any
) -> None:
    """Answer a ticket with other output. With neither --output nor --file, open your editor."""
    if output is not None and file is not None:
        raise click.UsageError("give --output or --file, not both")
    store, notes = _open(options)
    is_typed_now = output is None and file is None
    if file is not None:
        output = file.read().removesuffix("\n")
    elif output is None:
        output = revise(draft_of(store.ticket(ticket_id)))
    if not output:
        raise CannotRun("the edit is empty, so the ticket is left as it was")
    try:
        _resolve(store, ticket_id, Review.edit(output, **notes), as_json)
    except (CannotRun, ValueError, OSError):
        if is_typed_now:
            click.echo(f"Your edit was:\n{quoted(output)}", err=True)
        raise


@review.command()
@_options(click.argument("ticket_id"), json_option)
def withdraw(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Close an escalation with no review, so that nothing is delivered or run on it."""
    store, _ = _open(options)
    if (ticket := store.withdraw(ticket_id)).status != "withdrawn":
        state = "an audit" if ticket.kind == "audit" else f"{ticket.status} already"
        raise CannotRun(f"ticket {ticket.id} is {state}, and stays as it is")
    click.echo(json.dumps(as_data(ticket)) if as_json else f"Ticket {ticket.id} withdrawn.")


def _resolve(store: Store, ticket_id: str, verdict: Review, as_json: bool) -> None:
    try:
        ticket = store.resolve(ticket_id, verdict)
    except AlreadyResolved as lost:
        raise CannotRun(explain_loss(lost)) from None
    click.echo(json.dumps(as_data(ticket)) if as_json else confirmation(store, ticket))
