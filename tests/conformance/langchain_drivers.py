"""Each way of calling a gated LangChain model, chain or agent."""

import inspect
from contextlib import contextmanager

from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from rubricgate.integrations.langchain import GateCallback, GatedRunnable, GateMiddleware
from tests.langchain_.models import Model

from .driver import PROMPT, Answer, Driver

THREAD = {"configurable": {"thread_id": "1"}}
MODES = ["messages", "updates", "values", "custom", "debug"]
QUESTION = {"messages": [("user", PROMPT)]}


def answer_of(returned):
    if isinstance(returned, dict):
        returned = returned.get("structured_response") or returned.get("parsed") or returned
    if isinstance(returned, dict):
        returned = returned["messages"][-1]
    return returned.text if isinstance(returned, BaseMessage) else returned


# The subjects. Each gives a runnable and its input.


def typed(model, call, **options):
    return model if call.output_type is str else model.with_structured_output(Answer, **options)


def chain_around(model, call):
    chain = ChatPromptTemplate([("user", "{question}")]) | typed(model, call)
    return chain | StrOutputParser() if call.output_type is str else chain


def agent_around(model, call, strategy=ToolStrategy, **options):
    wanted = None if call.output_type is str else strategy(Answer)
    return create_agent(model, response_format=wanted, **options)


def gated_model(gate, model, call):
    return typed(GatedRunnable(model, gate), call), PROMPT


def gated_with_raw(gate, model, call):
    return typed(GatedRunnable(model, gate), call, include_raw=True), PROMPT


def gated_in_a_pipe(gate, model, call):
    return chain_around(GatedRunnable(model, gate), call), {"question": PROMPT}


def gated_chain(gate, model, call):
    return GatedRunnable(chain_around(model, call), gate), {"question": PROMPT}


def gated_agent(gate, model, call):
    return GatedRunnable(agent_around(model, call), gate), QUESTION


def saver():
    return InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[Answer]))


def middleware(gate, model, call, strategy=ToolStrategy):
    options = {"middleware": [GateMiddleware(gate)], "checkpointer": saver()}
    return agent_around(model, call, strategy, **options), QUESTION


def native_middleware(gate, model, call):
    return middleware(gate, model, call, ProviderStrategy)


def watched_model(gate, model, call):
    return typed(model, call).with_config(callbacks=[GateCallback(gate)]), PROMPT


def watched_chain(gate, model, call):
    return chain_around(model, call).with_config(callbacks=[GateCallback(gate)]), {
        "question": PROMPT
    }


def watched_agent(gate, model, call):
    agent = agent_around(model, call, checkpointer=saver())
    return agent.with_config(callbacks=[GateCallback(gate)]), QUESTION


# The ways to call one. Each gives the final output.


def invoke(runnable, input, call):
    return runnable.invoke(input, THREAD)


async def ainvoke(runnable, input, call):
    return await runnable.ainvoke(input, THREAD)


def batch(runnable, input, call):
    return runnable.batch([input], THREAD)[0]


async def abatch(runnable, input, call):
    return (await runnable.abatch([input], THREAD))[0]


def joined(chunks):
    is_text = isinstance(chunks[0], str | BaseMessage)
    return (
        sum(chunks[1:], chunks[0])
        if isinstance(chunks[0], BaseMessage)
        else ("".join(chunks) if is_text else chunks[-1])
    )


def stream(runnable, input, call):
    return joined([call.show("stream", chunk) for chunk in runnable.stream(input, THREAD)])


async def astream(runnable, input, call):
    return joined([call.show("stream", chunk) async for chunk in runnable.astream(input, THREAD)])


async def astream_events(runnable, input, call):
    events = [call.show("events", event) async for event in runnable.astream_events(input, THREAD)]
    return events[-1]["data"]["output"]


def stream_modes(agent, input, call):
    for chunk in agent.stream(input, THREAD, stream_mode=MODES, subgraphs=True):
        call.show("stream", chunk)
    return agent.get_state(THREAD).values


async def astream_modes(agent, input, call):
    async for chunk in agent.astream(input, THREAD, stream_mode=MODES, subgraphs=True):
        call.show("stream", chunk)
    return agent.get_state(THREAD).values


@contextmanager
def built(subject, gate, call):
    runnable, input = subject(gate, Model(reply=call.draft), call)
    try:
        yield runnable, input
    finally:
        if getattr(runnable, "checkpointer", None):
            call.show("history", list(runnable.get_state_history(THREAD)))


def driver(subject, way, **options):
    def run(gate, call):
        with built(subject, gate, call) as (runnable, input):
            return answer_of(call.show("result", way(runnable, input, call)))

    async def arun(gate, call):
        with built(subject, gate, call) as (runnable, input):
            return answer_of(call.show("result", await way(runnable, input, call)))

    name = f"langchain.{subject.__name__}.{way.__name__}"
    return Driver(name, arun if inspect.iscoroutinefunction(way) else run, **options)


CALLS = [invoke, ainvoke, batch, abatch]
DRIVERS = [
    *(driver(gated_model, way) for way in [*CALLS, stream, astream, astream_events]),
    *(driver(gated_with_raw, way, output_types=(Answer,)) for way in [invoke, ainvoke]),
    *(driver(gated_in_a_pipe, way) for way in [stream, astream_events]),
    *(driver(gated_chain, way) for way in [invoke, astream_events]),
    *(driver(gated_agent, way) for way in [invoke, astream_events]),
    *(
        driver(middleware, w)
        for w in [invoke, ainvoke, stream_modes, astream_modes, astream_events]
    ),
    *(driver(native_middleware, w, output_types=(Answer,)) for w in [stream_modes, astream_events]),
    *(driver(watched_model, way, changes_answers=False) for way in CALLS),
    *(driver(watched_chain, way, changes_answers=False) for way in CALLS),
    *(driver(watched_agent, w, changes_answers=False, leaks=("history",)) for w in CALLS[:2]),
]
