"""Seeded simulations of `risk`, with a look after every review.

python benchmarks/simulate_risk.py
"""

import argparse
from functools import cache

import numpy as np
from scipy import stats

from rubricgate.analysis._risk import Prefix, rules_out

CONFIDENCE = 0.95


@cache
def most_bad(share, reviews):
    """For each number of audits, the most bad ones at which the bound is within `share`, or -1.

    The bound rises with the bad count, so this table stands for every look of every run.
    """
    table, bad = [], -1
    for size in range(1, reviews + 1):
        while bad < size and rules_out(share, Prefix(size, bad + 1), CONFIDENCE):
            bad += 1
        table.append(bad)
    return table


def counted_as_bad(rate, runs, reviews, skipping=0.0):
    """Running counts. Reviewers skip that share of the bad answers, and 1% of the good ones."""
    rng = np.random.default_rng(6)
    bad = rng.random((runs, reviews), dtype=np.float32) < rate
    if not skipping:
        return bad.cumsum(axis=1, dtype=np.int32), None
    skipped = rng.random(bad.shape, dtype=np.float32) < np.where(bad, skipping, 0.01)
    return (bad | skipped).cumsum(axis=1, dtype=np.int32), (bad, skipped)


def ever_too_low(rate, runs, reviews, skipping=0.0):
    """The share of runs in which the bound is ever at or below the true rate."""
    counts, _ = counted_as_bad(rate, runs, reviews, skipping)
    return (counts <= most_bad(rate, reviews)).any(axis=1).mean()


def fixed_sample_ever_too_low(rate, runs, reviews):
    """The same for the exact binomial bound, which is made for one look."""
    table = stats.binom.ppf(1 - CONFIDENCE, np.arange(1, reviews + 1), rate) - 1
    return (counted_as_bad(rate, runs, reviews)[0] <= table).any(axis=1).mean()


def dropping_skips_ever_too_low(rate, runs, reviews, skipping):
    """The same for our bound, if skipped audits were left out instead of counted as bad."""
    _, (bad, skipped) = counted_as_bad(rate, runs, reviews, skipping)
    table = np.array([-1, *most_bad(rate, reviews)])
    return ((bad & ~skipped).cumsum(axis=1) <= table[(~skipped).cumsum(axis=1)]).any(axis=1).mean()


def reviews_to_certify(rate, share, runs, reviews, quantile=0.5):
    """How many reviews it takes until the bound is first within `share`."""
    within = counted_as_bad(rate, runs, reviews)[0] <= most_bad(share, reviews)
    firsts = np.where(within.any(axis=1), within.argmax(axis=1) + 1, np.inf)
    return np.quantile(firsts, quantile, method="higher")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--reviews", type=int, default=3000)
    sizes = vars(parser.parse_args())
    print("ever too low: risk; binomial; risk with half of the bad skipped; dropping those skips")
    for rate in (0.01, 0.05, 0.2):
        rates = [
            ever_too_low(rate, **sizes),
            fixed_sample_ever_too_low(rate, **sizes),
            ever_too_low(rate, **sizes, skipping=0.5),
            dropping_skips_ever_too_low(rate, **sizes, skipping=0.5),
        ]
        print(f"  true rate {rate:.0%}: " + "; ".join(f"{each:.1%}" for each in rates))
    print("reviews until certified: median; 90th percentile")
    for rate, share in [(0, 0.1), (0, 0.05), (0, 0.01), (0.01, 0.05), (0.02, 0.05), (0.05, 0.1)]:
        needed = [reviews_to_certify(rate, share, **sizes, quantile=q) for q in (0.5, 0.9)]
        print(f"  true rate {rate:.0%}, --max {share}: {needed[0]:.0f}; {needed[1]:.0f}")
