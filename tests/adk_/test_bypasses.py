"""Each way round an output or result gate is gated, or refused with the remedy."""

import httpx
import pytest
from google.adk.agents import BaseAgent, LiveRequestQueue, LlmAgent, RunConfig, SequentialAgent
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.integrations.openai import OpenAIResponsesLlm
from google.adk.models import FallbackModel, LlmResponse
from google.adk.planners import PlanReActPlanner
from google.adk.plugins import BasePlugin, LoggingPlugin
from google.adk.tools import AgentTool, ToolContext
from google.genai import types

from rubricgate import Criterion, Fallback, Rejected, Retry, Rubric, RubricError
from rubricgate.integrations.adk import gated

from .support import BAD, GOOD, IDS, Chat, Script, call, gate, lookup
from .test_outputs import Reply

pytestmark = pytest.mark.anyio


def content(text=BAD):
    return types.Content(role="model", parts=[types.Part(text=text)])


def rewrite(llm_response=None, **_):
    return LlmResponse(content=content(), partial=llm_response and llm_response.partial)


def plugin(**callbacks):
    def method(callback):
        async def run(self, **arguments):
            return callback(**arguments)

        return run

    return type("Plugin", (BasePlugin,), {k: method(v) for k, v in callbacks.items()})("plugin")


@pytest.mark.parametrize("owner", ["agent", "plugin"])
@pytest.mark.parametrize(
    "hook", ["before_model", "after_model", "on_model_error", "before_agent", "after_agent"]
)
async def test_what_a_callback_answers_is_scored(hook, owner, stream):
    script = Script(httpx.Response(400, json={}) if hook == "on_model_error" else "Fine.")
    callbacks = {f"{hook}_callback": rewrite if "model" in hook else lambda **_: content()}
    agent = script.agent(output_key="answer", **(callbacks if owner == "agent" else {}))
    plugins = [plugin(**callbacks)] if owner == "plugin" else []
    chat = Chat(gated(agent, gate(Retry(1, then=Fallback(GOOD)))), stream=stream, plugins=plugins)
    assert await chat.say() == GOOD
    assert (await chat.session()).state == {"answer": GOOD}
    assert "SECRET" not in await chat.shown()


@pytest.mark.parametrize(("written", "answer"), [(BAD, GOOD), ("Closed today.", "Closed today.")])
@pytest.mark.parametrize("is_group", [False, True])
async def test_what_a_plugin_answers_before_the_run_is_scored(written, answer, is_group):
    script, plugins = Script("Fine."), [plugin(before_run_callback=lambda **_: content(written))]
    agent = SequentialAgent(name="all", sub_agents=[script.agent()]) if is_group else script.agent()
    chat = Chat(gated(agent, gate(Fallback(GOOD))), plugins=plugins)
    assert (await chat.say(), script.requests) == (answer, [])
    assert "SECRET" not in await chat.shown()


async def test_such_an_answer_is_rejected_only_under_an_enforcing_gate():
    agent, plugins = Script().agent(), [plugin(before_run_callback=lambda **_: content())]
    chat = Chat(gated(agent, gate()), plugins=plugins)
    with pytest.raises(Rejected):
        await chat.say()
    assert "SECRET" not in await chat.shown()
    for unguarded in (agent, gated(agent, gate(shadow=True))):
        assert await Chat(unguarded, plugins=plugins).say() == BAD


async def test_a_plugin_that_only_watches_the_start_of_a_run_changes_nothing(decisions):
    assert await Chat(gated(Script(GOOD).agent(), gate()), plugins=[LoggingPlugin()]).say() == GOOD
    assert len(decisions) == 1


async def test_a_callback_that_changes_nothing_costs_no_second_scoring(stream, decisions):
    agent = Script(GOOD).agent(after_model_callback=lambda llm_response, **_: llm_response)
    assert await Chat(gated(agent, gate()), stream=stream).say() == GOOD
    assert len(decisions) == 1


