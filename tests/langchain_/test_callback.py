"""GateCallback, which can watch a run and abort it."""

import asyncio
import gc
import weakref
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableGenerator, RunnableLambda
from langchain_core.tools import create_retriever_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Escalated,
    Fallback,
    Gate,
    GateSelector,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    capture,
)
from rubricgate.integrations.langchain import GateCallback
from rubricgate.store import Store

from .models import calls, scripted
from .support import (
    BAD,
    GOOD,
    PROMPT,
    QUESTION,
    SORRY,
    THREAD,
    drain,
    gate_with,
    lookup_tool,
    texts,
)


def watching(otherwise=None, **options):
    return {"callbacks": [GateCallback(gate_with(otherwise or Reject(), **options))]}


def chain_of(model):
    return ChatPromptTemplate([("user", "{question}")]) | model | StrOutputParser()


SUBJECTS = {
    "model": lambda model: (model, PROMPT),
    "chain": lambda model: (chain_of(model), {"question": PROMPT}),
    "agent": lambda model: (create_agent(model), QUESTION),
}
subjects = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)


def test_an_agent_is_scored_once_with_its_tools_and_documents(run):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query, **kwargs):
            return [Document("Orders ship daily.")]

    search = create_retriever_tool(Shelf(), "search", "Search the manual.")
    model = scripted(calls("lookup", order="A1"), calls("search", query="q"), GOOD)
    seen = []

    run(create_agent(model, [lookup_tool([]), search]), QUESTION, watching(seen=seen))

    [(output, context)] = seen
    assert (output, context["prompt"]) == (GOOD, PROMPT)
    assert [call["name"] for call in context["tool_calls"]] == ["lookup", "search"]
    assert context["tool_results"][0]["content"] == "A1 left on Monday"
    assert context["documents"] == [{"content": "Orders ship daily.", "metadata": {}}]


def test_it_works_from_a_models_constructor_and_on_a_text_model(run):
    for model in scripted(BAD, **watching()), FakeListLLM(responses=[BAD], **watching()):
        with pytest.raises(Rejected):
            run(model, PROMPT)


def test_a_turn_that_only_calls_tools_is_not_an_empty_answer():
    with capture() as decisions:
        message = scripted(calls("lookup", order="A1")).invoke(PROMPT, watching())

    assert (len(message.tool_calls), decisions) == (1, [])


def test_a_batch_keeps_each_runs_context_apart():
    seen, questions = [], [f"shipped {number}" for number in range(50)]
    chain = RunnableLambda(lambda given: given["question"]) | RunnableLambda(str.lower)

    chain.batch([{"question": q} for q in questions], watching(seen=seen))

    assert [(output, c["question"]) for output, c in seen] == [(q, q) for q in questions]


@subjects
def test_with_fallbacks_is_scored_once(run, subject):
    (broken, input), (spare, _) = subject(scripted(ConnectionError())), subject(scripted(GOOD))
    seen = []

    run(broken.with_fallbacks([spare]), input, watching(seen=seen))

    assert [(output, context["prompt"]) for output, context in seen] == [(GOOD, PROMPT)]


def test_a_run_id_may_be_text():
    seen = []

    chain_of(scripted(GOOD)).invoke({"question": PROMPT}, watching(seen=seen) | {"run_id": "r1"})

    assert [(output, context["prompt"]) for output, context in seen] == [(GOOD, PROMPT)]


def test_it_forgets_runs_that_never_end():
    class Saboteur(BaseCallbackHandler):
        """Later handlers hear of no end, and of no error."""

        raise_error = True

        def on_chain_end(self, *args, **kwargs):
            raise LookupError

        on_chain_error = on_tool_end = on_chain_end

    class Payload:
        pass

    config = {"callbacks": [Saboteur(), *watching()["callbacks"]]}
    chain = RunnableLambda(lambda given: lookup_tool([]).invoke({"order": "A1"}))
    alive = weakref.WeakSet()
    for _ in range(20):
        alive.add(payload := Payload())
        with suppress(LookupError):
            chain.invoke({"payload": payload}, config)
    del payload
    gc.collect()
    gc.collect()

    assert not alive


@pytest.mark.parametrize("action", [Retry(), Fallback(SORRY), Escalate(print, meanwhile=SORRY)])
def test_it_refuses_a_policy_that_changes_the_answer(action):
    with pytest.raises(RubricError, match=r"GatedRunnable.*GateMiddleware"):
        watching(action)


@subjects
@pytest.mark.parametrize("way", ["stream", "astream", "astream_events"])
# LangChain drops a coroutine of its own when a handler raises at the start of a graph.
@pytest.mark.filterwarnings("ignore:coroutine 'ahandle_event' was never awaited")
def test_it_refuses_a_stream_before_its_first_token(subject, way):
    runnable, input = subject(scripted(BAD))
    stream, shown = getattr(runnable, way)(input, watching()), []

    with pytest.raises(RubricError, match=r"GatedRunnable.*GateMiddleware"):
        shown.extend(stream) if way == "stream" else drain(stream, shown)
    gc.collect()
    assert "DRAFT" not in repr(shown)


