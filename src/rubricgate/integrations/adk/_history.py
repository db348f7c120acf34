"""The standard context keys, from the session: a request rewords what other agents said."""

from typing import Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from rubricgate.integrations.adk._internals import visible_events
from rubricgate.integrations.kit import sources_in

SET_RESPONSE = "set_model_response"
_ADK_CALLS = (SET_RESPONSE, "adk_request_confirmation", "adk_request_credential")


def parts_of(reply: LlmResponse) -> list[types.Part]:
    return (reply.content and reply.content.parts) or []


def text_of(reply: LlmResponse) -> str:
    return "".join(part.text for part in parts_of(reply) if part.text and not part.thought)


def is_user_message(event: Event) -> bool:
    return event.author == "user" and bool(parts_of(event)) and not event.get_function_responses()


def standard_context(ctx: InvocationContext, reply: LlmResponse | None = None) -> dict[str, Any]:
    events, prompt = visible_events(ctx), ""
    messages: list[dict[str, Any]] = []
    calls: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    found = []
    for event in events:
        if is_user_message(event):
            prompt, calls, results = text_of(event), [], []
        if text := text_of(event):
            role = "user" if event.author == "user" else "assistant"
            messages.append({"role": role, "content": text})
        for call in event.get_function_calls():
            if call.name not in _ADK_CALLS:
                calls.append({"name": call.name, "args": call.args or {}, "id": call.id})
        for result in event.get_function_responses():
            if result.name in _ADK_CALLS or result.id in event.actions.requested_tool_confirmations:
                continue
            response = result.response or {}
            content = response["result"] if list(response) == ["result"] else response
            results.append({"name": result.name, "content": content, "id": result.id})
            messages.append({"role": "tool", "content": content})
            if not (response.get("error") or response.get("isError")):
                is_mcp = "isError" in response and "content" in response
                found.append(
                    {"role": "tool", "content": response["content"] if is_mcp else content}
                )
    documents = [
        chunk.retrieved_context.text
        for each in (*events, reply)
        if each and each.grounding_metadata
        for chunk in each.grounding_metadata.grounding_chunks or ()
        if chunk.retrieved_context and chunk.retrieved_context.text
    ]
    return {
        "prompt": prompt,
        "messages": messages,
        "tool_calls": calls,
        "tool_results": results,
        "sources": sources_in(found, documents),
    }
