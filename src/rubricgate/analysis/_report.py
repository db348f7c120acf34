"""`report`: how is production doing? It scores first attempts, since retries hide decay."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from .._base.errors import counted
from ._cost import Cost, cost_from
from ._drift import drift_of, select_streams
from ._drops import Alarm
from ._estimates import Interval, Tally, round_off
from ._results import (
    CommandResult,
    CriterionSummary,
    clip,
    criteria_table,
    paragraphs,
    percent,
    points_lost,
    table,
)

if TYPE_CHECKING:
    from ..store import Store
    from ..store._queries.streams import Group, Stream


@dataclass(frozen=True, kw_only=True)
class ToolReport:
    """One tool's calls at a tool stage, and the share of them that ended in each action."""

    calls: int
    actions: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class RevisionReport:
    """One gate at one stage and in one mode, under one revision.

    Attributes:
        unscored: First attempts that could not be scored. `mean` and `histogram` leave them out.
            A judge that `lazy_judge` skipped is not such a case, and counts 0.
        retried: Calls with more than one attempt.
        vetoed: First attempts that failed a required criterion. They score 0 in `mean` and
            `histogram`.
        histogram: How many first attempts scored in each tenth, from 0 up to 1 inclusive.
        actions: The share of calls that ended in each action. Outside live mode no action was
            taken, so they read "shadow accept" and so on.
        slipped_first: The criterion with the earliest drift alarm, if any has one.
        tools: At a tool stage, the calls by tool, the busiest first.
        cost: Tokens, dollars and seconds per delivered answer.
    """

    gate: str
    stage: str
    mode: str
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
    tools: dict[str, ToolReport]
    cost: Cost

    def __str__(self) -> str:
        from ..store._queries.filters import Deployment

        name = Deployment(self.gate, self.stage, self.mode)
        title = clip(f"{name}: {self.rubric} v{self.version} ({self.fingerprint})")
        span = f"{self.first_at:%Y-%m-%d %H:%M} to {self.last_at:%Y-%m-%d %H:%M} UTC"
        rates = {**self.actions, "retried": self.retried / self.calls}
        rates |= {"vetoed at first": self.vetoed / self.calls} if self.vetoed else {}
        score = CriterionSummary(0, self.mean, self.interval, 0, self.unscored)
        tallest = max(*self.histogram, 1)
        bars = [
            [f"{tenth / 10:.1f}", f"{count:,}", "#" * round(30 * count / tallest)]
            for tenth, count in enumerate(self.histogram)
        ]
        return paragraphs(
            f"{title}\n{counted(self.calls, 'call')}, {span}\n" + _rates(rates),
            table(
                ["tool", "calls", "actions"],
                ([name, f"{t.calls:,}", _rates(t.actions)] for name, t in self.tools.items()),
            ),
            criteria_table(self.criteria, score),
            table(["score from", "calls", ""], bars),
            "" if self.mode == "replayed" else str(self.cost),  # A log has no tokens or times.
            f"Slipped first: {clip(self.slipped_first)}" if self.slipped_first else "",
        )


def _rates(rates: dict[str, float]) -> str:
    return ", ".join(f"{name} {percent(rate)}" for name, rate in rates.items())


@dataclass(frozen=True, kw_only=True)
class Report(CommandResult):
    """What `report` found: each gate's revisions, oldest first."""

    revisions: tuple[RevisionReport, ...]
    advice: str

    def _sections(self) -> Iterator[str]:
        yield from map(str, self.revisions)


def report(
    store: "Store",
    *,
    gate: str | None = None,
    stage: str | None = None,
    mode: str | None = None,
    since: datetime | None = None,
) -> Report:
    """Summarise the store's calls: the scores' distribution, action rates, criteria and cost.

    Args:
        store: Holds the calls.
        gate: Report only on the gate of this name.
        stage: Report only on this stage.
        mode: Report only on `live`, `shadow` or `replayed` calls. By default, the first two.
        since: Leave out the calls before this time. Those before a prune are always left out.

    Returns:
        The figures for each gate, stage, mode and revision, and what to work on first.
    """
    found = select_streams(store, gate, stage, mode, since)
    watched = drift_of(store, found, since)
    revisions = tuple(
        _revision(store, stream, revision.alarms)
        for stream, revision in zip(found, watched.revisions, strict=True)
    )
    return Report(
        revisions=revisions, advice=watched.advice if watched.alarm else _advice(revisions)
    )


def _revision(store: "Store", stream: "Stream", alarms: tuple[Alarm, ...]) -> RevisionReport:
    from ..store._queries import streams
    from ..store._queries.figures import spending

    groups, mode = streams.groups(store, stream), stream.deployment.mode
    tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
    scores, histogram, actions = Tally(), [0] * 10, Counter[str]()
    for group in groups:
        action = group.action if mode == "live" else f"{mode} {group.action}"
        actions[action] += group.calls
        if group.tool is not None:
            tools[group.tool][action] += group.calls
        if group.is_scored:
            scores += Tally(group.calls, *group.sums[0])
            histogram[group.bin] += group.calls
    calls = actions.total()
    return RevisionReport(
        **stream.deployment._asdict(),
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
        actions=_shares(actions),
        criteria={
            each["name"]: _criterion(groups, stream.criteria.index(each["name"]), each["weight"])
            for each in stream.definition["criteria"]
        },
        slipped_first=next((alarm.criterion for alarm in alarms if alarm.criterion), None),
        tools={
            name: ToolReport(calls=counts.total(), actions=_shares(counts))
            for name, counts in sorted(tools.items(), key=lambda item: -item[1].total())
        },
        cost=cost_from(spending(store, stream.calls), streams.timing_of(store, stream)),
    )


def _shares(actions: Counter[str]) -> dict[str, float]:
    return {action: round_off(count / actions.total()) for action, count in actions.most_common()}


def _criterion(groups: list["Group"], index: int, weight: float) -> CriterionSummary:
    values, statuses = Tally(), Counter[str]()
    for group in groups:
        statuses[group.statuses[index]] += group.calls
        if group.statuses[index] in "pf":
            values += Tally(group.calls, *group.sums[index + 1])
    return CriterionSummary(weight, values.mean, values.interval, statuses["f"], statuses["e"])


def _advice(revisions: tuple[RevisionReport, ...]) -> str:
    if not revisions:
        return "There are no calls to report; check the store, the gate's name and --since."
    in_use = {(r.gate, r.stage, r.mode): r for r in sorted(revisions, key=lambda r: r.last_at)}
    # The live deployment with the most to gain.
    latest = min(in_use.values(), key=lambda r: (r.mode != "live", r.mean is None, r.mean))
    lost = points_lost(latest.criteria)
    if latest.vetoed > latest.calls * max(lost.values(), default=0):
        share = percent(latest.vetoed / latest.calls)
        return (
            f"No drift, but a required criterion vetoes {share} of the first attempts of "
            f"{clip(latest.gate)}; work on that first."
        )
    if not any(lost.values()):
        return "No drift, and no scored criterion loses points; there is nothing to do."
    worst = max(lost, key=lost.__getitem__)
    return f"No drift; to raise the score of {clip(latest.gate)}, work on {clip(worst)} first."
