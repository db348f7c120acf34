"""Seeded simulations of the promises that compare and tune make.

python benchmarks/simulations.py --runs 1000
"""

import argparse
import random
from bisect import bisect_left
from functools import cache

from rubricgate import Accept, Gate, Retry, Rubric, analysis, checks

RUBRIC = Rubric([("quality", 1, checks.from_context("quality"))])
RETRYING = Gate(RUBRIC, {0.8: Accept(), 0: Retry(2)})
RISK, CONFIDENCE = 0.1, 0.9


def clamp(value):
    return min(1.0, max(0.0, value))


SHAPES = {
    "pass or fail": lambda rng, mean: float(rng.random() < mean),
    "five levels": lambda rng, mean: sum(rng.random() < mean for _ in range(4)) / 4,
    "continuous": lambda rng, mean: rng.betavariate(4 * mean, 4 * (1 - mean)),
}


def false_verdicts(shape, rows, runs, *, paired=True):
    """The share of comparisons of two equal variants that call them different."""
    rng, draw, verdicts = random.Random(1), SHAPES[shape], 0
    for _ in range(runs):
        ease = [rng.uniform(0.5, 0.99) for _ in range(2 * rows)]
        a = [{"quality": draw(rng, mean)} for mean in ease[:rows]]
        b = [{"quality": draw(rng, mean)} for mean in (ease[:rows] if paired else ease[rows:])]
        verdicts += analysis.compare(RUBRIC, a, b, paired=paired).verdict != "inconclusive"
    return verdicts / runs


def episode(rng, gamed):
    """Three attempts at one request. If `gamed`, feedback lifts the score and not the quality."""
    bad_rate = 0.7 if rng.random() < 0.2 else 0.07
    attempts = []
    for number in range(3):
        good = rng.random() >= bad_rate
        score = rng.gauss(0.8 if good else 0.5, 0.15) + 0.1 * number * gamed
        attempts.append((round(clamp(score) * 20) / 20, good))
    return attempts


@cache
def true_risk(threshold, attempts, gamed):
    """The bad share of what a threshold accepts, worked out without the code under test."""
    rng = random.Random(2)
    accepted = [
        next((good for score, good in episode(rng, gamed)[:attempts] if score >= threshold), None)
        for _ in range(50_000)
    ]
    return accepted.count(False) / (len(accepted) - accepted.count(None))


def broken_promises(labels, runs, *, attempts=1, gamed=False, replay=True):
    """The shares of runs whose threshold is too risky, and that found a threshold."""
    rng, broken, found = random.Random(3), 0, 0
    recorded = attempts if replay else 1
    for _ in range(runs):
        rows = [
            {"episode": call, "quality": score, "good": good}
            for call in range(labels)
            for score, good in episode(rng, gamed)[:recorded]
        ]
        subject = RETRYING if recorded > 1 else RUBRIC
        threshold = analysis.tune(subject, rows, risk=RISK, confidence=CONFIDENCE).threshold
        found += threshold is not None
        broken += threshold is not None and true_risk(threshold, attempts, gamed) > RISK
    return broken / runs, found / runs


def good_marks(rng, conversations, longest):
    """Good outputs' marks. Those of a conversation are much alike, and lower in a long one."""
    for name in range(conversations):
        size, own = rng.randint(1, longest), rng.gauss(0, 0.1)
        for _ in range(size):
            yield name, clamp(0.7 - 0.01 * size + own + rng.gauss(0, 0.03))


@cache
def all_good_marks(longest):
    return sorted(mark for _, mark in good_marks(random.Random(4), 20_000, longest))


def too_strict_marks(conversations, longest, runs, *, clustered=True):
    """The shares of runs whose pass mark stops too much, and that found a mark."""
    rng, truth, broken, found = random.Random(5), all_good_marks(longest), 0, 0
    for _ in range(runs):
        rows = [
            {"conversation": name if clustered else None, "quality": mark, "good": True}
            for name, mark in good_marks(rng, conversations, longest)
        ]
        options = {"criterion": "quality", "max_stopped": RISK, "confidence": CONFIDENCE}
        mark = analysis.tune(RUBRIC, rows, **options).pass_at
        found += mark is not None
        broken += mark is not None and bisect_left(truth, mark) / len(truth) > RISK
    return broken / runs, found / runs


def show_pass_mark(runs):
    print(f"tune --criterion: at most {RISK:.0%} stopped, confidence {CONFIDENCE:.0%}")
    for conversations in (50, 200):
        for longest, clustered in [(1, True), (12, True), (12, False)]:
            broken, found = too_strict_marks(conversations, longest, runs, clustered=clustered)
            kind = f"up to {longest} rows{'' if clustered else ', taken as independent'}"
            print(
                f"  {conversations} conversations of {kind}: broken {broken:.1%}, found {found:.0%}"
            )


def show_compare(runs):
    print("compare: equal variants called different, at a level of 5%")
    for shape in SHAPES:
        for rows, paired in [(10, True), (50, True), (50, False)]:
            rate = false_verdicts(shape, rows, runs, paired=paired)
            print(f"  {shape}, {rows} rows, {'paired' if paired else 'unpaired'}: {rate:.1%}")


def show_tune(runs):
    print(f"tune: risk {RISK:.0%}, confidence {CONFIDENCE:.0%}")
    settings = {
        "no retries": {},
        "blind retries": {"attempts": 3},
        "retries that game the score": {"attempts": 3, "gamed": True},
        "the same, tuned on first attempts only": {"attempts": 3, "gamed": True, "replay": False},
    }
    for name, options in settings.items():
        for labels in (50, 200):
            broken, found = broken_promises(labels, runs, **options)
            print(f"  {name}, {labels} calls: broken {broken:.1%}, threshold found {found:.0%}")


if __name__ == "__main__":
    parts = {"compare": show_compare, "tune": show_tune, "pass-mark": show_pass_mark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name, show in parts.items():
        if arguments.only in (None, name):
            show(arguments.runs)
