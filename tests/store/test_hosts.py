"""Real process managers, which end or freeze their workers in their own ways."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path

import pytest

from rubricgate._base.shutdown import finish_before_exit
from rubricgate.store import Store

from .helpers import gate_on, until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@contextmanager
def hosting(folder, *command, environment=(), **options):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | dict(environment)
    with subprocess.Popen(
        [sys.executable, "-m", *command], cwd=folder, env=variables, **options
    ) as host:
        try:
            yield
        finally:
            host.terminate()


def stored_in(folder):
    with Store(folder / "gate.db") as store:
        return len(store.decisions())


def test_celery_prefork_workers_store_every_decision(tmp_path):
    (tmp_path / "queue").mkdir()
    worker = ("-A", "hosted:celery", "-q", "worker", "-c", "2", "--max-tasks-per-child", "8")
    with hosting(tmp_path, "celery", *worker, environment={"TASKS": "30"}):
        until(lambda: len(list(tmp_path.glob("done-*"))) == 30, 90)
    assert stored_in(tmp_path) == 30


def test_a_worker_forked_by_a_daemon_thread_is_not_taken_to_be_exiting():
    """Celery forks its replacement workers that way."""

    def work():
        finished = threading.Event()
        finish_before_exit(finished.set)
        os._exit(finished.wait(0.5))

    worker = get_context("fork").Process(target=work)
    starter = threading.Thread(target=worker.start, daemon=True)
    starter.start()
    starter.join()
    worker.join()
    assert worker.exitcode == 0


def test_gunicorn_workers_store_every_decision(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        flags = ("--preload", "-w", "2", "--max-requests", "8", "-b", f"fd://{fd}")
        home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        with hosting(tmp_path, "gunicorn", *flags, "hosted:wsgi", environment=home, pass_fds=[fd]):
            for _ in range(30):
                with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
                    client.request("GET", "/")
                    assert client.getresponse().read() == b"fine"
    assert stored_in(tmp_path) == 30


def test_a_graceful_uvicorn_shutdown_stores_the_calls_that_it_finishes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as clients:
        fd, port = listener.fileno(), listener.getsockname()[1]
        flags = ("--fd", str(fd), "--lifespan", "off")
        with hosting(tmp_path, "uvicorn", *flags, "hosted:asgi", pass_fds=[fd]):
            for number in range(10):
                client = clients.enter_context(closing(HTTPConnection("127.0.0.1", port)))
                client.request("GET", f"/{number}")
            until(lambda: len(list(tmp_path.glob("begun-*"))) == 10, 90)
    assert stored_in(tmp_path) == 10


def test_with_no_buffer_a_process_frozen_between_requests_owes_and_holds_nothing(store, url):
    def serve():
        gate = gate_on(Store(url, buffer=0))
        for output in ("good", "bad", "good"):
            gate.decide(output)
            os.kill(os.getpid(), signal.SIGSTOP)

    worker = get_context("fork").Process(target=serve)
    worker.start()
    try:
        for served in (1, 2, 3):
            if served > 1:
                os.kill(worker.pid, signal.SIGCONT)
            os.waitpid(worker.pid, os.WUNTRACED)
            assert gate_on(store).decide("bad").action == "escalate"
            assert len(store.decisions()) == 2 * served
    finally:
        worker.kill()
        worker.join()
