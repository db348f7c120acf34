"""Drivers for the public conformance suite, through pydantic-ai's own OpenAI model class."""

from contextlib import asynccontextmanager

import openai
from pydantic_ai import Agent, DeferredToolRequests, capture_run_messages
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.testing import Paused


@asynccontextmanager
async def openai_provider(url):
    http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates is slow.
    options = {"base_url": url, "api_key": "none", "max_retries": 0, "http_client": http}
    async with openai.AsyncOpenAI(**options) as client:
        yield OpenAIProvider(openai_client=client)


async def drive(consume, trial, prompt, saved):
    async with openai_provider(trial.base_url) as provider:
        agent = Agent(
            OpenAIChatModel("scripted", provider=provider),
            output_type=[trial.output_type, DeferredToolRequests],
            tools=trial.tools,
            capabilities=[GateCapability(**hook) for hook in trial.hooks],
        )
        history = ModelMessagesTypeAdapter.validate_json(saved)
        with capture_run_messages() as messages:
            try:
                output, messages = await consume(agent, trial, prompt, message_history=history)
            finally:
                trial.state["history"] = saved = ModelMessagesTypeAdapter.dump_json(messages)
                trial.show(saved)
    if isinstance(trial.show(output), DeferredToolRequests):
        return Paused(lambda: drive(consume, trial, None, saved))
    return output


def driver(consume):
    async def next_turn(trial):
        return await drive(consume, trial, trial.prompt, trial.state.get("history", "[]"))

    next_turn.__name__ = consume.__name__
    return next_turn


@driver
async def run(agent, trial, prompt, **options):
    result = await agent.run(prompt, **options)
    return result.output, result.all_messages()


@driver
async def run_stream_events(agent, trial, prompt, **options):
    async with agent.run_stream_events(prompt, **options) as events:
        result = [trial.show(event) async for event in events][-1].result
    return result.output, result.all_messages()


@driver
async def run_stream(agent, trial, prompt, **options):
    async with agent.run_stream(prompt, **options) as result:
        async for output in result.stream_output(debounce_by=None):
            trial.show(output)
        return await result.get_output(), result.all_messages()


@driver
async def iterate(agent, trial, prompt, **options):
    async with agent.iter(prompt, **options) as running:
        async for node in running:
            if Agent.is_model_request_node(node) or Agent.is_call_tools_node(node):
                async with node.stream(running.ctx) as events:
                    async for event in events:
                        trial.show(event)
    return running.result.output, running.result.all_messages()
