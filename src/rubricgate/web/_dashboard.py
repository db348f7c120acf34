"""The pages of figures: the overview of all gates, and a deployment's dashboard and calibration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from .. import analysis
from ..analysis._report import cost_of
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
MAX_REVIEWS = 1000
"""The calibration page reads only the latest reviews, since its time grows with their number."""

_CALIBRATION_PRESETS = {"7": "7 days", "30": "30 days", "all": "All time"}


def overview(visit: Visit) -> Response:
    """Every gate by stage, with what it stops and the rules that do it."""
    days = visit.choice("days", _PRESETS) or "30"
    since = _days_before(datetime.now(UTC), days)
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
        **({} if deployment is None else _values(visit, deployment, days)),
    )


class _Selection(NamedTuple):
    """The calls that a dashboard shows.

    Attributes:
        since: The start that was asked for, which may be before the first call.
        revisions: All that the deployment has used, oldest first. `revision` is the chosen one.
        policy: The id of the last policy that the chosen revision had in the period.
    """

    deployment: Deployment
    since: datetime | None
    timeline: Timeline
    scope: CallFilter
    groups: list[CallGroup]
    revisions: dict[int, Revision]
    revision: Revision
    policy: int


def _values(visit: Visit, deployment: Deployment, days: str | None) -> dict[str, Any]:
    """What the dashboard's template needs, as far as there are calls to give it."""
    store, is_replay = visit.store, deployment.mode == "replayed"
    if (latest := latest_call(store, deployment.calls())) is None:
        return {}
    since, until = _period(visit, days, latest.at)
    revisions = deployment_revisions(store, deployment)
    timeline = figures.timeline_of(store, deployment.gate, _first_call(revisions), since, until)
    scope = deployment.calls(since=timeline.since, until=until)
    groups = figures.call_groups(store, scope, timeline.step)
    used = [each for each in revisions.values() if any(g.revision == each.id for g in groups)]
    asked = next((each.id for each in used if str(each.id) == visit.param("revision")), None)
    last = latest_call(store, replace(scope, revision=asked)) if used else None
    revision = revisions[(last or latest).revision]
    # Replayed calls have no audits and no real times.
    incidents = [] if is_replay else _incidents(store, deployment, revision)
    values: dict[str, Any] = {
        "risk": None if is_replay else _risk(store, deployment),
        "current_revision": revisions[latest.revision],
        "revision": revision,
        "revisions": used,
        "incidents": incidents,
        "timeline": timeline,
    }
    if last is None:
        return values
    if is_replay:  # Each revision has scored the same conversations.
        scope = replace(scope, revision=revision.id)
        groups = [group for group in groups if group.revision == revision.id]
    shown = _Selection(deployment, since, timeline, scope, groups, revisions, revision, last.policy)
    rulings = audits.rulings(store, scope, timeline.step)
    return values | _figures(store, shown, rulings) | _charts(visit, shown, rulings, incidents)


def _period(visit: Visit, days: str | None, latest: datetime) -> tuple[datetime | None, datetime]:
    since, until = period(visit)
    # The clock of the machine that records may be ahead of this one's.
    now = max(datetime.now(UTC), latest + timedelta(microseconds=1))
    return since if days is None else _days_before(now, days), min(until or now, now)


def _days_before(now: datetime, days: str) -> datetime | None:
    return None if days == "all" else now - timedelta(days=int(days))


def _first_call(revisions: dict[int, Revision]) -> datetime:
    return min(each.policies[0].since for each in revisions.values())


def _risk(store: Store, deployment: Deployment) -> analysis.Risk:
    return analysis.risk(store, deployment.gate, stage=deployment.stage, mode=deployment.mode)


def _figures(store: Store, shown: _Selection, rulings: list[audits.Rulings]) -> dict[str, Any]:
    deployment, since, timeline, scope, groups, revisions, revision, _ = shown
    is_replay = deployment.mode == "replayed"
    earlier = None if is_replay else _period_before(scope, since, timeline)
    periods = Periods(groups, figures.call_groups(store, earlier, timeline.step) if earlier else [])
    earlier = earlier if periods.before else None
    tallies = figures.tallies(store, CallFilter(gate=scope.gate, since=since, until=scope.until))
    revision_tally = figures.tallies(store, replace(scope, revision=revision.id))[deployment]
    return {
        **_tiles(periods, revisions, is_live=deployment.mode == "live"),
        **_before(store, deployment, earlier, periods, revisions),
        "period": {"since": scope.since, "until": scope.until, "revision": scope.revision},
        "is_before_whole": earlier is not None and _length(earlier) == _length(scope),
        "tallies": tallies,
        "tally": revision_tally if is_replay else tallies[deployment],
        "revision_tally": revision_tally,
        "rulings": _by_kind(rulings),
        "cost": cost_of(store, deployment, scope.since, scope.until),
        "mean": _mean_score([group for group in groups if group.revision == revision.id]),
        "latest": listings.find_calls(store, scope, before=None, limit=_LATEST_CALLS).calls,
    }


def _charts(
    visit: Visit, shown: _Selection, rulings: list[audits.Rulings], incidents: list[Incident]
) -> dict[str, Any]:
    store = visit.store
    deployment, _, timeline, scope, groups, revisions, revision, policy = shown
    backfilled = figures.backfill_points(store, scope, timeline.step)
    known = gate_revisions(store, deployment.gate, {point.revision for point in backfilled})
    links = charts.CallLinks(visit, deployment._asdict() | {"revision": scope.revision})
    marks = [*charts.policy_changes(revisions.values()), *_went_live(store, shown)]
    all_marks = [*charts.new_revisions(revisions.values()), *marks, *charts.drops(incidents)]
    scores = figures.score_groups(store, scope, revision)
    return {
        "backfills": list(_backfill_sizes(backfilled, groups, known)),
        "score_chart": charts.scores_over_time(
            timeline, groups, backfilled, rulings, known | revisions, links, all_marks
        ),
        "action_chart": charts.actions_over_time(timeline, groups, marks, links),
        "distribution_chart": charts.distribution(timeline, scores, revision, policy, links),
    }


def _went_live(store: Store, shown: _Selection) -> list[charts.Mark]:
    """The first live call, if calls in shadow mode came before it."""
    began = _first_call(shown.revisions)
    in_shadow = shown.deployment._replace(mode="shadow").calls(until=began)
    is_promoted = shown.deployment.mode == "live" and latest_call(store, in_shadow)
    return [charts.Mark(began, "Went live")] if is_promoted else []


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
        most_reviews=MAX_REVIEWS,
        plots=plots,
    )


def _calibrate(
    visit: Visit, deployment: Deployment, revision: Revision, days: str
) -> tuple[analysis.Calibration | None, datetime | None]:
    """The findings, if there is a review, and where the period was cut short, if it was."""
    since = _days_before(datetime.now(UTC), days)
    scope = deployment.calls(revision=revision.id, since=since)
    cut = audits.start_of_latest_reviews(visit.store, scope, MAX_REVIEWS)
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
