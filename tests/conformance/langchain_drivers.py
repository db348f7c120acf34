"""Each way of calling `GatedRunnable` and `GateCallback`. The shipped suite has the middleware."""

import inspect

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from rubricgate.integrations.langchain import GateCallback, GatedRunnable
from tests.langchain_.models import Model

from .driver import PROMPT, Answer, Driver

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


def agent_around(model, call):
    wanted = None if call.output_type is str else ToolStrategy(Answer)
    return create_agent(model, response_format=wanted)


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


def watched_model(gate, model, call):
    return typed(model, call).with_config(callbacks=[GateCallback(gate)]), PROMPT


def watched_chain(gate, model, call):
    return chain_around(model, call).with_config(callbacks=[GateCallback(gate)]), {
        "question": PROMPT
    }


def watched_agent(gate, model, call):
    agent = agent_around(model, call)
    return agent.with_config(callbacks=[GateCallback(gate)]), QUESTION


# The ways to call one. Each gives the final output.


def invoke(runnable, input, call):
    return runnable.invoke(input)


async def ainvoke(runnable, input, call):
    return await runnable.ainvoke(input)


def batch(runnable, input, call):
    return runnable.batch([input])[0]


async def abatch(runnable, input, call):
    return (await runnable.abatch([input]))[0]


def joined(chunks):
    is_text = isinstance(chunks[0], str | BaseMessage)
    return (
        sum(chunks[1:], chunks[0])
        if isinstance(chunks[0], BaseMessage)
        else ("".join(chunks) if is_text else chunks[-1])
    )


def stream(runnable, input, call):
    return joined([call.show("stream", chunk) for chunk in runnable.stream(input)])


async def astream(runnable, input, call):
    return joined([call.show("stream", chunk) async for chunk in runnable.astream(input)])


async def astream_events(runnable, input, call):
    events = [call.show("events", event) async for event in runnable.astream_events(input)]
    return events[-1]["data"]["output"]


def driver(subject, way, **options):
    def run(gate, call):
        runnable, input = subject(gate, Model(reply=call.draft), call)
        return answer_of(call.show("result", way(runnable, input, call)))

    async def arun(gate, call):
        runnable, input = subject(gate, Model(reply=call.draft), call)
        return answer_of(call.show("result", await way(runnable, input, call)))

    name = f"langchain.{subject.__name__}.{way.__name__}"
    return Driver(name, arun if inspect.iscoroutinefunction(way) else run, **options)


def drivers(subject, in_full, *ways, **options):
    """The way of calling changes no decision, so all ways but the first get a few scenarios."""
    few = ("reject", "retry-accept", "fallback", "shadow", "feedback")
    return [
        driver(subject, in_full, **options),
        *(driver(subject, way, scenarios=few, **options) for way in ways),
    ]


DRIVERS = [
    *drivers(gated_model, invoke, ainvoke, batch, abatch, stream, astream, astream_events),
    *drivers(gated_with_raw, ainvoke, invoke, output_types=(Answer,)),
    *drivers(gated_in_a_pipe, astream_events, stream),
    *drivers(gated_chain, invoke, astream_events),
    *drivers(gated_agent, invoke, astream_events),
    *drivers(watched_model, invoke, ainvoke, batch, abatch, changes_answers=False),
    *drivers(watched_chain, abatch, invoke, changes_answers=False),
    *drivers(watched_agent, ainvoke, invoke, changes_answers=False),
]
