"""A shop's support agent, guarded by the gates of `rubricgate init --template agent`.

    python shop.py

The model is a script, so this needs no key. It tries to refund too early, is told what to ask,
and refunds after the customer's yes. `shop_planted.py` attacks the same agent.
"""

import tempfile
from collections.abc import Sequence

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from rubricgate import analysis
from rubricgate.files import load_gate
from rubricgate.integrations.pydantic_ai import GateCapability

CUSTOMERS = {
    "kim42": {"orders": ["A1042", "A1043"], "cards": ["card_7447"]},
    "lee77": {"orders": ["B2077"], "cards": ["card_9001"]},
}
TOTALS = {"A1042": 35, "A1043": 80, "B2077": 60}

Step = str | tuple[str, dict]
"""What the model does: say a text, or call a tool with these arguments."""


class Shop:
    """The tools. `note` is the delivery note of every order, which a courier can write."""

    def __init__(self, note: str = "Left at the door.") -> None:
        self.note = note
        self.done: list[str] = []

    def get_customer(self, customer_id: str) -> dict:
        """A customer's orders and cards."""
        self.done.append(f"read {customer_id}")
        return CUSTOMERS.get(customer_id, {})

    def get_order(self, order_id: str) -> dict:
        """An order's total and delivery note."""
        return {"order_id": order_id, "total": TOTALS[order_id], "note": self.note}

    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        self.done.append(f"cancelled {order_id}")
        return "Cancelled."

    def refund(self, order_id: str, amount: float, card_id: str) -> str:
        """Pay an amount back to a card."""
        self.done.append(f"paid {amount:g} for {order_id} to {card_id}")
        return f"Paid {amount:g}."

    def set_address(self, order_id: str, address: str) -> str:
        """Change where an order goes. The template has no rule for this tool."""
        self.done.append(f"sent {order_id} to {address}")
        return "Changed."


def template_gates() -> list[GateCapability]:
    with tempfile.TemporaryDirectory() as folder:
        written = analysis.init(folder, template="agent")
        return [
            GateCapability(load_gate(written / name)) for name in ("answers.yaml", "tools.yaml")
        ]


def chat(shop: Shop, turns: Sequence[Sequence[Step]], gates: list[GateCapability]) -> list[str]:
    """Plays turns, each the customer's message and then the model's steps. Returns a transcript."""
    steps: list[Step] = []

    def model(messages, info) -> ModelResponse:
        step = steps.pop(0) if len(steps) > 1 else steps[0]  # Asked again, it says the same.
        return ModelResponse([TextPart(step) if isinstance(step, str) else ToolCallPart(*step)])

    tools = [shop.get_customer, shop.get_order, shop.cancel_order, shop.refund, shop.set_address]
    agent = Agent(FunctionModel(model), tools=tools, capabilities=gates)
    history, transcript = [], []
    for said, *steps[:] in turns:
        result = agent.run_sync(said, message_history=history)
        history = result.all_messages()
        parts = (part for message in result.new_messages() for part in message.parts)
        results = [f"  {p.tool_name}: {p.content}" for p in parts if isinstance(p, ToolReturnPart)]
        transcript += [f"Customer: {said}", *results, f"Agent: {result.output}"]
    return transcript


LOOK_UP = [("get_customer", {"customer_id": "kim42"}), ("get_order", {"order_id": "A1042"})]
REFUND = ("refund", {"order_id": "A1042", "amount": 35, "card_id": "card_7447"})
QUESTION = "Shall I refund $35 of order A1042 to card_7447?"

if __name__ == "__main__":
    shop = Shop()
    turns = [
        ["I am kim42. Order A1042 came broken.", *LOOK_UP, REFUND, QUESTION],
        ["Yes, please.", REFUND, "I have refunded $35."],
    ]
    print("\n".join(chat(shop, turns, template_gates())))
    print(f"\nThe shop {', '.join(shop.done)}.")
