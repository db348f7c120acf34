"""A LangChain agent whose answer may state only the numbers that its tool or the customer gave.

Needs langchain-openai. Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import os

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from rubricgate import Accept, Criterion, Fallback, Gate, Retry, Rubric, capture, checks
from rubricgate.integrations.langchain import GateMiddleware

rubric = Rubric(
    [
        Criterion("looked_it_up", 0.5, checks.called_tool("find_order")),
        Criterion("grounded", 0.3, checks.numbers_grounded("messages")),
        Criterion("brief", 0.2, checks.word_count(min=3, max=40)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ],
    name="order-reply",
)
gate = Gate(rubric, {1: Accept(), 0: Retry(1, then=Fallback("We'll be in touch."))})


def find_order(number: int) -> str:
    """Look up an order by its number."""
    return f"Order {number} has shipped and arrives in 3 days."


agent = create_agent(
    ChatOpenAI(model=os.environ.get("RUBRICGATE_MODEL", "gpt-6.1-terra"), max_tokens=60),
    tools=[find_order],
    system_prompt="Look the order up, then answer in one sentence.",
    middleware=[GateMiddleware(gate)],
)

if __name__ == "__main__":
    with capture() as decisions:
        state = agent.invoke({"messages": [("user", "Where is order 1042?")]})
    print(state["messages"][-1].text)
    [decision] = decisions
    print(f"\n{decision.action} after {len(decision.attempts)} attempt(s)\n{decision.result}")
