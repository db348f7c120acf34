import re
import signal
import socket

import httpx2
from click.testing import CliRunner

from rubricgate.cli import main
from tests.web.helpers import BEARER, TOKEN, escalate
from tests.web.servers import serve_command


def test_it_serves_loopback_behind_a_new_token_until_interrupted(store, url):
    escalate(store)
    with serve_command(url) as (process, link), httpx2.Client(trust_env=False, timeout=60) as http:
        address = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)\?token=[\w-]{32}", link)[1]
        assert http.get(address).status_code == 401
        assert "1 escalation" in http.get(link, follow_redirects=True).text
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "Press Ctrl+C to stop.\n")
        assert process.returncode == 0


def test_a_given_token_is_used_and_not_printed(store, url):
    path = f"api/tickets/{escalate(store)}/review"
    with (
        serve_command(url, "--max-body-size", "50", RUBRICGATE_TOKEN=TOKEN) as (_, link),
        httpx2.Client(base_url=link, headers=BEARER, trust_env=False, timeout=60) as http,
    ):
        assert TOKEN not in link
        assert http.post(path, json={"action": "approve", "note": "x" * 50}).status_code == 413
        assert http.post(path, json={"action": "approve"}).status_code == 200


def test_a_busy_port_is_explained(store, url):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(main, ["serve", "--store", url, "--port", port])
    assert result.exit_code == 2
    assert "choose another --port" in result.output


def test_a_mistyped_store_is_not_created(tmp_path):
    result = CliRunner().invoke(main, ["serve", "--store", str(tmp_path / "typo.db")])
    assert result.exit_code == 2
    assert "typo.db" in result.output
    assert not list(tmp_path.iterdir())
