"""A pydantic-ai agent whose streamed answer is held until it passes a rubric.

Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import asyncio
import os

from pydantic_ai import Agent, RunContext

from rubricgate import Accept, Criterion, Fallback, Gate, Retry, Rubric, capture, checks
from rubricgate.integrations.pydantic_ai import GateCapability

rubric = Rubric(
    [
        Criterion("names_carrier", 0.6, checks.contains(checks.Ref("carrier"))),
        Criterion("brief", 0.4, checks.word_count(min=3, max=30)),
        Criterion("no_invented_numbers", 0, checks.numbers_grounded("deps"), required=True),
    ],
    name="order-reply",
)
gate = Gate(rubric, {1: Accept(), 0: Retry(2, then=Fallback("We'll be in touch."))})

agent = Agent(
    f"openai-chat:{os.environ.get('RUBRICGATE_MODEL', 'gpt-6.1-terra')}",
    deps_type=dict[str, str],
    model_settings={"max_tokens": 500},
    capabilities=[GateCapability(gate, context=lambda run: run["deps"])],
)


@agent.instructions
def about_the_order(ctx: RunContext[dict[str, str]]) -> str:
    return f"Answer in one sentence. The customer's order: {ctx.deps}"


async def main() -> None:
    order = {"id": "A17", "carrier": "PostNord", "arrives": "Friday"}
    with capture() as decisions:
        async with agent.run_stream("Who is delivering my order?", deps=order) as result:
            async for text in result.stream_text(delta=True):
                print(text, end="", flush=True)

    [decision] = decisions
    print(f"\n\n{decision.action} on attempt {len(decision.attempts)}\n{decision.result}")


if __name__ == "__main__":
    asyncio.run(main())
