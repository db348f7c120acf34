"""Tests of whether two sets of scores differ. Needs scipy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._extras import needs_extra
from .estimates import Interval, clamped, tidy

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
    return clamped(*spread.interval(confidence)), 2 * float(min(spread.cdf(0), spread.sf(0)))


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
    interval = (-1.0, 1.0) if rank < 0 else clamped(means[rank], means[-1 - rank])
    return interval, min(1.0, 2 * as_extreme / len(sizes))


def _from_t(result: Any, confidence: float) -> tuple[Interval, float]:
    return clamped(*result.confidence_interval(confidence)), float(result.pvalue)


def _rows_needed(effect: float, variance: float, rows: int, confidence: float) -> int | None:
    if tidy(variance) == 0 and tidy(effect) == 0:
        return None
    z = float(stats.norm.ppf((1 + confidence) / 2) + stats.norm.ppf(_POWER))
    needed = z**2 * variance / max(abs(effect), _SMALLEST_EFFECT) ** 2
    fewest_possible = math.ceil(math.log2(2 / (1 - confidence)))
    return max(math.ceil(needed), fewest_possible, math.ceil(1.5 * rows))
