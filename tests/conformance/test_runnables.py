"""The shipped suite on each way of calling LangChain's `GatedRunnable` and `GateCallback`."""

import inspect

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from rubricgate.integrations.langchain import GateCallback, GatedRunnable
from tests.langchain_.drivers import chat_model

from .subsets import FEW, ONE_TURN, WITHOUT_RETRIES, cases


def answer_of(returned):
    if isinstance(returned, dict):
        returned = returned.get("structured_response") or returned.get("parsed") or returned
    if isinstance(returned, dict):
        returned = returned["messages"][-1]
    return returned.text if isinstance(returned, BaseMessage) else returned


# The subjects. Each gives a runnable and its input.


def typed(model, trial, **options):
    if trial.output_type is str:
        return model
    return model.with_structured_output(trial.output_type, method="function_calling", **options)


def chain_around(model, trial):
    chain = ChatPromptTemplate([("user", "{question}")]) | typed(model, trial)
    return chain | StrOutputParser() if trial.output_type is str else chain


def agent_around(model, trial):
    wanted = None if trial.output_type is str else ToolStrategy(trial.output_type)
    return create_agent(model, response_format=wanted)


def gated_model(gate, model, trial):
    return typed(GatedRunnable(model, gate), trial), trial.prompt


def gated_with_raw(gate, model, trial):
    return typed(GatedRunnable(model, gate), trial, include_raw=True), trial.prompt


def gated_in_a_pipe(gate, model, trial):
    return chain_around(GatedRunnable(model, gate), trial), {"question": trial.prompt}


def gated_chain(gate, model, trial):
    return GatedRunnable(chain_around(model, trial), gate), {"question": trial.prompt}


def gated_agent(gate, model, trial):
    return GatedRunnable(agent_around(model, trial), gate), {"messages": [("user", trial.prompt)]}


def watched_model(gate, model, trial):
    return typed(model, trial).with_config(callbacks=[GateCallback(gate)]), trial.prompt


def watched_chain(gate, model, trial):
    chain = chain_around(model, trial).with_config(callbacks=[GateCallback(gate)])
    return chain, {"question": trial.prompt}


def watched_agent(gate, model, trial):
    agent = agent_around(model, trial).with_config(callbacks=[GateCallback(gate)])
    return agent, {"messages": [("user", trial.prompt)]}


# The ways to call one. Each gives the final output.


def invoke(runnable, input, trial):
    return runnable.invoke(input)


async def ainvoke(runnable, input, trial):
    return await runnable.ainvoke(input)


def batch(runnable, input, trial):
    return runnable.batch([input])[0]


async def abatch(runnable, input, trial):
    return (await runnable.abatch([input]))[0]


def joined(chunks):
    if isinstance(chunks[0], BaseMessage):
        return sum(chunks[1:], chunks[0])
    return "".join(chunks) if isinstance(chunks[0], str) else chunks[-1]


def stream(runnable, input, trial):
    return joined([trial.show(chunk) for chunk in runnable.stream(input)])


async def astream(runnable, input, trial):
    return joined([trial.show(chunk) async for chunk in runnable.astream(input)])


async def astream_events(runnable, input, trial):
    events = [trial.show(event) async for event in runnable.astream_events(input)]
    return events[-1]["data"]["output"]


def driver(subject, way):
    def start(trial):
        return way(*subject(trial.hooks[0]["gate"], chat_model(trial.base_url), trial), trial)

    def run(trial):
        return answer_of(trial.show(start(trial)))

    async def arun(trial):
        return answer_of(trial.show(await start(trial)))

    chosen = arun if inspect.iscoroutinefunction(way) else run
    chosen.__name__ = f"{subject.__name__}.{way.__name__}"
    return chosen


def suite(subject, names, first, *others, **kinds):
    """The named cases for the first way of calling, and a few of them for the other ways."""
    few = [name for name in FEW if name in names]
    rest = (case for way in others for case in cases(driver(subject, way), few, **kinds))
    return [*cases(driver(subject, first), names, **kinds), *rest]


CASES = [
    *suite(gated_model, ONE_TURN, invoke, ainvoke, batch, abatch, stream, astream, astream_events),
    *suite(gated_with_raw, ONE_TURN, ainvoke, invoke, text=False),
    *suite(gated_in_a_pipe, ONE_TURN, astream_events, stream),
    *suite(gated_chain, ONE_TURN, invoke, astream_events),
    *suite(gated_agent, ONE_TURN, invoke, astream_events),
    *suite(watched_model, WITHOUT_RETRIES, invoke, ainvoke, batch, abatch),
    *suite(watched_chain, WITHOUT_RETRIES, abatch, invoke),
    *suite(watched_agent, WITHOUT_RETRIES, ainvoke, invoke),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_runnable_conforms(case):
    case.run()
