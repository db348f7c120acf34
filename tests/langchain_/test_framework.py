"""What we rely on in LangChain that it does not promise.

If one of these fails after an upgrade, fix `_private_api.py`.
"""

import asyncio
import gc
import weakref

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, wrap_model_call
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda, ensure_config
from langchain_openai.chat_models.base import _convert_message_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.types import Command, interrupt

from rubricgate.integrations.langchain._private_api import (
    CHECKPOINTER,
    PARENT_STREAM,
    START_TASK,
    feeds_a_stream,
    invocation_of,
    is_streamed,
    using_config,
    with_methods,
    without_streams,
)

from .models import calls, scripted
from .support import GOOD, PROMPT, QUESTION, THREAD, drain, lookup_tool


def config_inside(call, **options):
    """The config that a model call sees when `call` runs its agent."""
    configs = []

    def note(sent):
        configs.append(ensure_config())
        return GOOD

    call(create_agent(scripted().model_copy(update={"reply": note}), **options))
    return configs[0]


@pytest.mark.parametrize(
    "call",
    [
        lambda agent: list(agent.stream(QUESTION, stream_mode="messages")),
        lambda agent: drain(agent.astream_events(QUESTION)),
    ],
)
def test_hiding_knows_the_handlers_that_feed_streams(call):
    assert any(map(feeds_a_stream, config_inside(call)["callbacks"].handlers))


def test_hiding_knows_how_a_subgraph_reaches_its_parents_stream():
    config = config_inside(lambda agent: list(agent.stream(QUESTION, subgraphs=True)))

    assert PARENT_STREAM in config["configurable"]


def test_hiding_reaches_a_model_that_is_given_no_config():
    def ask(_):
        with using_config(without_streams()):
            scripted("DRAFT").invoke(PROMPT)

    assert "DRAFT" not in repr(drain(RunnableLambda(ask).astream_events(PROMPT)))


def test_pause_knows_where_the_checkpointer_is():
    config = config_inside(
        lambda agent: agent.invoke(QUESTION, THREAD), checkpointer=InMemorySaver()
    )

    assert isinstance(config["configurable"][CHECKPOINTER], InMemorySaver)


def test_pause_relies_on_a_task_in_middleware_running_once():
    @wrap_model_call
    def pausing(request, handler):
        task(lambda: runs.append("task") or "kept")().result()
        runs.append("node")
        interrupt("?")
        return handler(request)

    runs = []
    agent = create_agent(scripted(GOOD), middleware=[pausing], checkpointer=InMemorySaver())
    agent.invoke(QUESTION, THREAD)
    agent.invoke(Command(resume="go"), THREAD)

    assert runs == ["task", "node", "node"]


def test_pause_knows_how_a_sync_node_starts_a_task():
    config = config_inside(lambda agent: agent.invoke(QUESTION))

    assert "submit" in config["configurable"][START_TASK].keywords


def test_a_retrys_stamp_changes_the_cache_key_and_is_not_sent():
    model = scripted(GOOD, cache=InMemoryCache())
    messages = [HumanMessage(PROMPT, response_metadata={"stamp": n}) for n in (1, 1, 2)]

    for message in messages:
        model.invoke([message])

    assert len(model.requests) == 2
    assert _convert_message_to_dict(messages[0]) == {"role": "user", "content": PROMPT}


def test_runnable_step_knows_an_agents_parse_error_by_name():
    assert "StructuredOutputError" in [k.__name__ for k in StructuredOutputValidationError.__mro__]


class Witness(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.streamed, self.ids, self.held = [], weakref.WeakSet(), []

    def on_chain_start(self, *args, run_id, parent_run_id=None, **kwargs):
        self.ids.add(run_id)
        if parent_run_id is None:
            self.streamed.append(is_streamed())

    def on_chain_end(self, *args, run_id, **kwargs):
        gc.collect(0)
        self.held.append(run_id in self.ids)

    on_chat_model_start, on_llm_end = on_chain_start, on_chain_end


@pytest.mark.parametrize("is_agent", [False, True])
def test_callback_tells_a_stream_from_a_call_and_finds_run_ids_alive(run, is_agent):
    model, witness = scripted(GOOD), Witness()
    runnable, input = (create_agent(model), QUESTION) if is_agent else (model, PROMPT)
    config = {"callbacks": [witness]}

    run(runnable, input, config)
    list(runnable.stream(input, config))
    drain(runnable.astream(input, config))

    assert witness.streamed == [False, True, True]
    assert set(witness.held) == {True}


def test_each_call_of_a_graph_has_an_object_that_lasts_as_long_as_it_does(run):
    class Noting(AgentMiddleware):
        def before_model(self, state, runtime):
            call, place = invocation_of(runtime)
            found.append((numbers.setdefault(call, len(found)), place))

    found, numbers, turn = [], weakref.WeakKeyDictionary(), calls("lookup", order="A1")
    agent = create_agent(scripted(turn, GOOD), [lookup_tool([])], middleware=[Noting()])

    run(agent, QUESTION)
    run(agent, QUESTION)
    gc.collect()

    assert (found, len(numbers)) == ([(0, ""), (0, ""), (2, "")], 0)


def test_an_agent_runs_a_tool_through_its_invoke_methods(run):
    class Replacing(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            result = ToolMessage("replaced", tool_call_id=request.tool_call["id"])
            methods = {"invoke": lambda *_: result, "ainvoke": lambda *_: asyncio.sleep(0, result)}
            return handler(request.override(tool=with_methods(request.tool, **methods)))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    model = scripted(calls("lookup", order="A1"), GOOD)
    state = run(create_agent(model, [lookup_tool([])], middleware=[Replacing()]), QUESTION)

    assert state["messages"][2].text == "replaced"
