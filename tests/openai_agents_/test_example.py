import runpy
from pathlib import Path

from rubricgate import capture

EXAMPLE = Path(__file__).parents[2] / "examples" / "openai_agents_agent.py"


def test_the_example_streams_only_what_the_gate_delivered(model_url, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with capture() as decisions:
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    [decision] = decisions
    streamed, _, report = capsys.readouterr().out.rpartition("\n\n")
    assert all(attempt.result.complete for attempt in decision.attempts)
    assert streamed == decision.output
    assert ("postnord" if decision.action == "accept" else "be in touch") in streamed.lower()
    assert report.startswith(f"{decision.action} after {len(decision.attempts)} model requests")
