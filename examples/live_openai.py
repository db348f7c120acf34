"""Streams the OpenAI SDK's text through a live gate.

Set OPENAI_API_KEY, RUBRICGATE_MODEL and, for another provider, OPENAI_BASE_URL.
"""

import os
from collections.abc import Iterator

from openai import OpenAI

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, capture, checks

rubric = Rubric(
    [
        Criterion("brief", 1, checks.word_count(max=80)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ]
)
gate = Gate(rubric, {1: Accept(), 0: Fallback(" [The rest was withheld.]")})
client = OpenAI()


@gate.live
def reply(question: str) -> Iterator[str]:
    with client.chat.completions.create(
        model=os.environ["RUBRICGATE_MODEL"],
        messages=[{"role": "user", "content": question}],
        max_tokens=40,
        stream=True,
    ) as chunks:
        for chunk in chunks:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                yield text


if __name__ == "__main__":
    with capture() as decisions:
        for text in reply("Why is the sky blue?"):
            print(text, end="", flush=True)
    print(f"\n{decisions[0].action}, score {decisions[0].score:.2f}")
