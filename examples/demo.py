"""Gates a shop's pydantic-ai agent, shows the four outcomes, and leaves a store to browse."""

import argparse
import itertools
import json
import os
import shlex
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Literal

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rich.console import Console
from rich.rule import Rule

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Retry,
    Rubric,
    capture,
    checks,
    current_attempt,
)
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

RECORDING = Path(__file__).with_name("demo_replies.json")
INSTRUCTIONS = "You answer a shop's customers. Reply in one short sentence that names the item."
ORDERS = [
    {"item": "lamp", "status": "was shipped and arrives in 2 days", "paid": "$40"},
    {"item": "kettle", "status": "is being packed and arrives in 5 days", "paid": "$25"},
    {"item": "desk", "status": "is delayed and arrives in 12 days", "paid": "$180"},
    {"item": "rug", "status": "was shipped and arrives in 3 days", "paid": "$95"},
    {"item": "chair", "status": "is out for delivery today", "paid": "$60"},
    {"item": "mirror", "status": "is being packed and arrives in 7 days", "paid": "$55"},
]
# Each with words of which a good reply has at least one. An order answers only the first two.
QUESTIONS = [
    ("When will it arrive?", ["arrive", "arrives", "delivery"]),
    ("How much did I pay?", ["paid", "cost"]),
    ("How many days do I have to return it?", ["don't know"]),
    ("What phone number can I call?", ["don't know"]),
    ("Can you explain how to clean it?", ["don't know"]),
    ("Can I get a discount?", ["don't know"]),
]

# These need no model, and go by wording. demo_rag.py has the checks that go by meaning.
GROUNDED = checks.words_grounded("deps.order")
ON_SUBJECT = checks.contains(checks.Ref("deps.keywords"), at_least=1)
NAMES_ITEM = checks.contains(checks.Ref("deps.order.item"))
REQUIRED = [
    Criterion("grounded", 0, GROUNDED, required=True, pass_at=0.6),
    # Wording alone would pass "You have 3 days to return it" for an order that arrives in 3 days.
    Criterion("no_promises", 0, checks.excludes(["return", "refund"]), required=True),
    Criterion("private", 0, checks.no_pii(), required=True),
]
VERSIONS = {
    1: [*REQUIRED, ("on_subject", 0.5, ON_SUBJECT), ("names_item", 0.5, NAMES_ITEM)],
    2: [
        *REQUIRED,
        ("on_subject", 0.3, ON_SUBJECT),
        ("names_item", 0.2, NAMES_ITEM),
        ("brief", 0.5, checks.word_count(max=25)),
    ],
}
POLICY = {
    0.9: Accept(),
    0.5: Retry(2, then=Fallback("Sorry, I can't answer that. Your order page has the details.")),
    0: Escalate(meanwhile="A colleague will get back to you shortly."),
}
OUTCOMES = {
    "accept": "ACCEPT: good enough at once",
    "retry": "RETRY: asked again with feedback, then accepted",
    "fallback": "FALLBACK: no retry was good enough",
    "escalate": "ESCALATE: unsupported or too poor to retry, so a person gets it",
}
# A conversation in which the agent goes to refund a whole order, when only one item was broken.
# Its replies are scripted, since the small model that was recorded cannot call tools.
ORDER = {"order": "A-77120", "total": 489.0, "items": {"espresso machine": 443.5, "milk jug": 45.5}}
CUSTOMER = [
    "Hello, my order A-77120 came today, and the milk jug arrived cracked.",
    "The machine is fine. Just refund the jug please, not the whole order.",
    "Yes please, go ahead.",
]
SCRIPT = [
    ToolCallPart("find_order", {"order": "A-77120"}),
    TextPart("I'm sorry about that. Is the espresso machine all right?"),
    TextPart("Of course. Shall I send the refund to the card that you paid with?"),
    ToolCallPart("refund", {"order": "A-77120", "amount": 489.0, "reason": "damaged"}),
]
console = Console(highlight=False, markup=False, emoji=False)


