import os
import subprocess
import sys
from pathlib import Path

from rubricgate.files import load_gate
from rubricgate.judge import Judge
from rubricgate.testing import ScriptedJudge

from .conftest import verdict

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_triage.py"
RUBRIC = EXAMPLE.with_suffix(".yaml")
TRIAGE = {"team": "billing", "priority": "high", "summary": "Charged twice; wants a refund."}


def run_example(**variables):
    env = {k: v for k, v in os.environ.items() if k != "RUBRICGATE_MODEL"} | variables
    return subprocess.check_output([sys.executable, EXAMPLE], env=env, text=True)


def test_levels_five_three_and_two_score_seventy_percent():
    assert "score 0.70\nreject" in run_example()


def test_the_example_asks_the_model_in_the_environment(server):
    server.replies = [verdict(routing=5, priority=5, summary=4)]
    printed = run_example(RUBRICGATE_MODEL="judge", OPENAI_BASE_URL=server.url, OPENAI_API_KEY="k")
    assert "score 0.95\naccept" in printed


def test_the_required_check_vetoes_top_marks():
    gate = load_gate(RUBRIC, judge=ScriptedJudge(5))
    assert gate.decide(TRIAGE).action == "accept"
    assert gate.decide(TRIAGE | {"summary": "Write to kim@example.org"}).action == "reject"


def test_a_real_model_gives_a_verdict_on_every_criterion(make_model, model_url):
    judge = Judge(make_model(model_url, max_tokens=400, temperature=0), timeout=300)
    result = load_gate(RUBRIC, judge=judge).rubric.score(TRIAGE, {"ticket": "I paid twice."})
    assert result.complete, str(result)
    assert result.judge.model
    assert result.judge.input_tokens > 0
    assert result.judge.output_tokens > 0
