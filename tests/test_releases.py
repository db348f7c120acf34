"""Both promises, tried against the code of the earlier releases themselves."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RELEASES = {"0.1": "486520d", "0.2": "1e3a7ab"}

SHARED = """
import json
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
import rubricgate
from rubricgate import *
from rubricgate import checks
from rubricgate.files import load_gate, save_rubric
from rubricgate.integrations.langchain import GateMiddleware
from rubricgate.store import Store

def own(output, context):
    return Outcome("thanks" in output, "say thanks")

def in_code():
    return Rubric([
        Criterion("brief", 0.4, checks.word_count(max=6), description="Short."),
        Criterion("numbers", 0.3, checks.numbers_grounded("order"), pass_at=0.5),
        Criterion("own", 0.3, own),
        Criterion("private", 0, checks.no_pii(), required=True),
    ], name="reply", version=3)

def agent(gate, saver, says):
    hook = GateMiddleware(gate, interrupt=True, context={"order": "3 days"})
    return create_agent(FakeListChatModel(responses=[says]), middleware=[hook], checkpointer=saver)

def summary(gate, store):
    calls = [
        [d.id, d.action, d.reason, dict(d.tags), [dict(a.result.per_criterion) for a in d.attempts]]
        for d in store.decisions()
    ]
    tickets = [
        [t.id, t.output, dict(t.context), t.review and t.review.to_dict(), t.final_output]
        for status in ("open", "resolved") for t in store.tickets(status)
    ]
    return [gate.rubric.fingerprint, in_code().fingerprint, repr(gate.policy[1]), calls, tickets]

THREAD = {"configurable": {"thread_id": "1"}}
"""

WRITE = """
save_rubric(Gate(in_code(), {1: Accept(), 0: Escalate()}), "rubric.yaml", checks={"own": own})
save_rubric(Rubric([Criterion("brief", 1, checks.word_count(max=3))]), "plain.yaml")
with Store("gate.db", keep_text="all") as store, SqliteSaver.from_conn_string("graph.db") as saver:
    gate = load_gate("rubric.yaml", checks={"own": own}, store=store)
    with capture(tags={"tenant": "bank"}):
        gate.decide("In 3 days, thanks.", {"order": "3 days"})
        ticket = gate.decide("In 5 days.", {"order": "3 days"}).ticket
    store.resolve(ticket.id, Review.edit("In 3 days.", reviewer="reviewer", scores={"own": 0}))
    assert "__interrupt__" in agent(gate, saver, "In 9 days.").invoke({"messages": "When?"}, THREAD)
    store.flush()
    print(json.dumps([rubricgate.__file__, summary(gate, store)]))
"""

READ = """
with Store("gate.db") as store, SqliteSaver.from_conn_string("graph.db") as saver:
    gate = load_gate("rubric.yaml", checks={"own": own}, store=store)
    print(json.dumps(summary(gate, store)))
    state = agent(gate, saver, "unseen").invoke(Command(resume={"action": "approve"}), THREAD)
    assert state["messages"][-1].text == "In 9 days."
    assert store.tickets() == []
"""


@pytest.fixture(scope="module", params=RELEASES.values(), ids=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with its history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def python(source, *arguments, cwd, **env):
    env = os.environ | env | {"PYTHONPATH": str(source / "src")}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=env,
        input="Typed.\n" * 9,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_what_it_wrote_opens_whole_with_the_same_fingerprints(release, tmp_path):
    where, written = json.loads(python(release, "-c", SHARED + WRITE, cwd=tmp_path))
    (tmp_path / "rows.jsonl").write_text('{"output": "Soon."}\n{"output": "Not so very soon."}\n')
    score = ["-m", "rubricgate", "score", "plain.yaml", "rows.jsonl", "--json"]
    (tmp_path / "baseline.jsonl").write_text(python(release, *score, cwd=tmp_path))
    assert where.startswith(str(release))

    assert json.loads(python(ROOT, "-c", SHARED + READ, cwd=tmp_path)) == written
    check = [
        "-m",
        "rubricgate",
        "check",
        "plain.yaml",
        "rows.jsonl",
        "--baseline",
        "baseline.jsonl",
    ]
    assert json.loads(python(ROOT, *check, "--json", cwd=tmp_path))["passed"]


PAUSED_TOOL_CALL = """
import sys
from pathlib import Path
from pydantic_ai import *
from pydantic_ai.models.function import FunctionModel
from rubricgate import Accept, Criterion, Escalate, Gate, Review, Rubric, checks
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

def refund(amount: int) -> None:
    print(amount)

def reply(messages, info):
    call = ToolCallPart("refund", {"amount": 900})
    return ModelResponse([TextPart("Paid.") if messages[1:] else call])

with Store("gate.db") as store:
    small = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")])
    gate = Gate(small, {1: Accept(), 0: Escalate()}, store=store, stage="tool_call")
    agent = Agent(
        FunctionModel(reply), tools=[refund], output_type=[str, DeferredToolRequests],
        capabilities=[GateCapability(gate)],
    )
    if sys.argv[1] == "pause":
        Path("saved").write_bytes(agent.run_sync("Refund.").all_messages_json())
        store.resolve(store.tickets()[0].id, Review.edit({"amount": 90}))
    for _ in range(2 if sys.argv[1] == "resume" else 0):
        saved = ModelMessagesTypeAdapter.validate_json(Path("saved").read_bytes())
        agent.run_sync(message_history=saved)
"""


@pytest.mark.parametrize("release", [RELEASES["0.2"]], indirect=True)
def test_a_tool_call_that_it_paused_runs_once(release, tmp_path):
    assert python(release, "-c", PAUSED_TOOL_CALL, "pause", cwd=tmp_path) == ""
    assert python(ROOT, "-c", PAUSED_TOOL_CALL, "resume", cwd=tmp_path) == "90\n"


# The demo of 0.2 replays recorded retries, which follow the marks that `words_grounded` gave then.
@pytest.mark.parametrize(
    ("release", "name"),
    [(RELEASES["0.1"], "demo"), *((commit, "support_triage") for commit in RELEASES.values())],
    indirect=["release"],
)
def test_its_offline_examples_run_unchanged(release, name, tmp_path):
    assert python(ROOT, release / "examples" / f"{name}.py", cwd=tmp_path, TMPDIR=str(tmp_path))


@pytest.mark.parametrize("release", [RELEASES["0.2"]], indirect=True)
@pytest.mark.parametrize(
    "name",
    [
        *("answer_question", "classify_ticket", "define_term", "langchain_agent"),
        *("live_langchain", "live_openai", "live_pydantic_ai", "pydantic_ai_agent"),
    ],
)
def test_its_examples_run_unchanged_on_a_real_model(release, name, model_url, tmp_path):
    example = release / "examples" / f"{name}.py"
    env = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "none", "RUBRICGATE_MODEL": "tiny"}
    assert python(ROOT, example, cwd=tmp_path, **env)
