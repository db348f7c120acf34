"""Correlations and distances between the machine's scores and people's. Needs scipy."""

import math
from collections.abc import Sequence
from typing import Any

from ..._extras import needs_extra
from .estimates import Z95, Interval, clamped, tidy

with needs_extra("stats"):
    import numpy as np
    from scipy import stats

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
    return tidy(value), clamped(math.tanh(z - margin), math.tanh(z + margin))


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
    return value, span and clamped(*span)


def mean_of(values: Sequence[float]) -> Estimate:
    return _mean(np.asarray(values))


def _mean(values: Any, lowest: float = -math.inf) -> Estimate:
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return tidy(mean), None
    margin = float(stats.t.ppf(0.975, count - 1) * values.std(ddof=1)) / math.sqrt(count)
    return tidy(mean), (tidy(max(mean - margin, lowest)), tidy(mean + margin))
