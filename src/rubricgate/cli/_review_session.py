"""An interactive pass through the open tickets."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import click

from .._gating.review import AlreadyResolved, Review, Ticket
from .._scoring.values import printable
from ..store import Store
from ..store._reviews import scales_of
from ..store._ticket_data import as_text
from ._ticket_view import details, quoted, ruling

_MENU = "[a]pprove, [e]dit, [r]eject, [m]ark scores, add a [n]ote, [s]kip, [q]uit"
_CHOICES = ("approve", "edit", "reject", "mark", "note", "skip", "quit")


def work_through(store: Store, reviewer: str | None, filters: dict[str, Any]) -> None:
    reviewed = 0
    for ticket in _open_tickets(store, filters):
        click.echo(f"\n{details(ticket, blind=ticket.kind == 'audit')}\n")
        outcome = _Case(store, ticket, reviewer).ask()
        reviewed += outcome == "reviewed"
        if outcome == "quit":
            break
    is_empty = not store.tickets(limit=1, **filters)
    click.echo(f"Reviewed {reviewed}. " + ("No open tickets." if is_empty else "More are open."))


def _open_tickets(store: Store, filters: dict[str, Any]) -> Iterator[Ticket]:
    """One at a time, since others may be working on the same queue."""
    after = None
    while found := store.tickets(after=after, limit=1, **filters):
        yield found[0]
        after = found[0].id


def draft_of(ticket: Ticket) -> str:
    text = "" if ticket.output is None else as_text(ticket.output)
    return text.encode(errors="backslashreplace").decode()


def revise(draft: str) -> str | None:
    """The text after the person's editor has had it; `None` if they saved nothing."""
    if not sys.stdin.isatty():
        return click.prompt("New output", default="", show_default=False) or None
    edited = click.edit(draft)
    return None if edited is None or not edited.strip() else edited.removesuffix("\n")


def explain_loss(lost: AlreadyResolved) -> str:
    assert lost.ticket.review is not None
    return f"ticket {lost.ticket.id} was already {ruling(lost.ticket.review)}, and that stands"


@dataclass
class _Case:
    store: Store
    ticket: Ticket
    reviewer: str | None
    note: str | None = None
    draft: str | None = None
    scores: dict[str, float] = field(default_factory=dict)

    def ask(self) -> str:
        """Returns `reviewed`, `skip` or `quit`."""
        while (choice := click.prompt(_MENU, value_proc=_choice)) not in ("skip", "quit"):
            if choice == "mark":
                self._ask_scores()
            elif choice == "note":
                self.note = click.prompt("Note", default="", show_default=False) or None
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
        review = Review(action, output, reviewer=self.reviewer, note=self.note, scores=self.scores)
        try:
            self.store.resolve(self.ticket.id, review)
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
        click.echo(f"Ticket {self.ticket.id} {ruling(review)}.")
        return "reviewed"

    def _ask_scores(self) -> None:
        definition = self.store._queue.definition(self.ticket.id)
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
