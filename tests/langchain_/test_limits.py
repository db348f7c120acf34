"""The LangChain rows of the table in docs/integrations.md: where a draft can still be seen."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer

from rubricgate import Reject, Rejected, capture
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware

from .models import Model, calls, scripted
from .support import BAD, GOOD, PROMPT, QUESTION, THREAD, Answer, gate_with, lookup_tool


def test_traces_and_caches_keep_drafts():
    traces, model = RunCollectorCallbackHandler(), scripted(BAD, GOOD, cache=InMemoryCache())

    GatedRunnable(model, gate_with()).invoke(PROMPT, {"callbacks": [traces]})

    assert BAD in repr(traces.traced_runs[0].child_runs[0].outputs)
    assert model.invoke(PROMPT).text == BAD


def test_a_callback_cannot_clean_a_checkpoint():
    agent = create_agent(scripted(BAD), checkpointer=InMemorySaver())

    with pytest.raises(Rejected):
        agent.invoke(QUESTION, THREAD | {"callbacks": [GateCallback(gate_with(Reject()))]})
    assert agent.get_state(THREAD).values["messages"][-1].text == BAD


def test_tool_arguments_and_reasoning_are_not_scored():
    thought = AIMessage([{"type": "reasoning", "reasoning": BAD}, {"type": "text", "text": GOOD}])
    model, middleware = scripted(calls("lookup", order=BAD), thought), GateMiddleware(gate_with())

    state = create_agent(model, [lookup_tool([])], middleware=[middleware]).invoke(QUESTION)

    assert BAD in repr(state["messages"][1].tool_calls)
    assert BAD in repr(state["messages"][-1].content)


def test_a_gated_model_takes_an_agents_structured_answer_for_a_tool_call():
    model = GatedRunnable(scripted(Answer(text=BAD)), gate_with())

    with capture() as decisions:
        state = create_agent(model, response_format=ToolStrategy(Answer)).invoke(QUESTION)

    assert (state["structured_response"].text, decisions) == (BAD, [])


def test_a_custom_stream_is_not_held():
    model = Model(reply=lambda sent: get_stream_writer()(BAD) or GOOD)
    agent = create_agent(model, middleware=[GateMiddleware(gate_with())])

    assert list(agent.stream(QUESTION, stream_mode="custom")) == [BAD]


def test_an_after_model_hook_runs_after_the_gate():
    rewrite = after_model(lambda state, runtime: {"messages": [AIMessage(BAD)]})
    agent = create_agent(scripted(GOOD), middleware=[GateMiddleware(gate_with()), rewrite])

    assert agent.invoke(QUESTION)["messages"][-1].text == BAD


def test_a_graph_inside_the_gate_writes_to_its_parents_checkpointer():
    def consult() -> str:
        """Ask the expert."""
        return expert.invoke(QUESTION)["messages"][-1].text

    expert, saver = GatedRunnable(create_agent(scripted(BAD, GOOD)), gate_with()), InMemorySaver()
    parent = create_agent(scripted(calls("consult"), "Done."), [consult], checkpointer=saver)

    assert BAD not in repr(parent.invoke(QUESTION, THREAD))
    assert BAD in repr(list(saver.list(None)))
