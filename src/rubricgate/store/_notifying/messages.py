"""What is said about an event. A model's or a reviewer's text is included only on request."""

import base64
import binascii
import hmac
import json
import time
from typing import Any, NamedTuple
from urllib.parse import quote

from ..._base import to_plain
from ..._gating import Ticket
from .._review.events import TicketEvent
from .._ticket_data import as_text

_SLACK_SECTION = 2900  # Slack refuses a section of more than 3,000 characters.
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_RULINGS = {"approve": "approved", "edit": "edited", "reject": "rejected"}


class Wording(NamedTuple):
    """`link` is the address of the review app, if messages are to link to it."""

    link: str | None = None
    with_output: bool = False

    def link_to(self, ticket: Ticket) -> str | None:
        if self.link is None:
            return None
        return quote(f"{self.link.rstrip('/')}/tickets/{ticket.id}", safe="%/:[]@")


class Webhook:
    """JSON, signed as the Standard Webhooks specification says."""

    def __init__(self, secret: str, wording: Wording) -> None:
        self._key, self._wording = _signing_key(secret), wording

    def body(self, event: TicketEvent) -> dict[str, Any]:
        ticket, is_resolved = event.ticket, event.kind == "resolved"
        names = ("id", "gate", "kind", "stage", "tool", "key", "reason", "tags", "created_at")
        data: dict[str, Any] = {name: getattr(ticket, name) for name in names} | {
            "score": ticket.attempt.result.score,
            "failed": _failed_criteria(ticket),
            "url": self._wording.link_to(ticket),
        }
        if self._wording.with_output:
            data["output"] = ticket.output
        if is_resolved and (review := ticket.review) is not None:
            data["review"] = {"action": review.action, "reviewer": review.reviewer}
            if self._wording.with_output:
                data["review"]["note"] = review.note
                data["final_output"] = ticket.final_output
        at = ticket.resolved_at if is_resolved else ticket.created_at
        return {"type": f"ticket.{event.kind}", "timestamp": to_plain(at), "data": to_plain(data)}

    def headers(self, event: TicketEvent, body: bytes) -> dict[str, str]:
        """Made anew for each try, since a receiver refuses an old timestamp."""
        id, timestamp = f"{event.ticket.id}_{event.kind}", str(int(time.time()))
        digest = hmac.digest(self._key, f"{id}.{timestamp}.".encode() + body, "sha256")
        return {
            "webhook-id": id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }


def _signing_key(secret: str) -> bytes:
    encoded = secret.strip().removeprefix("whsec_")
    if encoded == secret.strip():
        key = encoded.encode()
    else:
        try:
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except binascii.Error:
            raise ValueError("a secret that starts with whsec_ must go on in base64") from None
    if not key:
        raise ValueError("the secret is empty; make one with `openssl rand -base64 32`")
    return key


class Slack:
    """A message for an incoming webhook, in which no stored text can mention, link or format."""

    def __init__(self, wording: Wording) -> None:
        self._wording = wording

    def body(self, event: TicketEvent) -> dict[str, Any]:
        ticket, headline = event.ticket, _headline(event)
        texts = [headline]
        output = ticket.output if event.kind == "opened" else ticket.final_output
        if self._wording.with_output and output is not None and as_text(output).strip():
            texts.append(as_text(output))
        parts = [{"type": "plain_text", "text": _for_slack(t), "emoji": False} for t in texts]
        if link := self._wording.link_to(ticket):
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


def encode(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()
