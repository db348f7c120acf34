"""An OpenAI Agents SDK agent whose streamed answer is held until it passes a rubric.

Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import asyncio
import os

from agents import Agent, ModelSettings, OpenAIProvider, RunConfig, Runner
from openai import AsyncOpenAI

from rubricgate import Accept, Criterion, Fallback, Gate, Retry, Rubric, capture, checks
from rubricgate.integrations.openai_agents import gated

rubric = Rubric(
    [
        Criterion("names_carrier", 0.6, checks.contains(checks.Ref("carrier"))),
        Criterion("brief", 0.4, checks.word_count(min=3, max=30)),
        Criterion("no_invented_numbers", 0, checks.numbers_grounded("deps"), required=True),
    ],
    name="order-reply",
)
gate = Gate(rubric, {1: Accept(), 0: Retry(2, then=Fallback("We'll be in touch."))})

support = Agent(
    "support",
    instructions=lambda run, _: f"Answer in one sentence. The customer's order: {run.context}",
    model=os.environ.get("RUBRICGATE_MODEL", "gpt-6.1-terra"),
    model_settings=ModelSettings(max_tokens=80),
)
agent = gated(support, gate, context=lambda keys: keys["deps"])


async def main() -> None:
    order = {"id": "A17", "carrier": "PostNord", "arrives": "Friday"}
    async with AsyncOpenAI() as client:
        # More servers speak Chat Completions than Responses. A trace would hold every draft.
        provider = OpenAIProvider(openai_client=client, use_responses=False)
        config = RunConfig(model_provider=provider, tracing_disabled=True)
        with capture() as decisions:
            question = "Who is delivering my order?"
            result = Runner.run_streamed(agent, question, context=order, run_config=config)
            async for event in result.stream_events():
                is_raw = event.type == "raw_response_event"
                if is_raw and event.data.type == "response.output_text.delta":
                    print(event.data.delta, end="", flush=True)

    [decision] = decisions
    requests = result.context_wrapper.usage.requests
    print(f"\n\n{decision.action} after {requests} model requests, score {decision.score:.2f}")


if __name__ == "__main__":
    asyncio.run(main())
