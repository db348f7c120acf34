"""How is production doing? First attempts by gate and revision, since retries hide decay."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from ._batches import CriterionSummary
from ._drift import watch
from ._statistics import Interval, Tally, tidy
from ._statistics.alarms import Alarm
from ._text import Finding, clip, counted, figure, paragraphs, percent, table

if TYPE_CHECKING:
    from ..store import Store
    from ..store._series import Group, Stream


@dataclass(frozen=True, kw_only=True)
class RevisionReport:
    """One gate under one revision.

    Attributes:
        unscored: First attempts with an unknown criterion. `mean` and `histogram` leave them out.
        histogram: How many first attempts scored in each tenth, from 0 up to 1 inclusive.
        actions: The share of calls that ended in each action. Shadow calls, which all got their
            output, are apart, as "shadow accept" and so on.
        slipped_first: The criterion with the earliest drift alarm, if any has one.
    """

    gate: str
    rubric: str
    version: int | str
    fingerprint: str
    first_at: datetime
    last_at: datetime
    calls: int
    unscored: int
    retried: int
    vetoed: int
    mean: float | None
    interval: Interval | None
    histogram: tuple[int, ...]
    actions: dict[str, float]
    criteria: dict[str, CriterionSummary]
    slipped_first: str | None

    def __str__(self) -> str:
        title = clip(f"{self.gate}: {self.rubric} v{self.version} ({self.fingerprint})")
        span = f"{self.first_at:%Y-%m-%d %H:%M} to {self.last_at:%Y-%m-%d %H:%M} UTC"
        rates = {**self.actions, "retried": self.retried / self.calls}
        criteria = [
            [name, f"{c.weight:.2f}", figure(c.mean, c.interval), f"{c.failed:,}", f"{c.errors:,}"]
            for name, c in self.criteria.items()
        ]
        score = ["score", "", figure(self.mean, self.interval), "", f"{self.unscored:,}"]
        tallest = max(*self.histogram, 1)
        bars = [
            [f"{tenth / 10:.1f}", f"{count:,}", "#" * round(30 * count / tallest)]
            for tenth, count in enumerate(self.histogram)
        ]
        return paragraphs(
            f"{title}\n{counted(self.calls, 'call')}, {span}\n"
            + ", ".join(f"{name} {percent(rate)}" for name, rate in rates.items()),
            table(["criterion", "weight", "mean [95%]", "failed", "errors"], [*criteria, score]),
            table(["score from", "calls", ""], bars),
            f"Slipped first: {clip(self.slipped_first)}" if self.slipped_first else "",
        )


@dataclass(frozen=True, kw_only=True)
class Report(Finding):
    """Each gate's revisions, oldest first."""

    revisions: tuple[RevisionReport, ...]
    advice: str

    def __str__(self) -> str:
        return paragraphs(*map(str, self.revisions), self.advice)


def report(store: "Store", *, gate: str | None = None, since: datetime | None = None) -> Report:
    """Sum up the store's calls: the scores' distribution, action rates and each criterion."""
    from ..store._series import groups, streams

    found = streams(store, gate, since)
    watched = watch(store, found, since)
    revisions = tuple(
        _revision(stream, groups(store, stream), revision.alarms)
        for stream, revision in zip(found, watched.revisions, strict=True)
    )
    return Report(
        revisions=revisions, advice=watched.advice if watched.alarm else _advice(revisions)
    )


def _revision(stream: "Stream", groups: list["Group"], alarms: tuple[Alarm, ...]) -> RevisionReport:
    from ..store._series import is_scored

    scores, histogram, actions = Tally(), [0] * 10, Counter[str]()
    for group in groups:
        actions[f"shadow {group.action}" if group.shadow else group.action] += group.calls
        if is_scored(group.statuses):
            scores.include(group.calls, *group.sums[0])
            histogram[group.bin] += group.calls
    calls = actions.total()
    return RevisionReport(
        gate=stream.gate,
        rubric=stream.rubric,
        version=stream.version,
        fingerprint=stream.fingerprint,
        first_at=stream.first_at,
        last_at=stream.last_at,
        calls=calls,
        unscored=calls - scores.count,
        retried=sum(group.retried for group in groups),
        vetoed=sum(group.vetoed for group in groups),
        mean=scores.mean,
        interval=scores.interval,
        histogram=tuple(histogram),
        actions={action: tidy(count / calls) for action, count in actions.most_common()},
        criteria={
            each["name"]: _criterion(groups, stream.criteria.index(each["name"]), each["weight"])
            for each in stream.definition["criteria"]
        },
        slipped_first=next((alarm.criterion for alarm in alarms if alarm.criterion), None),
    )


def _criterion(groups: list["Group"], index: int, weight: float) -> CriterionSummary:
    values, statuses = Tally(), Counter[str]()
    for group in groups:
        statuses[group.statuses[index]] += group.calls
        if group.statuses[index] in "pf":
            values.include(group.calls, *group.sums[index + 1])
    return CriterionSummary(weight, values.mean, values.interval, statuses["f"], statuses["e"])


def _advice(revisions: tuple[RevisionReport, ...]) -> str:
    if not revisions:
        return "There are no calls to report; check the store, the gate's name and --since."
    latest = max(revisions, key=lambda revision: revision.last_at)
    lost = {n: c.weight * (1 - c.mean) for n, c in latest.criteria.items() if c.mean is not None}
    if not any(lost.values()):
        return "No drift, and no scored criterion loses points; there is nothing to do."
    worst = max(lost, key=lost.__getitem__)
    return f"No drift; to raise the score of {clip(latest.gate)}, work on {clip(worst)} first."
