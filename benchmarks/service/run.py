"""Starts the servers, sends the traffic, reviews the tickets and crashes the database."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rubricgate import AlreadyResolved, Review
from rubricgate.store import Store, StoreError

from . import traffic

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Settings:
    rate: float
    seconds: float = 60
    outage: float = 5
    workers: int = 3
    judge_limit: float = 40
    buffer: int = 20_000


@dataclass
class Observed:
    """What each party saw, from its own side."""

    requests: list
    received: dict = field(default_factory=dict)
    followed: set = field(default_factory=set)
    client_lags: list = field(default_factory=list)
    provider: dict = field(default_factory=dict)
    journals: list = field(default_factory=list)
    decisions: list = field(default_factory=list)
    tickets: list = field(default_factory=list)


def run(postgres, settings):
    url, seen = postgres.new_database(), Observed(traffic.plan(settings.rate, settings.seconds))
    with (
        tempfile.TemporaryDirectory() as name,
        Store(url) as store,
        _uvicorn("provider:create", "--factory", JUDGE_LIMIT=settings.judge_limit) as (_, provider),
    ):
        folder = Path(name)
        variables = {"SERVICE_FOLDER": folder, "SERVICE_STORE": url}
        variables |= {"SERVICE_BUFFER": settings.buffer, "OPENAI_API_KEY": "unused"}
        variables |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{provider}/v1"}
        _counts_of(provider)  # Waits for it to start.
        with _uvicorn("app:app", f"--workers={settings.workers}", **variables) as (service, port):
            _wait_for_workers(service, folder, settings.workers)
            warm_up = _counts_of(provider)
            asyncio.run(_load(port, store, postgres, settings, seen))
        seen.provider = {key: n - warm_up[key] for key, n in _counts_of(provider).items()}
        seen.journals = [json.loads(path.read_text()) for path in folder.glob("*.json")]
        if len(seen.journals) != settings.workers:
            raise RuntimeError(f"{len(seen.journals)} of {settings.workers} workers shut down well")
        for event in store.follow("reviewer", timeout=0):
            seen.followed.add((event.kind, event.ticket.id))
        seen.decisions = list(store.decisions())
        seen.tickets = [*store.tickets(), *store.tickets("resolved")]
    return seen


@contextmanager
def _uvicorn(target, *options, **variables):
    """Gives the process and its port, which is bound first so that it can be nobody else's."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        command = [sys.executable, "-m", "uvicorn", f"{__package__}.{target}", *options]
        command += [f"--fd={listener.fileno()}", "--log-level=warning"]
        command += ["--timeout-worker-healthcheck=120"]  # A busy machine starts workers slowly.
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        with subprocess.Popen(
            command, cwd=_ROOT, env=environment, pass_fds=[listener.fileno()]
        ) as server:
            try:
                yield server, listener.getsockname()[1]
            finally:
                server.terminate()


def _counts_of(provider):
    return json.loads(asyncio.run(traffic.get(provider, "/")))


def _wait_for_workers(service, folder, count):
    deadline = time.monotonic() + 180
    while len(list(folder.glob("*.ready"))) < count:
        if service.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError("the service did not start; uvicorn's output above says why")
        time.sleep(0.1)


async def _load(port, store, postgres, settings, seen):
    async with asyncio.TaskGroup() as group:
        group.create_task(_crash_and_restart(port, postgres, settings, seen))
        reviewer = group.create_task(_review(store, seen.followed))
        watcher = group.create_task(traffic.watch_loop(seen.client_lags))
        seen.received.update(await traffic.send_all(port, list(seen.requests)))
        reviewer.cancel()
        watcher.cancel()


async def _crash_and_restart(port, postgres, settings, seen):
    await asyncio.sleep(settings.seconds / 3)
    try:
        await asyncio.to_thread(postgres.stop, "immediate")
        # However slow the machine is, these calls begin and end within the outage.
        first = len(seen.requests)
        extra = [traffic.Request(first + n, n / 20, "rules", n == 0, None) for n in range(20)]
        seen.requests += extra
        sending = traffic.send_all(port, extra)
        seen.received.update((await asyncio.gather(sending, asyncio.sleep(settings.outage)))[0])
    finally:
        await asyncio.to_thread(postgres.start)


async def _review(store, followed):
    async for event in store.afollow("reviewer"):
        followed.add((event.kind, event.ticket.id))
        while event.ticket.review is None and not await _edit(store, event.ticket):
            await asyncio.sleep(0.2)


async def _edit(store, ticket):
    """Whether the ticket is dealt with. It may have been withdrawn, or reviewed by a lost try."""
    try:
        with suppress(AlreadyResolved, KeyError):
            await store.aresolve(ticket.id, Review.edit(traffic.EDIT))
    except StoreError:
        return False
    return True
