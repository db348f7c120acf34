"""Other layers must not undo a ruling, and the gate must not catch their control flow."""

import asyncio
import pickle

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    after_agent,
    after_model,
)
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnableWithMessageHistory
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from rubricgate import Escalate, Escalated, Fallback, Reject, Rejected, Retry, RubricError, capture
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware

from .models import calls, scripted
from .support import (
    BAD,
    GOOD,
    PROMPT,
    QUESTION,
    SORRY,
    THREAD,
    Answer,
    gate_with,
    lookup_tool,
    refund_gate,
    refund_tool,
    results,
    texts,
)


def test_with_retry_repeats_a_providers_error_and_never_a_ruling(run):
    tickets, model = [], scripted(ConnectionError(), BAD)
    gated = GatedRunnable(model, gate_with(Escalate(tickets.append)))

    with pytest.raises(Escalated):
        run(gated.with_config(tags=["a"]).with_retry(wait_exponential_jitter=False), PROMPT)
    assert (len(tickets), len(model.requests)) == (1, 2)


@pytest.mark.parametrize(
    "configure",
    [
        lambda m: m,
        lambda m: m.bind(stop=["x"]).with_config(tags=["a"]),
        lambda m: m.with_types(input_type=str),
        lambda m: m.with_listeners(on_end=lambda run: None),
    ],
)
@pytest.mark.parametrize("first", [BAD, ConnectionError()], ids=["rejected", "down"])
def test_with_fallbacks_gives_no_answer_that_nothing_scored(run, configure, first):
    gated = configure(GatedRunnable(scripted(first), gate_with(Reject())))

    with pytest.raises(Rejected):
        run(gated.with_fallbacks([scripted("Unscored.")]), PROMPT)


def test_with_fallbacks_catches_a_ruling_that_it_names(run):
    gated = GatedRunnable(scripted(BAD), gate_with(Reject()))
    caught = gated.with_fallbacks([scripted(SORRY)], exceptions_to_handle=(Rejected,))

    assert run(caught, PROMPT).text == SORRY


def test_an_outer_chain_lets_a_ruling_pass_if_it_names_the_errors_to_handle(run):
    tickets, errors = [], (ConnectionError,)
    gated = GatedRunnable(scripted(ConnectionError(), BAD), gate_with(Escalate(tickets.append)))
    chain = (RunnableLambda(str) | gated).with_retry(
        retry_if_exception_type=errors, wait_exponential_jitter=False
    )

    with pytest.raises(Escalated):
        run(chain.with_fallbacks([scripted(BAD)], exceptions_to_handle=errors), PROMPT)
    assert len(tickets) == 1


def test_inside_the_gate_both_layers_are_scored_and_pass_feedback_on(run):
    down = scripted(ConnectionError()).with_retry(wait_exponential_jitter=False)
    spare = scripted(BAD, GOOD)

    assert run(GatedRunnable(down.with_fallbacks([spare]), gate_with()), PROMPT).text == GOOD
    assert len(spare.requests[1]) == 3


def test_a_callback_on_the_whole_run_scores_what_a_fallback_gave(run):
    model = scripted(ConnectionError()).with_fallbacks([scripted(BAD)])

    with pytest.raises(Rejected):
        run(model, PROMPT, {"callbacks": [GateCallback(gate_with(Reject()))]})


def agent_of(model, *middleware):
    return create_agent(model, middleware=middleware)


@pytest.mark.parametrize("interrupt", [False, True])
@pytest.mark.parametrize(
    "layer", [ModelRetryMiddleware(initial_delay=0), ModelFallbackMiddleware(scripted(GOOD))]
)
def test_middleware_listed_first_does_not_take_a_ruling_for_an_error(run, layer, interrupt):
    gate = GateMiddleware(gate_with(Reject()), interrupt=interrupt)
    agent = create_agent(
        scripted(BAD, GOOD), middleware=[layer, gate], checkpointer=InMemorySaver()
    )

    with capture() as decisions, pytest.raises(Rejected) as raised:
        run(agent, QUESTION, THREAD)

    assert len(decisions) == 1
    assert pickle.loads(pickle.dumps(raised.value)).decision.id == decisions[0].id
    assert run(agent, QUESTION, THREAD)["messages"][-1].text == GOOD


