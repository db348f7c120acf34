"""A scripted model behind the OpenAI Chat Completions protocol, served on loopback."""

import json
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
_MAX_HANG_SECONDS = 20


@dataclass(frozen=True)
class Say:
    """One reply of the model: an answer, or tool calls with `text` beside them."""

    text: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    finish_reason: str | None = None
    is_malformed: bool = False
    fails: bool = False
    hangs: bool = False
    call_id: str | None = None


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, a burst of clients is refused.


class ScriptedModel:
    """Gives the replies of `script` in turn, and then repeats the last."""

    def __init__(self, is_typed: bool, tool_names: Collection[str]) -> None:
        self.script: Sequence[Say] = ()
        self.requests: list[dict[str, Any]] = []
        self.is_hanging, self._is_closed = threading.Event(), threading.Event()
        self._is_typed, self._tool_names = is_typed, tool_names
        self._server = _Server(("127.0.0.1", 0), _handler_for(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()
        self._server.shutdown()
        self._server.server_close()

    def complete(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """The response to a request; `None` for a failure."""
        say = self.script[min(len(self.requests), len(self.script) - 1)]
        self.requests.append(request)
        if say.hangs:
            self.is_hanging.set()
            self._is_closed.wait(_MAX_HANG_SECONDS)
        if say.fails or say.hangs or not _answers_every_tool_call(request["messages"]):
            return None
        message = self._message(say, request)
        ending = say.finish_reason or ("tool_calls" if "tool_calls" in message else "stop")
        return {
            "id": f"chatcmpl-{uuid4().hex}",
            "object": "chat.completion",
            "created": 1,
            "model": request.get("model", "scripted"),
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def _message(self, say: Say, request: Mapping[str, Any]) -> dict[str, Any]:
        text, calls = say.text, say.calls
        if self._is_typed and not calls:
            answer = {"wrong": [text]} if say.is_malformed else {"text": text}
            offered = [tool["function"]["name"] for tool in request.get("tools") or ()]
            output_tools = [name for name in offered if name not in self._tool_names]
            text, calls = (
                ("", [(output_tools[0], answer)]) if output_tools else (json.dumps(answer), ())
            )
        message: dict[str, Any] = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {
                    "id": say.call_id or f"call_{uuid4().hex[:12]}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for name, arguments in calls
            ]
        return message


def _answers_every_tool_call(messages: Sequence[Mapping[str, Any]]) -> bool:
    """Providers refuse a history in which a tool call has no result."""
    called = {call["id"] for message in messages for call in message.get("tool_calls") or ()}
    return called == {message["tool_call_id"] for message in messages if message["role"] == "tool"}


def _chunks(response: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    [choice] = response["choices"]
    first, *rest = (choice["message"]["content"] or "").split(" ")
    # Cut between words, so that no marker is split where a search would miss it.
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": first or None}]
    deltas += [{"content": f" {word}"} for word in rest]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [{"index": index, **call}]})
    chunk = {**response, "object": "chat.completion.chunk", "usage": None}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": response["usage"]}


def _handler_for(model: ScriptedModel) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = model.complete(request)
            if response is None:
                error = {
                    "message": "the model refused the request",
                    "type": "invalid_request_error",
                }
                self._send(400, "application/json", json.dumps({"error": error}))
            elif request.get("stream"):
                events = [*map(json.dumps, _chunks(response)), "[DONE]"]
                self._send(200, "text/event-stream", "".join(f"data: {e}\n\n" for e in events))
            else:
                self._send(200, "application/json", json.dumps(response))

        def _send(self, status: int, kind: str, body: str) -> None:
            with suppress(ConnectionError):  # The client was cancelled.
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, format: str, *args: Any) -> None:
            return

    return Handler