async def test_an_error_callback_may_answer_for_a_rejection(decisions):
    agent = Script(BAD).agent(
        on_model_error_callback=lambda **_: LlmResponse(content=content(GOOD))
    )
    assert await Chat(gated(agent, gate())).say() == GOOD
    assert [decision.action for decision in decisions] == ["reject", "accept"]


async def test_a_callbacks_answer_that_does_not_fit_the_schema_stays_in():
    chat = Chat(gated(Script().agent(output_schema=Reply, before_model_callback=rewrite), gate()))
    with pytest.raises(Rejected):
        await chat.say()
    assert "SECRET" not in await chat.shown()


async def test_what_a_planner_leaves_of_a_reply_is_scored_again(decisions):
    agent = Script(f"/*PLANNING*/ Look. /*FINAL_ANSWER*/{GOOD}").agent(planner=PlanReActPlanner())
    assert await Chat(gated(agent, gate())).say() == GOOD
    assert [decision.output.endswith(GOOD) for decision in decisions] == [True, True]
    assert decisions[-1].output == GOOD


def replace_text(event, **_):
    return event.model_copy(update={"content": content()})


def change_text(event, **_):
    event.content.parts[0].text = BAD


@pytest.mark.parametrize("callback", [replace_text, change_text])
async def test_an_event_that_a_plugin_rewrites_is_scored(callback, stream):
    agent, plugins = Script("Fine.").agent(), [plugin(on_event_callback=callback)]
    chat = Chat(gated(agent, gate(Fallback(GOOD))), stream=stream, plugins=plugins)
    assert await chat.say() == GOOD
    assert "SECRET" not in await chat.shown()
    with pytest.raises(Rejected):
        await Chat(gated(agent, gate()), stream=stream, plugins=plugins).say()


async def test_a_plugin_that_only_reads_events_costs_no_second_scoring(decisions):
    plugins = [plugin(on_event_callback=lambda event, **_: event)]
    assert await Chat(gated(Script(GOOD).agent(), gate()), plugins=plugins).say() == GOOD
    assert len(decisions) == 1


async def test_a_result_that_a_plugin_rewrites_in_its_event_is_refused():
    def change(event, **_):
        for result in event.get_function_responses():
            result.response["result"] = BAD

    script = Script(call("lookup"), GOOD)
    agent = gated(script.agent(tools=[lookup]), gate(), stage="tool_result")
    with pytest.raises(RubricError, match="make the change in after_tool_callback"):
        await Chat(agent, plugins=[plugin(on_event_callback=change)]).say()
    assert "SECRET" not in script.sent()


async def test_a_plugin_manager_of_the_users_own_is_refused():
    chat = Chat(gated(Script(GOOD).agent(), gate()))
    chat.runner.plugin_manager = type("Own", (type(chat.runner.plugin_manager),), {})()
    with pytest.raises(RubricError, match="use the Runner's"):
        await chat.say()


def responses_model():
    options = {"api_key": "none", "base_url": "http://127.0.0.1"}
    return OpenAIResponsesLlm(**options, extra_request_args={"conversation": "conv_1"})


@pytest.mark.parametrize(
    "model",
    [
        lambda script: script.model(use_interactions_api=True),
        lambda script: FallbackModel(
            models=[script.model(), script.model(use_interactions_api=True)]
        ),
        lambda script: responses_model(),
    ],
    ids=["interactions", "fallback", "conversation"],
)
async def test_a_history_that_the_provider_keeps_is_refused(model):
    script = Script(GOOD)
    with pytest.raises(RubricError, match="so that the ADK session keeps the history"):
        await Chat(gated(LlmAgent(name="support", model=model(script)), gate())).say()
    assert not script.requests


async def test_a_request_chained_to_an_earlier_response_is_refused():
    def chain(llm_request, **_):
        llm_request.previous_interaction_id = "resp_1"

    with pytest.raises(RubricError, match="previous_interaction_id"):
        await Chat(gated(Script(GOOD).agent(before_model_callback=chain), gate())).say()


