"""The log events. They go to structlog if it is configured, and else to the standard logger."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

from .._scoring.result import CriterionResult
from .._scoring.values import to_plain
from .decision import Attempt, Decision

EVENT = "rubricgate.decision"

_standard = logging.getLogger("rubricgate")


def log_decision(decision: Decision, with_text: bool) -> None:
    """Log a decision's latest attempt. A broken logger never fails the call."""
    try:
        if (info := info_sink()) is not None:
            info(EVENT, **_decision_fields(decision, with_text))
    except Exception as error:
        log_failed(error)


def log_failed(error: Exception) -> None:
    warn("rubricgate.log_failed", error=type(error).__name__)


def warn(event: str, **fields: Any) -> None:
    """Report a fault that the call survives. Name exceptions by type: messages may quote text."""
    with suppress(Exception):
        if (logger := _structured()) is not None:
            logger.warning(event, **fields)
        else:
            _log_standard(logging.WARNING, event, **fields)


def info_sink() -> Callable[..., Any] | None:
    """Where an event goes; `None` if it would be dropped, so that it need not be built."""
    if (logger := _structured()) is None:
        is_enabled = _standard.isEnabledFor(logging.INFO)
        return partial(_log_standard, logging.INFO) if is_enabled else None
    is_filtered = hasattr(type(logger), "is_enabled_for") and not logger.is_enabled_for(
        logging.INFO
    )
    return None if is_filtered else logger.info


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


def attempt_fields(
    id: str, gate: str | None, action: str, attempt: Attempt, with_text: bool
) -> dict[str, Any]:
    result = attempt.result
    rubric, version, fingerprint = result._stamp
    return {
        "id": id,
        "gate": gate,
        "attempt": attempt.number,
        "action": action,
        "score": result.score,
        "complete": result.complete,
        "rubric": rubric,
        "rubric_version": version,
        "fingerprint": fingerprint,
        "seconds": int(attempt.seconds * 1e6) / 1e6,
        "criteria": {part.name: _criterion_fields(part, with_text) for part in result._results},
    }


def _decision_fields(decision: Decision, with_text: bool) -> dict[str, Any]:
    attempt = decision.attempts[-1]
    result = attempt.result
    fields = attempt_fields(decision.id, decision.gate, decision.action, attempt, with_text)
    if decision.attempt is not attempt:
        fields["chosen_attempt"] = decision.attempt.number
    if decision.shadow:
        fields["shadow"] = True
    if result.vetoed:
        fields["vetoed"] = True
    if not result.complete:
        fields["ceiling"] = result.ceiling
    if decision.ticket is not None:
        fields["ticket"] = decision.ticket.id
    if decision.tags:
        fields["tags"] = dict(decision.tags)
    if with_text:
        fields["output"] = to_plain(result.response)
        fields["context"] = decision.context
    return fields


def _criterion_fields(result: CriterionResult, with_text: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "status": result.status,
        "value": result.value,
        "weight": result.weight,
    }
    if reason := (result.reason if with_text else result._safe_reason):
        fields["reason"] = reason
    if result.level is not None:
        fields["level"] = result.level
    if result.spread is not None:
        fields["spread"] = result.spread
    return fields
