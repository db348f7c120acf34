"""A process that ends in an orderly way loses no call, and a hung check does not keep it alive."""

import subprocess
import sys

import pytest

from rubricgate.store import Store

GATE = """
import os, signal, threading, time
from rubricgate import Accept, Gate, Rubric
from rubricgate.store import Store

def background_gate():
    slow = Rubric([("slow", 1, lambda output, context: time.sleep(0.5) is None)])
    return Gate(slow, {1: Accept()}, store=Store("gate.db"), shadow=True, background=True)

def three_calls(gate):
    for _ in range(3):
        gate.decide("Soon.")
"""

SCRIPT = """
three_calls(background_gate())
Gate(Rubric([("hangs", 1, lambda *_: time.sleep(600))]), {1: Accept()}, deadline=0.01).decide("")
"""

MULTIPROCESSING = """
import multiprocessing
multiprocessing.get_context("fork").Process(target=three_calls, args=[background_gate()]).start()
"""

CELERY = """
from celery import Celery, signals
app, gate = Celery(broker="memory://"), background_gate()

@app.task
def work():
    three_calls(gate)

signals.worker_ready.connect(lambda **_: work.delay(), weak=False)
signals.task_postrun.connect(lambda **_: os.kill(os.getppid(), signal.SIGTERM), weak=False)
app.worker_main(["worker", "--pool=prefork", "-c1", "--without-mingle", "--without-gossip"])
"""

UVICORN = """
import asyncio, socket, urllib.request, uvicorn
gate, listener = background_gate(), socket.create_server(("127.0.0.1", 0))

async def app(scope, receive, send):
    os.kill(os.getpid(), signal.SIGTERM)
    await asyncio.to_thread(three_calls, gate)
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})

url = f"http://127.0.0.1:{listener.getsockname()[1]}"
threading.Thread(target=urllib.request.urlopen, args=[url]).start()
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error")).run([listener])
"""

HOSTS = {"sys": SCRIPT, "multiprocessing": MULTIPROCESSING, "celery": CELERY, "uvicorn": UVICORN}


@pytest.mark.parametrize("host", HOSTS)
def test_calls_that_are_queued_at_exit_are_scored_and_stored(tmp_path, host):
    pytest.importorskip(host)
    command = [sys.executable, "-c", GATE + HOSTS[host]]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    with Store(tmp_path / "gate.db") as store:
        assert [decision.score for decision in store.decisions()] == [1] * 3, ran.stderr
