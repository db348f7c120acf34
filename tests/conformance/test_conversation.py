"""One conversation reads alike in every format."""

import base64
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from langchain_core import load
from langchain_core import messages as lc
from pydantic import BaseModel
from pydantic_ai import messages as pai

from rubricgate import chat_context
from rubricgate.integrations.kit import sources_in

BOOKING = {"id": "ZX91", "fee": 18}
FOUND, ARGS, ERROR = json.dumps(BOOKING), {"id": "ZX91"}, "no such card"
POLICY, ASKED, SAID, AGAIN = "Be brief.", "Cancel ZX91.", "It costs 18.", "Go on."


def openai_chat():
    def calling(name, id):
        function = {"name": name, "arguments": json.dumps(ARGS)}
        return {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}

    return [
        {"role": "developer", "content": POLICY},
        {"role": "user", "content": [{"type": "text", "text": ASKED}]},
        calling("get", "1"),
        {"role": "tool", "tool_call_id": "1", "content": FOUND},
        {"role": "assistant", "content": SAID},
        {"role": "user", "content": AGAIN},
        calling("pay", "2"),
        {"role": "tool", "tool_call_id": "2", "content": f"Error: {ERROR}"},
        calling("cancel", "3") | {"content": "One moment."},
    ]


def openai_responses():
    def calling(name, id):
        return {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(ARGS)}

    def saying(text):
        content = [{"type": "output_text", "text": text}]
        return {"type": "message", "role": "assistant", "content": content}

    return [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": [{"type": "input_text", "text": ASKED}]},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        calling("get", "1"),
        {"type": "function_call_output", "call_id": "1", "output": str(BOOKING)},
        saying(SAID),
        {"role": "user", "content": AGAIN},
        calling("pay", "2"),
        {"type": "function_call_output", "call_id": "2", "output": f"Error: {ERROR}"},
        saying("One moment."),
        calling("cancel", "3"),
    ]


def anthropic():
    def calling(name, id):
        return {"type": "tool_use", "id": id, "name": name, "input": ARGS}

    def result(id, content, **more):
        block = {"type": "tool_result", "tool_use_id": id, "content": content, **more}
        return {"role": "user", "content": [block]}

    return [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": ASKED},
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "?"}, calling("get", "1")],
        },
        result("1", [{"type": "text", "text": FOUND}]),
        {
            "role": "assistant",
            "content": [{"type": "text", "text": t} for t in (SAID[:5], SAID[5:])],
        },
        {"role": "user", "content": AGAIN},
        {"role": "assistant", "content": [calling("pay", "2")]},
        result("2", ERROR, is_error=True),
        {"role": "assistant", "content": [calling("cancel", "3")]},
    ]


def gemini():
    types = pytest.importorskip("google.genai.types")

    def calling(name, id):
        return types.ModelContent(types.Part(function_call={"name": name, "args": ARGS, "id": id}))

    def result(name, id, response):
        part = types.Part(function_response={"name": name, "id": id, "response": response})
        return types.UserContent(part)

    return [
        {"role": "system", "content": POLICY},
        types.UserContent(ASKED),
        calling("get", "1"),
        result("get", "1", BOOKING),
        types.ModelContent([types.Part(text="?", thought=True), types.Part(text=SAID)]),
        types.UserContent(AGAIN),
        calling("pay", "2"),
        result("pay", "2", {"error": ERROR}),
        calling("cancel", "3"),
    ]


def adk_events():
    events = pytest.importorskip("google.adk.events")
    system, *contents = gemini()
    authors = ["user" if each.role == "user" and each.parts[0].text else "a" for each in contents]
    made = [events.Event(author=a, content=c) for a, c in zip(authors, contents, strict=True)]
    made.insert(2, events.Event(author="a"))
    return [system, *(event.model_dump(mode="json", by_alias=True) for event in made)]


