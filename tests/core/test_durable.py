"""A gate in a workflow that is killed and recovered."""

import json
import subprocess
import sys

import pytest

from rubricgate import Review
from rubricgate.store import Store

WORKFLOW = """
import os, signal, sys, warnings
from pathlib import Path
from dbos import DBOS, SetWorkflowID
from rubricgate import Accept, Criterion, Escalate, Gate, Rubric, RubricError
from rubricgate.store import Store

def changes_its_mind(output, context):
    with Path("scorings").open("a") as file:
        file.write("x")
    return sys.argv[1] == "recover"

rubric = Rubric([Criterion("good", 1, changes_its_mind)])
gate = Gate(rubric, {1: Accept(), 0: Escalate(meanwhile="later")}, store=Store("gate.db"))

@DBOS.step()
def rule_on(answer):
    decision = gate.decide(answer, id=f"{DBOS.workflow_id}/{DBOS.step_id}")
    if sys.argv[1] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return decision.unwrap()

@DBOS.workflow()
def reply():
    return rule_on("draft")

@DBOS.workflow()
def escalating():
    try:
        gate.decide("draft")
    except RubricError as error:
        return str(error)

@DBOS.workflow()
def unprotected():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Gate(Rubric([Criterion("any", 1, lambda *_: True)]), {0: Accept()}).decide("draft")
    return str(caught[0].message)

DBOS(config={"name": "support", "system_database_url": "sqlite:///dbos.db",
             "run_admin_server": False, "log_level": "ERROR"})
DBOS.launch()
if sys.argv[1] == "die":
    with SetWorkflowID("order-1"):
        reply()
print(DBOS.retrieve_workflow("order-1").get_result())
print(unprotected())
print(escalating())
DBOS.destroy()
"""


def test_a_killed_dbos_workflow_gives_one_scoring_and_one_ticket(tmp_path):
    pytest.importorskip("dbos")
    (tmp_path / "app.py").write_text(WORKFLOW)

    def run(how):
        command = [sys.executable, "app.py", how]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)

    assert run("die").returncode == -9
    with Store(tmp_path / "gate.db") as store:
        [ticket] = store.tickets()
        store.resolve(ticket.id, Review.edit("edited"))
        recovered = run("recover")

        assert recovered.returncode == 0, recovered.stderr
        answer, warning, refusal = recovered.stdout.splitlines()[-3:]
        assert answer == "edited"
        assert "inside a @DBOS.step" in warning
        assert "would open a second ticket" in refusal
        assert (tmp_path / "scorings").read_text() == "x"
        assert (len(store.tickets()), len(store.decisions())) == (0, 1)


TEMPORAL_WORKFLOW = """
import asyncio, json, time, warnings
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner
from rubricgate import Accept, Anchored, Gate, Reject, Rubric, RubricError
from rubricgate.judge import Judge
from rubricgate.store import Store

POLICY, seen = {1: Accept(), 0: Reject()}, {}

def slow(output, context):
    time.sleep(0.05)
    return workflow.in_workflow()

def hook(decision):
    seen["hook"] = workflow.in_workflow()

plain = Gate(Rubric([("slow", 1, slow)]), POLICY, hooks=[hook])
timed = Gate(Rubric([("any", 1, lambda *_: time.sleep(0.05) is None)]), POLICY, deadline=30)
judged = Gate(Rubric([("kind", 1, Anchored({0: "No.", 1: "Yes."}))], judge=Judge("test")), POLICY)
stored = Gate(plain.rubric, POLICY, store=Store("gate.db"))

@workflow.defn
class Reply:
    @workflow.run
    async def run(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seen["sync"] = plain.decide("draft").action
            seen["async"] = (await plain.adecide("draft")).action
            seen["deadline"] = (await timed.adecide("draft")).action
            seen["judged"] = str((await judged.adecide("draft")).result)
        seen["warning"] = str(caught[0].message)
        try:
            await stored.adecide("draft")
        except RubricError as error:
            seen["stored"] = str(error)
        try:
            stored.decide("draft")
        except RubricError as error:
            seen["stored, sync"] = str(error)

# A replayer runs the workflow on Temporal's own event loop, with no server.
started = {"workflowType": {"name": "Reply"}, "taskQueue": {"name": "replies"}}
events = [
    ("WorkflowExecutionStarted", started | {"originalExecutionRunId": "run"}),
    ("WorkflowTaskScheduled", {}),
    ("WorkflowTaskStarted", {"scheduledEventId": 2}),
]
history = [
    {"eventId": number, "eventType": kind, "eventTime": "2026-01-01T00:00:00Z",
     f"w{kind[1:]}EventAttributes": attributes}
    for number, (kind, attributes) in enumerate(events, 1)
]
replayer = Replayer(workflows=[Reply], workflow_runner=UnsandboxedWorkflowRunner(), debug_mode=True)
asyncio.run(replayer.replay_workflow(WorkflowHistory.from_json("order-1", {"events": history})))
print(json.dumps(seen))
"""


def test_a_gate_in_a_temporal_workflow_works_or_names_the_remedy(tmp_path):
    pytest.importorskip("temporalio")
    (tmp_path / "app.py").write_text(TEMPORAL_WORKFLOW)

    command = [sys.executable, "app.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)

    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout.splitlines()[-1])
    assert [seen.get(call) for call in ("sync", "async", "deadline")] == ["accept"] * 3
    assert seen["hook"] is True
    assert "Temporal workflow code" in seen["warning"]
    assert "inside an activity" in seen["judged"]
    assert "inside an activity" in seen["stored"]
    assert "inside an activity" in seen["stored, sync"]
