"""Uses an installed rubricgate from an empty folder. The argument names the extra, if any."""

import importlib
import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from rubricgate import Review, capture
from rubricgate.files import load_gate
from rubricgate.store import Store

COMMAND = str(Path(sys.executable).with_name("rubricgate"))
RUBRIC = """
criteria:
  brief: {weight: 0.5, check: {sentence_count: {max: 1}}}
  polite: {weight: 0.5, check: {fuzzy_contains: thanks}}
  private: {weight: 0, required: true, check: no_pii}
policy: {1: accept, 0: escalate}
"""


def run(*arguments):
    return subprocess.check_output([COMMAND, *arguments], text=True)


def base():
    Path("rubric.yaml").write_text(RUBRIC, "utf-8")
    store = Store("gate.db")
    gate = load_gate("rubric.yaml", store=store)
    assert gate(lambda: "Thanks, it ships today.")() == "Thanks, it ships today."
    ticket = gate.run(lambda: "Call +44 20 7946 0958.").ticket
    assert store.resolve(ticket.id, Review.edit("Thanks.")).final_output == "Thanks."
    store.close()
    Path("rows.jsonl").write_text('{"output": "Thanks."}\n', "utf-8")
    assert json.loads(run("check", "rubric.yaml", "rows.jsonl", "--min-mean", "1", "--json"))[
        "passed"
    ]
    for arguments in (["--help"], ["schema"], ["init", "new.yaml"], ["lint", "new.yaml"]):
        run(*arguments)
    run("migrate", "--store", "gate.db")
    run("init", "--template", "agent")
    chat = {"messages": [{"role": "assistant", "content": "I have refunded it."}]}
    Path("logs.jsonl").write_text(json.dumps(chat), "utf-8")
    replayed = json.loads(run("replay", "logs.jsonl", "--gate", "answers.yaml", "--json"))
    assert replayed["gates"]["agent-answers"]["failed"]["honest"] == 1
    return gate


def missing_extras(gate):
    for module in (
        "integrations.pydantic_ai",
        "integrations.langchain",
        "integrations.openai_agents",
        "integrations.adk",
        "integrations.otel",
        "web",
    ):
        command = [sys.executable, "-c", f"import rubricgate.{module}"]
        assert "pip install" in subprocess.run(command, capture_output=True, text=True).stderr


def pydantic_ai(gate):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from rubricgate.integrations.pydantic_ai import GateCapability, RubricEvaluator

    RubricEvaluator(gate.rubric)
    agent = Agent(TestModel(custom_output_text="Thanks."), capabilities=[GateCapability(gate)])
    with capture() as decisions:
        assert agent.run_sync("Hello").output == decisions[0].output == "Thanks."


def langchain(gate):
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel

    from rubricgate.integrations.langchain import GateMiddleware

    agent = create_agent(
        FakeListChatModel(responses=["Thanks."]), middleware=[GateMiddleware(gate)]
    )
    with capture() as decisions:
        agent.invoke({"messages": "Hello"})
    assert [decision.action for decision in decisions] == ["accept"]


def openai_agents(gate):
    from agents import Agent

    from rubricgate.integrations.openai_agents import gated

    assert gated(Agent(name="support"), gate).name == "support"


def adk(gate):
    from google.adk.agents import LlmAgent

    from rubricgate.integrations.adk import gated

    assert gated(LlmAgent(name="support", model="gemini-2.5-flash"), gate).name == "support"


def all_extras(gate):
    for use in (pydantic_ai, langchain, postgres, stats, otel, web):
        use(gate)


def postgres(gate):
    importlib.import_module("psycopg")


def stats(gate):
    assert "verdict" in run("compare", "rubric.yaml", "rows.jsonl", "rows.jsonl", "--json")


def local(gate):
    run("init", "rag.yaml", "--template", "rag")
    rag = load_gate("rag.yaml")
    rag.rubric.warm_up()
    context = {"prompt": "Can I return it?", "sources": "Items can be returned within 30 days."}
    assert rag.decide("You can return it within 30 days.", context).action == "accept"
    assert rag.decide("You can return it. Postage is free.", context).action == "fallback"


def otel(gate):
    from rubricgate.integrations.otel import OpenTelemetryHook

    OpenTelemetryHook()(gate.decide("Thanks."))


def web(gate):
    command = [COMMAND, "serve", "--store", "gate.db", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(m[0] for line in server.stdout if (m := re.search(r"http://\S+", line)))
            browser = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            )
            browser.open(link).close()
            page = browser.open(urllib.parse.urljoin(link, "dashboard")).read().decode()
            assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css)[^"]*)"', page)
            assert assets
            assert all(browser.open(urllib.parse.urljoin(link, a)).read() for a in assets)
        finally:
            server.terminate()


if __name__ == "__main__":
    gate = base()
    name = {"": "missing_extras", "all": "all_extras"}.get(sys.argv[1], sys.argv[1])
    globals()[name.replace("-", "_")](gate)
    gate.store.close()
