"""`fit` on three public sets with people's labels, starting from equal weights.

python benchmarks/fit_weights.py FOLDER    (the folder that RUBRICGATE_TEST_DATA names)
"""

import json
import statistics
import sys
from pathlib import Path

from rubricgate import Rubric, analysis, checks

DIALOGUE = ["naturalness", "coherence", "engagingness", "groundedness", "understandability"]
QUESTIONS = [f"Q{number}" for number in range(8)]  # Q8 is a count of turns, and no mark.


def read(folder, name):
    with Path(folder, f"{name}.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def recorded(path, names, scale):
    criteria = [(name, 1, checks.from_context(f"{path}.{name}", scale)) for name in names]
    return Rubric(criteria, normalize=True)


def labelled(rows, overall):
    """Rows that answer one input share an id, so that they are held out together."""
    return [r | {"id": r.get("group", r["id"]), "human": {"overall": overall(r)}} for r in rows]


def llm_rubric(folder):
    rows = [row for row in read(folder, "llm_rubric") if row["human"]["Q0"] is not None]
    rubric = recorded("judge.gpt35_expected", QUESTIONS, (1, 4))
    return analysis.fit(rubric, labelled(rows, lambda row: row["human"]["Q0"]))


def topical_chat(folder):
    rows = labelled(read(folder, "topical_chat"), lambda row: row["human"]["overall"])
    return analysis.fit(recorded("judge.unieval", DIALOGUE, (0, 10)), rows)


def summeval(folder):
    """It has no judge's scores and no overall label: rules, against the mean of four ratings."""
    rules = {
        "words": checks.words_grounded("context"),
        "numbers": checks.numbers_grounded("context"),
        "length": checks.word_count(min=40, max=100),
        "repetition": checks.no_repetition(),
    }
    rubric = Rubric([(name, 1, check) for name, check in rules.items()], normalize=True)
    rows = labelled(read(folder, "summeval"), lambda row: statistics.fmean(row["human"].values()))
    return analysis.fit(rubric, rows)


if __name__ == "__main__":
    for run in (llm_rubric, summeval, topical_chat):
        print(f"{run.__name__}\n{run(sys.argv[1])}\n")
