"""`rubricgate review`: the queue of tickets, in a terminal. All stored text is escaped."""

import json
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any

import click
from click.core import ParameterSource

from .._base.errors import printable
from .._gating.decision import AlreadyResolved, Attempt, Review, Ticket
from ..store import Store, StoreError
from ..store._export import as_data, as_text, is_blind
from ..store._queries.filters import CallFilter
from ..store._queries.listings import leave_ticket, next_free_ticket, view_ticket
from ..store._store import backend_of
from ..store._tickets import KINDS, STATUSES, scales_of
from ._options import CannotRun, Decorator, json_option, open_store, stacked, store_option

_NOT_KEPT = "(not kept)"
_NOT_WAITING = (
    "The caller is not waiting. A review takes effect when the application collects it or "
    "resumes the run."
)
_CALLER_LEFT = "The caller waited, and has gone. A review no longer reaches it."
_OUTCOMES = {
    "delivered": "The application got the reviewed answer.",
    "ran": "The approval was used to run the tool.",
    "not_collected": "The application has not collected the review yet.",
    "too_late": "The review came too late: the caller had gone, and got nothing of it.",
    "expired": "The ticket expired. Nothing is delivered or run on it.",
    "withdrawn": "The ticket was withdrawn. Nothing is delivered or run on it.",
}
_PAST_TENSE = {"approve": "approved", "edit": "edited", "reject": "rejected"}


def _quoted(value: Any) -> str:
    """Prefix each line with a bar, so that stored text cannot imitate the program's output."""
    lines = as_text(value).expandtabs(4).split("\n")
    return "\n".join(f"  | {''.join(map(_visible, line))}" for line in lines)


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def _action_and_reviewer(review: Review) -> str:
    """Such as "approved by ana"."""
    by = f" by {printable(review.reviewer)}" if review.reviewer else ""
    return _PAST_TENSE[review.action] + by


def _confirmation(store: Store, ticket: Ticket) -> str:
    """Says that a review is saved, and whether it came too late for the caller."""
    assert ticket.review is not None
    saved = f"Ticket {ticket.id} {_action_and_reviewer(ticket.review)}."
    is_late = store.decision(ticket.id).outcome == "too_late"
    return f"{saved} {_OUTCOMES['too_late']}" if is_late else saved


def _summary_line(ticket: Ticket) -> str:
    """One line of a list. A resolved ticket's has the time of its review, and the outcome."""
    state = ticket.kind if ticket.review is None else _action_and_reviewer(ticket.review)
    state = ticket.status if ticket.is_void else state
    result = ticket.attempt.result
    score = "   -" if is_blind(ticket) else "veto" if result.vetoed else f"{result.score:.2f}"
    text = _NOT_KEPT if ticket.output is None else " ".join(as_text(ticket.output)[:400].split())
    output = printable(f"{ticket.tool} {text}" if ticket.tool else text)
    return (
        f"{ticket.id}  {ticket.resolved_at or ticket.created_at:%Y-%m-%d %H:%M}  {state:<10}  "
        f"{score}  {printable(ticket.gate)}  "
        + (output if len(output) <= 40 else f"{output[:37]}...")
    )


def _details(store: Store, id: str) -> str:
    """A whole ticket, except the scores of an open audit."""
    ticket = store.ticket(id)
    blind = is_blind(ticket)
    lines = [
        f"Ticket {ticket.id} ({ticket.kind}, {ticket.status})",
        f"Gate {printable(ticket.gate)}, {ticket.created_at:%Y-%m-%d %H:%M:%S} UTC",
    ]
    if ticket.tags:
        lines.append("Tags: " + printable(", ".join(f"{k}={v}" for k, v in ticket.tags.items())))
    if not blind:
        lines.append(f"Why: {printable(ticket.reason)}")
    if ticket.kind == "escalation":
        lines += _caller_lines(store, ticket)
    for name, value in ticket.context.items():
        lines += _context_lines(name, value)
    under_review = [ticket.attempt] if ticket.about == "draft" else []
    for attempt in under_review if blind else ticket.attempts:
        lines += ["", *_attempt_lines(attempt, ticket, blind)]
    if ticket.about == "fallback":
        got = f"  {_NOT_KEPT}" if ticket.output is None else _quoted(ticket.output)
        lines += ["", "The answer to review, which the caller got from a fallback:", got]
    if ticket.review is not None:
        lines += ["", *_review_lines(ticket.review, ticket.resolved_at)]
    return "\n".join(lines)


