"""Posts ticket events to a webhook or to Slack. Stored text is included only on request."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import standardwebhooks
import tenacity
import urllib3

from .._base.values import to_plain
from .._gating.decision import Ticket
from ._export import as_text, checked_output, is_blind
from ._schema import key_of
from ._store import Store, backend_of
from ._tickets import TicketEvent

_MAKE_SECRET = "echo whsec_$(openssl rand -base64 32)"
_MIN_BASE64_LENGTH = 24  # Characters, as in `openssl rand -base64 16`.
_SLACK_SECTION = 2900  # Slack refuses a section of more than 3,000 characters.
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_RULINGS = {"approve": "approved", "edit": "edited", "reject": "rejected"}


class MessageOptions(NamedTuple):
    """`link` is the address of the review app, if messages are to link to it."""

    link: str | None = None
    with_output: bool = False

    def link_to(self, ticket: Ticket) -> str | None:
        if self.link is None:
            return None
        return quote(f"{self.link.rstrip('/')}/tickets/{ticket.id}", safe="%/:[]@")


class Webhook:
    """JSON, signed as the Standard Webhooks specification says."""

    def __init__(self, secret: str, options: MessageOptions) -> None:
        self._signer, self._options = standardwebhooks.Webhook(_signing_key(secret)), options

    def body(self, event: TicketEvent) -> dict[str, Any]:
        ticket, is_resolved = event.ticket, event.kind == "resolved"
        names = ("id", "gate", "kind", "stage", "tool", "key", "reason", "tags", "created_at")
        data: dict[str, Any] = {name: getattr(ticket, name) for name in names} | {
            "expires_at": ticket.expires_at,
            "reopened": ticket.reopened is not None,
            "score": ticket.attempt.result.score,
            "failed": _failed_criteria(ticket),
            "url": self._options.link_to(ticket),
        }
        if is_blind(ticket):
            data |= dict.fromkeys(["reason", "score", "failed"])
        if self._options.with_output:
            data["output"] = ticket.output
        if is_resolved and (review := ticket.review) is not None:
            data["review"] = {"action": review.action, "reviewer": review.reviewer}
            if self._options.with_output:
                data["review"] |= {"note": review.note, "message": review.message}
                data["final_output"] = checked_output(ticket)
        at = ticket.created_at if event.kind == "opened" else ticket.resolved_at
        return {"type": f"ticket.{event.kind}", "timestamp": to_plain(at), "data": to_plain(data)}

    def headers(self, event: TicketEvent, body: bytes) -> dict[str, str]:
        """Signed again for each try, since a receiver refuses an old timestamp."""
        id, at = f"{event.ticket.id}_{event.kind}", datetime.now(UTC)
        if event.ticket.reopened is not None:  # It has had an event of this kind before.
            id += f"_{event.position}"
        return {
            "webhook-id": id,
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": self._signer.sign(id, at, body.decode()),
        }


def _signing_key(secret: str) -> bytes:
    """Decode a secret that is clearly base64. A passphrase or hex string is its own key.

    The library would decode those too, skipping the characters that base64 does not have.
    """
    secret = secret.strip()
    if not (encoded := secret.removeprefix("whsec_")):
        raise ValueError(f"the secret is empty; make one with `{_MAKE_SECRET}`")
    if encoded != secret:
        with suppress(ValueError):
            if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
                return key
        raise ValueError(f"what follows whsec_ must be base64; make a secret with `{_MAKE_SECRET}`")
    if len(secret) >= _MIN_BASE64_LENGTH and not secret.isalnum():
        with suppress(ValueError):
            return base64.b64decode(secret, validate=True)
    return secret.encode()


class Slack:
    """A message for an incoming webhook, in which no stored text can mention, link or format."""

    def __init__(self, options: MessageOptions) -> None:
        self._options = options

    def body(self, event: TicketEvent) -> dict[str, Any]:
        ticket, headline = event.ticket, _headline(event)
        texts = [headline]
        output = ticket.output if event.kind == "opened" else checked_output(ticket)
        if self._options.with_output and output is not None and as_text(output).strip():
            texts.append(as_text(output))
        parts = [{"type": "plain_text", "text": _for_slack(t), "emoji": False} for t in texts]
        if link := self._options.link_to(ticket):
            parts.append({"type": "mrkdwn", "text": f"<{link}|Open the ticket>"})
        return {
            "text": _for_slack(headline),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "blocks": [{"type": "section", "text": part} for part in parts],
        }

    def headers(self, event: TicketEvent, body: bytes) -> dict[str, str]:
        return {}


def _headline(event: TicketEvent) -> str:
    ticket, review = event.ticket, event.ticket.review
    subject = f"{ticket.kind.capitalize()} {ticket.id} of gate {ticket.gate}"
    if ticket.tool is not None:
        subject += f", for the tool {ticket.tool},"
    if event.kind == "resolved" and review is not None:
        by = f" by {review.reviewer}" if review.reviewer else ""
        return f"{subject} was {_RULINGS[review.action]}{by}."
    if event.kind == "expired":
        return f"{subject} has expired."
    if event.kind == "withdrawn":
        return f"{subject} was withdrawn."
    if is_blind(ticket):
        return f"{subject} needs a review."
    if ticket.reopened is not None:
        return f"{subject} needs another review, since the last one could not be used."
    failed = ", ".join(_failed_criteria(ticket))
    score = f"Score {ticket.attempt.result.score:.2f}" + (f"; failed: {failed}" if failed else "")
    return f"{subject} needs a review. {score}."


def _failed_criteria(ticket: Ticket) -> list[str]:
    criteria = ticket.attempt.result.criteria
    return [name for name, part in criteria.items() if part.status == "failed"]


def _for_slack(text: str) -> str:
    escaped = text.encode(errors="replace").decode().translate(_SLACK_ESCAPES)
    if len(escaped) <= _SLACK_SECTION:
        return escaped
    cut = escaped[:_SLACK_SECTION]
    return (cut[: cut.rindex("&")] if "&" in cut[-4:] else cut) + "…"


_TIMEOUT = 15.0
_FIRST_WAIT = 0.5
_MAX_WAIT = 60.0
_MAX_RETRY_AFTER = 3600.0
_RETRYABLE = (408, 425, 429)
_BAD_MESSAGE = (400, 409, 413, 422)


class NotDelivered(OSError):
    """The message names only the host, since the rest of a webhook's URL is often a secret."""


