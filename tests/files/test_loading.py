import json
import socket
import sys
from pathlib import Path

import pytest

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Reject,
    Retry,
    Rubric,
    RubricError,
    checks,
)
from rubricgate.checks import Ref
from rubricgate.files import load_gate, load_rubric
from rubricgate.judge import Judge
from rubricgate.testing import ScriptedAgent, ScriptedJudge

RETURNS = """\
agent: returns-desk
version: 2
scale: 1-5
judge: openai:gpt-5
criteria:
  eligibility:
    weight: 0.7
    1: Contradicts the “returns” policy.
    5: |
      Right outcome,
      citing the clause.
  brief: {weight: 0.3, check: {word_count: {max: 80}}}
  private: {weight: 0, required: true, check: no_pii}
calibration_set: data/returns.jsonl
policy:
  0.9: accept
  0.5: {retry: 2, then: {fallback: "We'll be in touch."}}
  0: escalate
"""
BRIEF = "criteria: {brief: {weight: 1, check: {word_count: {max: 2}}}}\n"


def test_a_file_gives_the_rubric_that_python_would(write, tmp_path):
    anchors = {1: "Contradicts the “returns” policy.", 5: "Right outcome,\nciting the clause.\n"}
    criteria = [
        Criterion("eligibility", 0.7, Anchored(anchors)),
        Criterion("brief", 0.3, checks.word_count(max=80)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ]
    rubric = load_rubric(write(RETURNS))
    assert rubric.fingerprint == Rubric(criteria, judge=Judge("openai:gpt-5")).fingerprint
    assert (rubric.name, rubric.version) == ("returns-desk", 2)
    assert rubric.calibration_set == tmp_path / "data" / "returns.jsonl"


def test_a_named_judge_loads_with_no_key_and_no_network(write, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(socket, "socket", None)
    assert load_gate(write(RETURNS)).policy == {
        0.9: Accept(),
        0.5: Retry(2, then=Fallback("We'll be in touch.")),
        0: Escalate(),
    }


def test_without_the_extra_a_file_loads_and_scoring_gives_the_install_command(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    monkeypatch.delitem(sys.modules, "rubricgate.judge._pydantic_ai", raising=False)
    result = load_rubric(write(RETURNS)).score("text").criteria["eligibility"]
    assert result.status == "error"
    assert 'pip install ".[pydantic-ai]"' in result.reason
    with pytest.raises(ModuleNotFoundError, match=r"rubricgate\[pydantic-ai\]"):
        Judge("openai:gpt-5")


def test_the_judge_argument_overrides_the_files(write):
    assert load_rubric(write(RETURNS), judge=ScriptedJudge(3)).score("text").score == 0.65
    assert load_rubric(write(RETURNS), judge="other:model").judge.model == "other:model"


def test_anchors_with_no_judge_load_as_a_rubric_but_not_as_a_gate(write):
    path = write(RETURNS.replace("judge: openai:gpt-5\n", ""))
    assert load_rubric(path).judge is None
    with pytest.raises(RubricError, match=r"rubric\.yaml: .* no judge"):
        load_gate(path)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# Returns\n\n---\n{text}\n\n---\n",
        lambda text: (
            text.replace("1-5", "1 to 5").replace("true", "Yes").replace("accept", "Accept")
        ),
    ],
    ids=["mark", "windows", "utf-16", "document markers", "other spellings"],
)
def test_how_the_file_was_saved_makes_no_difference(write, resave):
    clean, resaved = load_gate(write(RETURNS)), load_gate(write(resave(RETURNS)))
    assert (resaved.rubric.fingerprint, resaved.policy) == (clean.rubric.fingerprint, clean.policy)


@pytest.mark.parametrize("layout", [{}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_json_has_quoted_numbers_for_keys_and_escapes_for_emoji(write, layout):
    criteria = {"tone": {"weight": 1, "0": "Cold 🥶 a/b", "1": "Warm"}}
    text = json.dumps({"criteria": criteria, "policy": {"0.5": "accept"}}, **layout)
    gate = load_gate(write(text.replace("/", r"\/"), "rubric.json"), judge=ScriptedJudge(1))
    assert gate.rubric.criteria[0].check.anchors == {0: "Cold 🥶 a/b", 1: "Warm"}
    assert gate.policy == {0.5: Accept()}


def test_a_file_may_be_only_its_criteria_whatever_their_names(write):
    names = ["name", "judge", "no", "010"]
    text = "".join(f"{name}: {{weight: 0.25, check: not_blank}}\n" for name in names)
    assert [criterion.name for criterion in load_rubric(write(text)).criteria] == names


def test_aliases_and_merges_share_settings(write):
    text = "a: &usual {weight: 0.25, check: not_blank}\nb: *usual\nc: {weight: 0.5, <<: *usual}"
    assert [c.weight for c in load_rubric(write(text)).criteria] == [0.25, 0.25, 0.5]


@pytest.mark.parametrize(
    ("written", "check"),
    [
        ("no_pii", checks.no_pii()),
        ("{no_pii: }", checks.no_pii()),
        ("{no_pii: [email]}", checks.no_pii(["email"])),
        ("{one_of: [a, no, 2]}", checks.one_of(["a", "no", 2])),
        (
            "{contains: [no, 0, 010, 1.10, true]}",
            checks.contains(["no", "0", "010", "1.10", "true"]),
        ),
        ("{contains: 2026-01-02}", checks.contains("2026-01-02")),
        ("{contains: {terms: [a, b], at_least: 1}}", checks.contains(["a", "b"], 1)),
        ("{contains: [a, {ref: b}]}", checks.contains(["a", Ref("b")])),
        ("{equals: {ref: expected}}", checks.equals(Ref("expected"))),
        ("{equals: {team: billing}}", checks.equals({"team": "billing"})),
        ("{equals: 0}", checks.equals(0)),
        ("{equals: ''}", checks.equals("")),
        ("{equals: !!str 010}", checks.equals("010")),
        ("{length: {max: {ref: limit}}}", checks.length(max=Ref("limit"))),
        ("{in_range: {min: 0, max: 1.50}}", checks.in_range(min=0, max=1.5)),
        ("{is_json: {type: array}}", checks.is_json({"type": "array"})),
        ("{is_json: {allow_fence: true}}", checks.is_json(allow_fence=True)),
        ("{not_: {check: no_pii}}", checks.not_(checks.no_pii())),
        ("{any_of: [{not_: no_pii}]}", checks.any_of(checks.not_(checks.no_pii()))),
        ("{from_context: {path: p, scale: [1, 5]}}", checks.from_context("p", (1, 5))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_checks_and_their_arguments(load_check, written, check):
    assert load_check(written).criteria[0].check == check


def test_an_omitted_threshold_is_the_checks_own_default(load_check):
    assert load_check("{fuzzy_contains: Oslo}").score("banana").score == 0


def test_your_own_checks_go_by_name_and_before_built_in_ones(load_check):
    own = {"no_pii": lambda output, context: output == "mine"}
    assert load_check("{not_: no_pii}", checks=own).score("other").score == 1


def test_a_version_stays_as_written(write):
    assert load_rubric(write(BRIEF + "version: 1.10")).version == "1.10"


def test_zero_and_empty_text_are_values(write):
    agent = ScriptedAgent("far too many words")
    gate = load_gate(write(BRIEF + "policy: {1: accept, 0: {retry: 0, then: {fallback: ''}}}"))
    assert (gate.run(agent).output, agent.calls) == ("", 1)


def test_keywords_go_to_the_gate_and_override_the_file(write):
    seen = []
    path = write(BRIEF + "shadow: true\nlog_text: true")
    gate = load_gate(path, policy={0: Reject()}, shadow=False, hooks=[seen.append])
    assert [gate.decide("hello")] == seen
    assert (gate.shadow, gate.log_text) == (False, True)


def test_a_gate_needs_a_policy(write):
    with pytest.raises(RubricError, match="has no policy"):
        load_gate(write(BRIEF))


def test_calibration_set_is_found_from_any_working_folder(write, tmp_path, monkeypatch):
    write(BRIEF + "calibration_set: rows.csv")
    monkeypatch.chdir(tmp_path)
    assert load_rubric(Path("rubric.yaml")).calibration_set == tmp_path / "rows.csv"
