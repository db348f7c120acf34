"""A gate named in an agent spec file."""

import subprocess
import sys
from pathlib import Path

import pytest
from pydantic_ai import Agent, AgentSpec

from rubricgate import Escalated
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

from .models import Script
from .support import BAD, GOOD

pytestmark = pytest.mark.anyio

RUBRIC = """
criteria:
  says: {weight: 1, check: {contains: shipped}}
policy:
  1: accept
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def agent_from(capability, rubric, *replies):
    Path("reply.yaml").write_text(rubric)
    Path("agent.yaml").write_text(f"capabilities:\n  - GateCapability: {capability}\n")
    model = Script(*replies).model
    return Agent.from_file("agent.yaml", custom_capability_types=[GateCapability], model=model)


async def test_a_spec_names_a_rubric_file():
    agent = agent_from("reply.yaml", RUBRIC + "  0: {retry: 1}", BAD, GOOD)

    assert (await agent.run("Well?")).output == GOOD


async def test_a_spec_may_add_a_store_and_context():
    options = "{path: reply.yaml, store: gate.db, context: {desk: returns}}"

    with pytest.raises(Escalated) as raised:
        await agent_from(options, RUBRIC + "  0: escalate", BAD).run("Well?")

    store = Store("gate.db")
    assert store.ticket(raised.value.ticket.id).context["desk"] == "returns"
    store.close()


@pytest.mark.parametrize(
    ("capability", "rubric", "message"),
    [
        ("absent.yaml", RUBRIC, "absent.yaml"),
        ("reply.yaml", RUBRIC.partition("policy")[0], "policy"),
        ("reply.yaml", RUBRIC + "  0: escalate", "nobody would get the ticket"),
    ],
)
def test_a_mistake_is_reported_when_the_spec_is_loaded(capability, rubric, message):
    with pytest.raises(ValueError, match=message):
        agent_from(capability, rubric)


def test_editors_get_a_schema_for_its_options():
    schema = AgentSpec.model_json_schema_with_capabilities([GateCapability])

    options = schema["$defs"]["spec_params_GateCapability"]
    assert (list(options["properties"]), options["required"]) == (
        ["path", "store", "context", "stage", "tools"],
        ["path"],
    )


def test_an_agent_does_not_import_pydantic_evals():
    code = "import sys, rubricgate.integrations.pydantic_ai\n"
    code += "assert 'pydantic_evals' not in sys.modules"

    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_spec_may_name_a_stage():
    options = "{path: reply.yaml, stage: input}"
    agent = agent_from(options, RUBRIC + "  0: {fallback: Ask about a parcel.}", GOOD)

    assert (await agent.run("Well?")).output == "Ask about a parcel."
