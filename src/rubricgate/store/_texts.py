"""The part of a call that may quote it: context, outputs and rationales."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base import to_plain
from .._gating import TOOL_TURN, Attempt, Decision, GateSettings, Held, read_reply, warn
from .._scoring import FinishReason, Sources, criterion_results, safe_reason
from ._encoding import dump, load

Scrub: TypeAlias = Callable[[str], str]

_STANDARD = (Sources, FinishReason)


class Text:
    """A call's text as JSON, copied when the call ends and scrubbed before it is written."""

    def __init__(self, decision: Decision, settings: GateSettings, scrub: Scrub | None) -> None:
        self.content = _content(decision, settings)
        self.reasons = private_reasons(decision.attempts)
        self.size = len(self.content or "") + len(self.reasons or "")
        self._id, self._scrub = decision.id, scrub

    def apply_scrub(self) -> None:
        """Run the user's function, once, on a writer's thread, since it may be slow."""
        if (scrub := self._scrub) is None:
            return
        if self.content is not None:
            content = load(self.content)
            content["context"] = scrubbed(content["context"], scrub, self._id) or {}
            self.content = dump(content)
        self.reasons = scrubbed_reasons(self.reasons, scrub, self._id)
        self._scrub = None


def scrubbed_reasons(reasons: str | None, scrub: Scrub | None, id: str) -> str | None:
    """Rationales are scrubbed too, because they quote the context."""
    if reasons is None or scrub is None:
        return reasons
    clean = scrubbed(load(reasons), scrub, id)
    return None if clean is None else dump(clean)


def scrubbed(plain: Any, scrub: Scrub, id: str) -> Any:
    """`plain` with each string value passed through `scrub`; `None` if that fails."""
    try:
        return _scrub_values(plain, scrub)
    except BaseException as error:  # Even SystemExit must not end the writer's thread.
        warn("rubricgate.scrub_failed", id=id, error=type(error).__name__)
        return None


def _scrub_values(plain: Any, scrub: Scrub) -> Any:
    if isinstance(plain, dict):
        return {key: _scrub_values(value, scrub) for key, value in plain.items()}
    if isinstance(plain, list):
        return [_scrub_values(item, scrub) for item in plain]
    if not isinstance(plain, str):
        return plain
    if not isinstance(clean := scrub(plain), str):
        raise TypeError("scrub must return text")
    return clean


def private_reasons(attempts: Sequence[Attempt]) -> str | None:
    """The reasons that may quote the output, such as rationales and exceptions' messages."""
    found: dict[int, dict[str, str]] = {}
    for attempt in attempts:
        for part in criterion_results(attempt.result):
            if part.reason != safe_reason(part):
                found.setdefault(attempt.number, {})[part.name] = part.reason
    return dump([found.get(attempt.number, {}) for attempt in attempts]) if found else None


def _content(decision: Decision, settings: GateSettings) -> str | None:
    try:
        content = {
            "context": decision.context,
            "outputs": [to_plain(attempt.result.response) for attempt in decision.attempts],
        }
        if decision.action == "fallback" and not decision.shadow:
            content["fallback"] = plain_substitute(decision, settings)
        if decision.fallback_result is not None:
            content["fallback_scored"] = to_plain(decision.fallback_result.response)
        if standard := [key for key, value in decision.context.items() if type(value) in _STANDARD]:
            content["standard_keys"] = standard
        return dump(content)
    except Exception as error:  # An output that contains itself, say. Its scores still count.
        warn("rubricgate.text_not_kept", id=decision.id, error=type(error).__name__)
        return None


def is_fallback_attempt_delivered(decision: Decision) -> bool:
    """As opposed to a fixed value that ended the chain after that attempt had failed."""
    attempt = decision.attempt
    is_fallback = attempt.from_fallback and decision.action == "fallback"
    return is_fallback and decision.delivered and decision.output is attempt.output


def plain_substitute(decision: Decision, settings: GateSettings) -> Any:
    """The fallback or `meanwhile` value that was delivered, as plain data."""
    output = decision.output
    if is_fallback_attempt_delivered(decision):
        return to_plain(decision.result.response)
    if decision.stage != "output":
        return to_plain(output)
    try:
        answer = read_reply(output, settings.extract if isinstance(output, Held) else None).answer
    except Exception:  # A substitute need not have the shape of a reply.
        answer = output
    return to_plain(output if answer is TOOL_TURN else answer)
