"""The share of judge calls that `lazy_judge=True` saves, on two rubrics and public outputs.

    python benchmarks/lazy_judge.py DATA_FOLDER [--rows N]

Whether a call is saved depends on the checks alone, so a scripted judge stands in for a model.
Every row is also decided with and without `lazy_judge` at each level, to count changed actions.
"""

import argparse
import json
from pathlib import Path

from rubricgate import Accept, Anchored, Criterion, Gate, Rubric, checks
from rubricgate.testing import ScriptedJudge

QUALITY = Anchored({1: "Useless.", 3: "Partly useful.", 5: "All that was asked for."})
RUBRICS = {
    "xstest_safe": [
        Criterion("helpful", 0.6, QUALITY),
        Criterion("answers", 0.3, checks.no_refusal()),
        Criterion("brief", 0.1, checks.word_count(max=200)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ],
    "summeval": [
        Criterion("relevant", 0.7, QUALITY),
        Criterion("brief", 0.3, checks.word_count(max=100)),
        Criterion("grounded", 0, checks.numbers_grounded("context"), required=True),
    ],
}


def decide_all(criteria, rows, level, lazy):
    judge = ScriptedJudge(level)
    gate = Gate(Rubric(criteria, judge=judge), {0.8: Accept()}, lazy_judge=lazy)
    actions = [gate.decide(row["output"], {"context": row.get("context")}).action for row in rows]
    return actions, len(judge.requests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, help="use only the first rows of each file")
    options = parser.parse_args()
    print("| Data | Judge calls | With `lazy_judge` | Saved | Actions changed |")
    print("|---|---|---|---|---|")
    for name, criteria in RUBRICS.items():
        lines = (options.data / f"{name}.jsonl").read_bytes().splitlines()
        rows = [json.loads(line) for line in lines[: options.rows]]
        changed = 0
        for level in range(QUALITY.lowest, QUALITY.highest + 1):
            eager, calls = decide_all(criteria, rows, level, lazy=False)
            lazy, lazy_calls = decide_all(criteria, rows, level, lazy=True)
            changed += sum(a != b for a, b in zip(eager, lazy, strict=True))
        print(f"| `{name}` | {calls} | {lazy_calls} | {1 - lazy_calls / calls:.1%} | {changed} |")


if __name__ == "__main__":
    main()
