"""Where a failed check says that the fault is."""

import json

import pytest

from rubricgate import checks

from .helpers import result

CASES = [
    (checks.excludes("café noir"), "Un CAFÉ noir.", ["CAFÉ noir"]),
    (checks.occurrences("so", max=1), "So it is so.", ["So", "so"]),
    (checks.no_pii(), "Mail kim@example.org now.", ["kim@example.org"]),
    (checks.no_pii(), "| A | Phone |\n|-|-|\n| x | 2125550142 |", ["2125550142"]),
    (checks.no_secrets(), "The password is hunter22", ["hunter22"]),
    (checks.no_refusal(), "Well,\n**I cannot**  provide it.", ["I cannot**  provide it."]),
    (checks.no_ai_preamble(), "Sure! Tea.", ["Sure!"]),
    (checks.no_placeholders(), "```\nx\n```\nBy [Name], TBD", ["[Name]", "TBD"]),
    (checks.no_repetition(), "I will check that. No. " * 3, ["I will check that"] * 3),
    (checks.links_within([]), "See https://Other.test/a", ["Other.test"]),
    (checks.numbers_grounded("source"), "[1] 30 or 45, or $2 million", ["45", "2 million"]),
    (checks.quotes_grounded("source"), "“30 days” or “no returns”", ["no returns"]),
    (checks.all_of(checks.excludes("a1"), checks.no_placeholders()), "TBD a1", ["TBD", "a1"]),
    (checks.excludes(checks.Ref("source")), "In 30 days.", ["30 days"]),
]


def marked(check, output):
    return [output[start:end] for start, end in result(check, output, source="30 days").spans]


@pytest.mark.parametrize(("check", "text", "parts"), CASES, ids=[case[0].name for case in CASES])
def test_spans_are_offsets_into_the_original_text(check, text, parts):
    assert marked(check, text) == parts
    assert marked(check, "<think>Stra\u00dfe \u200b e\u0301</think>\n\u200b" + text) == parts
    escaped = [json.dumps(part)[1:-1] for part in parts]
    assert marked(check, json.dumps({"é": text})) == escaped


def test_a_structure_has_no_offsets():
    assert result(checks.no_pii(), {"to": "kim@example.org"}).spans == ()
    assert result(checks.no_placeholders(), ["TBD"]).spans == ()


def test_invalid_json_is_marked_where_parsing_stopped():
    assert marked(checks.is_json(allow_fence=True), "```json\n[1, x]\n```") == ["x"]
