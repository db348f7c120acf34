"""The pages about quality: a gate's trends, its decisions, and its agreement with people."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .. import analysis
from .._gating.actions import ActionName
from .._scoring.errors import suggest
from ..analysis._drift import Alarm
from ..store._trends import Trends, gate_names, gate_revisions, latest_calls, trends
from . import _charts as charts
from ._rendering import page
from ._visit import Visit

PAGE = 50
_PERIODS = {"1": "24 hours", "7": "7 days", "30": "30 days", "90": "90 days", "all": "All time"}
_OUTCOMES = (*get_args(ActionName), "unscored")


def dashboard(visit: Visit) -> Response:
    gates, gate = _gates(visit)
    days = visit.choice("days", _PERIODS) or "30"
    since = None if days == "all" else datetime.now(UTC) - timedelta(days=int(days))
    values: dict[str, Any] = {"trends": None}
    if gate is not None:
        ids = {str(revision.id): revision.id for revision in gate_revisions(visit.store, gate)}
        if found := trends(visit.store, gate, since, ids.get(visit.param("revision") or "")):
            values = _figures(found) | {
                "alarms": _alarms(visit, gate, since, found),
                "calls": latest_calls(visit.store, gate, limit=8),
            }
    return page(
        visit.request, "dashboard", gates=gates, gate=gate, days=days, periods=_PERIODS, **values
    )


def _figures(found: Trends) -> dict[str, Any]:
    actions: Counter[str] = Counter()
    for count in found.actions:
        actions[count.action] += count.calls
    points = [point for point in found.live if point.revision == found.revision.id]
    scored = sum(point.scored for point in points)
    used = {point.revision for point in found.live}
    return {
        "trends": found,
        "actions": actions,
        "mean": sum((p.mean or 0) * p.scored for p in points) / scored if scored else None,
        "unscored": sum(point.calls - point.scored for point in found.live),
        "revisions": [revision for id, revision in found.revisions.items() if id in used],
        "score_chart": charts.scores_over_time(found),
        "action_chart": charts.actions_over_time(found),
        "distribution_chart": charts.distribution(found),
    }


def _alarms(visit: Visit, gate: str, since: datetime | None, found: Trends) -> list[Alarm]:
    watched = analysis.drift(visit.store, gate=gate, since=since).revisions
    wanted = (found.revision.version, found.revision.fingerprint)
    shown = [part for part in watched if (part.version, part.fingerprint) == wanted]
    return [alarm for part in shown for alarm in part.alarms]


def decisions(visit: Visit) -> Response:
    gates, gate = _gates(visit)
    only, before = visit.choice("only", _OUTCOMES), visit.param("before")
    found = []
    if gate is not None:
        found = latest_calls(visit.store, gate, only=only, before=before, limit=PAGE + 1)
    return page(
        visit.request,
        "decisions",
        gates=gates,
        gate=gate,
        only=only,
        outcomes={"": "Any"} | {name: name.capitalize() for name in _OUTCOMES},
        calls=found[:PAGE],
        has_more=len(found) > PAGE,
        is_first_page=before is None,
    )


def decision(visit: Visit) -> Response:
    return page(visit.request, "decision", decision=visit.store.decision(visit.id))


def calibration(visit: Visit) -> Response:
    gates, gate = _gates(visit)
    revisions = [] if gate is None else gate_revisions(visit.store, gate)
    chosen = next((r for r in revisions if str(r.id) == visit.param("revision")), None)
    values: dict[str, Any] = {"gates": gates, "gate": gate, "revisions": revisions}
    try:
        found = analysis.calibrate(
            store=visit.store, gate=gate, fingerprint=chosen and chosen.fingerprint
        )
    except ValueError:  # No review has scores yet.
        return page(visit.request, "calibration", found=None, revision=chosen, **values)
    agreements = [("Overall", found.overall), *found.criteria.items()]
    return page(
        visit.request,
        "calibration",
        found=found,
        revision=chosen or next((r for r in revisions if r.fingerprint == found.fingerprint), None),
        plots=[(name, part, charts.agreement(part)) for name, part in agreements if part.n],
        **values,
    )


def _gates(visit: Visit) -> tuple[list[str], str | None]:
    """All the gates' names, and the one to show."""
    gates, gate = gate_names(visit.store), visit.param("gate")
    if gate is not None and gates and gate not in gates:
        raise HTTPException(404, f"the store has no gate {gate!r}; {suggest(gate, gates)}")
    return gates, (gate or gates[0]) if gates else None