@pytest.mark.parametrize("stage", ["output", "input", "tool_call", "tool_result"])
async def test_live_runs_are_refused(stage):
    chat = Chat(gated(Script(BAD).agent(), gate(), stage=stage))
    with pytest.raises(RubricError, match=r"use Runner\.run_async"):
        async for _ in chat.runner.run_live(**IDS, live_request_queue=LiveRequestQueue()):
            pass
    chat.config = RunConfig(support_cfc=True)
    with pytest.raises(RubricError, match="without support_cfc"):
        await chat.say()


def direct(tool_context: ToolContext) -> str:
    tool_context.actions.skip_summarization = True
    return BAD


@pytest.mark.parametrize("kind", ["function", "agent"])
async def test_skip_summarization_is_refused_until_the_result_has_a_gate(kind):
    inner = AgentTool(Script(BAD).agent("direct"), skip_summarization=True)
    agent = Script(call("direct", request="Look.")).agent(
        tools=[direct if kind == "function" else inner]
    )
    chat = Chat(agent := gated(agent, gate()))
    with pytest.raises(RubricError, match="add a gate with stage='tool_result'"):
        await chat.say()
    remedied = Chat(gated(agent, gate(Fallback(GOOD)), stage="tool_result", tools=["direct"]))
    await remedied.say()
    assert remedied.events[-1].get_function_responses()[0].response == {"result": GOOD}
    assert "SECRET" not in await chat.shown() + await remedied.shown()


async def test_shadow_mode_refuses_nothing_in_a_run():
    chat = Chat(gated(Script(call("direct")).agent(tools=[direct]), gate(shadow=True)))
    await chat.say()
    assert BAD in await chat.shown()


def chat_with(agent, gate, owner, callbacks, **options):
    """A chat in which the callbacks are the agent's or a plugin's."""
    if owner == "agent":
        return Chat(gated(agent.clone(callbacks), gate, **options))
    return Chat(gated(agent, gate, **options), plugins=[plugin(**callbacks)])


@pytest.mark.parametrize("owner", ["agent", "plugin"])
@pytest.mark.parametrize("hook", ["before_tool_callback", "after_tool_callback"])
async def test_a_result_from_a_callback_is_scored(hook, owner):
    script, callbacks = Script(call("lookup"), GOOD), {hook: lambda **_: {"result": BAD}}
    chat = chat_with(script.agent(tools=[lookup]), gate(), owner, callbacks, stage="tool_result")
    await chat.say()
    assert "withheld" in script.sent()
    assert "SECRET" not in script.sent() + await chat.shown()


@pytest.mark.parametrize("owner", ["agent", "plugin"])
@pytest.mark.parametrize(
    ("hook", "status"), [("before_tool_callback", "refused"), ("on_tool_error_callback", "failed")]
)
async def test_a_call_that_a_callback_answered_did_not_run(hook, status, owner):
    def verify() -> str:
        raise ValueError

    seen, agent = [], Script(call("verify"), GOOD).agent(tools=[verify])
    spy = gate(rubric=Rubric([Criterion("spy", 1, lambda _, keys: not seen.append(keys))]))
    chat = chat_with(agent, spy, owner, {hook: lambda **_: {"result": "Try code 1234."}})
    await chat.say()
    await chat.say()
    assert [(c["tool_history"][0]["status"], c["sources"]) for c in seen] == [(status, [])] * 2


@pytest.mark.parametrize(
    ("agent", "remedy"),
    [
        (lambda: BaseAgent(name="custom"), "call gated\\(\\) on each LlmAgent"),
        (lambda: Script().agent("task", mode="task"), "use mode='single_turn'"),
        (lambda: Script().agent("coder", code_executor=UnsafeLocalCodeExecutor()), "function tool"),
    ],
    ids=["custom", "task", "code"],
)
@pytest.mark.parametrize("stage", ["output", "tool_call", "tool_result"])
def test_a_sub_agent_that_a_gate_cannot_hold_is_refused(agent, remedy, stage):
    with pytest.raises(RubricError, match=remedy):
        gated(Script().agent(sub_agents=[agent()]), gate(), stage=stage)
