"""`report`: production's cost, and the scores of first attempts, since retries hide a decline."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import counted
from ._drift import drift_of, select_streams
from ._drops import Alarm
from ._estimates import Interval, Tally, round_off
from ._results import (
    CommandResult,
    CriterionSummary,
    clip,
    criteria_table,
    listed,
    paragraphs,
    percent,
    points_lost,
    table,
)

if TYPE_CHECKING:
    from ..store import Store
    from ..store._queries.figures import Spending
    from ..store._queries.filters import Deployment
    from ..store._queries.streams import Group, Stream, Timing

# By its provider, its file, or an Ollama tag such as that of deepseek-r1:7b.
_LOCAL_MODEL = re.compile(r"^(local|ollama):|\.gguf$|:(latest|[\d.]+b)\b")


@dataclass(frozen=True, kw_only=True)
class Spend:
    """One part of the cost, per delivered answer. What is unknown is `None`, and never 0.

    `cached_tokens` are those of `input_tokens` that were read from a prompt cache.
    """

    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float | None = None
    dollars: float | None = None
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Cost:
    """All that the calls spent, refused ones included, divided by the answers delivered.

    Attributes:
        delivered: How many callers got an answer.
        retries: Every attempt after the first, a fallback's included.
        judge: Its seconds are also part of those of the attempts that it scored.
        unmetered: Attempts whose reply stated no usage. If there are any, the tokens and dollars
            that are given are the least that was spent.
        unpriced: Models with no known price. "" stands for one that was not named.
    """

    delivered: int
    first_attempts: Spend
    retries: Spend
    judge: Spend
    total: Spend
    unmetered: int
    unpriced: tuple[str, ...]

    def __str__(self) -> str:
        if not self.delivered:
            return "No answer was delivered, so there is no cost per answer."
        parts = {
            "first attempts": self.first_attempts,
            "retries and fallbacks": self.retries,
            "judge (time included above)": self.judge,
            "total": self.total,
        }
        rows = [[name, *_cells(part)] for name, part in parts.items()]
        tokens = ["tokens in", "of those cached", "tokens out"]
        header = ["per delivered answer", *tokens, "dollars", "seconds"]
        notes = []
        if self.unmetered and any(p.input_tokens for p in (self.first_attempts, self.retries)):
            notes.append(
                f"{counted(self.unmetered, 'attempt')} stated no usage; the cost is higher."
            )
        if self.unpriced:
            names = listed([name or "an unnamed model" for name in self.unpriced])
            notes.append(f"No price is known for {names}. Prices come with rubricgate[stats].")
        return "\n".join([table(header, rows), *notes])


def _cells(part: Spend) -> list[str]:
    tokens = [(n, ",.1f") for n in (part.input_tokens, part.cached_tokens, part.output_tokens)]
    values = [*tokens, (part.dollars, ".6f"), (part.seconds, ".3f")]
    return ["unknown" if value is None else format(value, form) for value, form in values]


class _Use(NamedTuple):
    """The tokens of about `requests` requests to one model."""

    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int
    requests: int


def cost_of(
    store: "Store",
    deployment: "Deployment",
    since: datetime | None = None,
    until: datetime | None = None,
) -> Cost:
    """The cost of a deployment's calls in a period, without seconds. It reads only sums."""
    from ..store._queries.figures import spending

    return cost_from(spending(store, deployment.calls(since=since, until=until)))


def cost_from(groups: Sequence["Spending"], timing: "Timing | None" = None) -> Cost:
    """Price the sums that a store gave."""
    delivered = sum(group.delivered for group in groups)
    first = [_Use(*group.first, group.calls) for group in groups]
    later = [
        _Use(*tokens, group.attempts - group.calls)
        for group in groups
        if group.attempts > group.calls
        for tokens in (group.retry, group.fallback)
    ]
    judge = [_Use(*group.judge, group.attempts) for group in groups if group.is_judged]
    prices = {use: _dollars(use) for use in (*first, *later, *judge) if use.input or use.output}

    def spend(uses: list[_Use], seconds: float | None) -> Spend:
        known = [use for use in uses if use in prices]
        if not delivered or (uses and not known):
            return Spend(seconds=seconds)
        dollars = _sum(prices[use] for use in known)
        return Spend(
            input_tokens=sum(use.input for use in known) / delivered,
            output_tokens=sum(use.output for use in known) / delivered,
            cached_tokens=sum(use.cache_read for use in known) / delivered,
            dollars=None if dollars is None else dollars / delivered,
            seconds=seconds,
        )

    *times, total_time = _seconds(timing)
    parts = list(map(spend, (first, later, judge), times))
    return Cost(
        delivered=delivered,
        first_attempts=parts[0],
        retries=parts[1],
        judge=parts[2],
        total=Spend(
            input_tokens=_sum(part.input_tokens for part in parts),
            output_tokens=_sum(part.output_tokens for part in parts),
            cached_tokens=_sum(part.cached_tokens for part in parts),
            dollars=_sum(part.dollars for part in parts),
            seconds=total_time,
        ),
        unmetered=sum(group.attempts - group.metered for group in groups),
        unpriced=tuple(sorted({use.model for use, price in prices.items() if price is None})),
    )


def _seconds(timing: "Timing | None") -> list[float | None]:
    if timing is None or not timing.delivered:
        return [None] * 4
    parts = timing.first, max(timing.total - timing.first, 0), timing.judge, timing.total
    return [round(part / timing.delivered, 6) for part in parts]


def _sum(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    parts = list(values)
    return None if None in parts else sum(filter(None, parts), 0.0)


def _dollars(use: _Use) -> float | None:
    """At today's list price, from the table that genai-prices ships. Nothing is fetched."""
    provider, _, name = use.model.partition(":")
    if not use.model or ", " in use.model:  # A panel of judges has one sum for all its models.
        return None
    if _LOCAL_MODEL.search(use.model):
        return None  # A host may sell a model of the same name.
    try:
        from genai_prices import Usage, calc_price
    except ImportError:
        return None
    # Long prompts cost more a token, so the rate is that of the mean request and not of the sum.
    mean_in, mean_out = (max(tokens // use.requests, 1) for tokens in (use.input, use.output))
    read = min(use.cache_read // use.requests, mean_in)
    written = min(use.cache_write // use.requests, mean_in - read)
    usage = Usage(
        input_tokens=mean_in,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=mean_out,
    )
    for model, provider_id in [(use.model, None), *([(name, provider)] if name else [])]:
        with suppress(LookupError, ValueError):
            price = calc_price(usage, model, provider_id=provider_id)
            dollars = (
                price.input_price * use.input / mean_in + price.output_price * use.output / mean_out
            )
            return float(dollars) or None  # The table has 0 for models whose price it lacks.
    return None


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
