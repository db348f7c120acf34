"""The tests and coefficients that need scipy. Import this only when one of them is wanted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._extras import needs_extra
from ._estimates import Z95, Interval, tidy

with needs_extra("stats"):
    import numpy as np
    from scipy import stats

_RESAMPLES = 9_999
_RESAMPLE_UP_TO = 1_000
_POWER = 0.8
_SMALLEST_EFFECT = 0.01


class Test(NamedTuple):
    """`rows` is about how many a variant it takes to show an effect of this size."""

    difference: float
    interval: Interval
    p_value: float
    rows: int | None


def paired_test(a: Sequence[float], b: Sequence[float], confidence: float) -> Test:
    """The sign-flip test of b - a, and the interval that agrees with it.

    A flip is as extreme as the data when the flipped rows' mean lies beyond the hypothesis, so
    the means of random subsets give both (Hartigan, 1969).
    """
    differences = np.round(np.subtract(b, a), 9)
    mean, count = float(differences.mean()), len(differences)
    variance = float(differences.var(ddof=1)) if count > 1 else 0.0
    values, repeats = np.unique(differences, return_counts=True)
    if len(values) > _RESAMPLE_UP_TO:
        found = _from_t(stats.ttest_1samp(differences, 0), confidence)
    else:
        picked = _subsets(repeats)
        found = _from_resamples(picked @ values, picked.sum(axis=1), confidence)
    return Test(tidy(mean), *found, _rows_needed(mean, variance, count, confidence))


def _subsets(repeats: Any) -> Any:
    """How many rows of each distinct value are in each subset. The first subset is empty."""
    if (count := int(repeats.sum())) <= math.log2(_RESAMPLES):
        every = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
        return np.add.reduceat(every, np.cumsum(repeats) - repeats, axis=1)
    picked = np.random.default_rng(0).binomial(repeats, 0.5, (_RESAMPLES + 1, len(repeats)))
    picked[0] = 0
    return picked


def unpaired_test(a: Sequence[float], b: Sequence[float], confidence: float) -> Test:
    """Welch's test. On few rows, a permutation test must agree with it."""
    first, second = np.round(a, 9), np.round(b, 9)
    difference, fewest = float(second.mean() - first.mean()), min(len(a), len(b))
    if fewest < 2:
        return Test(tidy(difference), (-1.0, 1.0), 1.0, None)
    spreads = [float(side.std(ddof=1)) for side in (first, second)]
    found = []
    if max(spreads) > 1e-9:
        found.append(_welch(difference, spreads, [len(a), len(b)], confidence))
    if fewest <= _RESAMPLE_UP_TO // 2 or not found:
        found.append(_from_resamples(*_swaps(first, second), confidence))
    interval = min(span[0] for span, _ in found), max(span[1] for span, _ in found)
    rows = _rows_needed(difference, spreads[0] ** 2 + spreads[1] ** 2, fewest, confidence)
    return Test(tidy(difference), interval, max(p for _, p in found), rows)


def _welch(
    difference: float, spreads: list[float], counts: list[int], confidence: float
) -> tuple[Interval, float]:
    # By hand: scipy's warns of lost precision whenever one side's scores are all equal.
    parts = np.square(spreads) / counts
    freedom = parts.sum() ** 2 / (parts**2 / np.subtract(counts, 1)).sum()
    spread = stats.t(freedom, difference, math.sqrt(parts.sum()))
    return _bounded(*spread.interval(confidence)), 2 * float(min(spread.cdf(0), spread.sf(0)))


def _swaps(first: Any, second: Any) -> tuple[Any, Any]:
    """For each permutation, the sum of second - first over the rows that change sides."""
    rng = np.random.default_rng(0)
    sizes = rng.hypergeometric(len(second), len(first), len(first), _RESAMPLES + 1)
    sizes[0] = 0
    sums = np.zeros(len(sizes))
    for sign, side in ((-1, first), (1, second)):
        values, repeats = np.unique(side, return_counts=True)
        for size in np.unique(sizes):
            chosen = sizes == size
            drawn = rng.multivariate_hypergeometric(repeats, size, chosen.sum(), method="count")
            sums[chosen] += sign * (drawn @ values)
    return sums, sizes


def _from_resamples(sums: Any, sizes: Any, confidence: float) -> tuple[Interval, float]:
    # A resample that moves no row is the data itself, and counts against any verdict.
    means = np.sort(np.round(sums[sizes > 0] / sizes[sizes > 0], 9))
    unmoved = len(sizes) - len(means)
    as_extreme = unmoved + min(int((means <= 0).sum()), int((means >= 0).sum()))
    rank = math.floor(round((1 - confidence) / 2 * len(sizes), 6)) - unmoved
    interval = (-1.0, 1.0) if rank < 0 else _bounded(means[rank], means[-1 - rank])
    return interval, min(1.0, 2 * as_extreme / len(sizes))


def _from_t(result: Any, confidence: float) -> tuple[Interval, float]:
    return _bounded(*result.confidence_interval(confidence)), float(result.pvalue)