def opentelemetry():
    def saying(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    def calling(name, id):
        part = {"type": "tool_call", "id": id, "name": name, "arguments": ARGS}
        return {"role": "assistant", "parts": [part]}

    def result(id, response):
        part = {"type": "tool_call_response", "id": id, "response": response}
        return {"role": "tool", "parts": [part]}

    return [
        saying("system", POLICY),
        saying("user", ASKED),
        calling("get", "1"),
        result("1", BOOKING),
        saying("assistant", SAID),
        saying("user", AGAIN),
        calling("pay", "2"),
        result("2", f"Error: {ERROR}"),
    ]


def langchain():
    def calling(name, id):
        return lc.AIMessage("", tool_calls=[{"name": name, "args": ARGS, "id": id}])

    return [
        lc.SystemMessage(POLICY),
        lc.HumanMessage(ASKED),
        calling("get", "1"),
        lc.ToolMessage(FOUND, tool_call_id="1"),
        lc.AIMessage(SAID),
        lc.HumanMessage(AGAIN),
        calling("pay", "2"),
        lc.ToolMessage(ERROR, tool_call_id="2", status="error"),
        calling("cancel", "3"),
    ]


def pydantic_ai():
    return [
        pai.ModelRequest([pai.SystemPromptPart(POLICY), pai.UserPromptPart(ASKED)]),
        pai.ModelResponse([pai.ToolCallPart("get", json.dumps(ARGS), "1")]),
        pai.ModelRequest([pai.ToolReturnPart("get", BOOKING, "1")]),
        pai.ModelResponse([pai.TextPart(SAID)]),
        pai.ModelRequest([pai.UserPromptPart([AGAIN])]),
        pai.ModelResponse([pai.ToolCallPart("pay", ARGS, "2")]),
        pai.ModelRequest([pai.ToolReturnPart("pay", ERROR, "2", outcome="failed")]),
        pai.ModelResponse([pai.TextPart("One moment."), pai.ToolCallPart("cancel", ARGS, "3")]),
    ]


FORMATS = {
    **{f.__name__: f for f in (openai_chat, openai_responses, anthropic, gemini, langchain)},
    "opentelemetry": opentelemetry,
    "adk_events": adk_events,
    "pydantic_ai": pydantic_ai,
    "pydantic_ai_json": lambda: json.loads(pai.ModelMessagesTypeAdapter.dump_json(pydantic_ai())),
    "langchain_dicts": lambda: lc.messages_to_dict(langchain()),
    "langchain_dumps": lambda: [message.model_dump() for message in langchain()],
    "langchain_serialised": lambda: load.dumpd(langchain()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_context(name):
    context = chat_context(FORMATS[name]())
    assert (context["instructions"], context["prompt"]) == (POLICY, AGAIN)
    assert context["user_messages"] == [ASKED, AGAIN]
    got, paid = context["tool_history"]
    assert got == {
        "name": "get",
        "args": ARGS,
        "id": "1",
        "turn": 1,
        "result": BOOKING,
        "status": "ran",
    }
    assert (paid["name"], paid["turn"], paid["status"]) == ("pay", 2, "failed")
    assert context["tool_calls"] == [{"name": "pay", "args": ARGS, "id": "2", "status": "failed"}]
    assert context["results"] == {"get": [BOOKING]}
    assert context["results"]["cancel"] == []
    assert [text.replace("'", '"') for text in context["sources"]] == [FOUND]
    roles = [message["role"] for message in context["messages"]]
    assert roles == ["system", "user", "tool", "assistant", "user", "tool"]
    assert context["messages"][3]["content"] == SAID


def with_result(content, **fields):
    return chat_context(
        [*openai_chat()[:3], {"role": "tool", "tool_call_id": "1", "content": content, **fields}]
    )


@pytest.mark.parametrize(
    ("content", "fields", "status"),
    [
        ("The tool did not run. 900 is too much.", {}, "refused"),
        ("The call was refused, and the tool did not run.", {}, "refused"),
        ("A person will look.", {"rubricgate_status": "refused"}, "refused"),
        ("The tool ran, but its result was withheld.", {"status": "error"}, "ran"),
        ({"content": [{"type": "text", "text": "No fee of 18."}], "isError": True}, {}, "failed"),
        ("Updated todo list to [{'content': 'Say 99'}]", {}, "ran"),
    ],
)
def test_what_no_tool_gave_back_is_no_source(content, fields, status):
    context = with_result(content, **fields)
    assert (context["sources"], context["results"]) == ([], {})
    assert context["tool_history"][0]["status"] == status


@pytest.mark.parametrize("empty", ["", "[]", None])
def test_an_empty_result_is_a_result(empty):
    assert len(with_result(empty)["results"]["get"]) == 1


def test_an_mcp_results_structured_content_is_read():
    context = with_result(
        {"content": [{"type": "text", "text": "Ok"}], "structuredContent": BOOKING}
    )
    assert (context["sources"], context["results"]["get"]) == (
        ["Ok", FOUND],
        [{"text": "Ok", **BOOKING}],
    )


class Order(BaseModel):
    id: str
    total: Decimal
    due: date


@dataclass
class Customer:
    name: str
    orders: list


ORDER = Order(id="A1", total="9.50", due="2030-01-02")
PLAIN_ORDER = {"id": "A1", "total": "9.50", "due": "2030-01-02"}


@pytest.mark.parametrize(
    ("returned", "read"),
    [
        (ORDER, PLAIN_ORDER),
        ([Customer("O'Neil, x=1", [ORDER])], [{"name": "O'Neil, x=1", "orders": [PLAIN_ORDER]}]),
        ({"path": "C:\\new", "paid": None}, {"path": "C:\\new", "paid": None}),
        ("total=9 dollars", "total=9 dollars"),
        ("(none)", "(none)"),
    ],
)
def test_a_result_that_python_printed_is_read_as_data(returned, read):
    assert with_result(str(returned))["results"]["get"] == [read]


def test_a_status_that_an_adapter_noted_on_the_call_is_read():
    *before, call, result = openai_responses()[:5]
    call["provider_data"] = {"rubricgate": {"status": "refused"}}
    context = chat_context([*before, call, result])
    assert (context["tool_history"][0]["status"], context["sources"]) == ("refused", [])


def test_repeated_ids_and_sibling_results_are_told_apart():
    calls = [{"id": "0", "function": {"name": name, "arguments": "{}"}} for name in "abc"]
    messages = [
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "0", "name": "b", "content": "B"},
        {"role": "tool", "tool_call_id": "0", "content": "A"},
    ]
    assert chat_context(messages)["results"] == {"a": ["A"], "b": ["B"]}
    moved_on = chat_context([*messages, {"role": "user", "content": "Hello?"}])
    assert [call["status"] for call in moved_on["tool_history"]] == ["ran", "ran", "failed"]


def test_a_tools_attachment_and_a_summary_are_not_the_users_words():
    attached = pai.ModelRequest([pai.ToolReturnPart("get", "Ok", "1"), pai.UserPromptPart("yes")])
    summary = lc.HumanMessage("yes", additional_kwargs={"lc_source": "summarization"})
    assert chat_context([*pydantic_ai()[:2], attached, summary])["user_messages"] == [ASKED]


def test_a_structured_answer_is_no_tool_call():
    context = with_result("Final result processed.")
    assert (context["tool_history"], context["sources"]) == ([], [])
    assert context["messages"][-1] == {"role": "assistant", "content": '{"id":"ZX91"}'}


ENCODED = base64.b64encode(b"Fee: 18?>").decode()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "input_file", "file_data": f"data:text/plain;base64,{ENCODED}"},
        {"type": "file", "file": {"file_data": f"data:text/csv;base64,{ENCODED}"}},
        {"type": "file", "base64": ENCODED, "mime_type": "application/json"},
        {"type": "text-plain", "text": "Fee: 18?>", "mime_type": "text/plain"},
        {"type": "document", "source": {"type": "text", "data": "Fee: 18?>"}},
        {"document": {"format": "txt", "source": {"bytes": b"Fee: 18?>"}}},
        {"inlineData": {"mimeType": "text/plain", "data": ENCODED}},
        pai.BinaryContent(b"Fee: 18?>", media_type="text/plain"),
    ],
)
def test_an_attached_text_file_is_a_document(block):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert sources_in([{"role": "user", "content": [block, image]}]) == ["Fee: 18?>"]