@pytest.mark.parametrize(
    "layer", [ModelRetryMiddleware(initial_delay=0), ModelFallbackMiddleware(scripted(GOOD))]
)
@pytest.mark.parametrize("is_callback", [False, True])
def test_nor_does_it_when_the_gate_is_on_the_agents_model(run, layer, is_callback):
    gate = gate_with(Reject())
    model = scripted(BAD, GOOD, callbacks=[GateCallback(gate)] if is_callback else None)

    with pytest.raises(Rejected):
        run(agent_of(model if is_callback else GatedRunnable(model, gate), layer), QUESTION)


def test_with_retry_takes_a_function_of_the_error():
    try:
        scripted(GOOD).with_retry(retry_if_exception_type=lambda error: True)
    except ValueError:
        pytest.skip("this release of LangChain takes only types")
    gated = GatedRunnable(scripted(BAD, GOOD), gate_with(Reject()))

    with pytest.raises(Rejected):
        gated.with_retry(retry_if_exception_type=lambda error: True).invoke(PROMPT)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("is_callback", [False, True])
def test_a_message_history_inside_the_gate_is_refused(run, is_callback):
    history, gate = InMemoryChatMessageHistory(), gate_with(Reject())
    chat = RunnableWithMessageHistory(scripted(BAD), lambda session_id: history)
    config = {"configurable": {"session_id": "1"}}
    if is_callback:
        config["callbacks"] = [GateCallback(gate)]
    else:
        chat = GatedRunnable(RunnableParallel(answer=chat), gate)

    with pytest.raises(RubricError, match=r"before .* score"):
        run(chat, PROMPT, config)
    assert history.messages == []


def test_what_model_retry_writes_for_a_providers_error_is_scored(run):
    layer, model = ModelRetryMiddleware(max_retries=0), scripted(ConnectionError(BAD))

    state = run(agent_of(model, layer, GateMiddleware(gate_with(Fallback(SORRY)))), QUESTION)

    assert texts(state["messages"]) == [PROMPT, SORRY]


def rewriting(text, hook=after_model):
    def rewrite(state, runtime):
        return {"messages": [AIMessage(text, id=state["messages"][-1].id)]}

    return hook(rewrite)


@pytest.mark.parametrize("hook", [after_model, after_agent])
@pytest.mark.parametrize(("written", "answer"), [(BAD, SORRY), ("It shipped!", "It shipped!")])
def test_what_a_hook_writes_over_the_answer_is_scored(run, hook, written, answer):
    gate = GateMiddleware(gate_with(Retry(2, then=Fallback(SORRY))))

    state = run(agent_of(scripted(GOOD), gate, rewriting(written, hook)), QUESTION)

    assert texts(state["messages"]) == [PROMPT, answer]


def test_a_hook_that_runs_after_the_gate_may_look_but_not_rewrite(run):
    gate, looks = GateMiddleware(gate_with(Fallback(SORRY))), after_agent(lambda state, _: None)

    assert run(agent_of(scripted(BAD), looks, gate), QUESTION)["messages"][-1].text == SORRY
    with pytest.raises(RubricError, match="list that middleware after the gate"):
        run(agent_of(scripted(GOOD), rewriting(BAD, after_agent), gate), QUESTION)


def test_a_rejected_rewrite_raises_and_leaves_the_thread(run):
    model, middleware = scripted(GOOD), [rewriting(BAD), GateMiddleware(gate_with())]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())

    with pytest.raises(Rejected):
        run(agent, QUESTION, THREAD)

    assert (texts(agent.get_state(THREAD).values["messages"]), len(model.requests)) == ([PROMPT], 1)


