import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

# Otherwise LiteLLM fetches its prices when imported, and the Agents SDK uploads traces.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENAI_AGENTS_DISABLE_TRACING="1")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        body = json.dumps(reply).encode() if isinstance(reply, dict) else reply.encode()
        self.send_response(200)
        self.send_header("content-type", getattr(reply, "content_type", "application/json"))
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    """Gives each request the next reply, and the last one ever after."""

    def say(self, *replies):
        self.replies = list(replies)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"


@pytest.fixture(scope="package")
def provider():
    with Provider(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
