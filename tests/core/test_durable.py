"""A gate in a workflow that is killed and recovered."""

import subprocess
import sys

import pytest

from rubricgate import Accept, Criterion, Escalate, Gate, Review, Rubric, RubricError
from rubricgate.store import Store

WORKFLOW = """
import os, signal, sys, warnings
from pathlib import Path
from dbos import DBOS, SetWorkflowID
from rubricgate import Accept, Criterion, Escalate, Gate, Rubric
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
        answer, warning = recovered.stdout.splitlines()[-2:]
        assert answer == "edited"
        assert "inside a @DBOS.step" in warning
        assert (tmp_path / "scorings").read_text() == "x"
        assert (len(store.tickets()), len(store.decisions())) == (0, 1)


def test_a_gate_with_a_store_is_refused_in_a_temporal_workflow(tmp_path, monkeypatch):
    workflow = pytest.importorskip("temporalio.workflow")
    monkeypatch.setattr(workflow, "in_workflow", lambda: True)
    rubric = Rubric([Criterion("any", 1, lambda *_: True)])

    with Store(tmp_path / "gate.db") as store, pytest.raises(RubricError, match="activity"):
        Gate(rubric, {0: Escalate()}, store=store).decide("draft")
    with pytest.warns(UserWarning, match="Temporal workflow code"):
        assert Gate(rubric, {0: Accept()}).decide("draft").delivered
