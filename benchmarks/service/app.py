"""One worker of the service. It notes what it saw in a journal, to compare with the store."""

import asyncio
import json
import os
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import structlog
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Gate,
    NotAccepted,
    Rubric,
    capture,
    checks,
)
from rubricgate.judge import Judge
from rubricgate.store import Store

from .traffic import AGENT_SECONDS, BAD, GOOD, watch_loop

FOLDER = Path(os.environ["SERVICE_FOLDER"])
calls, announced, lags, warnings = {}, [], [], Counter()


def count_warning(logger, level, event):
    if level != "info":
        warnings[event["event"]] += 1
    return event


structlog.configure(
    [count_warning, structlog.processors.JSONRenderer()],
    logger_factory=structlog.WriteLoggerFactory((FOLDER / f"{os.getpid()}.log").open("w")),
)


def note_decision(decision):
    statuses = [mark.status for mark in decision.result.criteria.values()]
    noted = {"id": decision.id, "action": decision.action, "has_error": "error" in statuses}
    calls[decision.tags["request"]]["decisions"].append(noted)


async def page_someone(ticket):
    await asyncio.sleep(0.01)
    announced.append(ticket.id)


def gate_of(rubric, wait=None):
    policy = {1: Accept(), 0: Escalate(to=page_someone, timeout=wait)}
    return Gate(rubric, policy, store=store, hooks=[note_decision])


store = Store(os.environ["SERVICE_STORE"], buffer=int(os.environ["SERVICE_BUFFER"]))
private = Criterion("private", 0, checks.no_pii(), required=True)
brief = Criterion("brief", 1, checks.word_count(max=40))
polite = Criterion("polite", 1, Anchored({0: "Rude.", 1: "Polite."}))
judged = Rubric([private, polite], name="judged", judge=Judge("openai-chat:gpt-4o", timeout=5))
rules_gate, judged_gate = gate_of(Rubric([private, brief], name="rules")), gate_of(judged, wait=60)


async def think(call, seconds):
    began = time.monotonic()
    await asyncio.sleep(seconds)
    call["agent_seconds"] += time.monotonic() - began


async def agent(call, text):
    await think(call, AGENT_SECONDS)
    return text


@rules_gate.live
async def streaming_agent(call, text):
    for word in (words := text.split()):
        await think(call, AGENT_SECONDS / len(words))
        yield f"{word} "


AGENTS = {"rules": rules_gate(agent), "judged": judged_gate(agent)}


async def reply(route, number, text):
    calls[number] = call = {"agent_seconds": 0.0, "seconds": None, "decisions": []}
    began = time.monotonic()
    with capture(tags={"request": number}), suppress(NotAccepted):
        if route == "live":
            async for chunk in streaming_agent(call, text):
                yield chunk
        else:
            yield await AGENTS[route](call, text)
    call["seconds"] = time.monotonic() - began


async def answer(request):
    route, number, is_bad = (request.path_params[key] for key in ("route", "number", "is_bad"))
    # Starlette cancels a streamed response when its client disconnects.
    return StreamingResponse(reply(route, number, BAD[route] if is_bad else GOOD))


@asynccontextmanager
async def lifespan(app):
    await judged.ascore(BAD["rules"])  # The first calls import the checks' and the judge's code.
    await judged.ascore(GOOD)
    watcher = asyncio.create_task(watch_loop(lags))
    (FOLDER / f"{os.getpid()}.ready").touch()
    cpu = time.process_time()
    yield
    watcher.cancel()
    await store.aclose()
    journal = {"calls": calls, "announced": announced, "lags": lags, "warnings": warnings}
    journal |= {"dropped": store.dropped, "cpu_seconds": time.process_time() - cpu}
    (FOLDER / f"{os.getpid()}.json").write_text(json.dumps(journal))


app = Starlette(routes=[Route("/{route}/{number:int}/{is_bad:int}", answer)], lifespan=lifespan)
