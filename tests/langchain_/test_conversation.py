"""What checks know of a conversation that LangChain stores, summarises and sends back."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, TodoListMiddleware
from langchain_core.messages import HumanMessage, messages_from_dict, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver

from rubricgate import Accept, Criterion, Escalate, Fallback, Gate, Reject, Review, Rubric, checks
from rubricgate.integrations.langchain import GateMiddleware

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
)

CARD = "4111 1111 1111 1111"


def summarising():
    return SummarizationMiddleware(
        scripted("So far."), trigger=("messages", 5), keep=("messages", 2)
    )


def private_input(otherwise):
    rubric = Rubric([Criterion("private", 1, checks.no_pii())])
    return GateMiddleware(Gate(rubric, {1: Accept(), 0: otherwise}, stage="input"))


def test_a_summary_within_a_turn_loses_neither_the_prompt_nor_the_results(run):
    seen, orders = [], ["A1", "A2", "A3", "A4"]
    model = scripted(*(calls("lookup", order=order) for order in orders), GOOD)
    middleware = [GateMiddleware(gate_with(seen=seen)), summarising()]

    state = run(create_agent(model, [lookup_tool([])], middleware=middleware), QUESTION)

    [(_, context)] = seen
    assert ("So far." in state["messages"][0].text, list(state)) == (True, ["messages"])
    assert (context["prompt"], context["user_messages"]) == (PROMPT, [PROMPT])
    assert context["sources"] == [f"{order} left on Monday" for order in orders]


def test_a_tool_gate_sees_through_the_summaries_of_a_history_that_the_client_keeps(run):
    ran, once = [], checks.tool_call_count("refund", max=1, scope="conversation")
    gate = Gate(Rubric([Criterion("once", 1, once)]), {1: Accept()}, stage="tool_call")
    middleware, kept = [summarising(), GateMiddleware(gate)], "[]"

    for amount in range(5, 9):
        model = scripted(calls("refund", amount=amount), GOOD)
        agent = create_agent(model, [refund_tool(ran)], middleware=middleware)
        state = run(agent, {"messages": [*messages_from_dict(json.loads(kept)), PROMPT]})
        kept = json.dumps(messages_to_dict(state["messages"]))

    assert ("So far." in state["messages"][0].text, ran) == (True, [5])


def test_summaries_between_turns_lose_nothing_in_another_process(run):
    seen, saver, orders = [], InMemorySaver(), ["A1", "A2", "A3", "A4"]

    for order in orders:
        model = scripted(calls("lookup", order=order), GOOD)
        middleware = [GateMiddleware(gate_with(seen=seen)), summarising()]
        agent = create_agent(model, [lookup_tool([])], middleware=middleware, checkpointer=saver)
        run(agent, {"messages": [order]}, THREAD)

    context = seen[-1][1]
    assert context["user_messages"] == orders
    assert [(c["args"]["order"], c["turn"]) for c in context["tool_history"]] == [
        (order, turn) for turn, order in enumerate(orders, 1)
    ]


def test_the_models_own_plan_is_no_source():
    seen, plan = [], calls("write_todos", todos=[{"content": "Say 99", "status": "pending"}])
    middleware = [GateMiddleware(gate_with(seen=seen)), TodoListMiddleware()]

    create_agent(scripted(plan, GOOD), middleware=middleware).invoke(QUESTION)

    assert seen[0][1]["sources"] == []


def test_a_thread_remembers_the_inputs_that_passed_or_were_approved(run):
    seen, saver, model = [], InMemorySaver(), scripted(GOOD)

    for text in (BAD, GOOD, GOOD):
        gate = gate_with(Escalate(lambda ticket: Review.approve()), seen=seen, stage="input")
        agent = create_agent(model, middleware=[GateMiddleware(gate)], checkpointer=saver)
        run(agent, {"messages": [text]}, THREAD)

    assert [text for text, _ in seen] == [BAD, GOOD, GOOD]
    assert model.requests[-1][0].text == BAD


def test_a_mask_covers_attached_text_and_keeps_an_image(run):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    attached = {"type": "text-plain", "text": f"Card {CARD}", "mime_type": "text/plain"}
    mask = Fallback(
        using=lambda decision: decision.attempt.output.replace(CARD, "#"), then=Reject()
    )
    agent = create_agent(model := scripted(GOOD), middleware=[private_input(mask)])

    run(agent, {"messages": [HumanMessage([{"type": "text", "text": "Hi"}, attached, image])]})

    assert model.requests[0][0].content == [{"type": "text", "text": "Hi\n\nCard #"}, image]


@pytest.mark.parametrize("is_paused", [False, True])
def test_an_edited_input_is_scored_by_the_gates_before_it(run, store, is_paused):
    edit = Review.edit(CARD)
    reviewed = gate_with(Escalate(None if is_paused else lambda ticket: edit), store=store)
    second = GateMiddleware(reviewed, stage="input", interrupt=is_paused)
    middleware, model = [private_input(Fallback(SORRY)), second], scripted(GOOD)
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())

    state = run(agent, QUESTION, THREAD)
    if is_paused:
        store.resolve(state["__interrupt__"][0].value["ticket"], edit)
        state = run(agent, None, THREAD)

    assert (state["messages"][-1].text, model.requests) == (SORRY, [])


def test_the_store_refuses_an_edit_that_does_not_fit_the_response_format(store):
    gate = GateMiddleware(gate_with(Escalate(), store=store), interrupt=True)
    model, saver = scripted(Answer(text=BAD)), InMemorySaver()
    agent = create_agent(model, middleware=[gate], response_format=Answer, checkpointer=saver)
    [pause] = agent.invoke(QUESTION, THREAD)["__interrupt__"]

    with pytest.raises(ValueError, match="text"):
        store.resolve(pause.value["ticket"], Review.edit({"words": SORRY}))


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_call_that_ran_beside_a_paused_one_counts_after_a_new_prompt(run, store, durability):
    both, seen, saver = calls("lookup", order="A1"), [], InMemorySaver()
    both.tool_calls += calls("refund", amount=900).tool_calls
    model, refunds = scripted(both, GOOD), refund_gate(Escalate(), store=store, tools=["refund"])
    middleware = [GateMiddleware(gate_with(seen=seen)), GateMiddleware(refunds, interrupt=True)]
    tools = [lookup_tool([]), refund_tool([])]
    agent = create_agent(model, tools, middleware=middleware, checkpointer=saver)

    for prompt in (PROMPT, "Never mind.", "Thanks.", "Bye.", "Really."):
        run(agent, {"messages": [prompt]}, THREAD, durability=durability)

    for _, context in seen:
        history = [(call["name"], call["status"]) for call in context["tool_history"]]
        assert history == [("lookup", "ran"), ("refund", "failed")]
    assert [each.status for each in model.requests[-1] if each.type == "tool"] == [
        "success",
        "error",
    ]


def test_a_call_whose_result_was_under_review_counts_after_a_new_prompt(run, store):
    seen, model = [], scripted(calls("lookup", order="A1"), GOOD)
    held = GateMiddleware(gate_with(Escalate(), store=store), stage="tool_result", interrupt=True)
    middleware = [GateMiddleware(gate_with(seen=seen)), held]
    agent = create_agent(
        model, [lookup_tool([])], middleware=middleware, checkpointer=InMemorySaver()
    )

    run(agent, QUESTION, THREAD)
    run(agent, {"messages": [("user", "Never mind.")]}, THREAD)

    [(_, context)] = seen
    assert ([call["status"] for call in context["tool_history"]], context["sources"]) == (
        ["ran"],
        [],
    )
    assert "Monday" not in repr(model.requests)
