from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rubricgate import RubricError, WeightSumError
from rubricgate.files import load_rubric, save_rubric

GOOD = "criteria:\n  a:\n    weight: 1\n    check: not_blank\n"
JUDGED = "criteria:\n  a:\n    weight: 1\n    1: Bad.\n    5: Good.\n"
EVERY_KEY = (Path(__file__).parents[1] / "fixtures" / "rubric_format_1.yaml").read_text()

MISTAKES = [
    ("", 1, "the file is empty"),
    ("- a", 1, "expected a mapping"),
    ("name: x", 1, "`criteria` is missing"),
    ("critera: [a]", 1, "did you mean 'criteria'"),
    (GOOD.replace("criteria", "Criteria"), 1, "did you mean 'criteria'"),
    ("criteria: []", 1, "expected criteria by name"),
    ("criteria: {}", 1, "no criteria"),
    ("criteria:\na: {weight: 1, check: no_pii}", 2, "indent it under `criteria`"),
    (GOOD.replace("weight", "wieght"), 3, "in criteria.a.wieght: .*did you mean 'weight'"),
    (GOOD + "    weight: 0.5", 5, r"'weight' is repeated \(first on line 3\)"),
    (GOOD + "  required: true", 5, "expected a mapping with `weight`"),
    (GOOD + "    required: maybe", 5, "expected true or false, not 'maybe'"),
    (GOOD + "    pass_at: 80", 2, "write 0.8"),
    (GOOD + "    1: Bad.", 2, "either a `check`, or anchors"),
    ("a: {check: no_pii}", 1, "`weight` is missing"),
    *[(GOOD.replace("1", bad), 3, "expected a number") for bad in ("true", "0,5", "50%", ".nan")],
    (GOOD.replace("1", "'1'"), 3, "remove the quotes"),
    (GOOD.replace("1", "-1"), 2, "0 or more"),
    (GOOD + "agent: a\nname: b", 6, "keep one"),
    (GOOD + "share: order", 5, r"expected a list.*as in \[order\]"),
    (GOOD + "store: gate.db", 5, "pass store=Store"),
    (GOOD.replace("1", "1.1"), 1, "write `normalize: true`"),
    (GOOD + "   required: true", 5, "line up the indentation"),
    (GOOD + "policy:\n  accept: 0.9", 6, "write `0.9: accept`"),
    (GOOD + "policy:\n  0: {retry:1, then: escalate}", 6, "write 'retry: 1'"),
    (GOOD + "audit: 2", 5, "write 0.02"),
    (GOOD + "---\n" + GOOD, 6, "a second document"),
    (GOOD + "\tname: x", 5, "not tabs"),
    (GOOD + "name: a: b", 5, "put quotes"),
    (GOOD + "name: {{x}}", 5, "a key must be text"),
    (GOOD + 'name: "\\ud83d"', 5, "half a character"),
    (GOOD + "name: *missing", 5, "names no finished"),
    (GOOD + "share: &loop [*loop]", 5, "names no finished"),
    ((GOOD + "name: café").encode("cp1252"), 5, "save the file as UTF-8"),
    (JUDGED + "scale: 1-4", 5, "anchor 5 is off the scale 1-4"),
    (JUDGED + "scale: 1-10", 2, "ends at 10, which has no anchor"),
    (JUDGED + "scale: 5-1", 6, "such as 1-5"),
    (JUDGED + "    05: Again.", 6, "level 5 is repeated"),
    (JUDGED + "    3:", 6, "the value is missing"),
    ("a: {weight: 1, 1: Bad, or rude, 5: Good}", 1, "a comma needs quotes"),
    (JUDGED + "    required: true", 2, "needs pass_at"),
    (JUDGED + "judge: {model: a, sample: 3}", 6, "did you mean 'samples'"),
    (JUDGED + "judge: {samples: 3}", 6, "needs a `model`"),
    (JUDGED + "judge: {model: a, samples: 0}", 6, "1 or more"),
    (GOOD + "policy: {}", 5, "the policy is empty"),
    (GOOD + "policy:\n  0.9: acept", 6, "did you mean 'accept'"),
    (GOOD + "policy:\n  90: accept", 6, "write 0.9"),
    (GOOD + "policy:\n  0.9: accept\n  0.90: reject", 7, "floor 0.9 is repeated"),
    (GOOD + "policy:\n  0: fallback", 6, "needs its value"),
    (GOOD + "policy:\n  0:\n    fallback:", 7, "needs its value"),
    (GOOD + "policy:\n  0: {accept: false}", 6, "takes no value"),
    (GOOD + "policy:\n  0: {fallback: a, reject: }", 6, "exactly one action"),
    (GOOD + "policy:\n  0: {retry: 1, than: reject}", 6, "did you mean 'then'"),
    (GOOD + "policy:\n  0: {retry: 1, then: retry}", 6, "cannot be another Retry"),
    (GOOD + "policy:\n  0: {escalate: {timout: 1}}", 6, "did you mean 'timeout'"),
    (GOOD + "on_fail:\n  aa: reject", 6, "did you mean 'a'"),
    (GOOD + "on_fail:\n  a: accept", 6, "cannot end in Accept"),
]


