"""The pages of figures: the overview of all gates, and a deployment's dashboard and calibration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from .. import analysis
from ..analysis._cost import cost_of
from ..store import Store
from ..store._queries import audits, figures, listings
from ..store._queries.deployments import (
    Revision,
    deployment_revisions,
    deployments,
    gate_revisions,
    latest_call,
)
from ..store._queries.figures import BackfillPoint, CallGroup, Timeline
from ..store._queries.filters import CallFilter, Deployment
from . import _charts as charts
from ._charts import Incident
from ._rendering import page
from ._visit import Visit, chosen_deployment, period, whole_number

_PRESETS = {"1": "24 hours", "7": "7 days", "30": "30 days", "90": "90 days", "all": "All time"}
_LATEST_CALLS = 8
_ACTIONS = {
    "accept": ("Accepted", "Would accept"),
    "retry": ("Asked to retry", "Would retry"),
    "fallback": ("Fell back", "Would fall back"),
    "escalate": ("Escalated", "Would escalate"),
    "reject": ("Rejected", "Would reject"),
}
_REVIEWS_PER_PAGE = 50
MOST_REVIEWS = 1000
"""The calibration page reads only the latest reviews, since its time grows with their number."""

_CALIBRATION_PRESETS = {"7": "7 days", "30": "30 days", "all": "All time"}


def overview(visit: Visit) -> Response:
    """Every gate by stage, with what it stops and the rules that do it."""
    days = visit.choice("days", _PRESETS) or "30"
    since = None if days == "all" else datetime.now(UTC) - timedelta(days=int(days))
    store, known = visit.store, deployments(visit.store)
    tallies, replayed = figures.tallies(store, CallFilter(since=since)), {}
    # Each replay scores the same conversations again, so adding them up would count those twice.
    for each in (each for each in known if each.mode == "replayed"):
        scope = each.calls(since=since)
        if (latest := latest_call(store, scope)) is not None:
            replayed[each] = latest.revision
            tallies |= figures.tallies(store, replace(scope, revision=latest.revision))
    return page(
        visit.request,
        "overview",
        deployments=known,
        tallies=tallies,
        replayed=replayed,
        waiting=listings.open_ticket_counts(visit.store),
        presets=_PRESETS,
        days=days,
        since=since,
    )


def dashboard(visit: Visit) -> Response:
    """The figures and charts of the chosen deployment, period and revision."""
    gates, known, deployment = chosen_deployment(visit)
    dates = {name: visit.param(name) for name in ("since", "until")}
    days = None if any(dates.values()) else visit.choice("days", _PRESETS) or "30"
    return page(
        visit.request,
        "dashboard",
        gates=gates,
        gate=visit.param("gate") if deployment is None else deployment.gate,
        deployment=deployment,
        deployments=known,
        presets=_PRESETS,
        chosen={"days": days, **dates},
        **({} if deployment is None else _values(visit, deployment, known, days)),
    )


def _values(
    visit: Visit, deployment: Deployment, known: list[Deployment], days: str | None
) -> dict[str, Any]:
    store, everything = visit.store, deployment.calls()
    if (latest := latest_call(store, everything)) is None:
        return {}
    since, until = period(visit)
    # The clock of the machine that records may be ahead of this one's.
    now = max(datetime.now(UTC), latest.at + timedelta(microseconds=1))
    until = min(until or now, now)
    if days is not None and days != "all":
        since = now - timedelta(days=int(days))
    revisions = deployment_revisions(store, deployment)
    first_call = min(each.policies[0].since for each in revisions.values())
    timeline = figures.timeline_of(store, deployment.gate, first_call, since, until)
    scope = replace(everything, since=timeline.since, until=until)
    groups = figures.call_groups(store, scope, timeline.step)
    used = [each for each in revisions.values() if any(g.revision == each.id for g in groups)]
    asked = next((each.id for each in used if str(each.id) == visit.param("revision")), None)
    last = latest_call(store, replace(scope, revision=asked)) if used else None
    revision = revisions[(last or latest).revision]
    is_replay = deployment.mode == "replayed"  # Its calls have no audits and no real times.
    incidents = [] if is_replay else _incidents(store, deployment, revision)
    values: dict[str, Any] = {
        "risk": None if is_replay else _risk(store, deployment),
        "current_revision": revisions[latest.revision],
        "revision": revision,
        "incidents": incidents,
        "timeline": timeline,
    }
    if last is None:
        return values

    earlier = None if is_replay else _period_before(scope, since, timeline)
    if is_replay:
        scope = replace(scope, revision=revision.id)
        groups = [group for group in groups if group.revision == revision.id]
    periods = Periods(groups, figures.call_groups(store, earlier, timeline.step) if earlier else [])
    earlier = earlier if periods.before else None
    backfilled = figures.backfill_points(store, scope, timeline.step)
    ids = {point.revision for point in backfilled}
    backfills = gate_revisions(store, deployment.gate, ids)
    rulings = audits.rulings(store, scope, timeline.step)
    tallies = figures.tallies(store, CallFilter(gate=deployment.gate, since=since, until=until))
    links = charts.CallLinks(visit, deployment._asdict() | {"revision": scope.revision})
    marks = list(charts.policy_changes(revisions.values()))
    marks += _went_live(store, deployment, known, first_call)
    score_groups = figures.score_groups(store, scope, revision)
    return values | {
        **_tiles(periods, revisions, is_live=deployment.mode == "live"),
        **_before(store, deployment, earlier, periods, revisions),
        "period": {"since": timeline.since, "until": until, "revision": scope.revision},
        "is_before_whole": earlier is not None and _length(earlier) == _length(scope),
        "tallies": tallies,
        "tally": figures.tallies(store, scope)[deployment] if is_replay else tallies[deployment],
        "revision_tally": figures.tallies(store, replace(scope, revision=revision.id))[deployment],
        "rulings": _by_kind(rulings),
        "cost": cost_of(store, deployment, timeline.since, until),
        "revisions": used,
        "mean": _mean_score([group for group in groups if group.revision == revision.id]),
        "backfills": list(_backfill_sizes(backfilled, groups, backfills)),
        "score_chart": charts.scores_over_time(
            timeline,
            groups,
            backfilled,
            rulings,
            backfills | revisions,
            links,
            [*charts.new_revisions(revisions.values()), *marks, *charts.drops(incidents)],
        ),
        "action_chart": charts.actions_over_time(timeline, groups, marks, links),
        "distribution_chart": charts.distribution(
            timeline, score_groups, revision, last.policy, links
        ),
        "latest": listings.find_calls(store, scope, before=None, limit=_LATEST_CALLS).calls,
    }


def _risk(store: Store, deployment: Deployment) -> analysis.Risk:
    return analysis.risk(store, deployment.gate, stage=deployment.stage, mode=deployment.mode)


def _went_live(
    store: Store, deployment: Deployment, known: list[Deployment], first_call: datetime
) -> list[charts.Mark]:
    """The first live call, if calls in shadow mode came before it."""
    in_shadow = deployment._replace(mode="shadow")
    if deployment.mode != "live" or in_shadow not in known:
        return []
    earlier = latest_call(store, in_shadow.calls(until=first_call))
    return [] if earlier is None else [charts.Mark(first_call, "Went live")]


def _period_before(
    scope: CallFilter, since: datetime | None, timeline: Timeline
) -> CallFilter | None:
    """The period of the same length just before, or the part of it that the store has."""
    if since is None or not timeline.known_from < since < timeline.until:
        return None
    length = min(timeline.until - since, since - timeline.known_from)
    return replace(scope, since=since - length, until=since)


def _length(scope: CallFilter) -> timedelta | None:
    return scope.until - scope.since if scope.since and scope.until else None


def _before(
    store: Store,
    deployment: Deployment,
    earlier: CallFilter | None,
    periods: "Periods",
    revisions: dict[int, Revision],
) -> dict[str, Any]:
    """The figures of the period before, over all its calls, whichever revision scored them."""
    if earlier is None:
        return {"before": None}
    ids = {group.revision for group in periods.before}
    return {
        "before": {"since": earlier.since, "until": earlier.until},
        "revisions_before": [each for each in revisions.values() if each.id in ids],
        "mean_before": _mean_score(periods.before),
        "tally_before": figures.tallies(store, earlier)[deployment],
        "rulings_before": _by_kind(audits.rulings(store, earlier, timedelta(days=365))),
        "cost_before": cost_of(store, deployment, earlier.since, earlier.until),
    }


def _by_kind(rulings: Sequence[audits.Rulings]) -> dict[str, "CallShare"]:
    """The share of each kind of ticket that was edited or rejected."""
    found: dict[str, CallShare] = {}
    for _, kind, reviewed, approved in rulings:
        bad, whole = found.get(kind, (0, 0))
        found[kind] = CallShare(bad + reviewed - approved, whole + reviewed)
    return found


def _backfill_sizes(
    points: list[BackfillPoint], groups: Sequence[CallGroup], revisions: dict[int, Revision]
) -> Iterator[tuple[Revision, int, int, int]]:
    """Each backfill, with the calls that it covers, those it vetoes, and those others scored."""
    for id in dict.fromkeys(point.revision for point in points):
        own = [point for point in points if point.revision == id]
        others = _total([group for group in groups if group.revision != id])
        yield revisions[id], sum(p.calls for p in own), sum(p.vetoed for p in own), others


class CallShare(NamedTuple):
    """`calls` out of `whole`."""

    calls: int
    whole: int


class Tile(NamedTuple):
    """A share of the period's calls, and of the period before if that has any."""

    label: str
    tone: str
    filters: dict[str, Any]
    now: CallShare
    before: CallShare | None


