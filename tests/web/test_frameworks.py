"""A refund from each framework's agent is lowered in the browser, and read as a conversation."""

import asyncio
import re
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

import pytest
from playwright.sync_api import expect

from rubricgate import Accept, Criterion, Escalate, Gate, Rubric, capture, checks
from tests.web.test_browser import send

REQUEST, ANSWER = "Please refund only the jug.", "The jug is refunded."
CALLS = [("find_order", {"order": "A-1"}), ("refund", {"order": "A-1", "amount": 489.0})]


def run_pydantic_ai(tools, gates):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from rubricgate.integrations.pydantic_ai import GateCapability

    replies = iter([*(ToolCallPart(*call) for call in CALLS), TextPart(ANSWER)])
    model = FunctionModel(lambda messages, info: ModelResponse([next(replies)]))
    asyncio.run(Agent(model, tools=tools, capabilities=[*map(GateCapability, gates)]).run(REQUEST))


def run_langchain(tools, gates):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from rubricgate.integrations.langchain import GateMiddleware

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    calls = (AIMessage("", tool_calls=[{"name": n, "args": args, "id": n}]) for n, args in CALLS)
    model = Scripted(messages=iter([*calls, ANSWER]))
    agent = create_agent(model, tools, middleware=[*map(GateMiddleware, gates)])
    agent.invoke({"messages": [REQUEST]})


def run_agents(tools, gates):
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from rubricgate.integrations.openai_agents import gated

    calls = ([function_call(name, args, call_id=name)] for name, args in CALLS)
    model = ScriptedModel([*calls, [assistant_message(ANSWER)]])
    agent = Agent("desk", model=model, tools=[*map(function_tool, tools)])
    for gate in gates:
        agent = gated(agent, gate)
    asyncio.run(Runner.run(agent, REQUEST, run_config=RunConfig(tracing_disabled=True)))


def run_adk(tools, gates):
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from rubricgate.integrations.adk import gated

    calls = (types.Part.from_function_call(name=name, args=args) for name, args in CALLS)
    replies = iter([*calls, ANSWER])

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=types.ModelContent(next(replies)))

    agent = LlmAgent(name="desk", model=Scripted(model="scripted"), tools=tools)
    for gate in gates:
        agent = gated(agent, gate)
    asyncio.run(InMemoryRunner(agent).run_debug(REQUEST, quiet=True))


@pytest.mark.filterwarnings(r"ignore:.*\[EXPERIMENTAL\]")
@pytest.mark.parametrize(
    ("module", "run", "url"),
    [
        ("pydantic_ai", run_pydantic_ai, "sqlite"),
        ("langchain", run_langchain, "postgres"),
        ("agents", run_agents, "sqlite"),
        ("google.adk", run_adk, "postgres"),
    ],
    indirect=["url"],
)
def test_a_refund_is_lowered_and_its_conversation_is_whole(module, run, store, page, site):
    pytest.importorskip(module)
    paid, opened = [], Future()

    def find_order(order: str) -> dict:
        """Look up an order."""
        return {"jug": 45.5}

    def refund(order: str, amount: float, currency: Literal["USD", "EUR"] = "USD") -> str:
        """Pay an amount back."""
        paid.append((amount, currency))
        return "Paid."

    small = Criterion("small", 1, checks.in_range(max=100), field="amount", tools=["refund"])
    policy = {1: Accept(), 0: Escalate(to=lambda t: opened.set_result(t.id), timeout=120)}
    private = Rubric([("private", 1, checks.no_pii())])
    gates = [Gate(Rubric([small], name="writes"), policy, stage="tool_call", store=store)]
    for stage in ("input", "tool_result", "output"):
        gates.append(Gate(private, {1: Accept()}, name=stage, stage=stage, store=store))

    def converse():
        try:
            with capture(tags={"conversation": "jug"}):
                run([find_order, refund], gates)
        finally:
            opened.cancel()  # So that a failure does not keep the test waiting.

    with ThreadPoolExecutor(1) as pool:
        agent = pool.submit(converse)
        id = opened.result(120)
        page.goto(f"{site}/tickets/{id}")
        expect(page.locator(".lead")).to_contain_text(re.compile(f"489.*100.*{REQUEST}", re.S))
        page.get_by_label("amount").fill("45.50")
        page.get_by_label("currency").select_option("EUR")
        send(page, "Save edit")
        agent.result(120)
    assert paid == [(45.5, "EUR")]

    page.goto(f"{site}/tickets/{id}")
    expect(page.get_by_text("went on to run the edited tool call")).to_be_visible()
    page.goto(f"{site}/conversation?name=jug")
    shown = [" ".join(text.split()) for text in page.locator(".step").all_inner_texts()]
    patterns = [
        f"User {REQUEST} Accepted · input",
        "Tool find_order order A-1 Accepted · writes Result jug: 45.5 Accepted · tool_result.*",
        "Tool refund .* Escalated .* amount 489 → 45.5 .* Result .*Paid.* Accepted · tool_result.*",
        f"Agent {ANSWER} Accepted · output",
    ]
    assert len(shown) == len(patterns), shown
    for step, pattern in zip(shown, patterns, strict=True):
        assert re.fullmatch(pattern, step), step
