"""A Google ADK agent whose streamed answer is held until it passes a rubric.

Needs the `openai` package. Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import asyncio
import os

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.genai import types
from openai import AsyncOpenAI

from rubricgate import Accept, Criterion, Fallback, Gate, Retry, Rubric, capture, checks
from rubricgate.integrations.adk import gated

ORDER = "Order A17 is with the carrier PostNord, and arrives on Friday."

rubric = Rubric(
    [
        Criterion("names_carrier", 0.6, checks.contains("PostNord")),
        Criterion("brief", 0.4, checks.word_count(min=3, max=30)),
        Criterion("no_invented_numbers", 0, checks.numbers_grounded("order"), required=True),
    ],
    name="order-reply",
)
gate = Gate(rubric, {1: Accept(), 0: Retry(2, then=Fallback("We'll be in touch."))})


async def ask(client: AsyncOpenAI, question: str) -> None:
    name = os.environ.get("RUBRICGATE_MODEL", "gpt-6.1-terra")
    agent = LlmAgent(
        name="support",
        model=OpenAILlm(model=name, client=client, max_tokens=500),
        instruction=f"Answer the customer in one sentence. {ORDER}",
    )
    runner = InMemoryRunner(gated(agent, gate, context={"order": ORDER}), app_name="shop")
    session = await runner.session_service.create_session(app_name="shop", user_id="customer")
    async for event in runner.run_async(
        user_id=session.user_id,
        session_id=session.id,
        new_message=types.UserContent(question),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE),
    ):
        if event.partial:
            print(event.content.parts[0].text, end="", flush=True)


async def main() -> None:
    with capture() as decisions:
        async with AsyncOpenAI() as client:
            await ask(client, "Who is delivering my order?")

    [decision] = decisions
    print(f"\n\n{decision.action} on attempt {len(decision.attempts)}\n{decision.result}")


if __name__ == "__main__":
    asyncio.run(main())
