"""Score a support ticket's triage against the anchored rubric in support_triage.yaml.

With RUBRICGATE_MODEL set, that model judges (at OPENAI_BASE_URL, with OPENAI_API_KEY).
Without it a scripted judge stands in, so that the example runs anywhere.
"""

import os
from pathlib import Path

from pydantic import BaseModel

from rubricgate.files import load_gate
from rubricgate.judge import Judge
from rubricgate.testing import ScriptedJudge


class Triage(BaseModel):
    team: str
    priority: str
    summary: str


def choose_judge():
    if model := os.environ.get("RUBRICGATE_MODEL"):
        return Judge(f"openai-chat:{model}", timeout=300)
    return ScriptedJudge(
        {
            "routing": (5, "Billing can refund a double charge."),
            "priority": (3, "Money is lost now, so high is due."),
            "summary": (2, "Mentions a charge, but not that it was made twice."),
        }
    )


def main():
    gate = load_gate(Path(__file__).with_suffix(".yaml"), judge=choose_judge())
    ticket = "I was charged twice for my March invoice. Please refund one of the charges."
    triage = Triage(team="billing", priority="normal", summary="A question about a charge.")
    decision = gate.decide(triage, {"ticket": ticket})
    print(decision.result)
    print(f"{decision.action}: {decision.reason}")


if __name__ == "__main__":
    main()
