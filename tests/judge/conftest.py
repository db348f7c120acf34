import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rubricgate import Anchored, Criterion, Rubric

SCALE = Anchored({1: "Wrong.", 3: "Half right.", 5: "Right."})
SILENCE, HANG_UP = object(), object()


def verdict(**levels):
    marks = {name: {"rationale": f"{name} is {n}", "level": n} for name, n in levels.items()}
    return json.dumps(marks)


def judged_by(judge, *names):
    criteria = [Criterion(name, 1, SCALE) for name in names or ["tone"]]
    return Rubric(criteria, normalize=True, judge=judge)


def pydantic_ai_model(url, name="judge", **settings):
    provider = OpenAIProvider(base_url=url, api_key="sk-test")
    return OpenAIChatModel(name, provider=provider, settings=settings)


def langchain_model(url, name="judge", **settings):
    return ChatOpenAI(model=name, base_url=url, api_key="sk-test", **settings)


class ModelServer(ThreadingHTTPServer):
    """Speaks OpenAI's chat protocol on loopback. Gives its replies in turn, then repeats the last.

    A reply is the message's text, a dict of the choice's fields, an HTTP status (alone or with
    headers), `SILENCE`, `HANG_UP`, or a function of the request that gives one of these.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.requests, self.connections = [], [], set()
        self.lock, self.closing = threading.Lock(), threading.Event()

    def handle_error(self, request, address):
        pass  # Clients hang up when they time out.

    def finish_request(self, request, address):
        self.connections.add(request)
        try:
            super().finish_request(request, address)
        finally:
            self.connections.remove(request)

    def next_reply(self, request):
        with self.lock:
            reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
            self.requests.append(request)
        return reply(request) if callable(reply) else reply


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections open, as real servers do.

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.next_reply(request)
        if reply is SILENCE:
            self.server.closing.wait()
        if reply in (SILENCE, HANG_UP):
            self.close_connection = True
        elif isinstance(reply, int | tuple):
            status, headers = reply if isinstance(reply, tuple) else (reply, {})
            self.send(status, {"error": {"message": f"cannot do {request['messages']}"}}, headers)
        else:
            self.send(200, completion(request["model"], reply), {})

    def send(self, status, body, headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


def completion(model, reply):
    fields = dict(reply) if isinstance(reply, dict) else {"content": reply}
    choice = {"index": 0, "finish_reason": fields.pop("finish_reason", "stop")}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": f"{model}-2026",
        "choices": [choice | {"message": {"role": "assistant", "content": None} | fields}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 20,
            "total_tokens": 120,
            "prompt_tokens_details": {"cached_tokens": 60},
        },
    }


@pytest.fixture
def server():
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(params=[pydantic_ai_model, langchain_model], ids=["pydantic-ai", "langchain"])
def make_model(request):
    return request.param


@pytest.fixture
def model(make_model, server):
    return make_model(server.url)


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("rubricgate.judge._requests._BACKOFF", lambda state: 0)
