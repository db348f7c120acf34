"""A shadow gate never changes what the caller gets."""

import pytest
from langchain.agents import create_agent

from rubricgate import Reject, capture
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware

from .models import calls, scripted
from .support import BAD, PROMPT, QUESTION, gate_with, lookup_tool, texts

BROKEN = {"context": lambda keys: {"order": keys["no such key"]}}


@pytest.mark.parametrize("stage", ["output", "input", "tool_call", "tool_result"])
@pytest.mark.parametrize("background", [False, True])
def test_the_middleware_with_a_broken_context_and_no_checkpointer(run, stage, background):
    gate = gate_with(Reject(), shadow=True, background=background)
    middleware = [GateMiddleware(gate, stage=stage, interrupt=True, **BROKEN)]
    model = scripted(calls("lookup", "Aside", order="A1"), BAD)

    state = run(create_agent(model, [lookup_tool([])], middleware=middleware), QUESTION)

    assert texts(state["messages"]) == [PROMPT, "Aside", "A1 left on Monday", BAD]


def test_the_runnable_and_the_callback_with_a_broken_context():
    gate, model = gate_with(Reject(), shadow=True), scripted(BAD)
    gated = GatedRunnable(model, gate, **BROKEN)

    with capture() as decisions:
        assert gated.invoke(PROMPT).text == BAD
        assert "".join(texts(gated.stream(PROMPT))) == BAD
        assert model.invoke(PROMPT, {"callbacks": [GateCallback(gate, **BROKEN)]}).text == BAD

    assert [decision.action for decision in decisions] == ["reject"] * 3
