"""The LangChain rows of the table in docs/integrations.md: where a draft can still be seen."""

from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.config import get_stream_writer

from rubricgate.integrations.langchain import GatedRunnable, GateMiddleware

from .models import Model, calls, scripted
from .support import BAD, GOOD, PROMPT, QUESTION, gate_with, lookup_tool


def test_traces_and_caches_keep_drafts():
    traces, model = RunCollectorCallbackHandler(), scripted(BAD, GOOD, cache=InMemoryCache())

    GatedRunnable(model, gate_with()).invoke(PROMPT, {"callbacks": [traces]})

    assert BAD in repr(traces.traced_runs[0].child_runs[0].outputs)
    assert model.invoke(PROMPT).text == BAD


def test_tool_arguments_and_a_first_attempts_reasoning_are_not_scored():
    thought = AIMessage([{"type": "reasoning", "reasoning": BAD}, {"type": "text", "text": GOOD}])
    model, middleware = scripted(calls("lookup", order=BAD), thought), GateMiddleware(gate_with())

    state = create_agent(model, [lookup_tool([])], middleware=[middleware]).invoke(QUESTION)

    assert BAD in repr(state["messages"][1].tool_calls)
    assert BAD in repr(state["messages"][-1].content)


def test_a_custom_stream_is_not_held():
    model = Model(reply=lambda sent: get_stream_writer()(BAD) or GOOD)
    agent = create_agent(model, middleware=[GateMiddleware(gate_with())])

    assert list(agent.stream(QUESTION, stream_mode="custom")) == [BAD]
