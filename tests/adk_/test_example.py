"""The example on a real model, whatever that model says."""

import runpy
from pathlib import Path

from rubricgate import capture

EXAMPLE = Path(__file__).parents[2] / "examples" / "adk_agent.py"


def test_only_what_the_gate_delivered_is_printed(model_url, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with capture() as decisions:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    [decision] = decisions
    assert capsys.readouterr().out.startswith(f"{decision.output}\n\n{decision.action} on attempt")
    assert all(attempt.result.complete for attempt in decision.attempts)
    if decision.action == "accept":
        assert "postnord" in decision.output.lower()
    else:
        assert (decision.output, len(decision.attempts)) == ("We'll be in touch.", 3)
