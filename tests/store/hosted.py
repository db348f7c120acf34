"""An application for Celery, gunicorn and uvicorn, with its store in the working directory."""

import asyncio
import os
from pathlib import Path

from celery import Celery

from rubricgate import Accept, Gate, Rubric
from rubricgate.store import Store

store = Store("gate.db")
gate = Gate(Rubric([("any", 1, lambda output, context: True)]), {1: Accept()}, store=store)

folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
celery = Celery(
    broker="filesystem://",
    broker_transport_options=folders | {"polling_interval": 0.05},
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=0,
)


@celery.task(name="answer")
def answer(number):
    gate.decide("fine")
    Path(f"done-{number}").touch()


@celery.on_after_finalize.connect
def send_tasks(**_):
    for number in range(int(os.environ.pop("TASKS", 0))):
        celery.send_task("answer", [number])


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [gate.decide("fine").output.encode()]


async def asgi(scope, receive, send):
    Path(f"begun-{scope['path'][1:]}").touch()
    await asyncio.sleep(1)  # The server is told to stop meanwhile.
    answer = (await gate.adecide("fine")).output
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer.encode()})
