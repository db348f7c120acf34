"""Drivers for the public conformance suite: `create_agent` on the real ChatOpenAI."""

import openai
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from rubricgate.integrations.langchain import GateMiddleware
from rubricgate.testing import Paused

from .support import THREAD

MODES = ["messages", "updates", "values", "tools", "debug"]


def chat_model(url, **options):
    # Loading certificates is slow, and these servers are on loopback.
    return ChatOpenAI(
        model="m",
        base_url=url,
        api_key="none",
        max_retries=0,
        stream_usage=True,
        http_client=openai.DefaultHttpxClient(verify=False),
        http_async_client=openai.DefaultAsyncHttpxClient(verify=False),
        **options,
    )


def agent_for(trial, model, strategy):
    """A new agent for each turn and each resume, as another process would build."""
    serde = JsonPlusSerializer(allowed_msgpack_modules=[trial.output_type])
    return create_agent(
        model,
        trial.tools,
        middleware=[
            GateMiddleware(**hook, interrupt=hook["gate"].store is not None)
            if hook["stage"].startswith("tool")
            else GateMiddleware(**hook)
            for hook in trial.hooks
        ],
        response_format=None if trial.output_type is str else strategy(trial.output_type),
        checkpointer=trial.state.setdefault("saver", InMemorySaver(serde=serde)),
    )


def outcome(agent, resume):
    state = agent.get_state(THREAD)
    if state.interrupts:
        return Paused(resume)
    return state.values.get("structured_response") or state.values["messages"][-1].text


def invoked(trial, resuming=False):
    model = chat_model(trial.base_url)
    agent = agent_for(trial, model, ToolStrategy)
    try:
        trial.show(agent.invoke(None if resuming else {"messages": [trial.prompt]}, THREAD))
    finally:
        trial.show(list(agent.get_state_history(THREAD)))
        model.root_client.close()
    return outcome(agent, lambda: invoked(trial, True))


async def streamed(trial, resuming=False):
    model = chat_model(trial.base_url)
    agent = agent_for(trial, model, ProviderStrategy)
    input = None if resuming else {"messages": [trial.prompt]}
    try:
        async for event in agent.astream_events(input, THREAD, stream_mode=MODES, subgraphs=True):
            trial.show(event)
    finally:
        trial.show(list(agent.get_state_history(THREAD)))
        await model.root_async_client.close()
    return outcome(agent, lambda: streamed(trial, True))
