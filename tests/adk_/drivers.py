"""The conformance suite's drivers: a real `Runner`, and `LiteLlm` on the scripted server."""

import copy
from functools import partial

import openai
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from rubricgate.integrations.adk import gated
from rubricgate.testing import Paused

from .support import IDS, confirmations


async def drive(trial, mode, sessions=None, message=None):
    sessions = sessions or trial.state.setdefault("sessions", InMemorySessionService())
    message = message or types.UserContent(trial.prompt)
    is_typed = trial.output_type is not str
    http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates is slow.
    options = {"base_url": trial.base_url, "api_key": "none", "max_retries": 0}
    async with openai.AsyncOpenAI(**options, http_client=http) as client:
        agent = LlmAgent(
            name="support",
            model=LiteLlm(
                "openai/scripted", client=client, api_base=trial.base_url, api_key="none"
            ),
            tools=list(trial.tools),
            output_schema=trial.output_type if is_typed else None,
            output_key="answer",
        )
        for hook in trial.hooks:
            agent = gated(agent, **hook)
        runner = Runner(
            app_name="app", agent=agent, session_service=sessions, auto_create_session=True
        )
        config = RunConfig(streaming_mode=mode)
        try:
            run = runner.run_async(**IDS, new_message=message, run_config=config)
            events = [trial.show(event) async for event in run]
        finally:
            trial.show(await sessions.get_session(app_name="app", **IDS))
    if (answers := confirmations(events)) is not None:
        return Paused(partial(resume, trial, mode, copy.deepcopy(sessions.sessions), answers))
    text = "".join(part.text for part in events[-1].content.parts)
    return trial.output_type.model_validate_json(text) if is_typed else text


async def resume(trial, mode, saved, answers):
    sessions = trial.state["sessions"] = InMemorySessionService()
    sessions.sessions = copy.deepcopy(saved)
    return await drive(trial, mode, sessions, answers)


async def adk(trial):
    return await drive(trial, StreamingMode.NONE)


async def adk_streamed(trial):
    return await drive(trial, StreamingMode.SSE)