def _caller_lines(store: Store, ticket: Ticket) -> list[str]:
    call, lines = store.decision(ticket.id), []
    if ticket.status == "open" and ticket.reopened is not None:
        lines.append(f"The last review could not be used: {printable(ticket.reopened)}")
    if ticket.status == "open" and ticket.expires_at is not None:
        lines.append(f"It expires at {ticket.expires_at:%Y-%m-%d %H:%M:%S} UTC.")
    if call.waits_until is not None and ticket.status == "open":
        lines.append(f"The caller is waiting, until {call.waits_until:%Y-%m-%d %H:%M:%S} UTC.")
    elif call.got_meanwhile:
        sent = f"  {_NOT_KEPT}" if call.meanwhile is None else _quoted(call.meanwhile)
        lines += ["The caller did not wait, and was sent:", sent]
    elif ticket.status == "open":
        lines.append(_CALLER_LEFT if call.caller_left else _NOT_WAITING)
    if call.outcome in _OUTCOMES:
        lines.append(_OUTCOMES[call.outcome])
    return lines


def _context_lines(name: str, value: Any) -> list[str]:
    if value == []:
        return []
    if name != "sources" or not isinstance(value, list):
        return ["", f"Input {printable(name)}:", _quoted(value)]
    numbered = enumerate(value, 1)
    return [line for number, part in numbered for line in ("", f"Source {number}:", _quoted(part))]


def _attempt_lines(attempt: Attempt, ticket: Ticket, blind: bool) -> list[str]:
    title = _subject(ticket)
    if len(ticket.attempts) > 1 and not blind:
        is_chosen = attempt.number == ticket.attempt.number and ticket.about == "draft"
        label = f"Attempt {attempt.number}" + (" (the one to review)" if is_chosen else "")
        title = label if ticket.stage == "output" else f"{label}. {title}"
    if attempt.error is not None:
        return [f"{title} raised {printable(attempt.error)}"]
    output = f"  {_NOT_KEPT}" if attempt.output is None else _quoted(attempt.output)
    return [f"{title}:", output, *([] if blind else [str(attempt.result)])]


def _subject(ticket: Ticket) -> str:
    tool = printable(ticket.tool or "a tool")
    pending = "Pending call" if ticket.kind == "escalation" and ticket.status == "open" else "Call"
    return {
        "output": "Output",
        "input": "The user's input",
        "tool_call": f"{pending} of {tool}, with the arguments",
        "tool_result": f"Result of {tool}",
    }[ticket.stage]


def _review_lines(review: Review, at: datetime | None) -> list[str]:
    lines = [f"Review: {_action_and_reviewer(review)}, {at:%Y-%m-%d %H:%M:%S} UTC"]
    if review.output is not None:
        lines.append(_quoted(review.output))
    if review.scores:
        marks = ", ".join(f"{name}={mark:g}" for name, mark in review.scores.items())
        lines.append(f"Scores: {printable(marks)}")
    if review.message:
        lines += ["Message for the model:", _quoted(review.message)]
    return lines + (["Note:", _quoted(review.note)] if review.note else [])


_MENU = "[a]pprove, [e]dit, [r]eject, [m]ark scores, add a [n]ote, [t]ell the model, [s]kip, [q]uit"
_CHOICES = ("approve", "edit", "reject", "mark", "note", "tell", "skip", "quit")


def _review_open_tickets(store: Store, reviewer: str | None, filters: dict[str, Any]) -> None:
    """Ask for a review of each open ticket that passes the `gate`, `kind` and `tags` filters."""
    reviewed, viewer = 0, secrets.token_hex(8)
    try:
        for ticket in _open_tickets(store, filters, viewer):
            click.echo(f"\n{_details(store, ticket.id)}\n")
            outcome = _TicketPrompt(store, ticket, reviewer).ask()
            reviewed += outcome == "reviewed"
            if outcome == "quit":
                break
    finally:
        with suppress(StoreError):
            leave_ticket(store, viewer)
    is_empty = not store.tickets(limit=1, **filters)
    click.echo(f"Reviewed {reviewed}. " + ("No open tickets." if is_empty else "More are open."))


