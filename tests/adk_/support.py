"""A real `Runner`, and a real Gemini client whose transport is a script."""

import inspect
import json
from contextlib import aclosing

import httpx
from google import genai
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from rubricgate import Accept, Criterion, Gate, Reject, Rubric, checks

IDS = {"user_id": "user", "session_id": "session"}
BAD, GOOD = "SECRET draft", "It ships today."
CLEAN = Rubric([Criterion("clean", 1, lambda output, _: "SECRET" not in str(output))], name="clean")
SMALL = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")], name="small")


def gate(otherwise=None, rubric=CLEAN, **options):
    return Gate(rubric, {1: Accept(), 0: otherwise or Reject()}, **options)


def call(name, /, **args):
    return {"functionCall": {"name": name, "args": args}}


def transfer(to):
    return call("transfer_to_agent", agent_name=to)


class Script:
    """Gives its replies in turn, and then repeats the last.

    A reply is a text, a part, a list of those, a candidate, or a function of the request.
    """

    def __init__(self, *replies):
        self.replies, self.requests = replies, []

    def model(self, **options):
        http = types.HttpOptions(
            base_url="http://127.0.0.1",
            httpx_async_client=httpx.AsyncClient(transport=httpx.MockTransport(self._respond)),
            httpx_client=httpx.Client(transport=httpx.MockTransport(self._respond)),
        )
        client = genai.Client(vertexai=False, api_key="none", http_options=http)
        return Gemini(model="gemini-2.5-flash", client=client, **options)

    def agent(self, name="support", **options):
        return LlmAgent(name=name, model=self.model(), **options)

    def sent(self, index=-1):
        return json.dumps(self.requests[index]["contents"])

    async def _respond(self, request):
        reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
        self.requests.append(json.loads(request.content))
        reply = reply(self.requests[-1]) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, httpx.Response):
            return reply
        if not (isinstance(reply, dict) and "finishReason" in reply):
            parts = reply if isinstance(reply, list) else [reply]
            parts = [{"text": part} if isinstance(part, str) else part for part in parts]
            reply = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}
        body = {"candidates": [reply], "usageMetadata": usage}
        if "stream" not in request.url.path:
            return httpx.Response(200, json=body)
        parts = reply.get("content", {}).get("parts", [])
        early = [{"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts[:-1]]
        if parts:
            body["candidates"] = [{**reply, "content": {"role": "model", "parts": parts[-1:]}}]
        return httpx.Response(
            200, text="".join(f"data: {json.dumps(c)}\n\n" for c in [*early, body])
        )


class Chat:
    """One session. `events` holds all that its caller was given, also by runs that raised."""

    def __init__(self, agent, *, stream=False, sessions=None, session_id="session", **app):
        self.sessions, self.events = sessions or InMemorySessionService(), []
        self.ids = {**IDS, "session_id": session_id}
        self.config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        self.runner = Runner(
            app=App(name="app", root_agent=agent, **app),
            session_service=self.sessions,
            auto_create_session=True,
        )

    async def say(self, message="Where is my order?"):
        """The text of the run's last answer, or `None`."""
        message = types.UserContent(message) if isinstance(message, str) else message
        self.turn = []
        run = self.runner.run_async(**self.ids, new_message=message, run_config=self.config)
        async with aclosing(run):
            async for event in run:
                self.events.append(event)
                self.turn.append(event)
        return next(filter(None, map(text_of, reversed(self.turn))), None)

    async def session(self):
        return await self.sessions.get_session(app_name="app", **self.ids)

    async def shown(self):
        return repr(self.events) + repr(await self.session())


def text_of(event):
    parts = (event.content and event.content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def confirmations(events, confirmed=True):
    """The message that answers each request for confirmation, or `None` if there is none."""
    parts = [
        types.Part(
            function_response=types.FunctionResponse(
                id=call.id, name=call.name, response={"confirmed": confirmed}
            )
        )
        for event in events
        for call in event.get_function_calls()
        if call.name == "adk_request_confirmation"
    ]
    return types.Content(role="user", parts=parts) if parts else None


def lookup(order: str = "A17") -> str:
    """Find an order."""
    return f"{order} left the depot."
