"""Real provider clients: their replies are read rightly, and their histories stay valid."""

import json
import runpy
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langgraph.checkpoint.memory import InMemorySaver

from rubricgate import (
    Accept,
    Criterion,
    Gate,
    Reject,
    Rejected,
    Review,
    Rubric,
    RubricError,
    checks,
)
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware
from rubricgate.store import Store
from tests.readers import wire

from .drivers import chat_model
from .models import scripted
from .support import (
    BAD,
    GOOD,
    PROMPT,
    QUESTION,
    THREAD,
    gate_with,
    lookup_tool,
    refund_gate,
    refund_tool,
)


@pytest.fixture
def provider():
    """Answers with its `replies` in turn. A reply may be a function of the request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            reply = server.replies.pop(0)
            body = json.dumps(reply(server.requests[-1]) if callable(reply) else reply).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def in_middleware(model, gate, **options):
    return create_agent(model, [lookup_tool([])], middleware=[GateMiddleware(gate)], **options)


def as_model(model, gate, **options):
    return create_agent(GatedRunnable(model, gate), [lookup_tool([])], **options)


WAYS = {
    "middleware": lambda model, gate: in_middleware(model, gate).invoke(QUESTION),
    "runnable": lambda model, gate: GatedRunnable(model, gate).invoke(PROMPT),
    "callback": lambda model, gate: model.invoke(PROMPT, {"callbacks": [GateCallback(gate)]}),
    "chain": lambda model, gate: GatedRunnable(model | StrOutputParser(), gate).invoke(PROMPT),
}
UNFIT = {
    "refusal": wire.chat(["I'm sorry, I can't help with that."], "refusal", False),
    "filtered": wire.chat([], "content_filter", False),
    "cut_off": wire.chat(["Take 5"], "length", False),
    "invalid_call": wire.completion({"tool_calls": [wire.chat_call("{bad")]}, finish="tool_calls"),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("reply", UNFIT.values(), ids=UNFIT)
def test_a_reply_that_is_no_whole_answer_does_not_pass(provider, way, reply):
    wanted = [
        Criterion("helps", 0.5, checks.no_refusal()),
        Criterion("all", 0.5, checks.not_truncated()),
    ]
    gate, model = Gate(Rubric(wanted), {1: Accept()}), chat_model(provider.url)
    provider.replies = [wire.chat([GOOD], "stop", False), reply]

    way(model, gate)
    with pytest.raises(Rejected):
        way(model, gate)


def blocks_in(request):
    for message in request["messages"]:
        content = message["content"]
        yield from [text(content)] if isinstance(content, str) else content


def text(words):
    return {"type": "text", "text": words}


def signature(before):
    """Claude signs a thinking block over everything before it but other thinking."""
    kept = [[b["type"], b.get("text"), b.get("id")] for b in before if b["type"] != "thinking"]
    return sha256(json.dumps(kept).encode()).hexdigest()


def claude_says(*blocks):
    """A reply that thinks before each block."""

    def reply(request):
        said = []
        for block in blocks:
            signed = signature([*blocks_in(request), *said])
            said += [{"type": "thinking", "thinking": "Hm.", "signature": signed}, block]
        return wire.claude_message(*said, stop="tool_use" if USE in blocks else "end_turn")

    return reply


USE = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"order": "A1"}}


@pytest.mark.parametrize("build", [in_middleware, as_model])
@pytest.mark.parametrize("version", ["v0", "v1"])
@pytest.mark.parametrize(
    "turns",
    [[[text(BAD)]], [[text("Let me see."), USE]], [[text(BAD)], [USE]]],
    ids=["retry", "text_beside_a_call", "feedback_leads_to_a_tool"],
)
def test_claudes_thinking_is_kept_only_where_its_signature_holds(provider, build, version, turns):
    provider.replies = [claude_says(*turn) for turn in [*turns, *[[text(GOOD)]] * 3]]
    options = {"base_url": provider.url, "api_key": "none", "output_version": version}
    model = ChatAnthropic(model="claude-sonnet-5-5", max_tokens=99, **options)
    agent = build(model, gate_with(), checkpointer=InMemorySaver())

    for _ in range(3):
        agent.invoke(QUESTION, THREAD)

    for blocks in map(list, map(blocks_in, provider.requests)):
        thinking = {i: b["signature"] for i, b in enumerate(blocks) if b["type"] == "thinking"}
        assert thinking == {i: signature(blocks[:i]) for i in thinking}
    assert thinking


CALL = {"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": '{"order": "A"}'}


@pytest.mark.parametrize("build", [in_middleware, as_model])
@pytest.mark.parametrize("beside", [[], [CALL]], ids=["retry", "text_beside_a_call"])
def test_no_later_turn_goes_on_from_a_response_that_holds_a_draft(provider, build, beside):
    turns = [[wire.message_item(BAD), *beside], *[[wire.message_item(GOOD)]] * 3]
    provider.replies = [wire.response(*turn, id=f"resp_{n}") for n, turn in enumerate(turns)]
    model = chat_model(provider.url, use_previous_response_id=True)
    agent = build(model, gate_with(), checkpointer=InMemorySaver())

    for _ in range(3):
        agent.invoke(QUESTION, THREAD)

    chained = [request.get("previous_response_id") for request in provider.requests]
    assert chained == [None, None, "resp_1" if beside else None, "resp_2"]
    assert "DRAFT" not in repr(provider.requests[1 if beside else 2 :])


@pytest.mark.parametrize("way", ["middleware", "runnable"])
@pytest.mark.parametrize("option", ["model_kwargs", "extra_body"])
def test_a_conversation_that_openai_keeps_is_refused(provider, way, option):
    model = chat_model(provider.url, use_responses_api=True, **{option: {"conversation": "conv_1"}})

    with pytest.raises(RubricError, match="checkpointer"):
        WAYS[way](model, gate_with())
    assert not provider.requests


def test_the_refund_example(provider, monkeypatch, tmp_path, capsys, pytestconfig):
    def calling(name, **arguments):
        call = wire.chat_call(json.dumps(arguments), name)
        return wire.completion({"tool_calls": [call]}, finish="tool_calls")

    def case(order, *amounts):
        refunds = [calling("refund", order=order, amount=amount) for amount in amounts]
        turns = [
            calling("find_order", order=order),
            *refunds,
            wire.completion({"content": "Done."}),
        ]
        return [turn | {"id": f"c{number}"} for number, turn in enumerate(turns)]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("RUBRICGATE_MODEL", "m")
    main = runpy.run_path(pytestconfig.rootpath / "examples/refund_langchain.py")["main"]
    provider.replies = [*case(1042, 99, 35), *case(2077, 900)]

    main("small", "Please refund order 1042.")
    main("large", "Please refund order 2077.")
    before = capsys.readouterr().out
    with Store("refunds.db") as store:
        [ticket] = store.tickets()
        store.resolve(ticket.id, Review.approve())
    main("large")

    assert before.splitlines()[:2] == ["Refunded 35 dollars of order 1042.", "Done."]
    assert before.splitlines()[2].startswith(f"Ticket {ticket.id} waits")
    assert capsys.readouterr().out == "Refunded 900 dollars of order 2077.\nDone.\n"


HOSTED = [{"type": "web_search"}, {"type": "mcp", "server_label": "pay"}, {"google_search": {}}]


@pytest.mark.parametrize("hosted", HOSTED, ids=str)
def test_a_gate_on_all_tools_refuses_one_that_the_provider_runs(run, hosted):
    model, gate = scripted(GOOD), refund_gate(Reject())

    with pytest.raises(RubricError, match="on its own side"):
        run(create_agent(model, [hosted], middleware=[GateMiddleware(gate)]), QUESTION)
    assert not model.requests


def test_so_it_does_if_later_middleware_adds_it_but_not_if_the_gate_names_other_tools():
    @wrap_model_call
    def searching(request, handler):
        return handler(request.override(tools=[*request.tools, HOSTED[0]]))

    def agent_with(**options):
        middleware = [GateMiddleware(refund_gate(Reject()), **options), searching]
        return create_agent(scripted(GOOD), [refund_tool([])], middleware=middleware)

    with pytest.raises(RubricError, match="web_search"):
        agent_with().invoke(QUESTION)
    assert agent_with(tools=["refund"]).invoke(QUESTION)["messages"][-1].text == GOOD


@pytest.mark.parametrize(
    ("thought", "left"),
    [
        ({"type": "reasoning", "reasoning": BAD}, []),
        ({"type": "thinking", "thinking": BAD, "signature": "s"}, []),
        (
            {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": BAD}]},
            [{"type": "reasoning", "id": "rs_1", "summary": []}],
        ),
    ],
)
def test_a_retrys_reasoning_is_neither_delivered_nor_saved(run, thought, left):
    said = {"type": "text", "text": GOOD}
    second = AIMessage([thought, said], additional_kwargs={"reasoning_content": BAD})
    agent = create_agent(scripted(BAD, second), middleware=[GateMiddleware(gate_with())])

    state = run(agent, QUESTION)
    message = run(GatedRunnable(scripted(BAD, second), gate_with()), PROMPT)

    assert state["messages"][-1].content == message.content == [*left, said]
    assert "DRAFT" not in repr([state, message])
