"""The log events. They go to structlog if it is configured, and else to the standard logger."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

from .._base import to_plain
from .._scoring import RubricResult, criterion_results, safe_reason, stamp_of
from .attempt import Attempt
from .decision import Decision

EVENT = "rubricgate.decision"

_standard = logging.getLogger("rubricgate")


def log_decision(decision: Decision, with_text: bool) -> None:
    """Log a decision's latest attempt. A broken logger never fails the call."""
    try:
        if (info := _info_sink()) is not None:
            info(EVENT, **_decision_fields(decision, with_text))
    except Exception as error:
        warn("rubricgate.log_failed", error=type(error).__name__)


def warn(event: str, **fields: Any) -> None:
    """Report a fault that the call survives. Name exceptions by type: messages may quote text."""
    with suppress(Exception):
        if (logger := _structured()) is not None:
            logger.warning(event, **fields)
        else:
            _log_standard(logging.WARNING, event, **fields)


def _info_sink() -> Callable[..., Any] | None:
    """Where an event goes; `None` if it would be dropped, so that it need not be built."""
    if (logger := _structured()) is None:
        is_enabled = _standard.isEnabledFor(logging.INFO)
        return partial(_log_standard, logging.INFO) if is_enabled else None
    try:
        is_enabled = type(logger).is_enabled_for(logger, logging.INFO)
    except AttributeError:  # It has no levels, or wraps a logger that has none.
        is_enabled = True
    return logger.info if is_enabled else None


def _structured() -> Any:
    """Our structlog logger, or `None` while structlog is unconfigured and would print to stdout."""
    # An application that never imported structlog has not configured it either.
    structlog = sys.modules.get("structlog")
    return _logger_from(structlog).bind() if structlog and structlog.is_configured() else None


@cache
def _logger_from(structlog: ModuleType) -> Any:
    return structlog.get_logger("rubricgate")


def _log_standard(level: int, event: str, /, **fields: Any) -> None:
    _standard.log(level, "%s %s", event, json.dumps(fields, default=str), extra=fields)


def _decision_fields(decision: Decision, with_text: bool) -> dict[str, Any]:
    attempt = decision.attempts[-1]
    result = attempt.result
    rubric, version, fingerprint = stamp_of(result)
    fields = {
        "id": decision.id,
        "gate": decision.gate,
        "attempt": attempt.number,
        "action": decision.action,
        "score": result.score,
        "complete": result.complete,
        "rubric": rubric,
        "rubric_version": version,
        "fingerprint": fingerprint,
        "seconds": int(attempt.seconds * 1e6) / 1e6,
        "criteria": _criteria_fields(result, with_text),
    }
    if result.vetoed:
        fields["vetoed"] = True
    if not result.complete:
        fields["ceiling"] = result.ceiling
    if attempt.from_fallback:
        fields["from_fallback"] = True
    _add_unusual_fields(fields, decision, attempt)
    if decision.fallback_result is not None:
        fields["fallback_criteria"] = _criteria_fields(decision.fallback_result, with_text)
    if with_text:
        fields["output"] = to_plain(result.response)
        fields["context"] = decision.context
    return fields


def _add_unusual_fields(fields: dict[str, Any], decision: Decision, attempt: Attempt) -> None:
    """Each of these is left out at its usual value, to keep the commonest event small."""
    if decision.attempt is not attempt:
        fields["chosen_attempt"] = decision.attempt.number
    if decision.ticket is not None:
        fields["ticket"] = decision.ticket.id
    if decision.tags:
        fields["tags"] = dict(decision.tags)
    if decision.stage != "output":
        fields["stage"] = decision.stage
    if decision.tool is not None:
        fields["tool"] = decision.tool
    if decision.key is not None:
        fields["key"] = decision.key
    if decision.shadow:
        fields["shadow"] = True
    if decision.interrupted:
        fields["interrupted"] = True


def _criteria_fields(result: RubricResult, with_text: bool) -> dict[str, Any]:
    criteria = {}
    for part in criterion_results(result):
        fields: dict[str, Any] = {"status": part.status, "value": part.value, "weight": part.weight}
        if part.reason and (reason := part.reason if with_text else safe_reason(part)):
            fields["reason"] = reason
        if part.level is not None:
            fields["level"] = part.level
        if part.spread is not None:
            fields["spread"] = part.spread
        criteria[part.name] = fields
    return criteria
