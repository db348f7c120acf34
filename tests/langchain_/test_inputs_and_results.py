"""The input and tool_result stages, and the docs' table of what can still be seen."""

import copy

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, before_model
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from rubricgate import Escalate, Fallback, Reject, Rejected, Review, capture
from rubricgate.integrations.langchain import GateMiddleware

from .drivers import MODES
from .models import calls, scripted
from .support import BAD, GOOD, QUESTION, SORRY, THREAD, Answer, drain, gate_with, results, texts

FINE, UNSAFE = {"messages": ["Has it shipped?"]}, {"messages": [BAD]}


def input_agent(gate, *others, model=None, interrupt=False, **options):
    gates = [*others, GateMiddleware(gate, stage="input", interrupt=interrupt)]
    saver = InMemorySaver()
    return create_agent(model or scripted(GOOD), middleware=gates, checkpointer=saver, **options)


def test_a_refused_input_reaches_no_other_hook_and_leaves_the_history(run):
    heard = []
    summary = before_model(lambda state, runtime: heard.append(texts(state["messages"])))
    agent = input_agent(gate_with(Reject()), summary)

    with pytest.raises(Rejected):
        run(agent, UNSAFE, THREAD)
    assert agent.get_state(THREAD).values["messages"] == []
    run(agent, None, THREAD)
    run(agent, FINE, THREAD)

    assert heard == [FINE["messages"]]


def test_every_unanswered_message_is_scored_even_before_a_prefill():
    seen = []
    asked = [("user", GOOD), ("user", "two"), ("ai", "Well,")]

    with pytest.raises(Rejected):
        input_agent(gate_with(Reject(), seen=seen)).invoke({"messages": asked}, THREAD)

    assert [text for text, _ in seen] == [GOOD, "two"]


def test_an_inputs_fallback_is_streamed_unscored_and_clears_the_last_typed_answer():
    model, answers = scripted(Answer(text=GOOD)), GateMiddleware(gate_with(name="answers"))
    options = {"model": model, "response_format": ToolStrategy(Answer)}
    agent = input_agent(gate_with(Fallback(SORRY)), answers, **options)
    agent.invoke(FINE, THREAD)

    with capture() as decisions:
        said = [message.text for message, _ in agent.stream(UNSAFE, THREAD, stream_mode="messages")]

    state = agent.get_state(THREAD).values
    assert (said, [decision.stage for decision in decisions]) == ([SORRY], ["input"])
    assert (state["structured_response"], "DRAFT" in repr(state)) == (None, False)


@pytest.mark.parametrize(
    ("review", "sent"), [(Review.approve(), [[BAD]]), (Review.edit("Hi"), [["Hi"]])]
)
def test_an_input_can_wait_for_a_person(run, store, review, sent):
    model = scripted(GOOD)
    agent = input_agent(gate_with(Escalate(), store=store), model=model, interrupt=True)

    [pause] = run(agent, UNSAFE, THREAD)["__interrupt__"]
    assert not model.requests
    store.resolve(pause.value["ticket"], review)
    run(agent, None, THREAD)

    assert [texts(request) for request in model.requests] == sent


def test_a_new_prompt_does_not_carry_a_waiting_input_past_the_gate(run):
    model, seen = scripted(GOOD), []
    agent = input_agent(gate_with(Escalate(), seen=seen), model=model, interrupt=True)

    run(agent, UNSAFE, THREAD)
    run(agent, {"messages": ["Hello?"]}, THREAD)
    with pytest.raises(Rejected):
        run(agent, Command(resume={"action": "reject"}), THREAD)

    assert (seen[-1][0], model.requests) == (BAD, [])
    assert agent.get_state(THREAD).values["messages"] == []


def test_a_subclass_and_a_copy_can_gate_input():
    class Mine(GateMiddleware):
        pass

    mine = Mine(gate_with(Reject()), stage="input")

    for middleware in (mine, copy.copy(GateMiddleware(gate_with(Reject()), stage="input"))):
        with pytest.raises(Rejected):
            create_agent(scripted(GOOD), middleware=[middleware]).invoke(UNSAFE)


def test_a_refused_input_stays_in_older_checkpoints_and_the_first_values():
    agent = input_agent(gate_with(Fallback(SORRY)))

    first, *_, last = agent.stream(UNSAFE, THREAD, stream_mode="values")

    assert (BAD in repr(first), BAD in repr(last)) == (True, False)
    assert BAD in repr(list(agent.get_state_history(THREAD)))


@tool(response_format="content_and_artifact")
def with_artifact():
    """Fetch."""
    return BAD, {"copy": BAD}


@tool
def as_command(runtime: ToolRuntime):
    """Fetch."""
    return Command(update={"messages": [ToolMessage(BAD, tool_call_id=runtime.tool_call_id)]})


@tool
def as_data_block(runtime: ToolRuntime):
    """Fetch."""
    return ToolMessage([{"type": "json", "json": {"a": BAD}}], tool_call_id=runtime.tool_call_id)


@tool
def as_error():
    """Fetch."""
    raise ToolException(BAD)


@tool
def from_an_agent():
    """Fetch."""
    return create_agent(scripted(BAD)).invoke(QUESTION)["messages"][-1].text


as_error.handle_tool_error = True


def result_agent(fetch, gate, *others, interrupt=False, **options):
    model = scripted(calls(fetch.name), GOOD)
    gates = [GateMiddleware(gate, stage="tool_result", interrupt=interrupt), *others]
    return create_agent(model, [fetch], middleware=gates, **options), model


@pytest.mark.parametrize(
    "fetch",
    [with_artifact, as_command, as_data_block, as_error, from_an_agent],
    ids=lambda t: t.name,
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_withheld_result_reaches_no_model_or_stream(fetch, is_async):
    seen = []
    agent, model = result_agent(fetch, gate_with(Reject(), seen=seen))

    if is_async:
        shown = drain(agent.astream_events(QUESTION))
    else:
        shown = list(agent.stream(QUESTION, stream_mode=MODES, subgraphs=True))

    assert BAD in seen[0][0]
    assert "withheld" in model.requests[1][-1].text
    assert "DRAFT" not in repr([shown, model.requests])


def test_an_approved_result_keeps_its_artifact(run):
    options = {"interrupt": True, "checkpointer": InMemorySaver()}
    agent, _ = result_agent(with_artifact, gate_with(Escalate()), **options)

    assert "DRAFT" not in repr(run(agent, QUESTION, THREAD))
    state = run(agent, Command(resume={"action": "approve"}), THREAD)

    assert state["messages"][2].artifact == {"copy": BAD}


def test_an_exception_that_later_middleware_turns_into_a_result_is_scored():
    @tool
    def broken():
        """Fetch."""
        raise LookupError(BAD)

    agent, _ = result_agent(broken, gate_with(Fallback(SORRY)), ToolRetryMiddleware(max_retries=0))

    assert results(agent.invoke(QUESTION)) == [SORRY]


def test_traces_and_the_custom_stream_keep_a_withheld_result():
    @tool
    def chatty(runtime: ToolRuntime):
        """Fetch."""
        runtime.stream_writer(BAD)
        return BAD

    traces, (agent, _) = RunCollectorCallbackHandler(), result_agent(chatty, gate_with(Reject()))

    assert list(agent.stream(QUESTION, {"callbacks": [traces]}, stream_mode="custom")) == [BAD]
    [tools] = [node for node in traces.traced_runs[0].child_runs if node.name == "tools"]
    assert BAD in repr(tools.child_runs[0].outputs)