@pytest.mark.parametrize(("text", "line", "problem"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_reported_with_its_file_line_and_remedy(write, text, line, problem):
    with pytest.raises(RubricError, match=rf"rubric\.yaml, line {line}\b.*{problem}"):
        load_rubric(write(text))


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        ("no_pi", "did you mean 'no_pii'"),
        ("{wordcount: {max: 3}}", "did you mean 'word_count'"),
        ("{word_count: {mx: 3}}", "did you mean 'max'"),
        ("{word_count: {max:14}}", "needs a space after it; write 'max: 14'"),
        ("{one_of: 'low, normal'}", r"write a list, as in \[low, normal\]"),
        ("{word_count: 80}", r"arguments by name \(min, max\)"),
        ("{word_count: {max: many}}", "expected a whole number"),
        ("{word_count: {min: 1, max: }}", "the value is missing"),
        ("word_count", "give min=, max= or both"),
        ("contains", "needs `terms`"),
        ("{contains: [a], at_least: 1}", "expected one check"),
        ("[no_pii, not_blank]", "all_of"),
        ("", "expected one check"),
        ("{contains: [a, null]}", "quote it"),
        ("{one_of: [no, 010]}", '"010" in quotes'),
        ("{equals: 1.10}", '"1.10" in quotes'),
        ("{no_secrets: false}", "takes no arguments"),
        ("{no_pii: [emial]}", "one of email, phone"),
        ("{is_json: {shema: {type: array}}}", "did you mean 'schema'"),
        ("{matches: '('}", "matches"),
        ("{all_of: no_pii}", "a list of checks"),
        ("{not_: {contians: a}}", "did you mean 'contains'"),
        ("{mine: 3}", "takes no arguments from the file"),
    ],
)
def test_a_mistake_in_a_check(load_check, check, problem):
    with pytest.raises(RubricError, match=rf"line 3\b.*{problem}"):
        load_check(check, checks={"mine": lambda output, context: True})


def test_a_bare_comma_cannot_join_two_terms_into_one(load_check, tmp_path):
    with pytest.raises(RubricError, match=r'write \[sure, refund\] .* or "sure, refund" in quotes'):
        load_check("\n    excludes: sure, refund")
    assert load_check("\n    equals: sure, refund").score("sure, refund").score == 1
    phrase = load_check("\n    excludes: 'sure, refund'")
    save_rubric(phrase, tmp_path / "saved.yaml")
    assert load_rubric(tmp_path / "saved.yaml").fingerprint == phrase.fingerprint


@pytest.mark.parametrize("text", ["%YAML 1.9\n---\n" + GOOD, GOOD + 'name: "\\U99999999"'])
def test_what_trips_the_yaml_parser_is_still_a_rubric_error(write, text):
    with pytest.raises(RubricError, match=r"rubric\.yaml"):
        load_rubric(write(text))


def test_weights_that_do_not_add_up_keep_their_error_type(write):
    with pytest.raises(WeightSumError, match=r"line 1\b.*sum to 0\.5"):
        load_rubric(write(GOOD.replace("1", "0.5")))


@pytest.mark.parametrize("check", ["planted:check", "planted.check", "!!python/module:planted ''"])
def test_a_file_cannot_name_code_to_import(load_check, write, tmp_path, monkeypatch, check):
    write("raise SystemExit('imported')", "planted.py")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RubricError, match=r"unknown check|is not allowed"):
        load_check(check)


def test_a_file_over_the_size_limit_is_refused_until_it_is_raised(write):
    path = write(GOOD + "#" * 1_000_000)
    with pytest.raises(RubricError, match="over 1,000,000 bytes"):
        load_rubric(path)
    assert load_rubric(path, max_bytes=2_000_000).criteria


def test_aliases_count_towards_the_size(write):
    rows = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 10)}]" for n in range(12)]
    with pytest.raises(RubricError, match="aliases expand the file"):
        load_rubric(write("\n".join(["k0: &k0 x", *rows])))


def test_a_file_over_the_depth_limit_is_refused_until_it_is_raised(load_check):
    def nested(levels):
        return "{not_: " * (levels - 2) + "not_blank" + "}" * (levels - 2)

    assert load_check(nested(50)).score("text").score == 1
    assert load_check(nested(52), max_depth=52).score("text").score == 1
    for levels in (51, 50_000):
        with pytest.raises(RubricError, match="over 50 levels"):
            load_check(nested(levels))


def test_aliases_count_towards_the_depth(write):
    rows = [f"k{n + 1}: &k{n + 1} [*k{n}]" for n in range(60)]
    with pytest.raises(RubricError, match="over 50 levels"):
        load_rubric(write("\n".join(["k0: &k0 x", *rows])))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(EVERY_KEY)), st.integers(0, 12), st.text("{}[]:,-&*!|>'\"#%?0.a \n\\"))
def test_a_damaged_file_loads_or_gives_a_rubric_error(write, start, length, insert):
    with suppress(RubricError):
        assert load_rubric(write(EVERY_KEY[:start] + insert + EVERY_KEY[start + length :])).criteria
