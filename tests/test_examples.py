"""The demo, and the three decorator examples on a real model, whatever that model says."""

import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rubricgate import capture
from rubricgate.store import Store

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def decisions_of(model_url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")

    def run(name):
        with capture() as decisions:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert decisions
        assert all(attempt.result.complete for d in decisions for attempt in d.attempts)
        return decisions

    return run


def test_the_classifier_always_gives_a_known_label(decisions_of):
    for decision in decisions_of("classify_ticket.py"):
        assert decision.output in ("billing", "shipping", "account", "other")
        assert decision.action == ("accept" if decision.score >= 0.8 else "fallback")
        assert len(decision.attempts) == 1


def test_a_definition_meets_the_rubric_or_uses_up_its_retries(decisions_of):
    (decision,) = decisions_of("define_term.py")
    if decision.action == "accept":
        text = decision.output.text.strip()
        assert "cache" in text.lower()
        assert text.rstrip("\"'”*").endswith(".")
        assert 20 <= len(text) <= 200
        assert len(decision.attempts) <= 3
    else:
        assert (decision.action, decision.output, len(decision.attempts)) == ("reject", None, 3)


def test_a_factual_answer_is_grounded_or_comes_from_the_person(decisions_of, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "typed by the reviewer")
    for decision in decisions_of("answer_question.py"):
        if decision.action == "accept":
            assert "2000" in decision.output
        else:
            assert (decision.action, decision.output) == ("escalate", "typed by the reviewer")


def test_the_demo_shows_four_outcomes_and_leaves_a_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    printed = subprocess.check_output([sys.executable, EXAMPLES / "demo.py"], text=True)
    assert "recorded from a real model" in printed
    assert printed.count("The customer gets") == 4
    *_, serve, flag, path = shlex.split(printed.splitlines()[-1])
    assert (serve, flag) == ("serve", "--store")
    store = Store(path)
    assert {decision.result.rubric_version for decision in store.decisions()} == {1, 2}
    assert {ticket.tool for ticket in store.tickets()} == {None, "refund"}
    assert len(store.decisions(tags={"conversation": "cracked-jug"})) == 3
    accepted = store.decisions(gate="order-reply", action="accept")
    answered = {decision.context["prompt"].split(": ")[-1] for decision in accepted}
    assert answered == {"When will it arrive?", "How much did I pay?"}  # All that an order holds.
    store.close()


def test_the_rag_demo_stops_a_real_models_invention_and_mends_it():
    pytest.importorskip("transformers", reason="needs the local extra")
    printed = subprocess.check_output([sys.executable, EXAMPLES / "demo_rag.py"], text=True)
    answers = printed.split("The customer gets")[:-1]
    assert any("STOPPED by 'true'" in text and "ACCEPTED" in text for text in answers), printed
