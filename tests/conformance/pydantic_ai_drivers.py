from functools import partial

from pydantic_ai import Agent, NativeOutput, PromptedOutput, capture_run_messages

from rubricgate.integrations.pydantic_ai import GateCapability
from tests.pydantic_ai_.models import model_of, parts_for

from .driver import PROMPT, Answer, Driver

# The shipped suite has the rules. These differ by how the caller reads the run.
Driver = partial(Driver, scenarios=("reject", "retry-accept", "retry-fallback"))


def agent_for(gate, call, marker):
    model = model_of(lambda messages, info: parts_for(call.draft(messages), info))
    output_type = call.output_type if marker is None else marker(call.output_type)
    return Agent(model, output_type=output_type, capabilities=[GateCapability(gate)])


def run_sync(gate, call, marker=None):
    with capture_run_messages() as messages:
        try:
            return finished(agent_for(gate, call, marker).run_sync(PROMPT), call)
        finally:
            call.show("history", messages)


def run_stream_sync(gate, call, marker=None):
    with agent_for(gate, call, marker).run_stream_sync(PROMPT) as result:
        for output in result.stream_output(debounce_by=None):
            call.show("stream", output)
        call.show("history", result.all_messages())
        return result.get_output()


async def drive(consume, gate, call, marker=None):
    with capture_run_messages() as messages:
        try:
            return await consume(agent_for(gate, call, marker), call)
        finally:
            call.show("history", messages)


def finished(result, call):
    call.show("history", result.all_messages_json())
    call.show("response", result.response)
    return result.output


async def drain(stream, call):
    return [call.show("stream", item) async for item in stream]


async def run(agent, call):
    return finished(await agent.run(PROMPT), call)


async def event_stream_handler(agent, call):
    async def handler(ctx, events):
        await drain(events, call)

    return finished(await agent.run(PROMPT, event_stream_handler=handler), call)


async def run_stream_events(agent, call):
    async with agent.run_stream_events(PROMPT) as events:
        return finished((await drain(events, call))[-1].result, call)


async def stream_text(agent, call):
    async with agent.run_stream(PROMPT) as result:
        return (await drain(result.stream_text(debounce_by=None), call))[-1]


async def stream_deltas(agent, call):
    async with agent.run_stream(PROMPT) as result:
        return "".join(await drain(result.stream_text(delta=True, debounce_by=None), call))


async def stream_output(agent, call):
    async with agent.run_stream(PROMPT) as result:
        return (await drain(result.stream_output(debounce_by=None), call))[-1]


async def stream_response(agent, call):
    async with agent.run_stream(PROMPT) as result:
        await drain(result.stream_response(debounce_by=None), call)
        return await result.get_output()


async def iterate(agent, call, read=lambda stream: stream):
    async with agent.iter(PROMPT) as run:
        async for node in run:
            call.show("state", node)
            if Agent.is_model_request_node(node):
                async with node.stream(run.ctx) as stream:
                    await drain(read(stream), call)
    return finished(run.result, call)


async def iterate_outputs(agent, call):
    return await iterate(agent, call, lambda stream: stream.stream_output(debounce_by=None))


def driver(consume, marker=None, **options):
    name = f"pydantic_ai.{consume.__name__}" + (f".{marker.__name__}" if marker else "")
    return Driver(name, partial(drive, consume, marker=marker), **options)


DRIVERS = [
    Driver("pydantic_ai.run_sync", run_sync),
    Driver("pydantic_ai.run_stream_sync", run_stream_sync),
    driver(run),
    driver(event_stream_handler),
    driver(run_stream_events),
    driver(stream_text, output_types=(str,)),
    driver(stream_deltas, output_types=(str,)),
    driver(stream_output),
    driver(stream_response),
    driver(iterate),
    driver(iterate_outputs),
    driver(run, NativeOutput, output_types=(Answer,)),
    driver(stream_output, NativeOutput, output_types=(Answer,)),
    driver(run_stream_events, PromptedOutput, output_types=(Answer,)),
]
