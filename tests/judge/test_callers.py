import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.openai import OpenAIProvider

from rubricgate import Accept, Gate, Rubric, capture
from rubricgate.judge import Judge
from tests.store.helpers import until

from .conftest import SILENCE, judged_by, langchain_model, pydantic_ai_model, verdict

pytestmark = pytest.mark.anyio


def scores_from_everywhere(rubric):
    async def in_a_notebook():
        return rubric.score("text")

    ways = [
        lambda: rubric.score("text"),
        lambda: asyncio.run(rubric.ascore("text")),
        lambda: asyncio.run(rubric.ascore("text")),
        lambda: asyncio.run(in_a_notebook()),
    ]
    results = [way() for way in ways * 2]
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(lambda way: way(), ways * 2)
    return {result.criteria["tone"].reason for result in results}


def test_one_judge_serves_sync_code_threads_and_any_number_of_loops(model, server):
    server.replies = [verdict(tone=5)]
    assert scores_from_everywhere(judged_by(Judge(model, retries=0, timeout=20))) == {"tone is 5"}


def test_so_does_a_judge_over_a_wrapped_model(server):
    server.replies = [verdict(tone=5)]
    judge = Judge(WrapperModel(pydantic_ai_model(server.url)), retries=0, timeout=20)
    assert scores_from_everywhere(judged_by(judge)) == {"tone is 5"}


# The user's client keeps connections of loops that have closed, and nothing can close those.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_so_does_a_judge_over_the_users_sdk_client(server):
    server.replies = [verdict(tone=5)]
    provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=server.url, api_key="sk-test"))
    judge = Judge(OpenAIChatModel("judge", provider=provider), retries=0, timeout=20)
    assert scores_from_everywhere(judged_by(judge)) == {"tone is 5"}
    del provider, judge
    gc.collect()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_discarded_judge_closes_its_connections(server, monkeypatch, is_named):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    server.replies = [verdict(tone=5)]
    model = "openai-chat:judge" if is_named else pydantic_ai_model(server.url)
    for _ in range(2):  # The first judge leaves the model fit for the second.
        rubric = judged_by(Judge(model))
        assert (rubric.score("text").score, len(server.connections)) == (1, 1)
        del rubric
        until(lambda: gc.collect() >= 0 and not server.connections)


async def test_an_agent_and_its_judge_can_share_a_model(server):
    server.replies = [verdict(tone=5)]
    model = pydantic_ai_model(server.url, max_retries=0)
    agent, rubric = Agent(model), judged_by(Judge(model, retries=0, timeout=20))
    async with agent:
        for _ in range(2):
            output = (await agent.run("Hello")).output
            assert rubric.score(output).score == (await rubric.ascore(output)).score == 1


async def test_the_loop_runs_on_while_the_judge_waits(model, server):
    loop_ran = threading.Event()
    server.replies = [lambda _: verdict(tone=5 if loop_ran.wait(20) else 1)]
    scoring = asyncio.create_task(judged_by(Judge(model)).ascore("text"))
    while not server.requests:
        await asyncio.sleep(0.01)
    loop_ran.set()
    assert (await scoring).score == 1


async def test_cancelling_passes_through_and_leaves_no_task(model, server):
    server.replies = [SILENCE]
    before = asyncio.all_tasks()
    scoring = asyncio.create_task(judged_by(Judge(model, samples=2)).ascore("text"))
    while len(server.requests) < 2:
        await asyncio.sleep(0.01)
    spawned = asyncio.all_tasks() - before
    scoring.cancel()
    await asyncio.wait(spawned, timeout=10)
    assert all(task.cancelled() for task in spawned)


class ModelCalls(BaseCallbackHandler):
    def __init__(self, on_start=lambda: None):
        self.seen, self.on_start = [], on_start

    def on_chat_model_start(self, *args, **kwargs):
        self.seen.append(self.on_start())


async def test_the_callbacks_of_a_surrounding_chain_do_not_see_the_judge(server):
    server.replies = [verdict(tone=5)]
    rubric, handler = judged_by(Judge(langchain_model(server.url))), ModelCalls()
    config = {"callbacks": [handler]}
    assert RunnableLambda(lambda text: rubric.score(text)).invoke("text", config).score == 1
    assert (await RunnableLambda(rubric.ascore).ainvoke("text", config)).score == 1
    assert handler.seen == []


async def test_the_judge_is_in_no_stream_of_a_graph(server):
    server.replies = [verdict(tone=5)]
    rubric = judged_by(Judge(langchain_model(server.url)))

    async def node(state):
        return {"messages": [("ai", f"scored {(await rubric.ascore('text')).score}")]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    start = {"messages": []}
    seen = [part async for part in graph.astream(start, stream_mode=["messages", "updates"])]
    seen += [event async for event in graph.astream_events(start)]
    assert "scored 1.0" in str(seen)
    assert "tone is 5" not in str(seen)


def test_a_gate_inside_the_judges_model_is_off_and_not_captured(server):
    server.replies = [verdict(tone=5)]
    strict = Gate(Rubric([("never", 1, lambda output, context: False)]), {1: Accept()})
    handler = ModelCalls(strict(lambda: "ungated"))
    gate = Gate(judged_by(Judge(langchain_model(server.url, callbacks=[handler]))), {1: Accept()})
    with capture() as decisions:
        gate.decide("text")
    assert handler.seen == ["ungated"]
    assert [decision.action for decision in decisions] == ["accept"]
