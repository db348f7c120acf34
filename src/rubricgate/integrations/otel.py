"""Decisions as OpenTelemetry events and metrics."""

import re
import time
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rubricgate import CriterionResult, Decision, RubricError
from rubricgate._extras import needs_extra

with needs_extra("otel"):
    from opentelemetry.metrics import MeterProvider, get_meter

# The same API lost its underscore in 1.46, and several agent frameworks still pin an earlier one.
_logs = import_module(
    "opentelemetry.logs" if find_spec("opentelemetry.logs") else "opentelemetry._logs"
)

__all__ = ["OpenTelemetryHook"]

_SEVERITY = _logs.SeverityNumber
_LABELS = {"passed": "pass", "failed": "fail", "skipped": "skipped"}
# The SDK's own buckets suit milliseconds, and would put every score in one.
_SCORE_BUCKETS = [tenth / 10 for tenth in range(11)]
_ATTEMPT_BUCKETS = [1, 2, 3, 4, 5, 10]


class OpenTelemetryHook:
    """Reports each call: `Gate(rubric, policy, hooks=[OpenTelemetryHook()])`.

    Each applicable criterion of the attempt that was acted on gives a `gen_ai.evaluation.result`
    event under the current span.

    Args:
        logger_provider: Gets the events. By default the global one, which may be set later.
        meter_provider: Gets the metrics. By default the global one, likewise.
        log_text: Add checks' reasons and judges' rationales, which may quote the output.
    """

    def __init__(
        self,
        *,
        logger_provider: Any = None,
        meter_provider: MeterProvider | None = None,
        log_text: bool = False,
    ) -> None:
        if log_text not in (True, False, None):
            raise RubricError(f"log_text must be True or False, not {log_text!r}")
        self._log_text = log_text
        self._logger = _logs.get_logger("rubricgate", logger_provider=logger_provider)
        meter = get_meter("rubricgate", meter_provider=meter_provider)
        self._decisions = meter.create_counter(
            "rubricgate.decisions", "{decision}", "Gated calls, by their final action."
        )
        self._attempts = meter.create_histogram(
            "rubricgate.attempts",
            "{attempt}",
            "Attempts that a call took.",
            explicit_bucket_boundaries_advisory=_ATTEMPT_BUCKETS,
        )
        self._scores = meter.create_histogram(
            "rubricgate.score",
            "1",
            "The score that a call was decided on, if every criterion was known.",
            explicit_bucket_boundaries_advisory=_SCORE_BUCKETS,
        )
        self._criteria = meter.create_counter(
            "rubricgate.criteria", "{result}", "Results of criteria, by name and status."
        )

    def __call__(self, decision: Decision) -> None:
        result = decision.result
        series: dict[str, Any] = {
            "rubricgate.gate": decision.gate,
            "rubricgate.action": decision.action,
            "rubricgate.shadow": decision.shadow,
            "rubricgate.rubric.name": result.rubric_name,
            "rubricgate.rubric.version": str(result.rubric_version),
            "rubricgate.rubric.fingerprint": result.fingerprint,
        }
        unusual = {
            "rubricgate.stage": decision.stage != "output" and decision.stage,
            "gen_ai.tool.name": decision.tool,
            "rubricgate.interrupted": decision.interrupted,
        }
        series |= {name: value for name, value in unusual.items() if value}
        self._decisions.add(1, series)
        self._attempts.record(len(decision.attempts), series)
        if result.complete:
            self._scores.record(result.score, series)

        # What differs from call to call goes on events only: on a metric it would be a new series.
        call: dict[str, Any] = {
            **series,
            "rubricgate.id": decision.id,
            "rubricgate.attempt": decision.attempt.number,
            **{f"rubricgate.tag.{name}": value for name, value in decision.tags.items()},
        }
        if response_id := decision.attempt.response_id:
            call["gen_ai.response.id"] = response_id
        for part in result.criteria.values():
            named = {"gen_ai.evaluation.name": part.name, "rubricgate.status": part.status}
            self._criteria.add(1, series | named)
            if part.status == "not_applicable":
                continue
            severity = _SEVERITY.WARN if part.status == "error" else _SEVERITY.INFO
            self._logger.emit(
                event_name="gen_ai.evaluation.result",
                timestamp=time.time_ns(),
                severity_number=severity,
                attributes=call | self._evaluation(part),
            )

    def _evaluation(self, part: CriterionResult) -> dict[str, Any]:
        attributes: dict[str, Any] = {"gen_ai.evaluation.name": part.name}
        if part.status == "error":
            raised = re.match(r"[a-z ]+ raised (\w+)", part.reason)
            attributes["error.type"] = raised[1] if raised else "_OTHER"
        else:
            attributes["gen_ai.evaluation.score.label"] = _LABELS[part.status]
        if part.value is not None:
            attributes["gen_ai.evaluation.score.value"] = float(part.value)
        if self._log_text and part.reason:
            attributes["gen_ai.evaluation.explanation"] = part.reason
        return attributes
