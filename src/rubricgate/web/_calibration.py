"""The page on how well a gate's scores agree with people."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from starlette.responses import Response

from .. import analysis
from ..store._queries.audits import start_of_latest_reviews
from ..store._queries.deployments import Revision, deployment_revisions, latest_call
from ..store._queries.filters import Deployment
from ..store._queries.listings import fetch_calls
from . import _charts as charts
from ._rendering import page
from ._visit import Visit, chosen_deployment, whole_number

PAGE = 50
MOST_REVIEWS = 1000
"""The page reads only this many of the latest, since its time grows with their number."""

_PRESETS = {"7": "7 days", "30": "30 days", "all": "All time"}


def calibration(visit: Visit) -> Response:
    """The figures of `calibrate`, for a deployment's current revision unless another is chosen."""
    gates, known, deployment = chosen_deployment(visit)
    days = visit.choice("days", _PRESETS) or "all"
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
        presets=_PRESETS,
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
    cut = start_of_latest_reviews(visit.store, scope, MOST_REVIEWS)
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
        calls=fetch_calls(visit.store, ids[start : start + PAGE]),
        next_start=start + PAGE if start + PAGE < len(ids) else None,
    )
