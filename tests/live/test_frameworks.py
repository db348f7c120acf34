import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, checks

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["live_langchain", "live_openai", "live_pydantic_ai"])
def test_an_example_streams_a_real_models_answer(name, model_url):
    settings = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "none", "RUBRICGATE_MODEL": "tiny"}
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    answer, _, verdict = done.stdout.rstrip().rpartition("\n")
    assert answer.strip()
    assert verdict == "accept, score 1.00"


def test_a_cut_unwinds_a_pydantic_ai_run():
    async def leak(messages, info):
        for text in ["Write to ", "kim@exa", "mple.org ", *["and so on "] * 20]:
            yield text

    agent = Agent(FunctionModel(stream_function=leak))
    rubric = Rubric([Criterion("private", 1, checks.no_pii(), required=True)])

    @Gate(rubric, {1: Accept(), 0: Fallback("us.")}).live
    async def reply():
        async with agent.run_stream("Who?") as run:
            async for text in run.stream_text(delta=True, debounce_by=None):
                yield text

    async def main():
        return "".join([text async for text in reply()])

    assert asyncio.run(main()) == "Write to us."
