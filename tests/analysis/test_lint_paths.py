"""`lint` on patterns and on `field` paths with * and ? steps."""

import pytest
from pydantic import BaseModel

from rubricgate import Criterion, Rubric, analysis, checks


@pytest.mark.parametrize(
    ("check", "is_flawed"),
    [
        (r'{matches: "\bfree\b"}', True),
        (r'{not_: {matches: "\bfree"}}', True),
        (r"{matches: '\bfree\b'}", False),
        (r'{matches: "\\bfree"}', False),
    ],
)
def test_a_backspace_in_a_pattern(run, write, check, is_flawed):
    write("r.yaml", f"criteria:\n  free: {{weight: 1, check: {check}}}\n")
    assert ("backspace-in-pattern: 'free'" in run("lint r.yaml").stdout) == is_flawed


class Citation(BaseModel):
    doc: str


class Answer(BaseModel):
    citations: list[Citation]
    by_topic: dict[str, Citation]
    best: Citation | None


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("citations.*.doc", None),
        ("by_topic.*.doc", None),
        ("best?.doc", None),
        ("citations?.*?.doc?", None),
        ("citations.*.dok", "always fails; did you mean 'doc'"),
        ("citations.doc", "*.doc"),
        ("bset?.doc", "never checks that part; did you mean 'best'"),
        ("best?.dok", "did you mean 'doc'"),
        ("best.*", "Citation is not a list"),
    ],
)
def test_paths_are_held_to_the_output_type(field, message):
    rubric = Rubric([Criterion("a", 1, checks.not_blank(), field=field)], output_type=Answer)
    found = [flaw.message for flaw in analysis.lint(rubric) if flaw.code == "unknown-field"]
    assert [message in each for each in found] == ([True] if message else [])
