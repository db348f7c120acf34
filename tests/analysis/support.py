import json

from rubricgate import Rubric, checks

RUBRIC = Rubric([("quality", 1, checks.from_context("quality"))])
RUBRIC_FILE = "criteria:\n  quality: {weight: 1, check: {from_context: quality}}\n"
TWO = Rubric([(name, 0.5, checks.from_context(name)) for name in ("tone", "facts")])


def rated(*scores):
    return [{"id": f"r{number}", "quality": score} for number, score in enumerate(scores)]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)
