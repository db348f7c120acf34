"""Records the marks that `grounded` gives RAGTruth's answers, for docs/prove-the-bad-share.md.

It takes only the sources that the check was not fitted on.

RUBRICGATE_TEST_DATA=DATA python benchmarks/record_marks.py
"""

import json
from pathlib import Path

import meaning_cases

from rubricgate import Rubric, checks

RUBRIC = Rubric([("grounded", 1, checks.grounded())])


def marks(cases):
    results = ((case.id, RUBRIC.score(case.output, case.context)) for case in cases)
    return {id: round(float(result.per_criterion["grounded"]), 4) for id, result in results}


if __name__ == "__main__":
    found = marks(case for case in meaning_cases.ragtruth() if not case.is_fitted_on)
    path = Path(__file__).with_name("data") / "ragtruth_marks.json"
    path.write_text(json.dumps(found, indent=0) + "\n", "utf-8")