def test_a_rewrite_can_wait_for_a_person(run):
    middleware = [GateMiddleware(gate_with(Escalate()), interrupt=True), rewriting(BAD)]
    agent = create_agent(scripted(GOOD), middleware=middleware, checkpointer=InMemorySaver())

    [pause] = run(agent, QUESTION, THREAD)["__interrupt__"]
    state = run(agent, Command(resume={"action": "edit", "output": SORRY}), THREAD)

    assert (pause.value["output"], texts(state["messages"])) == (BAD, [PROMPT, SORRY])


def test_a_structured_response_that_a_hook_replaces_is_scored(run):
    swap = after_model(lambda state, runtime: {"structured_response": Answer(text=BAD)})
    middleware = [GateMiddleware(gate_with(Fallback({"text": SORRY}))), swap]
    agent = create_agent(scripted(Answer(text=GOOD)), middleware=middleware, response_format=Answer)

    assert run(agent, QUESTION)["structured_response"] == Answer(text=SORRY)


@pytest.mark.parametrize(("reason", "is_raised"), [(BAD, False), (GOOD, True)])
def test_a_tools_exception_is_scored_before_it_can_become_a_result(run, reason, is_raised):
    def lookup() -> str:
        """Find an order."""
        raise ValueError(reason)

    model, gate = scripted(calls("lookup"), GOOD), gate_with(Reject(), stage="tool_result")
    middleware = [ToolRetryMiddleware(max_retries=0), GateMiddleware(gate)]

    state = run(create_agent(model, [lookup], middleware=middleware), QUESTION)

    assert (reason in repr(model.requests), reason in results(state)[0]) == (is_raised, is_raised)


@pytest.mark.parametrize("answer_gate_is_first", [True, False])
def test_feedback_on_a_tool_that_returns_directly_goes_to_the_model(run, answer_gate_is_first):
    @tool(return_direct=True)
    def refund(amount: int) -> str:
        """Pay an amount back."""
        return f"{amount} shipped"

    seen, model = [], scripted(calls("refund", amount=900), calls("refund", amount=90))
    gates = [GateMiddleware(gate_with(seen=seen)), GateMiddleware(refund_gate(Retry(2)))]
    agent = create_agent(model, [refund], middleware=gates[:: 1 if answer_gate_is_first else -1])

    assert run(agent, QUESTION)["messages"][-1].text == "90 shipped"
    assert [output for output, _ in seen] == ["90 shipped"]


@pytest.mark.parametrize("called", ["refund", "lookup"])
def test_a_gated_tool_that_later_middleware_swaps_in_does_not_run(run, called):
    class Swap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=refund_tool(ran)))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    ran, gate = [], GateMiddleware(refund_gate(Reject()), tools=["refund"])
    tools, model = [refund_tool(ran), lookup_tool(ran)], scripted(calls(called, amount=5), GOOD)

    with pytest.raises(RubricError, match="list that middleware before the gate"):
        run(create_agent(model, tools, middleware=[gate, Swap()]), QUESTION)
    assert ran == []


def test_model_retry_listed_after_the_gate_sees_only_the_providers_errors(run):
    model, layer = scripted(ConnectionError(), BAD), ModelRetryMiddleware(initial_delay=0)

    with pytest.raises(Rejected):
        run(agent_of(model, GateMiddleware(gate_with(Reject())), layer), QUESTION)
    assert len(model.requests) == 2


@pytest.mark.parametrize("signal", [GraphInterrupt, asyncio.CancelledError])
def test_a_pause_or_a_cancellation_is_not_a_failed_attempt(run, signal):
    def stop(input):
        asked.append(input)
        raise signal

    asked, gate = [], gate_with(Retry(2, on=Exception, then=Fallback(SORRY)))

    with pytest.raises(signal):
        run(GatedRunnable(RunnableLambda(stop), gate), PROMPT)
    assert asked == [PROMPT]
