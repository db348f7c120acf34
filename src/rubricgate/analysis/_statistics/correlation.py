"""Correlations and distances between the machine's scores and people's. Needs scipy."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ..._extras import needs_extra
from .estimates import Z95, Interval, clamped, tidy, unlike_the_rest

with needs_extra("stats"):
    import numpy as np
    from scipy import stats

Estimate: TypeAlias = tuple[float, Interval | None]


def correlations(machine: Sequence[float], human: Sequence[float]) -> dict[str, Estimate]:
    """With 95% intervals on Fisher's z. None exist if either side never varies."""
    if (spearman := rank_correlation(machine, human)) is None:
        return {}
    count, varied = len(human), unlike_the_rest(human)
    pearson = float(stats.pearsonr(machine, human).statistic)
    kendall = float(stats.kendalltau(machine, human).statistic) if count > 2 else spearman[0]
    return {
        "pearson": _fisher(pearson, 1, count - 3, varied),
        "spearman": spearman,
        "kendall": _fisher(kendall, 0.437, count - 4, varied),  # Fieller, Hartley and Pearson, 1957
    }


def rank_correlation(machine: Sequence[float], human: Sequence[float]) -> Estimate | None:
    """Spearman's, with its 95% interval (Bonett and Wright, 2000), if both sides vary."""
    if not unlike_the_rest(machine) or not (varied := unlike_the_rest(human)):
        return None
    spearman = float(stats.spearmanr(machine, human).statistic)
    return _fisher(spearman, 1 + spearman**2 / 2, len(human) - 3, varied)


def rise_together(machine: Sequence[float], human: Sequence[float]) -> bool:
    """Whether the ranks agree more than chance would have them do once in 100 times."""
    return bool(stats.spearmanr(machine, human, alternative="greater").pvalue < 0.01)


def _fisher(value: float, variance: float, freedom: int, varied: int) -> Estimate:
    if freedom < 1:
        return tidy(value), (-1.0, 1.0)
    # Fisher's interval shrinks to a point at 1, however few of the labels stand out.
    most = varied / (varied + 1)
    z, margin = math.atanh(min(max(value, -most), most)), Z95 * math.sqrt(variance / freedom)
    low, high = math.tanh(z - margin), math.tanh(z + margin)
    return tidy(value), clamped(min(low, value), max(high, value))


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
        varied = unlike_the_rest(human)
        # Each row's part in the squared distance that chance would give.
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
    value, span = _mean(1 - ratio - (observed - ratio * by_chance) / by_chance.mean())
    # With no disagreement that interval is a point, however few of the labels stand out.
    return value, span and clamped(min(span[0], varied / (varied + Z95**2)), span[1])


def mean_of(values: Sequence[float]) -> Estimate:
    return _mean(np.asarray(values))


def _mean(values: Any, lowest: float = -math.inf) -> Estimate:
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return tidy(mean), None
    margin = float(stats.t.ppf(0.975, count - 1) * values.std(ddof=1)) / math.sqrt(count)
    return tidy(mean), (tidy(max(mean - margin, lowest)), tidy(mean + margin))