def test_on_one_model_it_refuses_the_stream_of_a_graph_around_it():
    model = scripted(BAD, **watching())

    with pytest.raises(RubricError, match="cannot hold a stream"):
        next(create_agent(model).stream(QUESTION, stream_mode="messages"))
    assert not model.requests


@subjects
def test_in_shadow_mode_it_scores_a_live_stream_once(subject):
    runnable, input = subject(scripted(BAD))
    seen = []
    config = watching(Retry(), shadow=True, seen=seen)

    assert "DRAFT" in repr(list(runnable.stream(input, config)))
    assert "DRAFT" in repr(drain(runnable.astream(input, config)))
    assert [(output, context["prompt"]) for output, context in seen] == [(BAD, PROMPT)] * 2


def test_it_opens_a_ticket(run, tmp_path):
    store = Store(tmp_path / "gate.db")

    with pytest.raises(Escalated) as raised:
        run(scripted(BAD), PROMPT, watching(Escalate(), store=store))

    ticket = store.ticket(raised.value.ticket.id)
    assert (ticket.output, ticket.context["prompt"]) == (BAD, PROMPT)
    store.close()


def test_an_edit_that_it_cannot_apply_lets_nothing_out():
    with pytest.raises(Rejected, match="cannot apply an edit"):
        scripted(BAD).invoke(PROMPT, watching(Escalate(lambda ticket: Review.edit(GOOD))))


def test_a_check_may_call_the_model_that_it_watches():
    rubric = Rubric([Criterion("asked", 1, lambda output, _: model.invoke("Good?").text == GOOD)])
    model = scripted(GOOD, callbacks=[GateCallback(Gate(rubric, {1: Accept()}))])

    assert model.invoke(PROMPT).text == GOOD
    assert [texts(sent) for sent in model.requests] == [[PROMPT], ["Good?"]]


@subjects
def test_in_an_async_run_checks_are_awaited_on_the_callers_loop(subject):
    async def main():
        async def same_loop(output, context):
            return asyncio.get_running_loop() is loop

        loop = asyncio.get_running_loop()
        callback = GateCallback(Gate(Rubric([Criterion("loop", 1, same_loop)]), {0: Accept()}))
        runnable, input = subject(scripted(GOOD))
        with capture() as decisions:
            await runnable.ainvoke(input, {"callbacks": [callback]})
        return [decision.score for decision in decisions]

    assert asyncio.run(main()) == [1]


@pytest.mark.parametrize("way", ["stream", "invoke"])
def test_a_caller_that_it_does_not_recognise_counts_as_a_stream(monkeypatch, way):
    def words(_):
        yield from BAD.partition(" ")

    def instrumented(*args, **kwargs):
        return announce(*args, **kwargs)

    announce, shown = CallbackManager.on_chain_start, []
    monkeypatch.setattr(CallbackManager, "on_chain_start", instrumented)

    with pytest.raises(RubricError, match="cannot hold a stream"):
        shown.extend(getattr(RunnableGenerator(words), way)(PROMPT, watching()))
    assert not shown


def test_a_selector_chooses_once_for_each_root_run(run):
    def choose(context):
        chosen.append(context["question"])
        return gate_with(Reject(), shadow=context["question"] == "trial")

    chosen, chain = [], chain_of(scripted(BAD))
    config = {"callbacks": [GateCallback(GateSelector(choose))]}

    assert run(chain, {"question": "trial"}, config) == BAD
    with pytest.raises(Rejected):
        run(chain, {"question": "paid"}, config)
    assert chosen == ["trial", "paid"]


@pytest.mark.parametrize("is_agent", [True, False])
def test_it_refuses_a_graph_that_would_save_the_draft(run, is_agent):
    graph = StateGraph(MessagesState).add_node("n", lambda state: {"messages": [("ai", BAD)]})
    saver, config = InMemorySaver(), {"callbacks": [GateCallback(gate_with(Reject()))], **THREAD}
    agent = create_agent(scripted(BAD), checkpointer=saver)

    with pytest.raises(RubricError, match="saves the answer"):
        run(agent if is_agent else graph.add_edge(START, "n").compile(saver), QUESTION, config)
    assert BAD not in repr(list(saver.list(None)))


def test_it_serves_a_model_in_such_a_graph_and_an_agent_that_only_has_a_thread_id(run):
    handlers = [GateCallback(gate_with(Reject()))]
    saving = create_agent(scripted(GOOD, callbacks=handlers), checkpointer=InMemorySaver())

    with capture() as decisions:
        run(saving, QUESTION, THREAD)
        run(create_agent(scripted(GOOD)), QUESTION, {"callbacks": handlers, **THREAD})
    assert [(d.action, d.tags) for d in decisions] == [("accept", {"conversation": "1"})] * 2
