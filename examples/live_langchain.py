"""Streams a LangChain model's text through a live gate.

Set OPENAI_API_KEY, RUBRICGATE_MODEL and, for another provider, OPENAI_BASE_URL.
"""

import os
from collections.abc import Iterator

from langchain_openai import ChatOpenAI

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, capture, checks

rubric = Rubric(
    [
        Criterion("brief", 1, checks.word_count(max=80)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ]
)
gate = Gate(rubric, {1: Accept(), 0: Fallback(" [The rest was withheld.]")})
model = ChatOpenAI(model=os.environ["RUBRICGATE_MODEL"], max_tokens=40)


@gate.live
def reply(question: str) -> Iterator[str]:
    for chunk in model.stream(question):
        yield chunk.text


if __name__ == "__main__":
    with capture() as decisions:
        for text in reply("Why is the sky blue?"):
            print(text, end="", flush=True)
    print(f"\n{decisions[0].action}, score {decisions[0].score:.2f}")