class Refused(NotDelivered):
    """The receiver works, and will not take this message."""


class _ReceiverDown(NotDelivered):
    retry_after = 0.0


def _connections_to(url: str) -> urllib3.PoolManager:
    """Through the proxy that the environment names, which urllib3 does not look for."""
    parts = urlsplit(url)
    if not (proxy := getproxies().get(parts.scheme)) or proxy_bypass(parts.netloc):
        return urllib3.PoolManager()
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
    return urllib3.ProxyManager(address.url, proxy_headers=login)


def host_of(url: str, what: str) -> str:
    """The host of an http or https URL. Raises `ValueError` for anything else."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and is_plain and not parts.username:
            return parts.hostname
    raise ValueError(f"{what} must look like https://host/path, with no spaces and no user name")


class Receiver:
    """Where messages go.

    Args:
        url: The address to post to.
        formatter: Builds each message.
        tries: How often to try one message; `None` for no limit.
        on_retry: Called with the cause of each failure, and the wait before the next try.
    """

    def __init__(
        self,
        url: str,
        formatter: Webhook | Slack,
        tries: int | None,
        on_retry: Callable[[str], None],
    ) -> None:
        self._url, self._host, self._formatter = url, host_of(url, "the URL"), formatter
        self._connections = _connections_to(url)
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_ReceiverDown),
            stop=tenacity.stop_never if tries is None else tenacity.stop_after_attempt(tries),
            wait=_wait,
            before_sleep=lambda state: on_retry(
                f"{_failure(state)}; trying again in {state.upcoming_sleep:.1f} s"
            ),
            reraise=True,
        )

    def deliver(self, event: TicketEvent) -> None:
        """Returns once the receiver has taken the event, or raises `NotDelivered`."""
        body = json.dumps(self._formatter.body(event), separators=(",", ":")).encode()
        self._retrying(self._post, event, body)

    def _post(self, event: TicketEvent, body: bytes) -> None:
        headers = {"Content-Type": "application/json", "User-Agent": "rubricgate"}
        headers |= self._formatter.headers(event, body)
        try:
            # With no retries of its own it follows no redirect, which could pass for a delivery.
            reply = self._connections.request(
                "POST",
                self._url,
                body=body,
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                preload_content=False,
            )
        except urllib3.exceptions.HTTPError as error:  # Its message may have the whole URL.
            cause = error.__context__
            why = cause if isinstance(cause, OSError) else type(error).__name__
            raise _ReceiverDown(f"{self._host} cannot be reached: {why}") from None
        reply.close()
        reply.release_conn()
        if not 200 <= reply.status < 300:
            raise self._error_for(reply, event)

    def _error_for(self, reply: urllib3.BaseHTTPResponse, event: TicketEvent) -> NotDelivered:
        message = f"{self._host} answered {reply.status} to ticket {event.ticket.id}"
        if reply.status in _BAD_MESSAGE:
            return Refused(message)
        if reply.status < 500 and reply.status not in _RETRYABLE:
            remedy = "give the URL that it redirects to" if reply.status < 400 else None
            return NotDelivered(f"{message}; {remedy or 'check the URL and the secret'}")
        down = _ReceiverDown(message)
        with suppress(urllib3.exceptions.InvalidHeader):
            down.retry_after = min(urllib3.Retry().get_retry_after(reply) or 0, _MAX_RETRY_AFTER)
        return down


def _failure(state: tenacity.RetryCallState) -> _ReceiverDown:
    assert state.outcome is not None
    error = state.outcome.exception()
    assert isinstance(error, _ReceiverDown)
    return error


def _wait(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential(multiplier=_FIRST_WAIT, max=_MAX_WAIT)
    return max(backoff(state), _failure(state).retry_after)


_TRIES_IN_ONE_PASS = 5
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


class Notified(NamedTuple):
    sent: int
    refused: int


@dataclass(frozen=True, kw_only=True)
class Notifier:
    """The options of `rubricgate notify`, whose help explains them."""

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
        receiver = Receiver(self.url, self._formatter(), tries, report)
        name = self.name or f"notify-{key_of(self.url, self.gate, self.kind, self.event):016x}"
        follower = backend_of(store).follower(name, 0 if self.once else None)
        if self.from_now:
            follower.skip_backlog()
        sent = refused = 0
        for event in filter(self._is_wanted, follower.events()):
            try:
                receiver.deliver(event)
                sent += 1
            except Refused as error:
                if not self.skip_refused:
                    raise Refused(f"{error}; fix the receiver, or pass --skip-refused") from None
                report(f"{error}; skipped")
                refused += 1
        return Notified(sent, refused)

    def _formatter(self) -> Webhook | Slack:
        if self.link is not None:
            host_of(self.link, "--link")
            if "?" in self.link or "#" in self.link:
                raise ValueError("--link must end before any ? or #, so that it passes on no token")
        options = MessageOptions(self.link, self.with_output)
        if host_of(self.url, "the URL") in _SLACK_HOSTS or self.slack:
            return Slack(options)
        if self.secret is None:
            raise ValueError(
                "webhooks are signed; set RUBRICGATE_WEBHOOK_SECRET to a secret that the receiver "
                "knows too, or pass --slack for a Slack message"
            )
        return Webhook(self.secret, options)

    def _is_wanted(self, event: TicketEvent) -> bool:
        return (
            self.gate in (None, event.ticket.gate)
            and self.kind in (None, event.ticket.kind)
            and self.event in (None, event.kind)
        )
