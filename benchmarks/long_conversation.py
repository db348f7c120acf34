"""What four gates of rule checks add to one turn of an agent, early and late in a conversation.

    python benchmarks/long_conversation.py

Each turn has a prompt, a tool call, a result of about 700 characters and an answer, from an instant
model. The figures are the least CPU time of 15 rounds.
"""

import asyncio
import json
import logging
import time

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from rubricgate import Accept, Criterion, Gate, Rubric, checks
from rubricgate.integrations.langchain import GateMiddleware
from rubricgate.integrations.pydantic_ai import GateCapability

LENGTHS, ROUNDS = (20, 200), 15
ANSWER = "Your order has 8 items, and left the depot on Monday."


def gate(stage, *rules):
    criteria = [Criterion(f"rule_{at}", 1, rule) for at, rule in enumerate(rules)]
    return Gate(Rubric(criteria, name=stage, normalize=True), {1: Accept()}, stage=stage)


GATES = [
    gate("input", checks.no_pii()),
    gate("tool_call", checks.tool_call_count("look_up", max=1)),
    gate("tool_result", checks.no_secrets()),
    gate("output", checks.called_tool("look_up"), checks.numbers_grounded("tool_results")),
]


def look_up(order: str) -> str:
    """Look up an order."""
    items = [{"sku": f"{order}-{n}", "name": "Lumo lamp", "price": 40 + n} for n in range(8)]
    return json.dumps({"order": order, "count": 8, "left": "Monday", "items": items}, indent=1)


def pydantic_ai(gates):
    async def reply(messages, info):
        is_answer = isinstance(messages[-1].parts[-1], ToolReturnPart)
        call = ToolCallPart("look_up", {"order": f"A{len(messages)}"})
        return ModelResponse(
            [TextPart(ANSWER) if is_answer else call], usage=RequestUsage(input_tokens=1)
        )

    capabilities = [GateCapability(each) for each in gates]
    agent = Agent(FunctionModel(reply), tools=[look_up], capabilities=capabilities)

    async def turn(history):
        prompt = f"Where is order A{len(history)}?"
        return (await agent.run(prompt, message_history=history)).all_messages()

    return turn


class Instant(BaseChatModel):
    _llm_type = "instant"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        call = {
            "name": "look_up",
            "args": {"order": f"A{len(messages)}"},
            "id": f"c{len(messages)}",
        }
        is_answer = isinstance(messages[-1], ToolMessage)
        said = AIMessage(ANSWER) if is_answer else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=said)])


def langchain(gates):
    agent = create_agent(Instant(), [look_up], middleware=[GateMiddleware(g) for g in gates])

    async def turn(history):
        prompt = HumanMessage(f"Where is order A{len(history)}?")
        return (await agent.ainvoke({"messages": [*history, prompt]}))["messages"]

    return turn


async def milliseconds(turn, history):
    start = time.process_time()
    await turn(history)
    return (time.process_time() - start) * 1000


async def main():
    logging.disable(logging.WARNING)
    for framework in (pydantic_ai, langchain):
        bare, gated, history, added = framework([]), framework(GATES), [], []
        for count in range(1, max(LENGTHS) + 1):
            history = await gated(history)
            if count in LENGTHS:
                rounds = [
                    [await milliseconds(t, history) for t in (bare, gated)] for _ in range(ROUNDS)
                ]
                ungated, with_gates = map(min, zip(*rounds, strict=True))
                added.append(with_gates - ungated)
                print(f"{framework.__name__}, {count} turns: {ungated:.1f} ms + {added[-1]:.1f} ms")
        print(f"{framework.__name__}: the gates add {added[1] / added[0]:.1f} times as much")


if __name__ == "__main__":
    asyncio.run(main())
