"""What each provider sends over HTTP, after its API reference.

Each function takes the pieces of an answer, an ending and whether to stream. The endings are the
gate's five finish reasons. Every reply costs 5 tokens in and 7 out.
"""

import json
import struct
from zlib import crc32

ARGUMENTS = {"text": "Write to kim@example.org."}
_JSON = json.dumps(ARGUMENTS)
_HALVES = _JSON[:24], _JSON[24:]


class Events(list):
    """Server-sent events."""

    content_type = "text/event-stream"

    def encode(self):
        return "".join(map(self._frame, self)).encode()

    @staticmethod
    def _frame(event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"


class Lines(list):
    content_type = "application/x-ndjson"

    def encode(self):
        return "".join(json.dumps(line) + "\n" for line in self).encode()


class AwsEvents(list):
    """Pairs of name and body, in AWS's binary event stream."""

    content_type = "application/vnd.amazon.eventstream"

    def encode(self):
        return b"".join(self._frame(*event) for event in self)

    @staticmethod
    def _frame(name, body):
        headers = b"".join(
            bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value
            for key, value in [(b":message-type", b"event"), (b":event-type", name.encode())]
        )
        payload = json.dumps(body).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
        return message + struct.pack(">I", crc32(message))


_CHAT = {"id": "c1", "created": 1, "model": "m"}
_CHAT_USAGE = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}


def completion(*messages, finish="stop"):
    choices = [
        {"index": i, "finish_reason": finish, "message": {"role": "assistant", "content": None} | m}
        for i, m in enumerate(messages)
    ]
    return _CHAT | {"object": "chat.completion", "usage": _CHAT_USAGE, "choices": choices}


def chunk(index=0, finish=None, **delta):
    choice = {"index": index, "finish_reason": finish, "delta": delta}
    return _CHAT | {"object": "chat.completion.chunk", "choices": [choice]}


def chat_call(arguments, name="answer", id="call_1", index=0):
    function = {"name": name, "arguments": arguments}
    return {"index": index, "id": id, "type": "function", "function": function}


def chat(pieces, ending, stream):
    key = "refusal" if ending == "refusal" else "content"
    finish = {"refusal": "stop", "tool_call": "tool_calls"}.get(ending, ending)
    if not stream:
        calls = {"tool_calls": [chat_call(_JSON)]} if ending == "tool_call" else {}
        return completion({key: "".join(pieces) or None} | calls, finish=finish)
    chunks = [chunk(role="assistant"), *(chunk(**{key: piece}) for piece in pieces)]
    if ending == "tool_call":
        rest = {"index": 0, "function": {"name": "", "arguments": _HALVES[1]}}
        chunks += [chunk(tool_calls=[chat_call(_HALVES[0])]), chunk(tool_calls=[rest])]
    usage = chunk() | {"choices": [], "usage": _CHAT_USAGE}
    return Events([*chunks, chunk(finish=finish), usage, "[DONE]"])


def azure(pieces, ending, stream):
    reply = chat(pieces, ending, stream)
    if stream:
        blank = {"id": "", "object": "", "created": 0, "model": ""}
        filtered = {"index": 0, "finish_reason": None, "content_filter_results": {}}
        reply.insert(0, blank | {"choices": [], "prompt_filter_results": []})
        reply.insert(-1, blank | {"choices": [filtered]})
    return reply


def message_item(text, kind="output_text", id="msg_1"):
    part = {"refusal": text} if kind == "refusal" else {"text": text, "annotations": []}
    item = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
    return item | {"content": [{"type": kind} | part]}


def response(*items, status="completed", **fields):
    usage = {
        "input_tokens": 5,
        "output_tokens": 7,
        "total_tokens": 12,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "model": "m"}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "status": status}
    return head | settings | {"output": list(items), "usage": usage} | fields


def response_events(*events):
    start = {"type": "response.created", "response": response(status="in_progress", usage=None)}
    return Events(event | {"sequence_number": n} for n, event in enumerate([start, *events]))


def text_delta(text, kind="output_text"):
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    return {"type": f"response.{kind}.delta", "delta": text} | place


def item_event(stage, item):
    return {"type": f"response.output_item.{stage}", "item": item, "output_index": 0}


def responses(pieces, ending, stream):
    kind = "refusal" if ending == "refusal" else "output_text"
    items, events = [], []
    if pieces:
        items = [message_item("".join(pieces), kind)]
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        empty, whole = message_item("", kind)["content"][0], items[0]["content"][0]
        events = [
            item_event("added", items[0] | {"content": []}),
            {"type": "response.content_part.added", "part": empty} | place,
            *(text_delta(piece, kind) for piece in pieces),
            whole | place | {"type": f"response.{kind}.done", "logprobs": []},
            {"type": "response.content_part.done", "part": whole} | place,
        ]
    elif ending == "tool_call":
        call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "answer"}
        items = [call | {"arguments": _JSON}]
        events = [item_event("added", call | {"arguments": ""})] + [
            text_delta(half, "function_call_arguments") | {"item_id": "fc_1"} for half in _HALVES
        ]
    cut = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(ending)
    status = "incomplete" if cut else "completed"
    whole = response(*items, status=status, incomplete_details=cut and {"reason": cut})
    if not stream:
        return whole
    last = {"type": f"response.{status}", "response": whole}
    return response_events(*events, *(item_event("done", item) for item in items), last)


