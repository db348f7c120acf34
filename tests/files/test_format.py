"""The first file format is frozen: these files must load the same in every later version."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from rubricgate import Accept, Escalate, Fallback, Reject, Retry, checks
from rubricgate.files import _schema, json_schema, load_gate, save_rubric
from rubricgate.store import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = [FIXTURES / "rubric_format_1.yaml", FIXTURES / "rubric_format_1.json"]
LATEST = FIXTURES / "rubric_release_0_3.yaml"
LATER = FIXTURES / "rubric_release_0_2.yaml"


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "gate.db")
    yield store
    store.close()


@pytest.mark.parametrize("resave_as", [None, "copy.yaml", "copy.json"])
@pytest.mark.parametrize("path", FILES, ids=["yaml", "json"])
def test_the_frozen_files_mean_what_they_always_did(path, resave_as, store, tmp_path):
    gate = load_gate(path, store=store)
    if resave_as:
        save_rubric(gate, tmp_path / resave_as)
        gate = load_gate(tmp_path / resave_as, store=store)
    rubric = gate.rubric
    assert rubric.fingerprint == "040f97a2d81e0868"
    assert (rubric.name, rubric.version, rubric.max_chars) == ("returns-desk", "2.10", 20000)
    assert rubric.calibration_set.resolve() == FIXTURES.resolve() / "returns_v2.jsonl"
    assert (rubric.judge.samples, rubric.judge.timeout, rubric.judge.retries) == (3, 20, 1)
    assert gate.policy == {
        0.9: Accept(),
        0.7: Retry(1, then=Accept(), feedback=False, wait=0.5, within=30),
        0.5: Retry(2, then=Fallback({"reply": "We'll be in touch.", "outcome": None})),
        0.3: Escalate(timeout=5, meanwhile=""),
        0.1: Retry(),
        0: Reject(),
    }
    assert (gate.on_fail, gate.on_error) == ({"private": Escalate()}, Fallback(None))
    assert (gate.name, gate.audit) == ("returns-desk-eu", 0.02)
    assert (gate.shadow, gate.lazy_judge, gate.log_text) == (True, True, True)


def test_the_keys_of_release_0_2_mean_what_they_did(store):
    gate = load_gate(LATER, store=store)
    assert (gate.stage, gate.tools, gate.deadline, gate.background) == (
        "tool_call",
        ("refund",),
        20,
        True,
    )
    assert gate.policy[0] == Retry(1, show_draft=False, then=Escalate())


@pytest.mark.parametrize("resave_as", [None, "copy.yaml", "copy.json"])
def test_the_keys_of_release_0_3_mean_what_they_did(resave_as, store, tmp_path):
    gate = load_gate(LATEST, store=store)
    if resave_as:
        save_rubric(gate, tmp_path / resave_as)
        gate = load_gate(tmp_path / resave_as, store=store)
    assert [(c.check, c.tools, c.binding, c.required) for c in gate.rubric.criteria] == [
        (checks.comes_from("results.get_customer.*.orders"), ("refund",), True, True),
        (checks.numbers_grounded("sources", arithmetic=True), None, False, False),
        (checks.actions_grounded({"action": ["done"]}), None, False, False),
        (checks.confirmed("Refund {order_id}?", yes=["ja"]), None, False, False),
    ]
    assert (gate.policy[0], gate.accept_truncated) == (Escalate(expires=3600), True)


def test_the_frozen_files_use_every_top_level_key():
    used = {
        key for path in [*FILES, LATER, LATEST] for key in YAML(typ="safe", pure=True).load(path)
    }
    assert used == set(_schema.TOP_LEVEL) == set(json_schema()["then"]["properties"])


def test_the_schema_accepts_full_and_bare_files():
    Draft7Validator.check_schema(json_schema())
    validator, full = Draft7Validator(json_schema()), json.loads(FILES[1].read_bytes())
    validator.validate(full)
    validator.validate(full["criteria"])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"criteria"', '"critera"'),
        ('"weight"', '"wieght"'),
        ('"word_count"', '"wordcount"'),
        ('"max": 80', '"max": "80"'),
        ('"accept"', '"acept"'),
        ('"0.9"', '"90"'),
        ('"ref"', '"reff"'),
    ],
)
def test_the_schema_flags_mistakes(right, wrong):
    damaged = json.loads(FILES[1].read_text().replace(right, wrong, 1))
    assert not Draft7Validator(json_schema()).is_valid(damaged)