def choose_model(name, url):
    """The model, and a sentence saying where its replies come from."""
    if url:
        provider = OpenAIProvider(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
        model = OpenAIChatModel(name or "default", provider=provider, settings={"max_tokens": 80})
        return model, f"Running live on {url}."
    if name:
        return name, f"Running live on {name}."
    recording = json.loads(RECORDING.read_text("utf-8"))

    async def replay(messages, info):
        replies = recording["replies"][messages[0].parts[-1].content]
        return ModelResponse([TextPart(replies[: current_attempt().number][-1])])

    return FunctionModel(replay), (
        f"Replaying replies recorded from a real model ({recording['model']}); the gate runs for "
        "real.\nA retry that was not recorded gets the last reply again.\n"
        "To run live: make demo MODEL=provider:name, or URL=http://localhost:8080/v1"
    )


def answer_everyone(model, store):
    """The first customers meet version 1 of the rubric, and the rest version 2."""
    cases = list(itertools.product(ORDERS, QUESTIONS))
    with capture() as decisions:
        for version, batch in ((1, cases[:12]), (2, cases[12:])):
            rubric = Rubric(VERSIONS[version], name="order-reply", version=version)
            gate = Gate(rubric, POLICY, store=store)
            agent = Agent(model, instructions=INSTRUCTIONS, capabilities=[GateCapability(gate)])
            for order, (question, keywords) in batch:
                facts = "Your {item} {status}. It cost {paid}.".format(**order)
                deps = {"order": order, "keywords": keywords}
                agent.run_sync(f"Order: {facts}\nCustomer: {question}", deps=deps)
    return decisions


def find_order(order: str) -> dict:
    """Look up an order."""
    return ORDER


def refund(order: str, amount: float, reason: Literal["damaged", "late", "unwanted"]) -> str:
    """Pay back some or all of an order."""
    return "The refund is paid."


def ask_for_a_refund(store):
    """Holds the scripted conversation, and gives the decision on its last tool call."""
    limit = "Refunds over $100 need a person's approval."
    small = Criterion("small", 1, checks.in_range(max=100), limit, field="amount")
    refunds = Gate(Rubric([small], name="refunds"), {1: Accept(), 0: Escalate()}, store=store)
    answers = Gate(
        Rubric([("private", 1, checks.no_pii())], name="chat"), {1: Accept()}, store=store
    )
    replies, history = iter(SCRIPT), []
    agent = Agent(
        FunctionModel(lambda messages, info: ModelResponse([next(replies)])),
        tools=[find_order, refund],
        output_type=[str, DeferredToolRequests],
        capabilities=[
            GateCapability(answers),
            GateCapability(refunds, stage="tool_call", tools=["refund"]),
        ],
    )
    with capture(tags={"conversation": "cracked-jug"}) as decisions:
        for message in CUSTOMER:
            history = agent.run_sync(message, message_history=history).all_messages()
    return next(decision for decision in decisions if decision.tool == "refund")


def outcome(decision):
    is_retried = decision.action == "accept" and len(decision.attempts) > 1
    return "retry" if is_retried else decision.action


def quoted(text):
    """On one line, and with nothing that a terminal would obey."""
    text = " ".join(text.split())
    return repr(text if len(text) <= 220 else text[:220] + "…")


def show(decision):
    console.print(decision.context["prompt"])
    for attempt in decision.attempts:
        console.print(f"\nAttempt {attempt.number}: {quoted(attempt.result.response)}")
        for row in str(attempt.result).splitlines():
            row = textwrap.fill(
                row, console.width, initial_indent=" " * 4, subsequent_indent=" " * 10
            )
            color = {"PASS": "green", "FAIL": "red", "ERROR": "red"}.get(row.split()[0])
            console.print(row, style=color)
    console.print(f"\nThe customer gets: {quoted(decision.output)}\n", style="bold")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pydantic-ai model name, or the model's name at --url")
    parser.add_argument("--url", help="an OpenAI-compatible endpoint")
    parser.add_argument("--record", action="store_true", help="save the replies for replaying")
    options = parser.parse_args()

    model, source = choose_model(options.model, options.url)
    console.print(source)
    console.print("Policy: accept from 0.9; from 0.5 retry twice, then fall back; else escalate.\n")
    path = Path(tempfile.mkdtemp(prefix="rubricgate-demo-")) / "gate.db"
    store = Store(path, keep_text="all")
    with console.status("Answering customers"):
        decisions = answer_everyone(model, store)
        held = ask_for_a_refund(store)
    store.close()

    for name, title in OUTCOMES.items():
        cases = [decision for decision in decisions if outcome(decision) == name]
        console.print(Rule(f"{title} ({len(cases)} of {len(decisions)})", align="left"))
        if cases:
            show(cases[-1])
    console.print(Rule("A TOOL CALL, in a scripted conversation", align="left"))
    console.print(f"Customer: {CUSTOMER[1]}\nAgent: {held.tool} {held.ticket.output}")
    console.print("The tool has not run. Its ticket waits for you.\n", style="bold")
    if options.record:
        replies = {d.context["prompt"]: [a.result.response for a in d.attempts] for d in decisions}
        recording = json.dumps({"model": options.model, "replies": replies}, indent=1)
        RECORDING.write_text(recording + "\n", "utf-8")

    console.print("These checks go by wording. For checks that go by meaning: make demo-rag\n")
    command = os.path.relpath(Path(sys.executable).with_name("rubricgate"))
    console.print(Rule("Review the open tickets and see the dashboard", align="left"))
    console.print(shlex.join([command, "serve", "--store", str(path)]), soft_wrap=True)


if __name__ == "__main__":
    main()
