"""Each class on a real model. What it says is unknown, so the gate turns down a first draft."""

import runpy

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI

from rubricgate import Accept, Criterion, Gate, Rejected, Retry, Rubric, RubricError, capture
from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware

from .support import PROMPT, QUESTION, Answer, drain, texts


@pytest.fixture
def model(model_url):
    # Not the client that all instances share, which is tied to one event loop.
    options = {"default_headers": {"Connection": "close"}, "max_tokens": 8}
    return ChatOpenAI(model="test", base_url=model_url, api_key="none", **options)


@pytest.fixture
def drafts():
    return []


@pytest.fixture
def gate(drafts):
    def is_second(output, context):
        drafts.append(output)
        return len(drafts) == 2

    rubric = Rubric([Criterion("second", 1, is_second)])
    return Gate(rubric, {1: Accept(), 0: Retry(1)}, accept_truncated=True)


WAYS = {
    "invoke": lambda gated: [gated.invoke(PROMPT)],
    "stream": lambda gated: list(gated.stream(PROMPT)),
    "events": lambda gated: [
        event["data"]["chunk"]
        for event in drain(gated.astream_events(PROMPT))
        if "chunk" in event["data"]
    ],
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_runnable_gives_only_the_second_draft(model, gate, drafts, way):
    assert texts(way(GatedRunnable(model, gate))) == [drafts[1]]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_middleware_gives_only_the_second_draft(model, gate, drafts, is_streamed):
    agent = create_agent(model, middleware=[GateMiddleware(gate)])

    if is_streamed:
        said = [message for message, _ in agent.stream(QUESTION, stream_mode="messages")]
    else:
        said = agent.invoke(QUESTION)["messages"][1:]

    assert texts(said) == [drafts[1]]


def test_a_structured_reply_cut_at_the_token_limit_is_a_failed_attempt(model, gate):
    model.max_tokens = 2
    runnable = GatedRunnable(model, gate).with_structured_output(Answer)
    agent = create_agent(
        model, response_format=ProviderStrategy(Answer), middleware=[GateMiddleware(gate)]
    )

    for gated, question in ((runnable, PROMPT), (agent, QUESTION)):
        with pytest.raises(Rejected, match="2 attempts: no reply fitted the output type"):
            gated.invoke(question)


def test_the_callback_rejects_a_call_refuses_a_stream_and_watches_one(model, gate, drafts):
    strict = {"callbacks": [GateCallback(Gate(gate.rubric, {1: Accept()}))]}
    shadow = {"callbacks": [GateCallback(Gate(gate.rubric, {1: Accept()}, shadow=True))]}

    with pytest.raises(Rejected):
        model.invoke(PROMPT, strict)
    with pytest.raises(RubricError):
        next(model.stream(PROMPT, strict))
    assert "".join(texts(model.stream(PROMPT, shadow))) == drafts[1]


def test_the_example_prints_an_accepted_answer_or_its_fallback(
    model_url, monkeypatch, capsys, pytestconfig
):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")

    with capture() as decisions:
        runpy.run_path(pytestconfig.rootpath / "examples/langchain_agent.py", run_name="__main__")

    [decision] = decisions
    assert all(attempt.result.complete for attempt in decision.attempts)
    assert decision.action == ("accept" if decision.score == 1 else "fallback")
    assert decision.output in capsys.readouterr().out


def test_the_refund_example_pays_nothing_but_the_small_orders_total(
    model_url, monkeypatch, capsys, pytestconfig, tmp_path
):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(pytestconfig.rootpath / "examples/refund_langchain.py")["main"]

    main("case-1", "Please refund order 1042.")

    lines = capsys.readouterr().out.splitlines()
    paid = {line for line in lines if line.startswith("Refunded ") and "dollars of order" in line}
    assert lines
    assert paid <= {"Refunded 35 dollars of order 1042."}
