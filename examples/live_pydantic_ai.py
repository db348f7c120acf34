"""Streams a pydantic-ai agent's text through a live gate.

Set OPENAI_API_KEY, RUBRICGATE_MODEL and, for another provider, OPENAI_BASE_URL.
"""

import asyncio
import os
from collections.abc import AsyncIterator

from pydantic_ai import Agent

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, capture, checks

rubric = Rubric(
    [
        Criterion("brief", 1, checks.word_count(max=80)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ]
)
gate = Gate(rubric, {1: Accept(), 0: Fallback(" [The rest was withheld.]")})
agent = Agent(f"openai-chat:{os.environ['RUBRICGATE_MODEL']}", model_settings={"max_tokens": 40})


@gate.live
async def reply(question: str) -> AsyncIterator[str]:
    async with agent.run_stream(question) as run:
        async for text in run.stream_text(delta=True, debounce_by=None):
            yield text


async def main() -> None:
    with capture() as decisions:
        async for text in reply("Why is the sky blue?"):
            print(text, end="", flush=True)
    print(f"\n{decisions[0].action}, score {decisions[0].score:.2f}")


if __name__ == "__main__":
    asyncio.run(main())
