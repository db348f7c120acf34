"""What an accepted call and an import cost, beside the same job written by hand."""

import asyncio
import logging
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import structlog
import tenacity
from workload import CHECKS, model, side_by_side

from rubricgate import Accept, Gate, Retry, Rubric, checks

rubric = Rubric([(check.__name__, 0.25, check) for check in CHECKS])
gate = Gate(rubric, {1: Accept(), 0: Retry()}, hooks=[lambda decision: None])
gated = gate(model)
log = structlog.get_logger()
BATCH = 50


def bare(question):
    output, context = model(question), {"question": question}
    if sum(0.25 * check(output, context) for check in CHECKS) < 1:
        raise ValueError("below the threshold")
    return output


@tenacity.retry(stop=tenacity.stop_after_attempt(3))
def by_hand(question):
    output, context = model(question), {"question": question}
    passed = {check.__name__: check(output, context) for check in CHECKS}
    score = sum(0.25 * value for value in passed.values())
    log.info("scored", score=score, criteria=passed)
    if score < 1:
        raise ValueError("below the threshold")
    return output


def awaited(rubric, loop):
    """Calls by an async caller, whose own sync checks run on a thread."""

    @Gate(rubric, {1: Accept(), 0: Retry()})
    async def reply(question):
        return model(question)

    return in_batches(reply, loop)


def in_batches(reply, loop):
    async def batch(question):
        for _ in range(BATCH):
            await reply(question)

    return lambda question: loop.run_until_complete(batch(question))


def log_json():
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(Path(os.devnull).open("w")),  # noqa: SIM115
        cache_logger_on_first_use=True,
    )


def import_ms(modules):
    program = (
        f"import time; t = time.process_time(); import {modules}; print(time.process_time() - t)"
    )
    # An installed package has bytecode, so the checkout must be allowed to write its own.
    command, env = [sys.executable, "-c", program], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    runs = [float(subprocess.check_output(command, env=env)) for _ in range(10)]
    return min(runs) * 1000


def report(what, ours, theirs, unit):
    print(f"{what:<50} {theirs:7.1f} {unit}   rubricgate {ours:6.1f} {unit}   {ours / theirs:.2f}x")


if __name__ == "__main__":
    times = side_by_side({"bare": bare, "gated": gated})
    report("the bare checks, logging off", times["gated"], times["bare"], "µs")
    loop, built_in = asyncio.new_event_loop(), Rubric([("short", 1, checks.word_count(max=40))])
    calls = {
        "own sync checks": awaited(rubric, loop),
        "a built-in check": awaited(built_in, loop),
        "no gate, and asyncio.to_thread": in_batches(partial(asyncio.to_thread, bare), loop),
    }
    for kind, micros in side_by_side(calls).items():
        print(f"an async caller with {kind}, logging off: {micros / BATCH:.0f} µs")
    log_json()
    times = side_by_side({"by hand": by_hand, "gated": gated})
    report(
        "tenacity and structlog by hand, JSON logging on", times["gated"], times["by hand"], "µs"
    )
    theirs = import_ms("structlog, tenacity")
    report("importing structlog and tenacity", import_ms("rubricgate"), theirs, "ms")
    report(
        "the same, with all three imported",
        import_ms("rubricgate, structlog, tenacity"),
        theirs,
        "ms",
    )