class Periods(NamedTuple):
    """The calls of the period shown, and of the one before."""

    now: Sequence[CallGroup]
    before: Sequence[CallGroup]

    def narrowed(self, test: Callable[[CallGroup], bool]) -> "Periods":
        """Only the groups that pass the test."""
        return Periods(*([group for group in groups if test(group)] for groups in self))

    def tile(
        self, label: str, tone: str, test: Callable[[CallGroup], bool], **filters: Any
    ) -> Tile:
        """The share of the calls that pass the test, which `filters` must express too."""
        now, before = map(CallShare, map(_total, self.narrowed(test)), map(_total, self))
        return Tile(label, tone, filters, now, before if before.whole else None)


def _tiles(periods: Periods, revisions: dict[int, Revision], *, is_live: bool) -> dict[str, Any]:
    def action_tile(action: str) -> Tile:
        label = _ACTIONS[action][not is_live]
        return periods.tile(label, action, lambda group: group.action == action, only=action)

    # A revision with no required criterion cannot veto, so its calls would only dilute the share.
    vetoable = periods.narrowed(lambda group: bool(revisions[group.revision].required))
    vetoed = vetoable.tile("Vetoed", "vetoed", lambda group: bool(group.vetoed), only="vetoed")
    actions = map(action_tile, _ACTIONS)
    return {
        "calls": [_total(groups) for groups in periods],
        "scoring_tiles": [
            periods.tile("Retried", "retry", lambda group: bool(group.retried), retried=True),
            *([vetoed] if vetoable.now else []),
            periods.tile("Not fully scored", "unscored", lambda g: not g.scored, only="unscored"),
        ],
        "action_tiles": [tile for tile in actions if tile.tone != "retry" or tile.now.calls],
        "settled_early": _total([g for g in periods.now if g.first_scored and g.partly_skipped]),
    }


