"""Layers that catch the gate's exception, and exceptions that the gate must not catch."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware
from langchain_core.runnables import RunnableLambda
from langgraph.errors import GraphInterrupt

from rubricgate import Escalate, Escalated, Fallback, Reject, Rejected, Retry, capture
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware

from .models import scripted
from .support import BAD, GOOD, PROMPT, QUESTION, SORRY, gate_with, unless_ruled


def test_with_retry_outside_starts_new_calls_unless_it_is_told_what_to_catch(run):
    tickets = []
    gated = GatedRunnable(scripted(BAD), gate_with(Escalate(tickets.append)))

    with pytest.raises(Escalated):
        run(gated.with_retry(stop_after_attempt=3, wait_exponential_jitter=False), PROMPT)
    assert len(tickets) == 3

    with pytest.raises(Escalated):
        run(gated.with_retry(retry_if_exception_type=(ConnectionError,)), PROMPT)
    assert len(tickets) == 4


def test_with_fallbacks_outside_gives_an_answer_that_nothing_scored(run):
    gated, spare = GatedRunnable(scripted(BAD), gate_with()), scripted("Unscored.")

    assert run(gated.with_fallbacks([spare]), PROMPT).text == "Unscored."
    with pytest.raises(Rejected):
        run(gated.with_fallbacks([spare], exceptions_to_handle=(ConnectionError,)), PROMPT)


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


def test_model_retry_listed_first_turns_a_rejection_into_a_message_with_no_draft(run):
    layer = ModelRetryMiddleware(max_retries=1, initial_delay=0)

    with capture() as decisions:
        state = run(agent_of(scripted(BAD), layer, GateMiddleware(gate_with())), QUESTION)

    assert [decision.action for decision in decisions] == ["reject", "reject"]
    assert "gave no answer" in state["messages"][-1].text
    assert "DRAFT" not in repr(state)


def test_model_retry_can_be_told_to_let_rulings_pass(run):
    layer = ModelRetryMiddleware(retry_on=unless_ruled, initial_delay=0)

    with pytest.raises(Rejected):
        run(agent_of(scripted(BAD), layer, GateMiddleware(gate_with())), QUESTION)


def test_model_retry_listed_after_the_gate_sees_only_the_providers_errors(run):
    model, layer = scripted(ConnectionError(), BAD), ModelRetryMiddleware(initial_delay=0)

    with pytest.raises(Rejected):
        run(agent_of(model, GateMiddleware(gate_with(Reject())), layer), QUESTION)
    assert len(model.requests) == 2


def test_model_fallback_listed_first_is_still_gated(run):
    layer = ModelFallbackMiddleware(spare := scripted(BAD))

    with pytest.raises(Rejected):
        run(agent_of(scripted(BAD), layer, GateMiddleware(gate_with(Reject()))), QUESTION)
    assert len(spare.requests) == 1


@pytest.mark.parametrize("signal", [GraphInterrupt, asyncio.CancelledError])
def test_a_pause_or_a_cancellation_is_not_a_failed_attempt(run, signal):
    def stop(input):
        asked.append(input)
        raise signal

    asked, gate = [], gate_with(Retry(2, on=Exception, then=Fallback(SORRY)))

    with pytest.raises(signal):
        run(GatedRunnable(RunnableLambda(stop), gate), PROMPT)
    assert asked == [PROMPT]
