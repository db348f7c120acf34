"""The consumer behind `rubricgate notify`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .._encoding import key_of
from .._review.events import TicketEvent
from .._store import Store, parts_of
from .delivery import Receiver, Refused, host_of
from .messages import Slack, Webhook, Wording

_TRIES_IN_ONE_PASS = 5
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


class Notified(NamedTuple):
    sent: int
    refused: int


@dataclass(frozen=True, kw_only=True)
class Notifier:
    """The options of `rubricgate notify`, which explains each."""

    url: str
    secret: str | None
    slack: bool
    link: str | None
    with_output: bool
    gate: str | None
    kind: str | None
    event: str | None
    name: str | None
    from_now: bool
    skip_refused: bool
    once: bool

    def run(self, store: Store, report: Callable[[str], None]) -> Notified:
        """Deliver events in order. One that is not delivered comes first in the next run."""
        tries = _TRIES_IN_ONE_PASS if self.once else None
        receiver = Receiver(self.url, self._form(), tries, report)
        name = self.name or f"notify-{key_of(self.url, self.gate, self.kind, self.event):016x}"
        follower = parts_of(store).follower(name, 0 if self.once else None)
        if self.from_now:
            follower.skip_backlog()
        sent = refused = 0
        for event in filter(self._is_wanted, follower.events()):
            try:
                receiver.deliver(event)
                sent += 1
            except Refused as error:
                if not self.skip_refused:
                    raise Refused(f"{error}; mend the receiver, or pass --skip-refused") from None
                report(f"{error}; skipped")
                refused += 1
        return Notified(sent, refused)

    def _form(self) -> Webhook | Slack:
        if self.link is not None:
            host_of(self.link, "--link")
            if "?" in self.link or "#" in self.link:
                raise ValueError("--link must end before any ? or #, lest it pass on a token")
        wording = Wording(self.link, self.with_output)
        if host_of(self.url, "the URL") in _SLACK_HOSTS or self.slack:
            return Slack(wording)
        if self.secret is None:
            raise ValueError(
                "webhooks are signed; set RUBRICGATE_WEBHOOK_SECRET to a secret that the receiver "
                "knows too, or pass --slack for a Slack message"
            )
        return Webhook(self.secret, wording)

    def _is_wanted(self, event: TicketEvent) -> bool:
        return (
            self.gate in (None, event.ticket.gate)
            and self.kind in (None, event.ticket.kind)
            and self.event in (None, event.kind)
        )
