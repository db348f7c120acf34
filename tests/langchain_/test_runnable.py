"""GatedRunnable around models, chains and agents."""

import asyncio
import copy
import subprocess
import sys
from contextlib import nullcontext

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from rubricgate import (
    Escalate,
    Fallback,
    GateSelector,
    Reject,
    Rejected,
    Retry,
    RubricError,
    capture,
    current_attempt,
)
from rubricgate.integrations.langchain import GateCallback, GatedRunnable

from .models import Model, calls, scripted
from .support import (
    ADVICE,
    BAD,
    GOOD,
    PROMPT,
    QUESTION,
    SORRY,
    THREAD,
    Answer,
    drain,
    gate_with,
    lookup_tool,
    texts,
)

TEMPLATE = ChatPromptTemplate([("user", "{question}")])


def test_a_retry_sends_the_latest_draft_and_leaves_the_callers_messages_alone(run):
    model, messages = scripted(BAD, "DRAFT two", GOOD), [HumanMessage(PROMPT)]
    before = copy.deepcopy(messages)

    assert run(GatedRunnable(model, gate_with()), messages).text == GOOD
    assert messages == before
    prompt, draft, feedback = texts(model.requests[2])
    assert (prompt, draft) == (PROMPT, "DRAFT two")
    assert ADVICE in feedback


@pytest.mark.parametrize("feedback", [True, False])
@pytest.mark.parametrize("in_a_chain", [True, False])
def test_a_cache_serves_no_retry(run, feedback, in_a_chain):
    model = scripted(BAD, BAD, GOOD, cache=InMemoryCache())
    inner, input = (TEMPLATE | model, {"question": PROMPT}) if in_a_chain else (model, PROMPT)
    gated = GatedRunnable(inner, gate_with(Retry(2, feedback=feedback)))

    assert run(gated, input).text == GOOD
    assert len(model.requests) == 3


def test_each_input_of_a_batch_has_its_own_budget_and_outcome():
    model = Model(reply=lambda sent: GOOD if len(sent) > 1 and sent[0].text == "easy" else BAD)
    gated, inputs = GatedRunnable(model, gate_with()), ["easy", "hard"] * 5

    with capture() as decisions:
        results = gated.batch(inputs, return_exceptions=True)
        results += asyncio.run(gated.abatch(inputs, return_exceptions=True))

    assert [type(result) for result in results] == [AIMessage, Rejected] * 10
    assert sorted(len(decision.attempts) for decision in decisions) == [2] * 10 + [3] * 10


def test_a_stream_is_one_chunk_with_its_usage():
    [chunk] = GatedRunnable(scripted(BAD, GOOD), gate_with()).stream(PROMPT)

    assert (type(chunk), chunk.text) == (AIMessageChunk, GOOD)
    assert chunk.usage_metadata["total_tokens"] == 5


def test_events_of_a_configured_model_with_tools_show_the_answer_alone():
    model = scripted(BAD, GOOD).bind_tools([lookup_tool([])]).with_config(tags=["inner"])
    chain = TEMPLATE | GatedRunnable(model, gate_with()) | StrOutputParser()

    events = drain(chain.astream_events({"question": PROMPT}))

    assert "DRAFT" not in repr(events)
    streamed = [e["data"]["chunk"] for e in events if "chunk" in e["data"] and not e["parent_ids"]]
    assert streamed == [GOOD]


def test_a_shadow_stream_stays_live_and_is_scored_at_its_end():
    gated = GatedRunnable(scripted(BAD), gate_with(shadow=True))

    with capture() as decisions:
        streams = [list(gated.stream(PROMPT)), drain(gated.astream(PROMPT))]

    assert [texts(chunks)[:3] for chunks in streams] == [["DRAFT", " no", " idea"]] * 2
    assert [(d.action, d.result.response) for d in decisions] == [("retry", BAD)] * 2


def test_traces_and_usage_count_every_attempt(run):
    usage, traces = UsageMetadataCallbackHandler(), RunCollectorCallbackHandler()

    run(GatedRunnable(scripted(BAD, GOOD), gate_with()), PROMPT, {"callbacks": [usage, traces]})

    assert usage.usage_metadata["scripted"]["total_tokens"] == 10
    [root] = traces.traced_runs
    assert (root.name, len(root.child_runs)) == ("GatedRunnable", 2)


@pytest.mark.parametrize(("said", "kept", "action"), [(BAD, "", "reject"), (GOOD, GOOD, "accept")])
def test_a_tool_turn_keeps_its_text_only_if_that_is_accepted(run, said, kept, action):
    gated = GatedRunnable(scripted(calls("lookup", said, order="A1")), gate_with())

    with capture() as decisions:
        message = run(gated.bind_tools([lookup_tool([])]), PROMPT)

    assert (message.text, message.tool_calls[0]["args"]) == (kept, {"order": "A1"})
    assert [decision.action for decision in decisions] == [action]


