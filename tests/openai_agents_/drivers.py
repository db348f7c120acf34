"""Runs a conformance trial through the real SDK, in each of its three ways."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import openai
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
)

from rubricgate.integrations.openai_agents import gated
from rubricgate.testing import Paused

CONFIG = RunConfig(tracing_disabled=True)


def client_for(url):
    http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates is slow.
    return openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


async def run_plain(agent, input, show=repr, **options):
    return await Runner.run(agent, input, **{"run_config": CONFIG} | options)


async def run_streamed(agent, input, show=repr, **options):
    result = Runner.run_streamed(agent, input, **{"run_config": CONFIG} | options)
    async for event in result.stream_events():
        item = getattr(event, "item", None)
        show(getattr(event, "data", None) or getattr(item, "raw_item", None))
    return result


def agent_for(trial, client):
    agent = Agent(
        "support",
        model=OpenAIChatCompletionsModel("scripted", client),
        tools=[function_tool(tool) for tool in trial.tools],
        output_type=trial.output_type,
    )
    for hook in trial.hooks:
        agent = gated(agent, **hook)
    return agent


def outcome_of(trial, result, resume):
    trial.show((result.raw_responses, result.to_input_list()))
    if not result.interruptions:
        return result.final_output
    state = result.to_state().to_string()
    trial.show(state)
    return Paused(lambda: resume(state))


async def drive(trial, run, saved=None):
    session = SQLiteSession("trial")
    await session.add_items(trial.state.get("history", []))
    async with client_for(trial.base_url) as client:
        try:
            agent = agent_for(trial, client)
            input = trial.prompt if saved is None else await RunState.from_string(agent, saved)
            result = await run(agent, input, trial.show, session=session)
        finally:
            trial.state["history"] = trial.show(await session.get_items())
            session.close()
    return outcome_of(trial, result, lambda state: drive(trial, run, state))


async def plain(trial):
    return await drive(trial, run_plain)


async def streamed(trial):
    return await drive(trial, run_streamed)


def sync(trial, saved=None):
    """`run_sync` takes over the loop of its thread, so it gets one. The history is a list."""

    def run():
        with asyncio.Runner() as loop:
            client = client_for(trial.base_url)
            loop.get_loop()
            try:
                agent = agent_for(trial, client)
                said = [*trial.state.get("history", []), {"role": "user", "content": trial.prompt}]
                input = said if saved is None else loop.run(RunState.from_string(agent, saved))
                return Runner.run_sync(agent, input, run_config=CONFIG)
            finally:
                loop.run(client.close())

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(copy_context().run, run).result()
    trial.state["history"] = result.to_input_list()
    return outcome_of(trial, result, lambda state: sync(trial, state))
