"""Non-negative weights learned from labels, and whether they beat the current ones. Needs scipy."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ..._extras import needs_extra
from .estimates import Z95, Interval, clamped, tidy

with needs_extra("stats"):
    import numpy as np
    from scipy import optimize, stats

FOLDS = 10

_SMALLEST_GAIN = 0.01
_ONE_SIDED_95 = 1.644854
_PARTS = 1000  # Weights are whole thousandths.


class Learned(NamedTuple):
    """`before`, `equal` and `after` are AUROCs if the labels take two values, else Spearman's.

    Attributes:
        weights: Learned from all the rows. `after` is of weights that had not seen the row.
        interval: About 95%, of `after` less `before`.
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
        vetoed: These rows rank last under any weights, and so teach nothing about them.
        groups: Rows of one group stay in one fold, and count as one piece of evidence.
    """
    x, y = np.asarray(marks, dtype=float), np.asarray(labels, dtype=float)
    is_weighed, shares = ~np.asarray(vetoed), np.asarray(current) / math.fsum(current)
    numbers: dict[Hashable, int] = {}
    group = np.array([numbers.setdefault(each, len(numbers)) for each in groups])
    fold = (np.random.default_rng(0).permutation(len(numbers)) % FOLDS)[group]
    held_out = np.zeros(len(y))
    for number in range(FOLDS):
        seen, unseen = is_weighed & (fold != number), fold == number
        held_out[unseen] = x[unseen] @ _solve(x[seen], y[seen], shares)

    def judged(scores: Any) -> tuple[float, Any]:
        return _agreement(np.where(is_weighed, scores.round(9), -1), y)

    (before, old), (after, new) = judged(x @ shares), judged(held_out)
    gain = after - before
    error = math.sqrt((np.bincount(group, new - old) ** 2).sum()) / len(y)
    chance = 0.5 if len(set(labels)) == 2 else 0
    own_error = math.sqrt((np.bincount(group, new) ** 2).sum()) / len(y)
    is_shown = gain > _ONE_SIDED_95 * error and after - chance > _ONE_SIDED_95 * own_error
    return Learned(
        weights=_rounded(_solve(x[is_weighed], y[is_weighed], shares)),
        before=tidy(before),
        equal=tidy(judged(x.mean(axis=1))[0]),
        after=tidy(after),
        interval=clamped(gain - Z95 * error, gain + Z95 * error),
        improved=bool(gain >= _SMALLEST_GAIN and is_shown),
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


def _rounded(weights: Any) -> list[float]:
    """Short enough to read in a file, and still summing to 1."""
    parts = np.diff(np.round(np.cumsum(weights) * _PARTS), prepend=0)
    return [float(part) / _PARTS for part in parts]