def _open_tickets(store: Store, filters: dict[str, Any], viewer: str) -> Iterator[Ticket]:
    """One at a time, leaving until last those that other reviewers have open."""
    wanted, id = CallFilter(**filters), None
    shown = set()
    while id := next_free_ticket(store, wanted, after=id, viewer=viewer):
        shown.add(id)
        yield store.ticket(id)
    while found := store.tickets(after=id, limit=1, **filters):
        if (id := found[0].id) not in shown:
            if not view_ticket(store, id, viewer):
                click.echo("\nSomeone else has the next ticket open. The first review stands.")
            yield found[0]


def _editable_text(ticket: Ticket) -> str:
    """The ticket's output, as an editor is given it."""
    text = "" if ticket.output is None else as_text(ticket.output)
    return text.encode(errors="backslashreplace").decode()


def _edit_in_editor(draft: str) -> str | None:
    """The text as edited in the user's editor; `None` if they saved nothing."""
    if not sys.stdin.isatty():
        return click.prompt("New output", default="", show_default=False) or None
    edited = click.edit(draft)
    return None if edited is None or not edited.strip() else edited.removesuffix("\n")


def _explain_conflict(conflict: AlreadyResolved) -> str:
    """Says whose review came first, or that the ticket is closed."""
    if conflict.ticket.review is None or conflict.ticket.is_void:
        return str(conflict)
    first = _action_and_reviewer(conflict.ticket.review)
    return f"ticket {conflict.ticket.id} was already {first}, and that stands"


@dataclass
class _TicketPrompt:
    """The questions about one ticket, and the answers so far."""

    store: Store
    ticket: Ticket
    reviewer: str | None
    note: str | None = None
    message: str | None = None
    draft: str | None = None
    scores: dict[str, float] = field(default_factory=dict)

    def ask(self) -> str:
        """Returns `reviewed`, `skip` or `quit`."""
        while (choice := click.prompt(_MENU, value_proc=_parse_choice)) not in ("skip", "quit"):
            if choice == "mark":
                self._ask_scores()
            elif choice == "note":
                self.note = click.prompt("Note", default="", show_default=False) or None
            elif choice == "tell":
                question = "What the model is told if you reject"
                self.message = click.prompt(question, default="", show_default=False) or None
            elif (outcome := self._submit(choice)) is not None:
                return outcome
        return str(choice)

    def _submit(self, action: Any) -> str | None:
        """Save the review. Returns `None` if nothing was saved and the ticket is still open."""
        output = None
        if action == "edit":
            if (output := _edit_in_editor(self.draft or _editable_text(self.ticket))) is None:
                click.echo("Nothing was saved.")
                return None
            self.draft = output
        elif action == "reject" and self.draft and not click.confirm("Drop your unsaved edit?"):
            return None
        message = self.message if action == "reject" else None
        review = Review(
            action,
            output,
            reviewer=self.reviewer,
            note=self.note,
            scores=self.scores,
            message=message,
        )
        try:
            resolved = self.store.resolve(self.ticket.id, review)
        except AlreadyResolved as conflict:
            click.echo(f"Too late: {_explain_conflict(conflict)}.")
            if output is not None:
                click.echo(f"Your edit was:\n{_quoted(output)}")
            return "skip"
        except (ValueError, OSError) as error:
            click.echo(f"Not saved: {printable(str(error))}")
            return None
        if self.ticket.kind == "audit":
            click.echo(f"The gate's own scores:\n{self.ticket.attempt.result}")
        click.echo(_confirmation(self.store, resolved))
        return "reviewed"

    def _ask_scores(self) -> None:
        definition = backend_of(self.store).reader.definition(self.ticket.attempt.result)
        anchors = {entry["name"]: entry.get("anchors", {}) for entry in definition["criteria"]}
        for name, (low, high) in scales_of(definition).items():
            for level, text in anchors.get(name, {}).items():
                click.echo(f"  {level}: {printable(text)}")
            mark = click.prompt(
                f"{printable(name)} ({low} to {high}, or Enter for none)",
                default="",
                show_default=False,
                value_proc=_score_parser(low, high),
            )
            self.scores.pop(name, None)
            if mark is not None:
                self.scores[name] = mark


