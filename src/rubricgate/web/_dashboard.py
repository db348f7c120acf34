"""A gate's dashboard: its risk, and what it did in a period beside the period before."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from starlette.responses import Response

from .. import analysis
from ..analysis._internal import cost_of
from ..store import _browsing as browsing
from ..store._browsing import BackfillPoint, CallFilter, CallGroup, Revision, Timeline
from . import _charts as charts
from ._alarms import incidents
from ._figures import Periods, action_tiles, mean_score, scoring_tiles, total
from ._filters import chosen_gate, period
from ._rendering import page
from ._visit import Visit

_PRESETS = {"1": "24 hours", "7": "7 days", "30": "30 days", "90": "90 days", "all": "All time"}
_LATEST_CALLS = 8


class Period(NamedTuple):
    """From `since` to just before `until`. These are also the names of the lists' filters."""

    since: datetime
    until: datetime


def dashboard(visit: Visit) -> Response:
    """The figures and charts of the chosen gate, period and revision."""
    gates, gate = chosen_gate(visit)
    dates = {name: visit.param(name) for name in ("since", "until")}
    days = None if any(dates.values()) else visit.choice("days", _PRESETS) or "30"
    values = {} if gate is None else _gate_values(visit, gate, days)
    return page(
        visit.request,
        "dashboard",
        gates=gates,
        gate=gate,
        presets=_PRESETS,
        chosen={"days": days, **dates},
        **values,
    )


def _gate_values(visit: Visit, gate: str, days: str | None) -> dict[str, Any]:
    store = visit.store
    if (live := browsing.latest_call(store, CallFilter(gate=gate))) is None:
        return {}
    since, until = period(visit)
    # The clock of the machine that records may be ahead of this one's.
    now = max(datetime.now(UTC), live.at + timedelta(microseconds=1))
    until = min(until or now, now)
    if days is not None and days != "all":
        since = now - timedelta(days=int(days))
    timeline = browsing.timeline_of(store, gate, since, until)
    before = _period_before(since, timeline)
    periods = Periods(
        browsing.call_groups(store, gate, timeline.since, until, timeline.step),
        browsing.call_groups(store, gate, *before) if before else [],
    )
    backfilled = browsing.backfill_points(store, timeline)
    known = browsing.gate_revisions(store, gate, {point.revision for point in backfilled})
    revisions = {revision.id: revision for revision in known}
    used = [revisions[id] for id in revisions if any(g.revision == id for g in periods.now)]
    asked = next((each.id for each in used if str(each.id) == visit.param("revision")), None)
    in_period = CallFilter(gate=gate, since=timeline.since, until=until, revision=asked)
    last = browsing.latest_call(store, in_period) if used else None
    revision = revisions[(last or live).revision]
    values: dict[str, Any] = {
        "risk": analysis.risk(store, gate),
        "live_revision": revisions[live.revision],
        "revision": revision,
        "incidents": incidents(store, gate, revision),
        "timeline": timeline,
    }
    if last is None:
        return values
    calls = charts.CallLinks(visit, gate)
    return values | {
        **_totals(periods, used),
        **_revision_values(visit, timeline, before, revision, last.policy),
        "period": Period(timeline.since, until)._asdict(),
        "before": before._asdict() if before and periods.before else None,
        "cost": cost_of(store, gate, timeline.since, until),
        "cost_before": cost_of(store, gate, *before) if before and periods.before else None,
        "revisions": used,
        "means": [
            mean_score(part) for part in periods.narrowed(lambda g: g.revision == revision.id)
        ],
        "backfills": list(_backfill_sizes(backfilled, periods.now, revisions)),
        "score_chart": charts.scores_over_time(
            timeline, periods.now, backfilled, revisions, values["incidents"], calls
        ),
        "action_charts": charts.actions_over_time(timeline, periods.now, revisions, calls),
        "latest": browsing.find_calls(
            store, CallFilter(gate=gate, until=until), before=None, limit=_LATEST_CALLS
        ).calls,
    }


def _period_before(since: datetime | None, timeline: Timeline) -> Period | None:
    """The period of the same length just before, unless part of it has been pruned."""
    if since is None or since >= timeline.until:
        return None
    start = max(since - (timeline.until - since), datetime.fromtimestamp(0, UTC) + timedelta(366))
    is_pruned = timeline.pruned_before is not None and start < timeline.pruned_before
    return None if is_pruned else Period(start, since)


def _totals(periods: Periods, used: list[Revision]) -> dict[str, Any]:
    return {
        "calls": [total(groups) for groups in periods],
        "scoring_tiles": scoring_tiles(periods, can_veto=any(each.required for each in used)),
        "live_tiles": action_tiles(periods, shadow=False),
        "shadow_tiles": action_tiles(periods, shadow=True),
        "settled_early": total([g for g in periods.now if g.first_scored and g.partly_skipped]),
    }


def _revision_values(
    visit: Visit, timeline: Timeline, before: Period | None, revision: Revision, policy: int
) -> dict[str, Any]:
    store, gate = visit.store, timeline.gate
    found = browsing.breakdown(store, gate, timeline.since, timeline.until, revision)
    earlier = browsing.breakdown(store, gate, *before, revision).criteria if before else []
    calls = charts.CallLinks(visit, gate)
    return {
        "criteria": found.criteria,
        "criteria_before": {count.name: count for count in earlier},
        "vetoes": {
            name: sum(group.calls for group in found.scores if name in group.vetoes)
            for name in revision.required
        },
        "distribution_chart": charts.distribution(timeline, found.scores, revision, policy, calls),
        "is_distribution_in_shadow": all(group.shadow for group in found.scores),
    }


def _backfill_sizes(
    points: list[BackfillPoint], groups: Sequence[CallGroup], revisions: dict[int, Revision]
) -> Iterator[tuple[Revision, int, int]]:
    """Each backfill, with the calls that it covers and those that other revisions scored."""
    for id in dict.fromkeys(point.revision for point in points):
        others = total([group for group in groups if group.first_scored and group.revision != id])
        yield revisions[id], sum(point.calls for point in points if point.revision == id), others
