"""The statistics that need scipy. Import this where it is used, since `stats` is an extra."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._extras import needs_extra
from ._estimates import Z95, Interval, clamped, count_non_modal, round_off

with needs_extra("stats"):
    import numpy as np
    from scipy import optimize, stats


def upper_bounds(hits: Any, totals: Any, sizes: Any, confidence: float) -> Any:
    """The Clopper-Pearson upper bounds of shares, given their effective sample `sizes`."""
    hits, totals, sizes = np.asarray(hits), np.asarray(totals), np.asarray(sizes)
    effective_hits = hits * sizes / np.maximum(totals, 1)
    return np.where(
        hits < totals, stats.beta.ppf(confidence, effective_hits + 1, sizes - effective_hits), 1.0
    )


def is_greater(first: Sequence[float], second: Sequence[float], level: float) -> bool:
    """Whether the first values are significantly larger (Mann-Whitney)."""
    return bool(stats.mannwhitneyu(first, second, alternative="greater").pvalue < level)


def labels_needed(bad: float, accepted: int, risk: float, confidence: float) -> int | None:
    """How many accepted labels would pass the test, if the bad share stayed as it is."""
    share = bad / accepted if accepted else 0
    counts = np.arange(accepted + 1, accepted + 100_000)
    p_values = stats.binom.cdf(np.ceil(counts * share - 1e-9), counts, risk)
    passing = counts[p_values <= 1 - confidence]
    return int(passing[0]) if len(passing) else None


Estimate: TypeAlias = tuple[float, Interval | None]


def correlations(
    machine: Sequence[float], human: Sequence[float], size: float
) -> dict[str, Estimate]:
    """With 95% intervals on Fisher's z. None exist if either side never varies.

    `size` is the effective sample size.
    """
    if (spearman := rank_correlation(machine, human, size)) is None:
        return {}
    count, varied = len(human), count_non_modal(human)
    pearson = float(stats.pearsonr(machine, human).statistic)
    kendall = float(stats.kendalltau(machine, human).statistic) if count > 2 else spearman[0]
    return {
        "pearson": _fisher(pearson, 1, size - 3, varied),
        "spearman": spearman,
        "kendall": _fisher(kendall, 0.437, size - 4, varied),  # Fieller, Hartley and Pearson, 1957
    }


def rank_correlation(
    machine: Sequence[float], human: Sequence[float], size: float
) -> Estimate | None:
    """Spearman's, with its 95% interval (Bonett and Wright, 2000), if both sides vary."""
    if not count_non_modal(machine) or not (varied := count_non_modal(human)):
        return None
    spearman = float(stats.spearmanr(machine, human).statistic)
    return _fisher(spearman, 1 + spearman**2 / 2, size - 3, varied)


def are_correlated(machine: Sequence[float], human: Sequence[float]) -> bool:
    """Whether the rank correlation is positive, at the 1% level."""
    return bool(stats.spearmanr(machine, human, alternative="greater").pvalue < 0.01)


def _fisher(value: float, variance: float, freedom: float, varied: int) -> Estimate:
    if freedom < 1:
        return round_off(value), (-1.0, 1.0)
    # Fisher's interval shrinks to a point at 1, however few of the labels differ.
    most = varied / (varied + 1)
    z, margin = math.atanh(min(max(value, -most), most)), Z95 * math.sqrt(variance / freedom)
    low, high = math.tanh(z - margin), math.tanh(z + margin)
    return round_off(value), clamped(min(low, value), max(high, value))


def distances(machine: Sequence[float], human: Sequence[float]) -> dict[str, Estimate]:
    """The measures that need both sides on one scale, with 95% intervals."""
    x, y = np.asarray(machine), np.asarray(human)
    squared = (x - y) ** 2
    mse, span = mean_of(squared, lowest=0)
    found = {
        "bias": mean_of(x - y),
        "mae": mean_of(np.abs(x - y), lowest=0),
        "rmse": (round_off(math.sqrt(mse)), span and (math.sqrt(span[0]), math.sqrt(span[1]))),
    }
    if np.ptp(np.concatenate([x, y])) > 0:
        varied = count_non_modal(human)
        # Each row's term in the squared distance expected by chance.
        by_chance = x**2 + y**2 - 2 * (x * y.mean() + y * x.mean() - x.mean() * y.mean())
        found["kappa"] = _kappa(squared, by_chance, varied)
        if not (x % 1).any() and not (y % 1).any():
            x_share, y_share = _shares(x, y), _shares(y, x)
            by_chance = 1 - (x_share + y_share - x_share.mean())
            found["kappa_unweighted"] = _kappa((x != y).astype(float), by_chance, varied)
    return found


