"""A server that, like Claude, refuses a thinking block whose earlier messages have changed."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from .wire import claude_message


def _signature(before):
    return hashlib.sha256(json.dumps(before).encode()).hexdigest()


def _reply(messages, text):
    before = []
    for message in messages:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] != "thinking":
                before.append((message["role"], block.get("text")))
            elif block["signature"] != _signature(before):
                error = {"type": "invalid_request_error", "message": "Invalid `signature`."}
                return 400, {"type": "error", "error": error}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": _signature(before)}
    return 200, claude_message(thinking, {"type": "text", "text": text})


@contextmanager
def claude(*texts):
    """Gives the URL of a server that answers with these texts in turn."""
    left = iter(texts)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, reply = _reply(request["messages"], next(left))
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
