import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner
from standardwebhooks import Webhook

from rubricgate import Review, capture
from rubricgate.cli import main
from rubricgate.store import _notifications as delivery

from .helpers import escalate, gate_on, recorder_on

KEY = b"k" * 32
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


class Receive(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.headers, body))
        status, headers = self.server.replies.pop(0) if self.server.replies else (200, {})
        if status is None:  # Hang up.
            return
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(delivery, "_FIRST_WAIT", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Receive) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook/T0KEN"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "gate.db")


@pytest.fixture
def notify(url, receiver):
    def run(*flags, secret=SECRET, to=None):
        arguments = ["notify", to or receiver.url, "--store", url, "--once", *flags]
        return CliRunner(env={"RUBRICGATE_WEBHOOK_SECRET": secret}).invoke(main, arguments)

    return run


def bodies(receiver):
    return [json.loads(body) for _, body in receiver.requests]


def test_each_event_is_signed_and_sent_once_with_no_text(store, receiver, notify):
    with capture(tags={"tenant": "acme"}):
        ticket = escalate(store, "PRIVATE", {"question": "PRIVATE"})
    store.resolve(ticket.id, Review.edit("PRIVATE too", reviewer="r", note="PRIVATE"))
    done = notify("--link", "https://review.test/gate/", "--json")
    assert json.loads(done.stdout) == {"sent": 2, "refused": 0}
    assert notify().stdout == "Sent 0 events.\n"
    for headers, body in receiver.requests:
        Webhook(SECRET).verify(body, dict(headers))
        assert b"PRIVATE" not in body
    opened, resolved = bodies(receiver)
    assert (opened["type"], resolved["type"]) == ("ticket.opened", "ticket.resolved")
    assert opened["data"]["url"] == f"https://review.test/gate/tickets/{ticket.id}"
    assert (opened["data"]["failed"], opened["data"]["tags"]) == (["good"], {"tenant": "acme"})
    assert resolved["data"]["review"] == {"action": "edit", "reviewer": "r"}


def test_outputs_are_sent_on_request(store, receiver, notify):
    store.resolve(escalate(store, "bad \ud800", {"q": "PRIVATE"}).id, Review.edit("better"))
    notify("--with-output", "--event", "resolved")
    [data] = [body["data"] for body in bodies(receiver)]
    assert (data["output"], data["final_output"]) == ("bad \ud800", "better")
    assert "PRIVATE" not in str(data)


def test_text_stays_text_in_slack(store, receiver, notify):
    hostile = "<!channel> <https://evil.test|click> *bold* & " + "<" * 5000
    escalate(store, hostile, name="<@U1>")
    notify("--slack", "--with-output", "--link", "https://review.test", secret=None)
    [message] = bodies(receiver)
    headline, output, link = (block["text"] for block in message["blocks"])
    assert (headline["type"], output["type"], message["mrkdwn"]) == ("plain_text",) * 2 + (False,)
    assert "<" not in message["text"] + headline["text"] + output["text"]
    assert output["text"].startswith("&lt;!channel&gt;")
    assert output["text"].endswith("&lt;…")
    assert len(output["text"]) <= 3000
    assert link["text"].startswith("<https://review.test/tickets/")


def test_a_receiver_that_stumbles_gets_the_same_event_again(store, receiver, notify):
    ids = [escalate(store).id for _ in range(2)]
    receiver.replies += [(503, {}), (None, {}), (429, {"Retry-After": "1"})]
    began = time.monotonic()
    done = notify()
    assert time.monotonic() - began >= 1
    assert [body["data"]["id"] for body in bodies(receiver)] == [ids[0]] * 4 + [ids[1]]
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 2
    assert (done.exit_code, done.stderr.count("trying again")) == (0, 3)


@pytest.mark.parametrize(
    ("replies", "remedy"),
    [
        ([(500, {})] * 5, "answered 500"),
        ([(401, {})], "check the URL and the secret"),
        ([(302, {"Location": "/elsewhere"})], "redirects"),
        ([(400, {})], "--skip-refused"),
    ],
)
def test_an_event_that_is_not_delivered_is_kept(store, receiver, notify, replies, remedy):
    escalate(store)
    receiver.replies += replies
    failed = notify()
    assert (failed.exit_code, len(receiver.requests)) == (2, len(replies))
    assert remedy in failed.stderr
    assert "T0KEN" not in failed.output
    assert notify().stdout == "Sent 1 event.\n"


def test_a_refused_event_can_be_skipped(store, receiver, notify):
    escalate(store), escalate(store)
    receiver.replies.append((413, {}))
    assert notify("--skip-refused").stdout == "Sent 1 event; 1 refused.\n"


def test_events_are_filtered_and_a_backlog_can_be_skipped(store, receiver, notify):
    escalate(store)
    flags = ("--from-now", "--gate", "reply", "--kind", "escalation")
    notify(*flags)
    gate_on(store, audit=1).decide("good")
    escalate(store, name="other")
    wanted = escalate(store)
    store.flush()
    notify(*flags)
    assert [body["data"]["id"] for body in bodies(receiver)] == [wanted.id]


def test_bad_settings_are_explained_before_anything_is_sent(store, receiver, notify):
    escalate(store)
    for failed, why in [
        (notify(secret=None), "RUBRICGATE_WEBHOOK_SECRET"),
        (notify(secret="whsec_!!"), "base64"),
        (notify(secret=" "), "empty"),
        (notify(to=receiver.url.removeprefix("http://")), "https://host/path"),
        (notify("--link", "https://review.test/?token=1"), "token"),
    ]:
        assert (failed.exit_code, why in failed.stderr) == (2, True)
    assert receiver.requests == []


def test_a_secret_with_no_prefix_is_read_as_the_standards_libraries_read_it(
    store, receiver, notify
):
    escalate(store)
    notify(secret=(secret := SECRET.removeprefix("whsec_")))
    [(headers, body)] = receiver.requests
    assert Webhook(secret).verify(body, dict(headers))["type"] == "ticket.opened"


@pytest.mark.parametrize("secret", ["my own wörds", "supersecret1", "my/pass1", "9f" * 32])
def test_a_passphrase_or_hex_secret_is_its_own_key(store, receiver, notify, secret):
    escalate(store)
    notify(secret=secret)
    [(headers, body)] = receiver.requests
    assert Webhook(secret.encode()).verify(body, dict(headers))["type"] == "ticket.opened"


def test_an_open_audit_stays_blind(store, receiver, notify):
    gate_on(store, audit=1).decide("good")
    store.flush()
    notify(), notify("--slack", "--name", "slack")
    webhook, slack = bodies(receiver)
    assert [webhook["data"][name] for name in ("score", "failed", "reason")] == [None] * 3
    assert slack["text"].endswith("needs a review.")


def test_reopened_and_withdrawn_tickets_are_announced_under_ids_of_their_own(
    store, receiver, notify
):
    ticket = store.resolve(escalate(store).id, Review.edit("better"))
    notify()
    recorder_on(store).reopen(ticket.id, ticket.cursor, "PRIVATE").result(30)
    store.withdraw(ticket.id)
    notify()
    kinds = [body["type"].removeprefix("ticket.") for body in bodies(receiver)]
    assert kinds == ["opened", "resolved", "opened", "withdrawn"]
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 4
    assert "PRIVATE" not in str(bodies(receiver))


def test_the_environments_proxy_is_used(store, receiver, notify, monkeypatch):
    escalate(store)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("http_proxy", f"http://ana:p%40ss@127.0.0.1:{receiver.server_port}")
    assert notify().exit_code == 0
    [(headers, _)] = receiver.requests
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'ana:p@ss').decode()}"
