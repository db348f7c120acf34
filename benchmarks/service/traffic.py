"""The requests of a run, and the clients that send them without waiting for each other."""

import asyncio
import random
import time
from contextlib import suppress
from typing import NamedTuple

AGENT_SECONDS = 0.05
JUDGE_SECONDS = 0.2
GOOD = "Your order left our warehouse today and should reach you by Friday."
EDIT = "We are looking into it."
ADDRESS, RUDE = "kim@example.org", "Stop pestering us"
BAD = {
    "rules": f"Your order is late, so write to {ADDRESS} about it.",
    "live": f"Your order is late, so write to {ADDRESS} about it.",
    "judged": f"{RUDE} about your order, which will come when it comes.",
}

_ROUTES = {"judged": 0.5, "rules": 0.35, "live": 0.15}
_BAD_SHARE = _LEAVING_SHARE = 0.1
_MAX_ANSWER_SECONDS = 120


class Request(NamedTuple):
    number: int
    at: float
    route: str
    is_bad: bool
    leaves_after: float | None


def plan(rate, seconds):
    """Poisson arrivals. A client that leaves does so at any point of a usual call."""
    chance, requests, at = random.Random(0), [], 0.0
    while (at := at + chance.expovariate(rate)) < seconds:
        [route] = chance.choices(list(_ROUTES), list(_ROUTES.values()))
        usual = AGENT_SECONDS + (JUDGE_SECONDS if route == "judged" else 0)
        leaves_after = chance.uniform(0, 1.5 * usual) if chance.random() < _LEAVING_SHARE else None
        is_bad = chance.random() < _BAD_SHARE
        requests.append(Request(len(requests), at, route, is_bad, leaves_after))
    return requests


async def send_all(port, requests):
    """What each client received, by its request's number."""
    began, clients = time.monotonic(), {}
    async with asyncio.TaskGroup() as group:
        for request in requests:
            await asyncio.sleep(began + request.at - time.monotonic())
            path = f"/{request.route}/{request.number}/{request.is_bad:d}"
            clients[request.number] = group.create_task(get(port, path, request.leaves_after))
    return {number: client.result() for number, client in clients.items()}


async def get(port, path, leave_after=None):
    """The body, or as much as came. HTTP/1.0 has no chunk sizes to split its text."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    received = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(leave_after or _MAX_ANSWER_SECONDS):
            while chunk := await reader.read(4096):
                received += chunk
    writer.close()
    await writer.wait_closed()
    return received.partition(b"\r\n\r\n")[2].decode()


async def watch_loop(lags):
    """Note, until cancelled, how late this event loop ends each short sleep."""
    while True:
        due = time.monotonic() + 0.01
        await asyncio.sleep(0.01)
        lags.append(time.monotonic() - due)