def _bounded(low: Any, high: Any) -> Interval:
    return tidy(max(float(low), -1.0)), tidy(min(float(high), 1.0))


def _rows_needed(effect: float, variance: float, rows: int, confidence: float) -> int | None:
    if tidy(variance) == 0 and tidy(effect) == 0:
        return None
    z = float(stats.norm.ppf((1 + confidence) / 2) + stats.norm.ppf(_POWER))
    needed = z**2 * variance / max(abs(effect), _SMALLEST_EFFECT) ** 2
    fewest_possible = math.ceil(math.log2(2 / (1 - confidence)))
    return max(math.ceil(needed), fewest_possible, math.ceil(1.5 * rows))


Estimate = tuple[float, Interval | None]


def correlations(machine: Sequence[float], human: Sequence[float]) -> dict[str, Estimate]:
    """With 95% intervals on Fisher's z. None exist if either side never varies."""
    x, y = np.asarray(machine), np.asarray(human)
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return {}
    pearson = float(stats.pearsonr(x, y).statistic)
    spearman = float(stats.spearmanr(x, y).statistic)
    kendall = float(stats.kendalltau(x, y).statistic) if len(x) > 2 else spearman
    return {
        "pearson": _fisher(pearson, 1, len(x) - 3),
        "spearman": _fisher(spearman, 1 + spearman**2 / 2, len(x) - 3),  # Bonett and Wright, 2000
        "kendall": _fisher(kendall, 0.437, len(x) - 4),  # Fieller, Hartley and Pearson, 1957
    }


def _fisher(value: float, variance: float, freedom: int) -> Estimate:
    if freedom < 1:
        return tidy(value), (-1.0, 1.0)
    z, margin = math.atanh(value * (1 - 1e-12)), Z95 * math.sqrt(variance / freedom)
    return tidy(value), _bounded(math.tanh(z - margin), math.tanh(z + margin))


def distances(machine: Sequence[float], human: Sequence[float]) -> dict[str, Estimate]:
    """The measures that need both sides on one scale, with 95% intervals."""
    x, y = np.asarray(machine), np.asarray(human)
    squared = (x - y) ** 2
    mse, span = _mean(squared, lowest=0)
    found = {
        "bias": _mean(x - y),
        "mae": _mean(np.abs(x - y), lowest=0),
        "rmse": (tidy(math.sqrt(mse)), span and (math.sqrt(span[0]), math.sqrt(span[1]))),
    }
    if np.ptp(np.concatenate([x, y])) > 0:
        # Each row's part in the squared distance that chance would give.
        by_chance = x**2 + y**2 - 2 * (x * y.mean() + y * x.mean() - x.mean() * y.mean())
        found["kappa"] = _kappa(squared, by_chance)
        if not (x % 1).any() and not (y % 1).any():
            x_share, y_share = _shares(x, y), _shares(y, x)
            by_chance = 1 - (x_share + y_share - x_share.mean())
            found["kappa_unweighted"] = _kappa((x != y).astype(float), by_chance)
    return found


def _shares(levels: Any, among: Any) -> Any:
    """How common each of `levels` is in `among`."""
    ordered = np.sort(among)
    return (ordered.searchsorted(levels, "right") - ordered.searchsorted(levels)) / len(among)


def _kappa(observed: Any, by_chance: Any) -> Estimate:
    ratio = observed.mean() / by_chance.mean()
    # The delta method: the ratio varies as the mean of these terms does.
    value, span = _mean(1 - ratio - (observed - ratio * by_chance) / by_chance.mean())
    return value, span and _bounded(*span)


def mean_of(values: Sequence[float]) -> Estimate:
    return _mean(np.asarray(values))


def _mean(values: Any, lowest: float = -math.inf) -> Estimate:
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return tidy(mean), None
    margin = float(stats.t.ppf(0.975, count - 1) * values.std(ddof=1)) / math.sqrt(count)
    return tidy(mean), (tidy(max(mean - margin, lowest)), tidy(mean + margin))


def is_within(bad: Sequence[int], accepted: Sequence[int], risk: float, confidence: float) -> Any:
    """For each count, whether the exact binomial test shows the bad share to be at most `risk`."""
    return stats.binom.cdf(bad, accepted, risk) <= 1 - confidence


def highest_share(bad: int, accepted: int, confidence: float) -> float:
    """The Clopper-Pearson upper bound."""
    return 1.0 if bad == accepted else float(stats.beta.ppf(confidence, bad + 1, accepted - bad))


def labels_needed(bad: int, accepted: int, risk: float, confidence: float) -> int | None:
    """How many accepted labels would pass the test, if the bad share stayed as it is."""
    share = bad / accepted if accepted else 0
    counts = np.arange(accepted + 1, accepted + 100_000)
    passing = counts[
        stats.binom.cdf(np.ceil(counts * share - 1e-9), counts, risk) <= 1 - confidence
    ]
    return int(passing[0]) if len(passing) else None
