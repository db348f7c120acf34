"""Exact tests of a bad share, on a sample of fixed size. Needs scipy."""

from collections.abc import Sequence
from typing import Any

from ..._extras import needs_extra

with needs_extra("stats"):
    import numpy as np
    from scipy import stats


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