def _shares(levels: Any, among: Any) -> Any:
    """How common each of `levels` is in `among`."""
    ordered = np.sort(among)
    return (ordered.searchsorted(levels, "right") - ordered.searchsorted(levels)) / len(among)


def _kappa(observed: Any, by_chance: Any, varied: int) -> Estimate:
    ratio = observed.mean() / by_chance.mean()
    # The delta method: the ratio varies as the mean of these terms does.
    value, span = mean_of(1 - ratio - (observed - ratio * by_chance) / by_chance.mean())
    # With no disagreement that interval is a point, however few of the labels differ.
    return value, span and clamped(min(span[0], varied / (varied + Z95**2)), span[1])


def mean_of(values: Any, lowest: float = -math.inf) -> Estimate:
    """The mean, with its 95% t interval."""
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return round_off(mean), None
    margin = float(stats.t.ppf(0.975, count - 1) * stats.sem(values))
    return round_off(mean), (round_off(max(mean - margin, lowest)), round_off(mean + margin))


_RESAMPLES = 9_999
_RESAMPLE_UP_TO = 1_000
_POWER = 0.8
_MIN_EFFECT = 0.01


class TestResult(NamedTuple):
    """`rows` is about how many rows each side needs to show an effect of this size."""

    difference: float
    interval: Interval
    p_value: float
    rows: int | None


def paired_test(a: Sequence[float], b: Sequence[float], confidence: float) -> TestResult:
    """The sign-flip test of b - a, and the interval that agrees with it.

    A flip is as extreme as the data when the flipped rows' mean lies beyond the hypothesis, so
    the means of random subsets give both (Hartigan, 1969).
    """
    differences = np.round(np.subtract(b, a), 9)
    mean, count = float(differences.mean()), len(differences)
    variance = float(differences.var(ddof=1)) if count > 1 else 0.0
    values, repeats = np.unique(differences, return_counts=True)
    if len(values) > _RESAMPLE_UP_TO:
        test: Any = stats.ttest_1samp(differences, 0)
        found = clamped(*test.confidence_interval(confidence)), float(test.pvalue)
    else:
        picked = _subsets(repeats)
        found = _from_resamples(picked @ values, picked.sum(axis=1), confidence)
    return TestResult(round_off(mean), *found, _rows_needed(mean, variance, count, confidence))


def _subsets(repeats: Any) -> Any:
    """How many rows of each distinct value are in each subset. The first subset is empty."""
    if (count := int(repeats.sum())) <= math.log2(_RESAMPLES):
        every = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
        return np.add.reduceat(every, np.cumsum(repeats) - repeats, axis=1)
    picked = np.random.default_rng(0).binomial(repeats, 0.5, (_RESAMPLES + 1, len(repeats)))
    picked[0] = 0
    return picked


def unpaired_test(a: Sequence[float], b: Sequence[float], confidence: float) -> TestResult:
    """Welch's test. On few rows, a permutation test must agree with it."""
    first, second = np.round(a, 9), np.round(b, 9)
    difference, fewest = float(second.mean() - first.mean()), min(len(a), len(b))
    if fewest < 2:
        return TestResult(round_off(difference), (-1.0, 1.0), 1.0, None)
    deviations = [float(side.std(ddof=1)) for side in (first, second)]
    found = []
    if max(deviations) > 1e-9:
        found.append(_welch(difference, deviations, [len(a), len(b)], confidence))
    if fewest <= _RESAMPLE_UP_TO // 2 or not found:
        found.append(_from_resamples(*_swaps(first, second), confidence))
    interval = min(span[0] for span, _ in found), max(span[1] for span, _ in found)
    rows = _rows_needed(difference, deviations[0] ** 2 + deviations[1] ** 2, fewest, confidence)
    return TestResult(round_off(difference), interval, max(p for _, p in found), rows)


def _welch(
    difference: float, deviations: list[float], counts: list[int], confidence: float
) -> tuple[Interval, float]:
    # By hand: scipy's warns of lost precision whenever one side's scores are all equal.
    parts = np.square(deviations) / counts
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


def _rows_needed(effect: float, variance: float, rows: int, confidence: float) -> int | None:
    if round_off(variance) == 0 and round_off(effect) == 0:
        return None
    z = float(stats.norm.ppf((1 + confidence) / 2) + stats.norm.ppf(_POWER))
    needed = z**2 * variance / max(abs(effect), _MIN_EFFECT) ** 2
    fewest_possible = math.ceil(math.log2(2 / (1 - confidence)))
    return max(math.ceil(needed), fewest_possible, math.ceil(1.5 * rows))


_FOLDS = 10

_MIN_GAIN = 0.01
_ONE_SIDED_95 = 1.644854
_PARTS = 1000  # Weights are whole thousandths.


