"""Seeded simulations of the verdicts of `calibrate` and `fit`.

python benchmarks/simulate_labels.py --runs 400
"""

import argparse
from collections import Counter

import numpy as np
from scipy import special, stats

from rubricgate import Rubric, analysis, checks

VERDICTS = ("trusted", "unclear", "untrusted")


def rubric_of(*names):
    return Rubric([(name, 1, checks.from_context(name)) for name in names], normalize=True)


def rows_of(**columns):
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def marks(rng, good, auroc):
    """Marks from 0 to 1 that separate good from bad with this AUROC."""
    return special.expit(rng.normal(good * np.sqrt(2) * stats.norm.ppf(auroc)))


def shares(found):
    counts = Counter(found)
    return {verdict: counts[verdict] / counts.total() for verdict in VERDICTS}


def verdicts(auroc, good, bad, runs):
    """How often a score with this true AUROC gets each verdict."""
    rng, labels, rubric = np.random.default_rng(9), np.arange(good + bad) < good, rubric_of("q")
    samples = (rows_of(q=marks(rng, labels, auroc), good=labels) for _ in range(runs))
    return shares(analysis.calibrate(rubric, rows).verdict for rows in samples)


def with_a_judge(follows, runs):
    """A judge, random or with an AUROC of 0.75, beside a rule that is right 97% of the time."""
    rng, labels, rubric = (
        np.random.default_rng(10),
        np.arange(200) < 150,
        rubric_of("rule", "judge"),
    )

    def sample():
        rule = (labels ^ (rng.random(200) < 0.03)).astype(float)
        return rows_of(rule=rule, judge=marks(rng, labels, 0.75 if follows else 0.5), good=labels)

    return shares(analysis.calibrate(rubric, sample()).verdict for _ in range(runs))


def improvements(truth, count, runs):
    """How often `fit` replaces equal weights, when labels follow the weights in `truth`."""
    rng, names, improved = np.random.default_rng(11), list("abcde"), 0
    for _ in range(runs):
        values = (rng.random((count, 5)) < 0.7).astype(float)
        overall = values @ truth + rng.normal(0, 0.2, count)
        rows = rows_of(**dict(zip(names, values.T, strict=True)))
        rows = [
            row | {"human": {"overall": y}} for row, y in zip(rows, overall.tolist(), strict=True)
        ]
        improved += analysis.fit(rubric_of(*names), rows).improved
    return improved / runs


def show(name, found):
    print(f"  {name}: " + "; ".join(f"{share:.1%}" for share in found.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    print("calibrate: " + "; ".join(VERDICTS))
    for auroc in (0.5, 0.75, 0.95):
        for good, bad in [(40, 10), (150, 50)]:
            show(f"AUROC {auroc}, {good} good, {bad} bad", verdicts(auroc, good, bad, runs))
    show("a random judge beside a good rule", with_a_judge(False, runs))
    show("a useful judge beside it", with_a_judge(True, runs))
    print("fit: runs that replace equal weights, on 50; 200 labels")
    truths = {"noise": [0] * 5, "equal": [0.2] * 5, "one dominates": [0.6, 0.1, 0.1, 0.1, 0.1]}
    for name, truth in truths.items():
        show(name, {count: improvements(np.array(truth), count, runs) for count in (50, 200)})