def _parse_choice(typed: str) -> str:
    for choice in _CHOICES:
        if typed.strip().lower() in (choice, choice[0]):
            return choice
    raise click.UsageError("type one of the letters in brackets")


def _score_parser(low: int, high: int) -> Any:
    return lambda typed: click.FloatRange(low, high)(typed) if typed.strip() else None


def _pairs(kind: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    def parse(ctx: click.Context, option: click.Parameter, given: list[str]) -> dict[str, Any]:
        if not all("=" in pair for pair in given):
            raise click.BadParameter("write NAME=VALUE")
        split = (pair.split("=", 1) for pair in given)
        return {name: kind(value, option, ctx) for name, value in split}

    return parse


def _options(*options: Decorator) -> Decorator:
    return stacked(store_option(required=False), *options)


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
_review_options = _options(
    click.argument("ticket_id"),
    _reviewer,
    click.option("--note", help="Your reason. No model sees it."),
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


def _open(options: dict[str, Any]) -> tuple[Store, dict[str, Any]]:
    """The store and the other options, including those typed before the subcommand's name."""
    ctx = click.get_current_context()
    options = options | {
        name: value
        for context in filter(None, (ctx.parent, ctx))
        for name, value in context.params.items()
        if name in options and context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    if (url := options.pop("store_url")) is None:
        raise click.UsageError("name the store with --store, or set RUBRICGATE_STORE")
    return open_store(url, options.get("gate")), options


@click.group(invoke_without_command=True)
@_options(*_filters, _reviewer)
def review(**options: Any) -> None:
    """Work through the open tickets, or act on one with a subcommand."""
    if click.get_current_context().invoked_subcommand is None:
        store, filters = _open(options)
        _review_open_tickets(store, filters.pop("reviewer"), filters)


@review.command("list")
@_options(*_filters, json_option)
@click.option(
    "--status",
    type=click.Choice(STATUSES),
    default="open",
    help="`resolved` lists each ticket with the time of its review, the outcome and the reviewer.",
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
    click.echo("\n".join(map(_summary_line, page)) or f"No {filters['status']} tickets.")
    if len(found) > limit:
        click.echo(f"There are more: add --after {page[-1].id}", err=True)


@review.command()
@_options(click.argument("ticket_id"), json_option)
def show(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Show a ticket's input, attempts and review."""
    store, _ = _open(options)
    click.echo(
        json.dumps(as_data(store.ticket(ticket_id))) if as_json else _details(store, ticket_id)
    )


@review.command()
@_review_options
def approve(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Let a ticket's output through as it is."""
    store, notes = _open(options)
    _resolve(store, ticket_id, Review.approve(**notes), as_json)


@review.command()
@_review_options
@click.option("--message", help="What to tell the model, such as what to offer instead.")
def reject(ticket_id: str, as_json: bool, **options: Any) -> None:
    """Reject a ticket's output, so that nothing is delivered or run."""
    store, notes = _open(options)
    _resolve(store, ticket_id, Review.reject(**notes), as_json)


@review.command()
@_review_options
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
        output = _edit_in_editor(_editable_text(store.ticket(ticket_id)))
    if not output:
        raise CannotRun("the edit is empty, so the ticket is left as it was")
    try:
        _resolve(store, ticket_id, Review.edit(output, **notes), as_json)
    except (CannotRun, ValueError, OSError):
        if is_typed_now:
            click.echo(f"Your edit was:\n{_quoted(output)}", err=True)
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
    except AlreadyResolved as conflict:
        raise CannotRun(_explain_conflict(conflict)) from None
    click.echo(json.dumps(as_data(ticket)) if as_json else _confirmation(store, ticket))
