import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from jsonschema import validate
from pydantic import BaseModel

from rubricgate import (
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Retry,
    Rubric,
    RubricError,
    checks,
)
from rubricgate.checks import Ref
from rubricgate.checks._factory import CATALOGUE
from rubricgate.files import json_schema, load_gate, load_rubric, save_rubric
from rubricgate.judge import Judge
from rubricgate.testing import ScriptedJudge

SIZES = ["length", "word_count", "sentence_count", "paragraph_count", "bullet_count", "in_range"]
PLAIN = ["not_blank", "no_secrets", "no_refusal", "no_ai_preamble", "no_placeholders"]
WITH_TEXT = ["starts_with", "ends_with", "matches", "similar_to", "called_tool", "links_within"]
EVERY_CHECK = [
    *(CATALOGUE[name](min=0, max=Ref("most")) for name in [*SIZES, "tool_call_count"]),
    *(CATALOGUE[name]() for name in PLAIN),
    *(CATALOGUE[name]("example.org") for name in WITH_TEXT),
    checks.equals({"value": 1}),
    checks.equals(None),
    checks.not_truncated(),
    checks.one_of({"no", "010", 1.5}),
    checks.contains(["a", Ref("b")], at_least=1, whole_words=False),
    checks.excludes(("1.10", "null")),
    checks.fuzzy_contains("Oslo", 0.9),
    checks.occurrences("a", max=0),
    checks.is_json({"type": "object", "properties": {"ref": {"minimum": 1e-7}}}),
    checks.no_pii(["email"], allow="help@example.org"),
    checks.no_repetition(max=3),
    checks.numbers_grounded("order"),
    checks.numbers_grounded(keys=["a", "b"], arithmetic=True),
    checks.ids_grounded(key="order"),
    checks.comes_from(["results.customer.*.orders", "prompt"]),
    checks.called_tool("find", same={"order": "id"}, scope="conversation"),
    checks.confirmed("Cancel {id}, then?", yes=["yes", "ja"]),
    checks.actions_grounded({"action": ["done"], "pay": "paid"}),
    checks.quotes_grounded(["a", "b"]),
    checks.all_of(checks.not_(checks.no_pii()), checks.any_of(checks.not_blank())),
    checks.any_of(checks.not_blank()),
    checks.not_(checks.equals(Ref("expected"))),
    checks.from_context("rating", (1, 5)),
    checks.grounded(["a", "b"], model=Path("models/nli")),
    checks.words_grounded("passages"),
    checks.relevant(),
    checks.on_topic(["a b"], model="org/name", device="cpu"),
    checks.classifier("org/name", fail_on=["toxic"]),
]
RUBRIC = Rubric([("blank", 1, checks.not_blank())])


class Order(BaseModel):
    sku: str


def is_polite(output, context):
    return "please" in output


@pytest.fixture(params=["rubric.yaml", "rubric.json"])
def path(request, tmp_path):
    return tmp_path / request.param


def test_every_built_in_check_survives_and_fits_the_schema(path):
    assert {check.name for check in EVERY_CHECK} == set(CATALOGUE)
    rubric = Rubric([(f"c{n}", 1, check) for n, check in enumerate(EVERY_CHECK)], normalize=True)
    save_rubric(rubric, path)
    loaded = load_rubric(path)
    assert (loaded.criteria, loaded.fingerprint) == (rubric.criteria, rubric.fingerprint)
    if path.suffix == ".json":
        validate(json.loads(path.read_bytes()), json_schema())


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text().filter(str.strip))
@example("tRuE")
@example("<<")
@example("1e3")
@example("a\x85\u2028\x7f\ufeff 🥶\n b ")
@example("weight")
def test_any_text_survives(path, text):
    criteria = [
        Criterion(text, 1, checks.equals(text), text),
        Criterion(text + "!", 0, Anchored({-1: text, 1: text})),
    ]
    rubric = Rubric(criteria, name=text, version=text, judge=Judge("openai:gpt-5"))
    save_rubric(Gate(rubric, {0: Fallback({text: [text]})}), path)
    gate = load_gate(path)
    assert (gate.rubric.name, gate.rubric.version) == (text, text)
    assert (gate.rubric.criteria, gate.policy) == (rubric.criteria, {0: Fallback({text: [text]})})


def test_checks_handed_in_are_saved_under_their_names(path, tmp_path):
    own = {"polite": is_polite}
    rubric = Rubric([("a", 0.5, is_polite), ("b", 0.5, checks.not_(is_polite))])
    save_rubric(rubric, path, checks=own)
    save_rubric(load_rubric(path, checks=own), tmp_path / "again.yaml")
    assert load_rubric(tmp_path / "again.yaml", checks=own).fingerprint == rubric.fingerprint


def test_a_judge_that_has_no_name_is_handed_in_again(path):
    judge = ScriptedJudge(5)
    rubric = Rubric([("tone", 1, Anchored({0: "No.", 1: "Yes."}))], judge=judge)
    save_rubric(rubric, path)
    assert load_rubric(path).judge is None
    assert load_rubric(path, judge=judge).fingerprint == rubric.fingerprint


def test_calibration_set_still_names_the_same_file_from_another_folder(tmp_path):
    rubric = Rubric(RUBRIC.criteria, calibration_set=tmp_path / "rows.csv")
    save_rubric(rubric, tmp_path / "new" / "rubric.yaml")
    assert "calibration_set: ../rows.csv" in (tmp_path / "new" / "rubric.yaml").read_text()


@pytest.mark.parametrize(
    ("unsavable", "problem"),
    [
        (Rubric([("polite", 1, is_polite)]), "criterion 'polite' holds a Python function"),
        (Rubric([("rude", 1, checks.not_(is_polite))]), "criterion 'rude' holds a Python function"),
        (Rubric([("shape", 1, checks.is_json(Order))]), "holds a Python Order"),
        (Gate(RUBRIC, {0: Retry(then=Fallback(using=str))}), r"Fallback\(using=\)"),
        (Gate(RUBRIC, {0: Escalate(print)}), r"Escalate\(to=\)"),
        (Gate(RUBRIC, {0: Retry(on=TimeoutError)}), r"Retry\(on=\)"),
        (Gate(RUBRIC, {0: Retry(wait=lambda state: 1)}), "wait strategy"),
        (Gate(RUBRIC, {0: Fallback(Order(sku="a"))}), "holds a Python Order"),
        (Gate(RUBRIC, {0: Fallback({1: "a"})}), "would load as something else"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_and_the_old_file_kept(path, unsavable, problem):
    path.write_text("old")
    with pytest.raises(RubricError, match=problem):
        save_rubric(unsavable, path)
    assert path.read_text() == "old"


def test_a_write_that_fails_halfway_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def disk_full(self, data):
        self.write_text("half")
        raise OSError("no space")

    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(OSError, match="no space"):
        save_rubric(RUBRIC, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_saving_keeps_a_files_links_and_permissions(tmp_path):
    target, link = tmp_path / "target.yaml", tmp_path / "link.yaml"
    target.touch(0o600)
    link.symlink_to(target)
    save_rubric(RUBRIC, link)
    assert load_rubric(target).fingerprint == RUBRIC.fingerprint
    assert target.stat().st_mode & 0o777 == 0o600
