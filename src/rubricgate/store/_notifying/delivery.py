"""Posts messages, and tries again for as long as the receiver may recover."""

from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import tenacity

from .._review.events import TicketEvent
from .messages import Slack, Webhook, encode

_TIMEOUT = 15.0
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 60.0
_LONGEST_RETRY_AFTER = 3600.0
_WORTH_RETRYING = (408, 425, 429)
_ABOUT_THE_MESSAGE = (400, 409, 413, 422)


class NotDelivered(OSError):
    """The message names only the host, since the rest of a webhook's URL is often a secret."""


class Refused(NotDelivered):
    """The receiver works, and will not take this message."""


class _ReceiverDown(NotDelivered):
    retry_after = 0.0


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, which could pass for a delivery."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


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
        form: Makes each message.
        tries: How often to try one message; `None` is without end.
        on_retry: Is told why a try failed, and when the next is.
    """

    def __init__(
        self, url: str, form: Webhook | Slack, tries: int | None, on_retry: Callable[[str], None]
    ) -> None:
        self._url, self._host, self._form = url, host_of(url, "the URL"), form
        self._opener = build_opener(_NoRedirects)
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
        self._retrying(self._post, event, encode(self._form.body(event)))

    def _post(self, event: TicketEvent, body: bytes) -> None:
        headers = {"Content-Type": "application/json", "User-Agent": "rubricgate"}
        request = Request(self._url, body, headers | self._form.headers(event, body))
        try:
            self._opener.open(request, timeout=_TIMEOUT).close()
        except HTTPError as reply:
            with reply:
                raise self._explained(reply, event) from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            why = cause if isinstance(cause, OSError) else type(error).__name__
            raise _ReceiverDown(f"{self._host} cannot be reached: {why}") from None

    def _explained(self, reply: HTTPError, event: TicketEvent) -> NotDelivered:
        said = f"{self._host} answered {reply.code} to ticket {event.ticket.id}"
        if reply.code in _ABOUT_THE_MESSAGE:
            return Refused(said)
        if reply.code < 500 and reply.code not in _WORTH_RETRYING:
            remedy = "give the URL that it redirects to" if reply.code < 400 else None
            return NotDelivered(f"{said}; {remedy or 'check the URL and the secret'}")
        down = _ReceiverDown(said)
        if (seconds := reply.headers.get("Retry-After", "").strip()).isdecimal():
            down.retry_after = min(float(seconds), _LONGEST_RETRY_AFTER)
        return down


def _failure(state: tenacity.RetryCallState) -> _ReceiverDown:
    assert state.outcome is not None
    error = state.outcome.exception()
    assert isinstance(error, _ReceiverDown)
    return error


def _wait(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential(multiplier=_FIRST_WAIT, max=_LONGEST_WAIT)
    return max(backoff(state), _failure(state).retry_after)
