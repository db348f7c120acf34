"""What the judge needs from a framework."""

from asyncio import AbstractEventLoop
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from ._question import Question

SAMPLING = (
    *("temperature", "top_p", "top_k", "seed"),
    *("thinking", "thinking_budget", "thinking_config", "thinking_level"),
    *("reasoning", "reasoning_effort", "anthropic_effort"),
)
"""The settings that can move a verdict. Listed, so that no key or URL reaches a fingerprint."""

IN_JUDGE_REQUEST = ContextVar("rubricgate.in_judge_request", default=False)


class Reply(NamedTuple):
    """What a model replied to one request, whether or not that is a verdict."""

    content: str | Mapping[str, Any]
    model: str
    input_tokens: int
    output_tokens: int


class Backend(Protocol):
    """One model, behind one framework."""

    uses_callers_loop: bool

    async def ask(self, question: Question, timeout: float, caller: AbstractEventLoop) -> Reply:
        """Make one request. `caller` is the event loop that the judge was called on."""

    def retry_after(self, error: BaseException) -> float | None:
        """The least seconds to wait before asking again; `None` if that would be of no use."""


def http_status(error: BaseException | None) -> int | None:
    """The status of the response behind an error, in whichever way its SDK keeps it."""
    for _ in range(4):  # Frameworks wrap the SDK's error.
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[-1]
        if error is None:
            break
        statuses = [getattr(error, "status_code", None), getattr(error, "code", None)]
        with suppress(AttributeError, KeyError, TypeError):
            statuses.append(error.response["ResponseMetadata"]["HTTPStatusCode"])  # type: ignore[attr-defined]
        if status := next((s for s in statuses if isinstance(s, int) and 400 <= s < 600), None):
            return int(status)
        error = error.__cause__
    return None


def is_transient_status(status: int | None) -> bool:
    """Whether a later request may well get another status."""
    return status is not None and (status in (408, 429) or status >= 500)


def disable_boto_retries(client: object) -> bool:
    """Stop a boto3 client from retrying the judge's requests, and say whether it is one.

    Its retries are fixed when it is built, so it gets a handler that other requests ignore.
    """
    if not type(client).__module__.startswith("botocore."):
        return False
    events = client.meta.events  # type: ignore[attr-defined]
    events.register_first("needs-retry.bedrock-runtime", _needs_retry, unique_id="rubricgate")
    return True


def _needs_retry(**_: object) -> bool | None:
    return False if IN_JUDGE_REQUEST.get() else None
