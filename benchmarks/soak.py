"""Many mixed calls through the decorator and each integration, watching for leaks."""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import tempfile
import threading
import time
from pathlib import Path

import psutil
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from rubricgate import Accept, Escalate, Fallback, Gate, NotAccepted, Retry, Review, Rubric
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

# Each prompt is echoed, and is its own score: accept, retry then fall back, reject, and an error.
PROMPTS = ["1", "1", "1", "1", "0.6", "0.1", "unreadable"] * 70 + ["0.3"]
RUBRIC = Rubric([("echoed", 1, lambda output, context: float(output))])
ESCALATE = Escalate(lambda ticket: Review.approve())


class Echo(BaseChatModel):
    _llm_type = "echo"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[0].text))])


async def echo(messages, info):
    return ModelResponse([TextPart(messages[0].parts[0].content)])


def drivers(store):
    """For each way in, the sync and async calls to take turns."""
    policy = {1: Accept(), 0.5: Retry(2, then=Fallback("1")), 0.2: ESCALATE}
    gate = Gate(RUBRIC, policy, store=store)

    async def answer(prompt, feedback=None):
        return prompt

    @gate
    def stream(prompt, feedback=None):
        yield from prompt

    runnable = GatedRunnable(Echo(), gate)
    watching = Gate(RUBRIC, {1: Accept(), 0.2: Escalate()}, store=store)
    watched = Echo().with_config(callbacks=[GateCallback(watching)])
    graph = create_agent(Echo(), middleware=[GateMiddleware(gate)])
    return {
        "decorator": [gate(lambda p, feedback=None: p), gate(answer), lambda p: list(stream(p))],
        "GateCapability": [Agent(FunctionModel(echo), capabilities=[GateCapability(gate)]).run],
        "GatedRunnable": [runnable.invoke, runnable.ainvoke],
        "GateCallback": [watched.invoke, watched.ainvoke],
        "GateMiddleware": [
            lambda p: graph.invoke({"messages": [p]}),
            lambda p: graph.ainvoke({"messages": [p]}),
        ],
    }


async def usage(store):
    await store.aflush()
    await asyncio.sleep(0.5)
    gc.collect()
    process = psutil.Process()
    return (
        f"{process.memory_info().rss / 1e6:.0f} MB, {threading.active_count()} threads, "
        f"{len(asyncio.all_tasks())} tasks, {process.num_fds()} open files"
    )


async def soak(name, calls, count, store):
    started, readings = time.monotonic(), []
    for number in range(1, count + 1):
        with contextlib.suppress(NotAccepted):
            returned = calls[number % len(calls)](PROMPTS[number % len(PROMPTS)])
            if asyncio.iscoroutine(returned):
                await returned
        if number in (count // 5, count):
            readings.append(await usage(store))
    print(f"| {name} | {count:,} | {' | '.join(readings)} | {time.monotonic() - started:.0f} s |")


async def main(options):
    print("| Way in | Calls | After a fifth | At the end | Time |")
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder) / "soak.db") as store:
        for name, calls in drivers(store).items():
            await soak(name, calls, options.calls if name == "decorator" else options.each, store)
        print(f"{len(store.decisions()):,} decisions stored, {store.dropped} dropped")


if __name__ == "__main__":
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    logging.getLogger("langchain_core").setLevel(logging.ERROR)  # It reports each rejection.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="through the decorator")
    parser.add_argument("--each", type=int, default=20_000, help="through each integration")
    asyncio.run(main(parser.parse_args()))