def test_content_blocks_are_scored_as_their_text_and_returned_as_they_are():
    blocks = [{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": GOOD}]
    seen = []

    message = GatedRunnable(scripted(AIMessage(blocks)), gate_with(seen=seen)).invoke(PROMPT)

    assert (message.content, seen[0][0]) == (blocks, GOOD)


@pytest.mark.parametrize("include_raw", [False, True])
@pytest.mark.parametrize("malformed", [calls("Answer", wrong=1), "plain text"])
def test_a_reply_that_does_not_parse_is_a_failed_attempt(run, include_raw, malformed):
    gated = GatedRunnable(scripted(malformed, Answer(text=GOOD)), gate_with())

    result = run(gated.with_structured_output(Answer, include_raw=include_raw), PROMPT)

    assert (result["parsed"] if include_raw else result) == Answer(text=GOOD)


def test_a_parsers_error_does_not_carry_the_draft_out():
    gated = GatedRunnable(scripted(BAD) | JsonOutputParser(), gate_with(Reject()))

    with pytest.raises(Rejected) as raised:
        gated.invoke(PROMPT)
    assert "DRAFT" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("schema", [Answer, Answer.model_json_schema()], ids=["type", "json"])
def test_a_fallback_must_fit_the_schema(schema):
    def answer(fallback):
        gated = GatedRunnable(scripted(Answer(text=BAD)), gate_with(Fallback(fallback)))
        return gated.with_structured_output(schema).invoke(PROMPT)

    assert answer({"text": SORRY}) == (Answer(text=SORRY) if schema is Answer else {"text": SORRY})
    with pytest.raises(Rejected, match="fallback could not be used"):
        answer({"other": 1})


def test_a_fallback_is_a_message_even_if_the_model_never_replied():
    gate = gate_with(Retry(1, on=ConnectionError, then=Fallback(SORRY)))

    assert GatedRunnable(scripted(ConnectionError()), gate).invoke(PROMPT) == AIMessage(SORRY)


def test_a_chain_gives_checks_its_variables_and_documents(run):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query, **kwargs):
            return [Document("Orders ship daily.", metadata={"page": 3})]

    retrieve = RunnablePassthrough.assign(found=(lambda given: given["question"]) | Shelf())
    chain, seen = retrieve | TEMPLATE | scripted(BAD, GOOD) | StrOutputParser(), []
    gated = GatedRunnable(chain, gate_with(seen=seen), context=lambda c: {"n": len(c["documents"])})

    assert run(gated, {"question": PROMPT}) == GOOD
    context = seen[1][1]
    assert (context["question"], context["prompt"], context["n"]) == (PROMPT, PROMPT, 1)
    assert context["documents"] == [{"content": "Orders ship daily.", "metadata": {"page": 3}}]
    assert context["messages"] == [{"role": "user", "content": PROMPT}]


def test_it_warns_when_feedback_has_no_way_in():
    gated = GatedRunnable(RunnableLambda(lambda number: BAD), gate_with(Retry(1)))

    with pytest.warns(UserWarning, match="without its feedback"), pytest.raises(Rejected):
        gated.invoke(7)


def test_around_an_agent_a_retry_runs_its_tools_again(run):
    ran, turn = [], calls("lookup", order="A1")
    agent = create_agent(scripted(turn, BAD, turn, GOOD), [lookup_tool(ran)])

    state = run(GatedRunnable(agent, gate_with()), QUESTION)

    assert ran == ["A1", "A1"]
    assert texts(state["messages"]) == [PROMPT, "", "A1 left on Monday", GOOD]


def test_an_agents_unparsed_reply_is_a_failed_attempt():
    agent = create_agent(scripted(BAD, Answer(text=GOOD)), response_format=ProviderStrategy(Answer))

    state = GatedRunnable(agent, gate_with()).invoke(QUESTION)

    assert state["structured_response"] == Answer(text=GOOD)


def test_as_an_agents_model_it_leaves_tools_and_history_alone(run):
    ran = []
    model = GatedRunnable(scripted(calls("lookup", order="A1"), BAD, GOOD), gate_with())
    agent = create_agent(model, [lookup_tool(ran)], checkpointer=InMemorySaver())

    assert run(agent, QUESTION, THREAD)["messages"][-1].text == GOOD
    assert ran == ["A1"]
    assert "DRAFT" not in repr(list(agent.get_state_history(THREAD)))


def test_it_refuses_a_runnable_that_would_save_drafts():
    agent = create_agent(scripted(BAD), checkpointer=InMemorySaver())

    for runnable in (agent, agent.bind(durability="sync")):
        with pytest.raises(RubricError, match="GateMiddleware"):
            GatedRunnable(runnable, gate_with())
    watched = GatedRunnable(agent, gate_with(shadow=True))
    assert watched.invoke(QUESTION, THREAD)["messages"][-1].text == BAD


@pytest.mark.parametrize(
    ("runnable", "gate", "remedy"),
    [
        (len, gate_with(), "@gate"),
        (scripted(GOOD), gate_with().rubric, "expected a Gate"),
        (scripted(GOOD), gate_with(Escalate()), "nobody would get the ticket"),
    ],
)
def test_a_mistake_in_its_arguments_names_the_remedy(runnable, gate, remedy):
    with pytest.raises(RubricError, match=remedy):
        GatedRunnable(runnable, gate)


CORE_ALONE = """
import sys
sys.modules.update(langchain=None, langgraph=None)
from rubricgate import Fallback, Reject
from rubricgate.integrations import langchain
from tests.langchain_.models import scripted
from tests.langchain_.support import gate_with

gated = langchain.GatedRunnable(scripted("no"), gate_with(Fallback("shipped")))
print(gated.invoke("?", {"callbacks": [langchain.GateCallback(gate_with(Reject()))]}).text)
langchain.GateMiddleware
"""


def test_only_the_middleware_needs_more_than_langchain_core(pytestconfig):
    command = [sys.executable, "-c", CORE_ALONE]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    assert done.stdout == "shipped\n"
    assert "rubricgate[langchain]" in done.stderr


def test_a_step_that_reads_its_feedback_is_not_warned(recwarn):
    step = RunnableLambda(lambda number: GOOD if current_attempt().feedback else BAD)

    assert (GatedRunnable(step, gate_with()).invoke(7), recwarn.list) == (GOOD, [])


def test_as_an_agents_model_it_keeps_its_budget_across_tool_turns(run):
    model = Model(reply=lambda sent: calls("lookup", order="A") if ADVICE in sent[-1].text else BAD)
    gated = GatedRunnable(model, gate_with(Retry(2, then=Fallback(SORRY))))

    with capture() as decisions:
        state = run(create_agent(gated, [lookup_tool([])]), QUESTION, {"recursion_limit": 20})

    assert (state["messages"][-1].text, [len(d.attempts) for d in decisions]) == (SORRY, [3])


def test_a_selector_decides_whether_a_stream_is_held():
    gates = {"trial": gate_with(shadow=True), "paid": gate_with(Fallback(SORRY))}
    gated = GatedRunnable(scripted(BAD), GateSelector(lambda context: gates[context["prompt"]]))

    assert texts(gated.stream("trial"))[0] == "DRAFT"
    assert texts(gated.stream("paid")) == [SORRY]


def test_a_chains_own_sources_win_over_the_standard_ones():
    seen = []
    gated = GatedRunnable(TEMPLATE | scripted(GOOD), gate_with(seen=seen))

    gated.invoke({"question": PROMPT, "sources": ["mine"]})

    assert seen[0][1]["sources"] == ["mine"]


@pytest.mark.parametrize(
    ("script", "answer"), [([BAD, GOOD], GOOD), ([BAD], SORRY)], ids=["retry", "fallback"]
)
def test_as_an_agents_model_it_scores_the_structured_response(run, script, answer):
    ran, gate = [], gate_with(Retry(1, then=Fallback({"text": SORRY})))
    model = scripted(calls("lookup", order="A1"), *(Answer(text=text) for text in script))
    agent = create_agent(GatedRunnable(model, gate), [lookup_tool(ran)], response_format=Answer)

    state = run(agent, QUESTION)

    assert (state["structured_response"], ran) == (Answer(text=answer), ["A1"])
    assert "DRAFT" not in repr(state)


@pytest.mark.parametrize("tool_choice", ["Answer", "any", True])
def test_a_forced_call_of_a_schema_is_an_answer(run, tool_choice):
    seen, model = [], scripted(Answer(text=BAD))
    gate, bound = (
        gate_with(Reject(), seen=seen),
        model.bind_tools([Answer], tool_choice=tool_choice),
    )

    for gated in (
        GatedRunnable(model, gate).bind_tools([Answer], tool_choice=tool_choice),
        GatedRunnable(bound, gate),
        bound.with_config(callbacks=[GateCallback(gate)]),
    ):
        with pytest.raises(Rejected):
            run(gated, PROMPT)
    assert [output for output, _ in seen] == [Answer(text=BAD), {"text": BAD}, {"text": BAD}]


@pytest.mark.parametrize("checkpointer", [None, False])
def test_it_refuses_a_graph_that_would_save_drafts_in_its_parents_thread(checkpointer):
    def consult() -> str:
        """Ask the expert."""
        return expert.invoke(QUESTION)["messages"][-1].text

    expert = GatedRunnable(
        create_agent(scripted(BAD, GOOD), checkpointer=checkpointer), gate_with()
    )
    saver = InMemorySaver()
    parent = create_agent(scripted(calls("consult"), "Done."), [consult], checkpointer=saver)

    with nullcontext() if checkpointer is False else pytest.raises(RubricError, match="subgraph"):
        parent.invoke(QUESTION, THREAD)
    assert BAD not in repr(list(saver.list(None)))


def test_it_needs_only_langchain_core():
    program = """
import sys
sys.modules["langchain"] = sys.modules["langgraph"] = None
from langchain_core.language_models import FakeListChatModel
from rubricgate import Accept, Criterion, Gate, Rubric, checks
from rubricgate.integrations.langchain import GatedRunnable

gate = Gate(Rubric([Criterion("private", 1, checks.no_pii())]), {1: Accept()})
print(GatedRunnable(FakeListChatModel(responses=["Hello."]), gate).invoke("Hi").text)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Hello.\n"
