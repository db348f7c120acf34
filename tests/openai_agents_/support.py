"""Scripted replies behind the real OpenAI client, in both of its protocols."""

import asyncio
import json
from dataclasses import dataclass, field

import httpx2
import openai
from agents import Agent, OpenAIProvider, RunState, function_tool

from rubricgate import Accept, Criterion, Gate, Rubric

HANG, FAIL = object(), object()


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    text: str = ""


class Provider:
    """Numbers its calls as some servers do, so two conversations have the same call ids."""

    def __init__(self, api):
        self.api, self.requests, self.replies = api, [], []
        self.is_hanging = asyncio.Event()
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle))
        self.client = openai.AsyncOpenAI(
            base_url="http://model.test/v1", api_key="none", max_retries=0, http_client=http
        )
        self.models = OpenAIProvider(openai_client=self.client, use_responses=api == "responses")

    def script(self, *replies):
        """Each is a text, one or more calls, or a function of the request. The last repeats."""
        self.replies, self.requests = list(replies), []

    def alter(self, whole, events):
        """A test replaces this to change a reply before it is sent."""

    def agent(self, name="support", **options):
        return Agent(name, model=self.models.get_model("scripted"), **options)

    def sent(self, index=-1):
        request = self.requests[index]
        return json.dumps(request.get("messages") or request["input"])

    async def _handle(self, http_request):
        request = json.loads(http_request.content)
        reply = self.replies[min(number := len(self.requests), len(self.replies) - 1)]
        self.requests.append(request)
        await asyncio.sleep(0)
        reply = reply(request) if callable(reply) else reply
        if reply is HANG:
            self.is_hanging.set()
            await asyncio.Event().wait()
        if reply is FAIL:
            return httpx2.Response(500, json={"error": {"message": "down"}})
        calls = [reply] if isinstance(reply, Call) else reply if isinstance(reply, list) else []
        text = calls[0].text if calls else reply
        calls = {
            f"call_{number}_{index}": {
                "name": call.name,
                "arguments": a if isinstance(a := call.arguments, str) else json.dumps(a),
            }
            for index, call in enumerate(calls)
        }
        whole, events = (_chat if self.api == "chat" else _responses)(number, text, calls)
        self.alter(whole, events)
        if not request.get("stream"):
            return httpx2.Response(200, json=whole)
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})


def _chat(number, text, calls):
    message = {"role": "assistant", "content": text or None}
    for index, (id, call) in enumerate(calls.items()):
        made = {"index": index, "id": id, "type": "function", "function": call}
        message.setdefault("tool_calls", []).append(made)
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    whole = {"id": f"chat_{number}", "created": 1, "model": "scripted", "usage": usage}
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    chunk = whole | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return whole | {"object": "chat.completion", "choices": [choice | {"message": message}]}, [
        chunk
    ]


def _responses(number, text, calls):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
    output = [message | {"status": "completed"}] if text else []
    output += [{"type": "function_call", "call_id": id, **call} for id, call in calls.items()]
    whole = {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": "completed",
        "output": output,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": {
            "input_tokens": 11,
            "output_tokens": 7,
            "total_tokens": 18,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    at = {"item_id": message["id"], "output_index": 0, "content_index": 0, "logprobs": []}
    events = [{"type": "response.created", "response": whole | {"output": []}}]
    events += [{"type": "response.output_text.delta", "delta": text, **at}] if text else []
    for index, item in enumerate(output):
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def is_clean(value, context):
    return "BAD" not in str(value)


def is_small(arguments, context):
    return arguments["amount"] <= 100


def gate_with(action, check=is_clean, name="gate", **options):
    return Gate(
        Rubric([Criterion("good", 1, check)], name=name), {1: Accept(), 0: action}, **options
    )


def refund_tool(paid, **options):
    def refund(amount: int) -> str:
        """Pay an amount back."""
        paid.append(amount)
        return f"Paid {amount}."

    return function_tool(refund, **options)


@function_tool
def lookup(order: str = "A17") -> str:
    """Look up an order."""
    return f"{order} left on Monday."


async def saved(agent, result):
    """The state of a paused run, as another process would load it."""
    return await RunState.from_string(agent, result.to_state().to_string())


def summary(decisions):
    return [(decision.action, len(decision.attempts)) for decision in decisions]