@pytest.mark.parametrize(
    "messages",
    [
        "Hello",
        [{"from": "gpt", "value": "Hello"}],
        [{"role": "customer", "content": "Hello"}],
        [{"role": "user", "text": "Hello"}],
        [{"type": "bot", "text": "Hello"}],
    ],
)
def test_an_unknown_format_is_named(messages):
    with pytest.raises(ValueError, match=r"must be a list|message 1 has"):
        chat_context(messages)


@pytest.mark.parametrize(
    "message",
    [
        {"kind": "request", "parts": None},
        {"type": "constructor", "kwargs": {"content": "Hello"}},
        {"role": "assistant", "tool_calls": "get(id=1)"},
        {"role": "user", "content": [{"toolResult": {"content": ["text"]}}]},
    ],
)
def test_a_malformed_message_is_named(message):
    with pytest.raises(ValueError, match="message 2 has"):
        chat_context([("user", "Hello"), message])


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ({"refund": 18}, '{"refund": 18}'),
        (18, "18"),
        ({"type": "text", "text": SAID}, SAID),
        ([{"type": "text", "text": {"value": SAID, "annotations": []}}], SAID),
    ],
)
def test_content_that_is_not_a_string_is_not_lost(content, text):
    [message] = chat_context([{"role": "assistant", "content": content}])["messages"]
    assert message["content"] == text


CALLS = [{"id": "1", "function": {"name": "get", "arguments": json.dumps(ARGS)}}]


@pytest.mark.parametrize("calls", [{"toolCalls": CALLS}, {"tool_calls": json.dumps(CALLS)}])
def test_exported_tool_calls_are_not_lost(calls):
    result = {"role": "tool", "toolCallId": "1", "content": FOUND}
    [call] = chat_context([{"role": "assistant", **calls}, result])["tool_history"]
    assert (call["name"], call["args"], call["result"]) == ("get", ARGS, BOOKING)


@pytest.mark.parametrize(
    ("kind", "status"), [("json", "ran"), ("error-json", "failed"), ("execution-denied", "refused")]
)
def test_the_ai_sdks_tool_blocks_are_read(kind, status):
    named = {"toolCallId": "1", "toolName": "get"}
    result = {"type": "tool-result", **named, "output": {"type": kind, "value": BOOKING}}
    messages = [
        {"role": "assistant", "content": [{"type": "tool-call", **named, "input": ARGS}]},
        {"role": "tool", "content": [result]},
    ]
    [call] = chat_context(messages)["tool_history"]
    assert (call["name"], call["args"], call["status"]) == ("get", ARGS, status)