def _total(groups: Sequence[CallGroup]) -> int:
    return sum(group.calls for group in groups)


def _mean_score(groups: Sequence[CallGroup]) -> float | None:
    scored = [group for group in groups if group.scored]
    return sum(group.score for group in scored) / _total(scored) if scored else None


def _incidents(store: Store, deployment: Deployment, revision: Revision) -> list[Incident]:
    """From all of the revision's calls, so that the period shown cannot hide one."""
    watched = analysis.drift(store, **deployment._asdict(), revision=revision.id).revisions
    alarms = [alarm for part in watched for alarm in (*part.alarms, *part.recovered)]
    found: list[Incident] = []
    for alarm in sorted(alarms, key=lambda alarm: alarm.began):
        kind = "score" if alarm.kind == "criterion" else alarm.kind
        for known in (each for each in found if each.kind == kind):
            if known.ended is None or alarm.ended is None:
                overlaps = known.ended == alarm.ended
            else:
                overlaps = alarm.began <= known.ended
            if overlaps:
                known.alarms.append(alarm)
                break
        else:
            found.append(Incident(kind, [alarm]))
    return found


def calibration(visit: Visit) -> Response:
    """The figures of `calibrate`, for a deployment's current revision unless another is chosen."""
    gates, known, deployment = chosen_deployment(visit)
    days = visit.choice("days", _CALIBRATION_PRESETS) or "all"
    revisions, current, revision, found, cut = [], None, None, None, None
    scope: dict[str, Any] = {"gate": visit.param("gate")}
    if deployment is not None:
        revisions = list(deployment_revisions(visit.store, deployment).values())
        by_id = {str(each.id): each for each in revisions}
        if latest := latest_call(visit.store, deployment.calls()):
            current = by_id[str(latest.revision)]
        if revision := by_id.get(visit.param("revision") or "", current):
            found, cut = _calibrate(visit, deployment, revision, days)
        scope = deployment._asdict() | {"revision": revision and revision.id, "days": days}
    agreements: dict[str | None, analysis.Agreement] = {}
    if found is not None:
        agreements = dict([(None, found.overall), *found.criteria.items()])
    if (dot := visit.param("dot")) and (part := agreements.get(visit.param("criterion"))):
        scope |= {"criterion": visit.param("criterion"), "dot": dot}
        return _reviews(visit, charts.reviews_at(part, dot), scope)
    link = partial(visit.link, "/calibration", **scope)
    plots = [
        (name or "Overall", part, charts.agreement(part, link(criterion=name)))
        for name, part in agreements.items()
        if part.n
    ]
    return page(
        visit.request,
        "calibration",
        gates=gates,
        gate=scope["gate"],
        scope=scope,
        deployment=deployment,
        deployments=known,
        presets=_CALIBRATION_PRESETS,
        revisions=revisions,
        revision=revision,
        is_retired=revision != current,
        found=found,
        cut=cut,
        most_reviews=MOST_REVIEWS,
        plots=plots,
    )


def _calibrate(
    visit: Visit, deployment: Deployment, revision: Revision, days: str
) -> tuple[analysis.Calibration | None, datetime | None]:
    """The findings, if there is a review, and where the period was cut short, if it was."""
    since = None if days == "all" else datetime.now(UTC) - timedelta(days=int(days))
    scope = deployment.calls(revision=revision.id, since=since)
    cut = audits.start_of_latest_reviews(visit.store, scope, MOST_REVIEWS)
    options: dict[str, Any] = deployment._asdict() | {"fingerprint": revision.stamp.fingerprint}
    try:
        return analysis.calibrate(store=visit.store, since=cut or since, **options), cut
    except ValueError:
        return None, cut


def _reviews(visit: Visit, ids: list[str], scope: dict[str, Any]) -> Response:
    start = whole_number(visit, "start") or 0
    return page(
        visit.request,
        "dot",
        gate=scope["gate"],
        scope=scope,
        total=len(ids),
        calls=listings.fetch_calls(visit.store, ids[start : start + _REVIEWS_PER_PAGE]),
        next_start=start + _REVIEWS_PER_PAGE if start + _REVIEWS_PER_PAGE < len(ids) else None,
    )
