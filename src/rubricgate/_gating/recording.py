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

        `wait` is how many seconds the caller will wait, and an edit must fit `schema`.
        """

    def watch(self, id: str) -> Future[Ticket]:
        """Done when the ticket has a review. Cancel it to stop watching."""

    def ticket(self, id: str) -> Future[Ticket]: ...

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        """This gate's escalation under a caller's key."""

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        """Fails with `AlreadyResolved` if another review came first."""

    def claim(self, id: str) -> Future[bool]:
        """True for one caller only."""


class DecisionStore(Protocol):
    """A `rubricgate.store.Store`, which this layer cannot name."""

    def _recorder_for(self, settings: Any) -> Recorder: ...
