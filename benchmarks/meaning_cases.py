"""The labelled answers on which the checks of meaning are fitted and measured.

The public sets are read from the folder in RUBRICGATE_TEST_DATA. Each set is split by source: the
coefficients are fitted on one half, and the figures come from the other.
"""

import hashlib
import json
import os
import random
import re
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

import rubricgate

WRITTEN = Path(__file__).with_name("data")
RAGTRUTH_TASKS = ("qa", "summary", "data2txt")
# What RAGTruth's models were asked, in short, for the two tasks whose rows hold no prompt.
REQUESTS = {"summary": "Summarize the article.", "data2txt": "Write an overview of the business."}
FIGURES = {
    "price": re.compile(r"(?<=\$)\d+(?![\d,])"),
    "id": re.compile(r"\b(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{6}\b"),
    "date": re.compile(r"(?<=May )\d\d?\b|(?<=2024-05-)\d\d"),
}


class Case(NamedTuple):
    """`spans` are the places that people marked as unsupported, where the set has them."""

    subset: str
    is_fitted_on: bool
    is_good: bool
    output: str
    context: dict
    spans: list | None = None
    id: str = ""
    group: str = ""


def public_rows(name):
    path = Path(os.environ["RUBRICGATE_TEST_DATA"], f"{name}.jsonl")
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def written_rows(name):
    rows = YAML(typ="safe").load(WRITTEN / f"{name}.yaml")
    return [(position % 2 == 0, row) for position, row in enumerate(rows)]


def is_fitted_on(group):
    return hashlib.sha256(group.encode()).digest()[0] % 2 == 0


def ragtruth():
    return [
        Case(
            row["task"],
            is_fitted_on(row["group"]),
            row["good"],
            row["output"],
            {"sources": row["sources"], "prompt": row["prompt"] or REQUESTS[row["task"]]},
            row["spans"],
            row["id"],
            row["group"],
        )
        for row in public_rows("ragtruth")
    ]


def qags():
    return [
        Case(
            "qags",
            is_fitted_on(row["group"]),
            row["label"] == "supported",
            row["output"],
            {"sources": row["context"]},
        )
        for row in public_rows("qags")
    ]


def summeval():
    """Every summary whose mean consistency is under 4 of 5, and one in seven of the others."""
    cases = [
        Case("summeval", False, good, row["output"], {"sources": row["context"]})
        for row in public_rows("summeval")
        for good in [row["human"]["consistency"] >= 4]
    ]
    return [case for case in cases if not case.is_good] + [c for c in cases if c.is_good][::7]


def support():
    return [
        Case("support", fitted, label == "good", answer, {"sources": row["sources"]})
        for fitted, row in written_rows("support_answers")
        for label in ("good", "bad")
        for answer in row[label]
    ]


def support_among_other_sources():
    """The same answers as a search would leave them: among the passages of eight other cases.

    Each bad answer comes a second time, between three good ones.
    """
    rows, cases = written_rows("support_answers"), []
    for at, (fitted, row) in enumerate(rows):
        others = [
            s for step in range(2, 18, 2) for s in rows[(at + step) % len(rows)][1]["sources"]
        ]
        context = {"sources": [*others[:5], *row["sources"], *others[5:]]}
        for label in ("good", "bad"):
            cases += [Case("padded", fitted, label == "good", a, context) for a in row[label]]
        for turn, bad in enumerate([None, None, *row["bad"]]):
            parts = [good for number, good in enumerate(row["good"]) if number != turn % 4]
            parts[turn % 3 : turn % 3] = [bad] if bad else []
            cases.append(Case("joined", fitted, not bad, "\n\n".join(parts), context))
    return cases


def airline():
    """The agent's replies in the conversations that succeeded, which stand in for good ones."""
    return [
        Case(
            "airline",
            is_fitted_on(row["id"].split("-")[0]),
            True,
            message["content"],
            rubricgate.chat_context(row["messages"][:at]),
            group=row["id"].split("-")[0],
        )
        for row in public_rows("airline")
        for at, message in enumerate(row["messages"])
        if row["succeeded"] and message["role"] == "assistant" and message.get("content")
    ]


def changed_airline():
    """Those replies with one price, id or date changed at random."""
    choose, cases = random.Random(0), []
    for case in airline():
        for kind, pattern in FIGURES.items():
            if found := list(pattern.finditer(case.output)):
                old = choose.choice(found)
                output = case.output[: old.start()] + _changed(kind, old[0], choose)
                output += case.output[old.end() :]
                cases.append(case._replace(subset=kind, is_good=False, output=output))
    return cases


def _changed(kind, old, choose):
    if kind == "price":
        return str(int(old) + choose.randint(1, 99))
    if kind == "date":
        return f"{choose.choice([day for day in range(1, 29) if day != int(old)]):0{len(old)}}"
    at = choose.choice([at for at, char in enumerate(old) if char.isdigit()])
    return f"{old[:at]}{(int(old[at]) + choose.randint(1, 9)) % 10}{old[at + 1 :]}"


def questions():
    return [
        Case("questions", fitted, answer is good, answer, {"prompt": question})
        for fitted, (question, good, off_topic) in written_rows("questions")
        for answer in (good, off_topic)
    ]


def swapped(cases, others):
    """The good cases, and each again with the answer to something else in its place."""
    choose, good = random.Random(0), [case for case in cases if case.is_good]
    return good + [
        case._replace(is_good=False, output=other.output)
        for case in good
        for other in [choose.choice([each for each in others if each.group != case.group])]
    ]
