"""Seeded simulations of `drift`: false alarms, delays, recoveries and onsets.

python benchmarks/simulate_drift.py --runs 1000
"""

import argparse
import statistics
from typing import NamedTuple

import numpy as np

from rubricgate.analysis._drops import find_alarms
from rubricgate.store._queries.series import Observation

WINDOW = 5000
SHAPES = {
    "pass or fail": lambda rng, means: (rng.random(means.shape) < means).astype(float),
    "five levels": lambda rng, means: rng.binomial(4, means) / 4,
    "continuous": lambda rng, means: rng.beta(4 * means, 4 * (1 - means)),
}


def stream(rng, shape, criteria, means, unscored=0.0):
    """A call for each of `means`, whose time is its position."""
    marks = SHAPES[shape](rng, np.repeat(np.array(means)[:, None], criteria, axis=1))
    lost = (rng.random(len(marks)) < unscored).tolist()
    rows = zip(marks.mean(axis=1).tolist(), marks.tolist(), lost, strict=True)
    return [
        Observation(at, str(at), *((None, [None] * criteria) if is_lost else (score, values)))
        for at, (score, values, is_lost) in enumerate(rows)
    ]


def alarms(calls):
    """As `drift` finds them in a store with these calls."""
    names = [f"criterion {index}" for index in range(len(calls[0].values))]

    def read(limit, before):
        return calls[max(before[0] - limit, 0) : before[0]]

    return find_alarms(names, calls[-WINDOW:], calls[:-WINDOW][:WINDOW], None, read)


def lasting(calls):
    return [alarm for alarm in alarms(calls) if alarm.ended is None]


def false_alarms(shape, criteria, runs, mean=0.8, unscored=0.0):
    """The share of stable 5,000-call streams with any alarm, even one that then recovered."""
    rng = np.random.default_rng(4)
    streams = (stream(rng, shape, criteria, [mean] * WINDOW, unscored) for _ in range(runs))
    return sum(bool(alarms(calls)) for calls in streams) / runs


def median_delay(shape, criteria, runs, mean=0.8, stable=1000):
    """Calls from a drop of 0.1 to its alarm. An alarm before the drop counts as a miss."""
    rng, delays = np.random.default_rng(5), []
    for _ in range(runs):
        found = alarms(stream(rng, shape, criteria, [mean] * stable + [mean - 0.1] * 1500))
        delays.append(found[0].call - stable if found and found[0].call > stable else np.inf)
    return statistics.median(delays)


class Outcome(NamedTuple):
    caught: float
    onset_error: float
    still_alarming: float = 0.0


def outcome(streams, onset):
    """The share with an alarm at the end, and the median distance of its onset from the truth."""
    found = [lasting(calls) for calls in streams]
    errors = [abs(int(each[0].began_id) - onset) for each in found if each]
    return Outcome(len(errors) / len(found), statistics.median(errors))


def blip_then_fault(runs):
    """At 0.95, calls 301 to 310 fail, and then all from 2,001. Also looks just before that."""
    rng, means = np.random.default_rng(7), [0.95] * 300 + [0] * 10 + [0.95] * 1690 + [0] * 300
    streams = [stream(rng, "pass or fail", 1, means) for _ in range(runs)]
    stale = sum(bool(lasting(calls[:2000])) for calls in streams) / runs
    return outcome(streams, 2000)._replace(still_alarming=stale)


def show_faults(runs):
    rng = np.random.default_rng(8)

    def streams(means, unscored=0.0):
        return (stream(rng, "pass or fail", 1, means, unscored) for _ in range(runs))

    blip = blip_then_fault(runs)
    print(f"  a blip, 1,690 calls later: still alarming {blip.still_alarming:.1%}")
    dip = [0.9] * 1000 + [0.6] * 500 + [0.9] * 300
    stale = sum(bool(lasting(calls)) for calls in streams(dip)) / runs
    print(f"  a dip from 0.9 to 0.6, 300 calls after its end: still alarming {stale:.1%}")
    outage = np.array([0.01] * 400 + [1] * 200)
    faults = {
        "the blip, and then all fail": blip,
        "0.8 to 0.7, 3,000 calls ago": outcome(streams([0.8] * 2000 + [0.7] * 3000), 2000),
        "0.9, 0.75, then 0.2": outcome(streams([0.9] * 1000 + [0.75] * 1000 + [0.2] * 200), 2000),
        "0.9 to 0.7, 21,000 calls ago": outcome(streams([0.9] * 9000 + [0.7] * 21_000), 9000),
        "1% unscored, then all": outcome(streams([0.9] * 600, outage), 400),
    }
    for name, found in faults.items():
        print(f"  {name}: alarming {found.caught:.1%}, onset off by {found.onset_error:.0f}")


def show_stable(runs):
    print("alarms on stable 5,000-call streams; median calls to catch 0.8 falling to 0.7")
    for shape in SHAPES:
        for criteria in (1, 3):
            rate, delay = false_alarms(shape, criteria, runs), median_delay(shape, criteria, runs)
            print(f"  {shape}, {criteria} criteria: {rate:.1%}; {delay:.0f}")
    for unscored in (0.01, 0.05):
        rate = false_alarms("pass or fail", 1, runs, unscored=unscored)
        print(f"  pass or fail, 1 criterion, {unscored:.0%} unscored: {rate:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    show_faults(runs // 5)
    show_stable(runs)
