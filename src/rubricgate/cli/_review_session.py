"""An interactive pass through the open tickets."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import click

from .._base import printable
from .._gating import AlreadyResolved, Review, Ticket
from ..store import Store, StoreError
from ..store._browsing import CallFilter, leave_ticket, next_free_ticket, view_ticket
from ..store._internal import as_text, queries_of, scales_of
from ._ticket_view import confirmation, details, quoted, ruling

_MENU = "[a]pprove, [e]dit, [r]eject, [m]ark scores, add a [n]ote, [t]ell the model, [s]kip, [q]uit"
_CHOICES = ("approve", "edit", "reject", "mark", "note", "tell", "skip", "quit")


def work_through(store: Store, reviewer: str | None, filters: dict[str, Any]) -> None:
    """Ask for a ruling on each open ticket that passes the `gate`, `kind` and `tags` filters."""
    reviewed, viewer = 0, secrets.token_hex(8)
    try:
        for ticket in _open_tickets(store, filters, viewer):
            click.echo(f"\n{details(store, ticket.id)}\n")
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
    wanted, id = CallFilter(gate=filters["gate"], tags=filters["tags"]), None
    shown = set()
    while id := next_free_ticket(store, wanted, kind=filters["kind"], after=id, viewer=viewer):
        shown.add(id)
        yield store.ticket(id)
    while found := store.tickets(after=id, limit=1, **filters):
        if (id := found[0].id) not in shown:
            if not view_ticket(store, id, viewer):
                click.echo("\nSomeone else has the next ticket open. The first review stands.")
            yield found[0]


def draft_of(ticket: Ticket) -> str:
    """The ticket's output, as an editor is given it."""
    text = "" if ticket.output is None else as_text(ticket.output)
    return text.encode(errors="backslashreplace").decode()


def revise(draft: str) -> str | None:
    """The text after the person's editor has had it; `None` if they saved nothing."""
    if not sys.stdin.isatty():
        return click.prompt("New output", default="", show_default=False) or None
    edited = click.edit(draft)
    return None if edited is None or not edited.strip() else edited.removesuffix("\n")


def explain_loss(lost: AlreadyResolved) -> str:
    """Says whose review came first, or that the ticket is closed."""
    if lost.ticket.review is None or lost.ticket.is_void:
        return str(lost)
    return f"ticket {lost.ticket.id} was already {ruling(lost.ticket.review)}, and that stands"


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
        while (choice := click.prompt(_MENU, value_proc=_choice)) not in ("skip", "quit"):
            if choice == "mark":
                self._ask_scores()
            elif choice == "note":
                self.note = click.prompt("Note", default="", show_default=False) or None
            elif choice == "tell":
                question = "What the model is told if you reject"
                self.message = click.prompt(question, default="", show_default=False) or None
            elif (outcome := self._rule(choice)) is not None:
                return outcome
        return str(choice)

    def _rule(self, action: Any) -> str | None:
        """`None` if the ticket is still this person's to decide."""
        output = None
        if action == "edit":
            if (output := revise(self.draft or draft_of(self.ticket))) is None:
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
        except AlreadyResolved as lost:
            click.echo(f"Too late: {explain_loss(lost)}.")
            if output is not None:
                click.echo(f"Your edit was:\n{quoted(output)}")
            return "skip"
        except (ValueError, OSError) as error:
            click.echo(f"Not saved: {printable(str(error))}")
            return None
        if self.ticket.kind == "audit":
            click.echo(f"The gate's own scores:\n{self.ticket.attempt.result}")
        click.echo(confirmation(self.store, resolved))
        return "reviewed"

    def _ask_scores(self) -> None:
        definition = queries_of(self.store).definition(self.ticket.id)
        anchors = {entry["name"]: entry.get("anchors", {}) for entry in definition["criteria"]}
        for name, (low, high) in scales_of(definition).items():
            for level, text in anchors.get(name, {}).items():
                click.echo(f"  {level}: {printable(text)}")
            mark = click.prompt(
                f"{printable(name)} ({low} to {high}, or Enter for none)",
                default="",
                show_default=False,
                value_proc=_within(low, high),
            )
            self.scores.pop(name, None)
            if mark is not None:
                self.scores[name] = mark


def _choice(typed: str) -> str:
    for choice in _CHOICES:
        if typed.strip().lower() in (choice, choice[0]):
            return choice
    raise click.UsageError("type one of the letters in brackets")


def _within(low: int, high: int) -> Any:
    return lambda typed: click.FloatRange(low, high)(typed) if typed.strip() else None
