"""A one-sentence definition from a LangChain chat model, retried with feedback.

Needs langchain-openai. Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import os

from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from rubricgate import Accept, Criterion, Gate, Retry, Rubric, checks

rubric = Rubric(
    [
        Criterion("length", 0.3, checks.length(min=20, max=200)),
        Criterion("final_period", 0.2, checks.ends_with(".")),
        Criterion("uses_the_term", 0.3, checks.contains(checks.Ref("term"))),
        Criterion("one_sentence", 0.2, checks.sentence_count(min=1, max=1)),
    ],
    name="definition",
)
gate = Gate(rubric, {1: Accept(), 0: Retry(2)})

model = ChatOpenAI(model=os.environ.get("RUBRICGATE_MODEL", "gpt-6.1-terra"))


def define(term: str, feedback: str | None = None) -> AIMessage:
    return model.invoke(f"Define the word '{term}' in one sentence.\n{feedback or ''}")


if __name__ == "__main__":
    decision = gate.run(define, "cache")
    for attempt in decision.attempts:
        print(f"Attempt {attempt.number}: {attempt.result.response!r}\n{attempt.result}\n")
    print(f"{decision.action}: {decision.reason}")