class Learned(NamedTuple):
    """`before`, `equal` and `after` are AUROCs if the labels take two values, else Spearman's.

    Attributes:
        weights: Learned from all the rows. `after` is of weights that had not seen the row.
        interval: About 95%, of `after` minus `before`.
        unvaried: Whether each criterion gave every row the same mark, and so kept its share.
    """

    weights: list[float]
    before: float
    equal: float
    after: float
    interval: Interval
    improved: bool
    unvaried: list[bool]


def learn(
    marks: Sequence[Sequence[float]],
    labels: Sequence[float],
    vetoed: Sequence[bool],
    groups: Sequence[Hashable],
    current: Sequence[float],
) -> Learned:
    """Least squares with no negative weight, judged by cross-validation.

    Args:
        marks: For each row, each criterion's mark.
        vetoed: These rows rank last under any weights, so they are not fitted.
        groups: Rows of one group stay in one fold, and count as one piece of evidence.
    """
    x, y = np.asarray(marks, dtype=float), np.asarray(labels, dtype=float)
    is_weighed, shares = ~np.asarray(vetoed), np.asarray(current) / math.fsum(current)
    numbers: dict[Hashable, int] = {}
    group = np.array([numbers.setdefault(each, len(numbers)) for each in groups])
    fold = (np.random.default_rng(0).permutation(len(numbers)) % _FOLDS)[group]
    held_out = np.zeros(len(y))
    for number in range(_FOLDS):
        train, test = is_weighed & (fold != number), fold == number
        held_out[test] = x[test] @ _solve(x[train], y[train], shares)

    def evaluate(scores: Any) -> tuple[float, Any]:
        return _agreement(np.where(is_weighed, scores.round(9), -1), y)

    (before, old), (after, new) = evaluate(x @ shares), evaluate(held_out)
    gain = after - before
    error = math.sqrt((np.bincount(group, new - old) ** 2).sum()) / len(y)
    chance = 0.5 if len(set(labels)) == 2 else 0
    own_error = math.sqrt((np.bincount(group, new) ** 2).sum()) / len(y)
    is_significant = gain > _ONE_SIDED_95 * error and after - chance > _ONE_SIDED_95 * own_error
    return Learned(
        weights=_to_thousandths(_solve(x[is_weighed], y[is_weighed], shares)),
        before=round_off(before),
        equal=round_off(evaluate(x.mean(axis=1))[0]),
        after=round_off(after),
        interval=clamped(gain - Z95 * error, gain + Z95 * error),
        improved=bool(gain >= _MIN_GAIN and is_significant),
        unvaried=(~_varies(x[is_weighed])).tolist(),
    )


def _varies(x: Any) -> Any:
    return (x != x[:1]).any(axis=0)


def _solve(x: Any, y: Any, shares: Any) -> Any:
    """Weights that sum to 1. A criterion that never varies keeps its share."""
    free = _varies(x)
    if not free.any():
        return shares
    centred = x[:, free] - x[:, free].mean(axis=0)
    # A slight ridge splits the weight evenly between criteria that always agree.
    ridge = 1e-3 * np.eye(free.sum())
    target = np.concatenate([(y - y.mean()) / (y.std() or 1), np.zeros(free.sum())])
    found, _ = optimize.nnls(np.vstack([centred, ridge]), target)
    if found.sum() < 1e-9:
        return shares
    # If the criteria that vary have no weight yet, they get what equal weights would give them.
    budget = shares[free].sum() or free.mean()
    weights = shares * (1 - budget) / (shares[~free].sum() or 1)
    weights[free] = budget * found / found.sum()
    return weights


def _agreement(scores: Any, labels: Any) -> tuple[float, Any]:
    """The figure, and each row's influence on it, whose mean varies as the figure does."""
    ranks = stats.rankdata(scores)
    if len(np.unique(labels)) == 2:
        good = labels == labels.max()
        beats = (ranks[good] - stats.rankdata(scores[good])) / (~good).sum()
        loses = 1 - (ranks[~good] - stats.rankdata(scores[~good])) / good.sum()
        auroc, influence = float(beats.mean()), np.zeros(len(labels))  # DeLong et al., 1988
        influence[good] = (beats - auroc) / good.mean()
        influence[~good] = (loses - auroc) / (~good).mean()
        return auroc, influence
    if not np.ptp(ranks):
        return 0.0, np.zeros(len(labels))
    a, b = stats.zscore(ranks), stats.zscore(stats.rankdata(labels))
    spearman = float((a * b).mean())
    return spearman, a * b - spearman * (a**2 + b**2) / 2


def _to_thousandths(weights: Any) -> list[float]:
    """Short enough to read in a file, and still summing to 1."""
    parts = np.diff(np.round(np.cumsum(weights) * _PARTS), prepend=0)
    return [float(part) / _PARTS for part in parts]
