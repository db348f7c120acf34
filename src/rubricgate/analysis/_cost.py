"""What a delivered answer costs in tokens, dollars and time."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import counted
from ._results import listed, table

if TYPE_CHECKING:
    from ..store import Store
    from ..store._queries.figures import Spending
    from ..store._queries.filters import Deployment
    from ..store._queries.streams import Timing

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
            "judge (its time is in theirs)": self.judge,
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
