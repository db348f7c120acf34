"""How often the checks of meaning are right: python benchmarks/meaning_accuracy.py [MEASURE ...]

The public sets are read from the folder in RUBRICGATE_TEST_DATA. Each set has a working part, which
the checks were shaped on, and a part that was set aside.
"""

import argparse
import hashlib
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

from rubricgate import checks

PARTS = ("working", "set aside")
WRITTEN = Path(__file__).with_name("data")


class Case(NamedTuple):
    part: str
    is_good: bool
    output: str
    context: dict
    subset: str = ""
    recorded: float | None = None


def public_rows(name):
    path = Path(os.environ["RUBRICGATE_TEST_DATA"], f"{name}.jsonl")
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def written_rows(name):
    rows = YAML(typ="safe").load(WRITTEN / f"{name}.yaml")
    return [(PARTS[position % 2], row) for position, row in enumerate(rows)]


def part_of(group):
    return PARTS[hashlib.sha256(group.encode()).digest()[0] % 2]


def qags():
    return [
        Case(
            part_of(row["group"]),
            row["label"] == "supported",
            row["output"],
            {"sources": row["context"]},
            row["subset"],
            row["judge"]["unieval"]["consistency"],
        )
        for row in public_rows("qags")
    ]


def summeval():
    """Every summary whose mean consistency is under 4 of 5, and one in seven of the others."""
    cases = [
        Case(
            part_of(row["group"]),
            row["human"]["consistency"] >= 4,
            row["output"],
            {"sources": row["context"]},
        )
        for row in public_rows("summeval")
    ]
    return [case for case in cases if not case.is_good] + [c for c in cases if c.is_good][::7]


def support():
    return [
        Case(part, label == "good", answer, {"sources": row["sources"]})
        for part, row in written_rows("support_answers")
        for label in ("good", "bad")
        for answer in row[label]
    ]


def questions():
    return [
        Case(part, answer is good, answer, {"prompt": question})
        for part, (question, good, off_topic) in written_rows("questions")
        for answer in (good, off_topic)
    ]


def marks_of(check, cases):
    with ThreadPoolExecutor(16) as callers:  # Concurrent calls share batches.
        return list(callers.map(lambda case: check(case.output, case.context).value, cases))


def topics(parts):
    """Each domain's examples make a check, which is asked of every query."""
    rows = public_rows("clinc_topics")
    queries = [row for row in rows if row["role"] == "query" and part_of(row["id"]) in parts]
    cases, marks = [], []
    for domain in sorted({row["domain"] for row in rows} - {None}):
        examples = [r["text"] for r in rows if r["role"] == "example" and r["domain"] == domain]
        asked = [Case(part_of(q["id"]), q["domain"] == domain, q["text"], {}) for q in queries]
        cases += asked
        marks += marks_of(checks.on_topic(examples), asked)
    return cases, marks


def auroc(cases, marks):
    good = [mark for case, mark in zip(cases, marks, strict=True) if case.is_good]
    bad = [mark for case, mark in zip(cases, marks, strict=True) if not case.is_good]
    return sum((g > b) + (g == b) / 2 for g in good for b in bad) / (len(good) * len(bad))


def report(title, cases, marks):
    scored = list(zip(cases, marks, strict=True))
    groups = {part: [pair for pair in scored if pair[0].part == part] for part in PARTS}
    for subset in sorted({case.subset for case in cases} - {""}):
        groups[subset] = [pair for pair in scored if pair[0].subset == subset]
    for name, group in {**groups, "all": scored}.items():
        if not group:
            continue
        good = [mark >= 0.5 for case, mark in group if case.is_good]
        bad = [mark < 0.5 for case, mark in group if not case.is_good]
        some, their_marks = zip(*group, strict=True)
        line = (
            f"{title:24} {name:10} AUROC {auroc(some, their_marks):.3f}  "
            f"right {(sum(good) + sum(bad)) / len(group):.1%}  "
            f"good passed {sum(good)}/{len(good)}  bad failed {sum(bad)}/{len(bad)}"
        )
        if some[0].recorded is not None:
            line += f"  UniEval {auroc(some, [case.recorded for case in some]):.3f}"
        print(line, flush=True)


MEASURES = {
    "grounded-support": (checks.grounded, support),
    "grounded-qags": (checks.grounded, qags),
    "grounded-summeval": (checks.grounded, summeval),
    "words-support": (checks.words_grounded, support),
    "words-qags": (checks.words_grounded, qags),
    "words-summeval": (checks.words_grounded, summeval),
    "relevant": (checks.relevant, questions),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of: {', '.join(MEASURES)}, topics")
    parser.add_argument("--working", action="store_true", help="leave out the part set aside")
    parser.add_argument("--sample", type=int, help="score a seeded sample of this many outputs")
    parser.add_argument("--model", help="another model for the grounded or relevant measures")
    options = parser.parse_args()
    model = {"model": options.model} if options.model else {}
    parts = PARTS[:1] if options.working else PARTS
    for name in options.measures or [*MEASURES, "topics"]:
        if name == "topics":
            report(name, *topics(parts))
        else:
            factory, read_cases = MEASURES[name]
            cases = read_cases()
            if options.sample and options.sample < len(cases):
                cases = random.Random(0).sample(cases, options.sample)
            cases = [case for case in cases if case.part in parts]
            report(name, cases, marks_of(factory(**model), cases))


if __name__ == "__main__":
    main()
