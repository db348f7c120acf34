"""Counts the instructions that GateCapability and its parts add to an agent run. Needs valgrind.

Run peers.py first, which installs pydantic-ai-harness, then:
PYTHONPATH=.venv-peers/harness python benchmarks/capability_profile.py
"""

import asyncio
import gc
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from overhead import gate
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai_harness import GuardrailResult, OutputGuardrail
from workload import ANSWER, CHECKS, QUESTION

from rubricgate.integrations.pydantic_ai import GateCapability

RUNS = 10


class Empty(AbstractCapability):
    pass


class PerRun(Empty):
    def get_ordering(self):
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx):
        return type(self)()


class Wrapping(PerRun):
    def get_wrapper_model(self, model):
        return WrapperModel(model)


class Hooked(Wrapping):
    async def wrap_run(self, ctx, *, handler):
        return await handler()

    async def wrap_model_request(self, ctx, *, request_context, handler):
        return await handler(request_context)

    async def wrap_output_process(self, ctx, *, output_context, output, handler):
        return await handler(output)


async def instant(messages, info):
    return ModelResponse([TextPart(ANSWER)])


async def guard(output):
    passed = all(check(output, {}) for check in CHECKS)
    return GuardrailResult.allow() if passed else GuardrailResult.block("no")


CASES = {
    "a bare run": [],
    "a capability that does nothing": [Empty()],
    "... with an outermost copy for each run": [PerRun()],
    "... and a wrapper around the model": [Wrapping()],
    "... and three hooks that only pass on": [Hooked()],
    "GateCapability": [GateCapability(gate)],
    "OutputGuardrail": [OutputGuardrail(guard=guard)],
}


async def run_cases():
    agents = [Agent(FunctionModel(instant), capabilities=case) for case in CASES.values()]
    for agent in agents * RUNS:
        assert (await agent.run(QUESTION)).output == ANSWER
    gc.disable()
    subprocess.run(["callgrind_control", "-i", "on", str(os.getpid())], capture_output=True)
    for agent in agents:
        os.getppid()  # Valgrind starts a new count at each of these.
        for _ in range(RUNS):
            await agent.run(QUESTION)
    os.getppid()
    os._exit(0)


def count():
    with tempfile.TemporaryDirectory() as folder:
        options = ["--instr-atstart=no", "--dump-before=getppid"]
        options.append(f"--callgrind-out-file={folder}/out")
        command = ["valgrind", "-q", "--tool=callgrind", *options, sys.executable, __file__, "run"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "0"}, check=True)
        dumps = [Path(folder, f"out.{n + 2}").read_text() for n in range(len(CASES))]
    totals = [int(re.search(r"^summary: (\d+)", dump, re.M)[1]) / RUNS / 1e6 for dump in dumps]
    for name, total in zip(CASES, totals, strict=True):
        print(f"{name:42}{total:6.2f} million instructions, {total - totals[0]:+.2f}")


if __name__ == "__main__":
    asyncio.run(run_cases()) if sys.argv[1:] else count()