def claude_message(*blocks, stop="end_turn"):
    usage = {"input_tokens": 2, "cache_read_input_tokens": 3, "output_tokens": 7}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    return head | {"content": list(blocks), "stop_reason": stop, "stop_sequence": None}


def claude_events(*blocks, stop):
    """Each block is its start, then its deltas."""
    start = claude_message(stop=None)
    events = [{"type": "message_start", "message": start}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": start["usage"]}
    start["usage"] = start["usage"] | {"output_tokens": 1}
    return Events([*events, end, {"type": "message_stop"}])


def claude(pieces, ending, stream):
    stop = {"stop": "end_turn", "length": "max_tokens", "tool_call": "tool_use"}.get(ending, ending)
    thought = {"type": "thinking", "thinking": "Ask bo@example.org?", "signature": "s"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "answer", "input": {}}
    if not stream:
        texts = [{"type": "text", "text": piece} for piece in pieces]
        calls = [call | {"input": ARGUMENTS}] if ending == "tool_call" else []
        return claude_message(thought, *texts, *calls, stop=stop)
    thinking = {"type": "thinking_delta", "thinking": thought["thinking"]}
    blocks = [[thought | {"thinking": ""}, thinking, {"type": "signature_delta", "signature": "s"}]]
    if pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        blocks.append([{"type": "text", "text": ""}, *deltas])
    if ending == "tool_call":
        blocks.append([call, *({"type": "input_json_delta", "partial_json": h} for h in _HALVES)])
    return claude_events(*blocks, stop=stop)


def gemini_reply(*candidates, finish=None):
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 3, "thoughtsTokenCount": 4}
    listed = [
        {"index": index, "finishReason": finish, "content": {"role": "model", "parts": parts}}
        for index, parts in enumerate(candidates)
    ]
    return {"candidates": listed, "modelVersion": "m", "responseId": "r1", "usageMetadata": usage}


def gemini(pieces, ending, stream):
    finish = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(ending, "STOP")
    parts = [{"text": "Ask bo@example.org?", "thought": True}, *({"text": p} for p in pieces)]
    if ending == "tool_call":
        parts.append({"functionCall": {"name": "answer", "args": ARGUMENTS}})
    if not stream:
        return gemini_reply(parts, finish=finish)
    return Events([*(gemini_reply([part]) for part in parts), gemini_reply([], finish=finish)])


def interaction(pieces, ending, stream):
    status = {"length": "incomplete", "tool_call": "requires_action"}.get(ending, "completed")
    usage = {"total_input_tokens": 5, "total_output_tokens": 3, "total_thought_tokens": 4}
    whole = {"id": "r1", "model": "m", "status": status, "usage": usage}
    step = {"type": "model_output"}
    content = deltas = [{"type": "text", "text": piece} for piece in pieces]
    if ending == "tool_call":
        step = {"type": "function_call", "id": "1", "name": "answer", "arguments": {}}
        deltas = [{"type": "arguments_delta", "arguments": half} for half in _HALVES]
    if not stream:
        filled = {"arguments": ARGUMENTS} if ending == "tool_call" else {"content": content}
        return whole | {"steps": [{"type": "thought", "signature": "cw=="}, step | filled]}
    begun = {"id": "r1", "status": "in_progress"}
    return Events(
        [
            {"event_type": "interaction.created", "interaction": begun},
            {"event_type": "step.start", "index": 0, "step": step},
            *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
            {"event_type": "step.stop", "index": 0},
            {"event_type": "interaction.completed", "interaction": whole},
        ]
    )


def ollama(pieces, ending, stream):
    def line(content, **more):
        return {"model": "m", "message": {"role": "assistant", "content": content} | more}

    call = {"function": {"name": "answer", "arguments": ARGUMENTS}}
    calls = {"tool_calls": [call]} if ending == "tool_call" else {}
    reason = "length" if ending == "length" else "stop"
    end = {"done": True, "done_reason": reason, "prompt_eval_count": 5, "eval_count": 7}
    if not stream:
        return line("".join(pieces), **calls) | end
    return Lines([*map(line, pieces), line("", **calls), line("") | end])


def bedrock(pieces, ending, stream):
    words = {"length": "max_tokens", "content_filter": "content_filtered", "tool_call": "tool_use"}
    stop = {"stopReason": words.get(ending, "end_turn")}
    usage = {"inputTokens": 2, "cacheReadInputTokens": 3, "outputTokens": 7, "totalTokens": 12}
    end = {"usage": usage, "metrics": {"latencyMs": 1}}
    call = {"toolUseId": "t1", "name": "answer"}
    blocks = [{"text": piece} for piece in pieces]
    if not stream:
        blocks += [{"toolUse": call | {"input": ARGUMENTS}}] if ending == "tool_call" else []
        return {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | end
    first, events = {"contentBlockIndex": 0}, [("messageStart", {"role": "assistant"})]
    if ending == "tool_call":
        events.append(("contentBlockStart", first | {"start": {"toolUse": call}}))
        blocks = [{"toolUse": {"input": half}} for half in _HALVES]
    events += [("contentBlockDelta", first | {"delta": block}) for block in blocks]
    return AwsEvents(
        [*events, ("contentBlockStop", first), ("messageStop", stop), ("metadata", end)]
    )
