"""A one-word ticket classifier on pydantic-ai that falls back to "other".

Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import os

from pydantic_ai import Agent

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, capture, checks

LABELS = ["billing", "shipping", "account", "other"]

rubric = Rubric(
    [
        Criterion("known_label", 0.7, checks.one_of(LABELS)),
        Criterion("one_word", 0.3, checks.word_count(min=1, max=1)),
    ],
    name="ticket-label",
)
gate = Gate(rubric, {0.8: Accept(), 0: Fallback("other")})

agent = Agent(
    f"openai-chat:{os.environ.get('RUBRICGATE_MODEL', 'gpt-6.1-terra')}",
    instructions=f"Label the support ticket. Answer with one word: {', '.join(LABELS)}.",
)


@gate
def classify(ticket: str) -> str:
    return agent.run_sync(ticket).output.strip(" .\n").lower()


if __name__ == "__main__":
    for ticket in ["I was charged twice this month.", "My parcel has not arrived."]:
        with capture() as decisions:
            label = classify(ticket)
        print(f"{ticket} -> {label} ({decisions[0].action})\n{decisions[0].result}\n")
