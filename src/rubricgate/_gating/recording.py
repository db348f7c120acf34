"""What a gate needs of a store."""

from concurrent.futures import Future
from typing import Any, Protocol

from .attempt import Stage
from .decision import Decision
from .review import Review, Ticket


class Recorder(Protocol):
    """One gate's way into a store. No method blocks, so waiting for one takes no thread."""

    def record(self, decision: Decision) -> Future[None] | None:
        """Keep a final decision, and an audit ticket if it is `audited`.

        After `open_ticket`, it adds only what the caller got in the end. It returns a future
        only if the caller must wait.
        """

    def open_ticket(
        self, decision: Decision, *, wait: float, schema: dict[str, Any] | None
    ) -> Future[tuple[Ticket, bool]]:
        """Commit an escalated decision. Gives the stored ticket, and whether it is new.

        `wait` is how many seconds the caller will wait, and an edit must fit `schema`. The
        time of expiry is `decision.ticket.expires_at`.
        """

    def watch(self, id: str) -> Future[Ticket]:
        """Done when the ticket is no longer open. Cancel it to stop watching."""

    def ticket(self, id: str) -> Future[Ticket]: ...

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        """This gate's escalation under a caller's key."""

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        """Fails with `AlreadyResolved` if the ticket is not open."""

    def claim(self, id: str) -> Future[bool]:
        """True for one caller only, and for none once the ticket is withdrawn or past expiry."""

    def withdraw(self, id: str) -> Future[Ticket]:
        """Close a ticket that is open, or whose approval is unused. Others stay as they are."""

    def reopen(self, id: str, cursor: int | None, reason: str) -> Future[Ticket]:
        """Take back the review at `cursor`, which could not be used. A later review stands."""

    def collected(self, id: str) -> None:
        """Note that the review reached a caller. It never fails, and nobody waits for it."""


class DecisionStore(Protocol):
    """A `rubricgate.store.Store`, which this layer cannot name."""

    def _recorder_for(self, settings: Any) -> Recorder: ...
