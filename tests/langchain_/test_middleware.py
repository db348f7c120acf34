"""GateMiddleware in create_agent."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Rejected,
    Retry,
    Rubric,
    RubricError,
    capture,
)
from rubricgate.integrations.langchain import GateMiddleware

from .models import calls, scripted
from .support import (
    BAD,
    GOOD,
    PROMPT,
    QUESTION,
    SORRY,
    Answer,
    drain,
    gate_with,
    lookup_tool,
    texts,
)

MODES = ["messages", "updates", "values", "debug"]


def agent_of(model, gate, tools=(), **options):
    return create_agent(model, tools, middleware=[GateMiddleware(gate)], **options)


def test_a_retry_repeats_the_model_call_and_not_the_tools(run):
    ran, seen, usage = [], [], UsageMetadataCallbackHandler()
    model = scripted(calls("lookup", "DRAFT aside", order="A1"), BAD, GOOD)
    agent = agent_of(model, gate_with(seen=seen), [lookup_tool(ran)], system_prompt="Be brief.")

    state = run(agent, QUESTION, {"callbacks": [usage]}, context={"user": 7})

    assert ran == ["A1"]
    assert texts(state["messages"]) == [PROMPT, "", "A1 left on Monday", GOOD]
    assert usage.usage_metadata["scripted"]["total_tokens"] == 15
    context = seen[-1][1]
    assert (context["prompt"], context["deps"]) == (PROMPT, {"user": 7})
    assert [m["role"] for m in context["messages"]] == ["system", "user", "tool"]
    assert context["tool_calls"][0]["args"] == {"order": "A1"}
    assert context["tool_results"][0]["content"] == "A1 left on Monday"


@pytest.mark.parametrize("has_tools", [False, True])
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy, lambda schema: schema])
class TestResponseFormat:
    @pytest.fixture
    def answer(self, strategy, has_tools):
        def answer(gate, *replies):
            turns = [calls("lookup", order="A1")] * has_tools
            model, tools = scripted(*turns, *replies), [lookup_tool([])] * has_tools
            agent = agent_of(model, gate, tools, response_format=strategy(Answer))
            state = agent.invoke(QUESTION, {"recursion_limit": 10})
            assert "DRAFT" not in repr(state)
            return state["structured_response"]

        return answer

    def test_a_fallback_of_another_type_is_a_rejection(self, answer):
        with pytest.raises(Rejected, match="fallback could not be used"):
            answer(gate_with(Fallback(SORRY)), Answer(text=BAD))


def test_invalid_arguments_of_a_structured_answer_stay_out_of_history():
    model = scripted(calls("Answer", wrong=BAD), Answer(text=GOOD))

    state = agent_of(model, gate_with(), response_format=ToolStrategy(Answer)).invoke(QUESTION)

    assert state["structured_response"] == Answer(text=GOOD)
    assert "DRAFT" not in repr(state)


def test_a_tool_that_returns_directly_is_gated_and_runs_once():
    ran, gate = [], gate_with(Retry(2, then=Fallback(SORRY)))
    tools = [lookup_tool(ran, return_direct=True)]
    agent = agent_of(scripted(calls("lookup", order="A1")), gate, tools)

    chunks = list(agent.stream(QUESTION, stream_mode=MODES))
    events = drain(agent.astream_events(QUESTION))

    assert events[-1]["data"]["output"]["messages"][-1].text == SORRY
    assert "Monday" not in repr([chunks, events])
    assert ran == ["A1", "A1"]


def test_a_model_inside_such_a_tool_is_held_too():
    @tool(return_direct=True)
    def consult() -> str:
        """Ask the expert."""
        return create_agent(scripted(BAD)).invoke(QUESTION)["messages"][-1].text

    agent, shown = agent_of(scripted(calls("consult")), gate_with(), [consult]), []

    with pytest.raises(Rejected):
        shown.extend(agent.stream(QUESTION, stream_mode=MODES, subgraphs=True))
    with pytest.raises(Rejected):
        drain(agent.astream_events(QUESTION), shown)
    assert "consult" in repr(shown)
    assert "DRAFT" not in repr(shown)


def test_the_messages_stream_has_the_answer_once():
    agent = agent_of(scripted(BAD, GOOD), gate_with())

    assert [m.text for m, _ in agent.stream(QUESTION, stream_mode="messages")] == [GOOD]


def test_a_judges_tokens_stay_out_of_streams():
    critic = scripted("JUDGE-NOTE fine")

    def judge(request):
        return {"tone": (1, critic.invoke("Rate it.").text)}

    rubric = Rubric([Criterion("tone", 1, Anchored({0: "Rude.", 1: "Kind."}))], judge=judge)
    agent = agent_of(scripted(GOOD), Gate(rubric, {1: Accept()}))

    shown = [list(agent.stream(QUESTION, stream_mode=MODES)), drain(agent.astream_events(QUESTION))]

    assert len(critic.requests) == 2
    assert "JUDGE" not in repr(shown)


def test_a_gated_subagent_shows_no_draft_in_its_parents_stream():
    expert = agent_of(scripted(BAD, GOOD), gate_with())

    @tool
    def consult() -> str:
        """Ask the expert."""
        return expert.invoke(QUESTION)["messages"][-1].text

    parent = create_agent(scripted(calls("consult"), "Done."), [consult])
    shown = repr(list(parent.stream(QUESTION, stream_mode=MODES, subgraphs=True)))

    assert GOOD in shown
    assert "DRAFT" not in shown


def test_an_escalation_needs_somewhere_to_go():
    with pytest.raises(RubricError, match="nobody would get the ticket"):
        GateMiddleware(gate_with(Escalate()))


def test_its_hook_can_be_called_outside_a_graph():
    model = scripted(BAD, GOOD)
    request = ModelRequest(model=model, messages=[HumanMessage(PROMPT)], runtime=None)

    reply = GateMiddleware(gate_with()).wrap_model_call(
        request, lambda request: ModelResponse([model.invoke(request.messages)])
    )

    assert texts(reply.result) == [GOOD]


def test_the_result_of_a_call_beside_a_structured_response_is_not_taken_for_the_answer(run):
    both = calls("Answer", text=GOOD)
    both.tool_calls += calls("lookup", order="A1").tool_calls
    agent = agent_of(scripted(both), gate_with(), [lookup_tool([])], response_format=Answer)

    with capture() as decisions:
        assert run(agent, QUESTION)["structured_response"] == Answer(text=GOOD)
    assert len(decisions) == 1
