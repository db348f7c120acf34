"""The store under load: bursts of escalations, waiting callers, a prune and a long conversation.

python benchmarks/store_load.py [--postgres]
"""

import argparse
import asyncio
import json
import multiprocessing
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from rubricgate import Accept, Escalate, Gate, Review, Rubric, capture, chat_context
from rubricgate.store import Store
from rubricgate.store._queries.listings import conversation_calls
from rubricgate.store._store import backend_of

RUBRIC = Rubric([("good", 1, lambda output, context: output != "bad")], name="load")


def gate_on(store, timeout=None):
    return Gate(RUBRIC, {1: Accept(), 0: Escalate(timeout=timeout)}, store=store)


async def burst(url, count):
    async with Store(url) as store:
        gate, began = gate_on(store), time.monotonic()
        decisions = await asyncio.gather(*(gate.adecide("bad") for _ in range(count)))
        actions = dict(Counter(decision.action for decision in decisions))
        print(f"{count:,} escalations at once: {actions} in {time.monotonic() - began:.1f} s")


async def waiters(url, count):
    async with Store(url) as store, Store(url) as inbox:
        gate = gate_on(store, timeout=600)
        calls = [asyncio.create_task(gate.adecide("bad")) for _ in range(count)]
        while len(await asyncio.to_thread(inbox.decisions)) < count:
            await asyncio.sleep(0.5)
        await asyncio.sleep(3)
        cpu = time.process_time()
        await asyncio.sleep(20)
        cores, threads = (time.process_time() - cpu) / 20, threading.active_count()
        answered, delays = asyncio.Queue(), []
        for call in calls:
            call.add_done_callback(answered.put_nowait)
        for ticket in await inbox.atickets(limit=20):
            await inbox.aresolve(ticket.id, Review.approve())
            began = time.monotonic()
            assert (await answered.get()).result().id == ticket.id
            delays.append(time.monotonic() - began)
        print(
            f"{count:,} waiting callers: {threads} threads, {cores:.3f} of a core, "
            f"slowest of 20 reviews {max(delays):.2f} s"
        )
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)


def prune_all(url, before):
    with Store(url) as store:
        store.prune(before, text_only=False)


def prune(url, count):
    with Store(url, keep_text="all") as store:
        gate = gate_on(store)
        for number in range(count):
            gate.decide(f"Order {number} ships on Friday. " * 70)
        assert (store.flush(), store.dropped) == (True, 0)
        context = multiprocessing.get_context("spawn")
        pruner = context.Process(target=prune_all, args=(url, datetime.now(UTC)))
        pruner.start()
        waits = []
        while pruner.is_alive():
            began = time.monotonic()
            assert gate.decide("bad").action == "escalate"
            waits.append(time.monotonic() - began)
            time.sleep(0.02)
        print(f"pruning {count:,} calls: slowest of {len(waits):,} escalations {max(waits):.2f} s")


def conversation(url, turns):
    messages = []
    with Store(url, keep_text="all") as store, capture(tags={"conversation": "long"}):
        gates = [Gate(RUBRIC, {1: Accept()}, name=f"g{number}", store=store) for number in range(4)]
        for turn in range(turns):
            messages.append({"role": "user", "content": f"Where is order {turn}? " * 10})
            context, answer = chat_context(messages), f"Order {turn} ships on Friday. " * 10
            for gate in gates:
                gate.decide(answer, context)
            messages.append({"role": "assistant", "content": answer})
        store.flush()
        began = time.monotonic()
        calls = conversation_calls(store, "long")
        seconds = time.monotonic() - began
        with backend_of(store).database.read() as connection:
            stored = connection.exec_driver_sql(
                "SELECT (SELECT sum(length(content)) FROM rubricgate_texts) "
                "+ (SELECT sum(length(item)) FROM rubricgate_list_items)"
            ).scalar()
    whole = sum(len(json.dumps(call.context)) for call in calls)
    print(
        f"{turns} turns, {len(calls)} calls: read in {seconds:.2f} s, "
        f"{stored / 1e6:.1f} MB of text stored for {whole / 1e6:.1f} MB of contexts"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.postgres:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.postgres import Postgres

            server = stack.enter_context(Postgres.running())
            urls = [server.new_database() for _ in range(4)]
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            urls = [f"{folder}/{number}.db" for number in range(4)]
        asyncio.run(burst(urls[0], int(6_000 * options.scale)))
        asyncio.run(waiters(urls[1], int(10_000 * options.scale)))
        prune(urls[2], int(60_000 * options.scale))
        conversation(urls[3], 200)


if __name__ == "__main__":
    main()
