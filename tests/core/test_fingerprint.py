import re
import subprocess
import sys
from functools import partial

import pytest

from rubricgate import Anchored, Criterion, Rubric
from rubricgate.testing import ScriptedJudge

MODULE = '''
import re
from rubricgate import Criterion, Rubric, checks

PATTERN = re.compile("a+")
BANNED = {"x", "y", "z"}

def helper(text):
    return len(text) < 10

def check(output, context, *, strict=True):
    """A docstring."""
    label = f"{output!r:>{len(context)}} and {'more'}"
    return PATTERN.search(label) and helper(output) and not [w for w in BANNED if w in output]

pair = [lambda o, c: o in {"p", "q"}, lambda o, c: "b" in o]
criteria = [("a", 0.5, check), ("b", 0.25, pair[0]), ("c", 0.25, checks.word_count(max=3))]
print(Rubric(criteria).fingerprint)
'''
FROZEN = "c13676914292840b"


def printed_by(source, tmp_path):
    (tmp_path / "module.py").write_text(source)
    return subprocess.check_output([sys.executable, tmp_path / "module.py"], text=True).strip()


def fingerprint(check=True, **options):
    judge = options.pop("judge", None)
    return Rubric([Criterion("a", 1, check, **options)], judge=judge).fingerprint


def test_it_is_the_same_in_every_process_and_python_version(tmp_path):
    assert printed_by(MODULE, tmp_path) == FROZEN


@pytest.mark.parametrize(
    ("old", "new", "moves"),
    [
        ('"a+"', '"a*"', True),
        ("< 10", "<= 10", True),
        ('"z"', '"w"', True),
        ("strict=True", "strict=False", True),
        ('"p", "q"', '"p"', True),
        ("max=3", "max=4", True),
        ('"b" in o', '"c" in o', False),
        ("A docstring.", "Another.", False),
        ("len(text) < 10", "(len(text)\n < 10)  # why", False),
    ],
)
def test_it_follows_the_code_and_not_its_layout(old, new, moves, tmp_path):
    assert (printed_by(MODULE.replace(old, new), tmp_path) != FROZEN) == moves


def shorter_than(limit):
    return lambda output, context: len(output) < limit


def shorter(limit, output, context):
    return len(output) < limit


class Shorter:
    def __init__(self, limit, api_key="one"):
        self.limit, self.api_key = limit, api_key

    def __call__(self, output, context):
        return len(output) < self.limit


@pytest.mark.parametrize(
    "make",
    [
        shorter_than,
        Shorter,
        lambda limit: partial(shorter, limit),
        lambda limit: Shorter(limit).__call__,
        lambda limit: partial(shorter, re.compile(f"a{{{limit}}}").search),
    ],
)
def test_it_sees_what_a_check_was_built_with(make):
    assert fingerprint(make(5)) == fingerprint(make(5)) != fingerprint(make(6))


def test_a_rotated_key_changes_nothing():
    assert fingerprint(Shorter(5, "one")) == fingerprint(Shorter(5, "two"))


def test_functions_without_source_still_differ():
    assert fingerprint(eval("lambda o, c: o < 1")) != fingerprint(eval("lambda o, c: o > 1"))


def test_it_sees_every_option_that_moves_a_score():
    scale, other = Anchored({1: "Bad.", 5: "Good."}), Anchored({1: "Bad.", 5: "Great."})
    variants = [
        fingerprint(),
        fingerprint(required=True),
        fingerprint(pass_at=0.5),
        fingerprint(field="x"),
        fingerprint(scale),
        fingerprint(other),
        fingerprint(scale, description="read by the judge"),
        fingerprint(scale, judge=ScriptedJudge(5)),
    ]
    assert len(set(variants)) == len(variants)


def test_it_ignores_what_moves_no_score():
    a, b = Criterion("a", 0.5, True), Criterion("b", 0.5, False)
    described = Criterion("a", 0.5, True, "for people")
    assert Rubric([a, b]).fingerprint == Rubric([b, described], name="n", version=9).fingerprint


def reading(name, value):
    """A check that reads one constant of its module."""
    return eval(f"lambda output, context: {name}", {name: value})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("SECRET_PROJECTS", ("apollo",), ("apollo", "gemini")),
        ("SECRET", "apollo", "gemini"),
        ("PASSWORD_PATTERN", re.compile("a"), re.compile("b")),
        ("STOP_TOKEN", "</s>", "<end>"),
    ],
)
def test_a_constant_that_is_only_named_like_a_credential_counts(name, old, new):
    assert fingerprint(reading(name, old)) != fingerprint(reading(name, new))


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "CLIENT_SECRET", "HF_TOKEN", "DATABASE_URL"])
def test_a_rotated_constant_changes_nothing(name):
    assert fingerprint(reading(name, "a1" * 16)) == fingerprint(reading(name, "b2" * 16))
