"""Drivers for the public conformance suite, through pydantic-ai's own OpenAI model class."""

from contextlib import asynccontextmanager

import openai
from pydantic_ai import Agent, DeferredToolRequests, capture_run_messages
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.testing import Paused


def client_for(url):
    http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates is slow.
    return openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


@asynccontextmanager
async def openai_provider(url):
    async with client_for(url) as client:
        yield OpenAIProvider(openai_client=client)


def agent_for(trial, provider, marker=None):
    kind = trial.output_type
    return Agent(
        OpenAIChatModel("scripted", provider=provider),
        output_type=marker(kind) if marker else [kind, DeferredToolRequests],
        tools=trial.tools,
        capabilities=[GateCapability(**hook) for hook in trial.hooks],
    )


async def drive(consume, trial, prompt, saved):
    async with openai_provider(trial.base_url) as provider:
        agent = agent_for(trial, provider, trial.state.get("marker"))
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


def with_output(marker, inner):
    """The `inner` driver, with the output type wrapped in a marker such as `NativeOutput`."""

    async def marked(trial):
        trial.state["marker"] = marker
        return await inner(trial)

    marked.__name__ = f"{inner.__name__}.{marker.__name__}"
    return marked


async def drain(stream, trial):
    return [trial.show(item) async for item in stream]


@driver
async def event_stream_handler(agent, trial, prompt, **options):
    async def handler(ctx, events):
        await drain(events, trial)

    result = await agent.run(prompt, event_stream_handler=handler, **options)
    return result.output, result.all_messages()


@driver
async def stream_deltas(agent, trial, prompt, **options):
    async with agent.run_stream(prompt, **options) as result:
        deltas = await drain(result.stream_text(delta=True, debounce_by=None), trial)
        return "".join(deltas), result.all_messages()


@driver
async def stream_response(agent, trial, prompt, **options):
    async with agent.run_stream(prompt, **options) as result:
        await drain(result.stream_response(debounce_by=None), trial)
        return await result.get_output(), result.all_messages()


@driver
async def iterate_outputs(agent, trial, prompt, **options):
    async with agent.iter(prompt, **options) as running:
        async for node in running:
            if Agent.is_model_request_node(trial.show(node)):
                async with node.stream(running.ctx) as stream:
                    await drain(stream.stream_output(debounce_by=None), trial)
    return running.result.output, running.result.all_messages()


def run_sync(trial):
    agent = agent_for(trial, OpenAIProvider(openai_client=client_for(trial.base_url)))
    result = agent.run_sync(trial.prompt)
    trial.show(result.all_messages())
    return result.output


def run_stream_sync(trial):
    agent = agent_for(trial, OpenAIProvider(openai_client=client_for(trial.base_url)))
    with agent.run_stream_sync(trial.prompt) as result:
        trial.show([*result.stream_output(debounce_by=None), result.all_messages()])
        return result.get_output()
