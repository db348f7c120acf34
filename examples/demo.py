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

from pydantic_ai import Agent, ModelResponse, TextPart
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
    ("lamp", "Your lamp was shipped and arrives in 2 days. It cost $40."),
    ("kettle", "Your kettle is being packed and arrives in 5 days. It cost $25."),
    ("desk", "Your desk is delayed and arrives in 12 days. It cost $180."),
    ("rug", "Your rug was shipped and arrives in 3 days. It cost $95."),
    ("chair", "Your chair is out for delivery today. It cost $60."),
    ("mirror", "Your mirror is being packed and arrives in 7 days. It cost $55."),
]
QUESTIONS = [
    "When will it arrive?",
    "How much did I pay?",
    "How many days do I have to return it?",
    "What phone number can I call?",
    "Can you explain how to clean it?",
    "Can I get a discount?",
]

GROUNDED = checks.numbers_grounded("prompt")
NAMES_ITEM = checks.contains(checks.Ref("deps"))
PRIVATE = Criterion("private", 0, checks.no_pii(), required=True)
VERSIONS = {
    1: [("grounded", 0.6, GROUNDED), ("names_item", 0.4, NAMES_ITEM), PRIVATE],
    2: [
        ("grounded", 0.6, GROUNDED),
        ("names_item", 0.2, NAMES_ITEM),
        ("brief", 0.2, checks.word_count(max=25)),
        PRIVATE,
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
    "escalate": "ESCALATE: too poor to retry, so a person gets it",
}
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
        return ModelResponse([TextPart(replies[current_attempt().number - 1])])

    return FunctionModel(replay), (
        f"Replaying replies recorded from a real model ({recording['model']}); the gate runs for "
        "real.\nTo run live: make demo MODEL=provider:name, or URL=http://localhost:8080/v1"
    )


def answer_everyone(model, store):
    """The first customers meet version 1 of the rubric, and the rest version 2."""
    cases = list(itertools.product(ORDERS, QUESTIONS))
    with capture() as decisions:
        for version, batch in ((1, cases[:12]), (2, cases[12:])):
            rubric = Rubric(VERSIONS[version], name="order-reply", version=version)
            gate = Gate(rubric, POLICY, store=store)
            agent = Agent(model, instructions=INSTRUCTIONS, capabilities=[GateCapability(gate)])
            for (item, facts), question in batch:
                agent.run_sync(f"Order: {facts}\nCustomer: {question}", deps=item)
    return decisions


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
    store.close()

    for name, title in OUTCOMES.items():
        cases = [decision for decision in decisions if outcome(decision) == name]
        console.print(Rule(f"{title} ({len(cases)} of {len(decisions)})", align="left"))
        if cases:
            show(cases[-1])
    if options.record:
        replies = {d.context["prompt"]: [a.result.response for a in d.attempts] for d in decisions}
        recording = json.dumps({"model": options.model, "replies": replies}, indent=1)
        RECORDING.write_text(recording + "\n", "utf-8")

    command = os.path.relpath(Path(sys.executable).with_name("rubricgate"))
    console.print(Rule("Review the open tickets and see the dashboard", align="left"))
    console.print(shlex.join([command, "serve", "--store", str(path)]), soft_wrap=True)


if __name__ == "__main__":
    main()
