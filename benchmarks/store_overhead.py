"""What recording costs: total CPU for a call, and peak memory as the decisions add up.

    python benchmarks/store_overhead.py [--postgres] [--calls 100000 1000000]

Each run is a process of its own. CPU covers all its threads, up to the end of `close`.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import structlog

from rubricgate import Accept, Criterion, Gate, Rubric, checks
from rubricgate.store import Store

ROUND = 50_000
PLAIN, HOOKED, LOGGED = "logging off", "logging off, with a hook", "JSON logging"
ANSWER = "Your order A-1042 ships on Friday, and the refund of 25 dollars follows it."
RUBRIC = Rubric(
    [
        Criterion("answers", 0.4, checks.not_blank()),
        Criterion("brief", 0.3, checks.word_count(max=80)),
        Criterion("names_order", 0.2, lambda output, context: context["order"] in output),
        Criterion("ends", 0.1, lambda output, context: output.endswith(".")),
    ]
)


def gated(store, hooks):
    @Gate(RUBRIC, {0.9: Accept()}, store=store, hooks=hooks)
    def reply(question, order):
        return ANSWER

    return reply


def cpu_of(reply, calls, store=None):
    began = time.process_time()
    for _ in range(calls):
        reply("Where is my order?", "A-1042")
    if store is not None:
        store.close()
    return time.process_time() - began


def measure(location, calls, case, keep_text):
    """Microseconds of CPU for an unrecorded and a recorded call, and the peak in megabytes."""
    structlog.configure(
        processors=[structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(
            "info" if case == LOGGED else "warning"
        ),
        logger_factory=structlog.WriteLoggerFactory(Path(os.devnull).open("w")),  # noqa: SIM115
        cache_logger_on_first_use=True,
    )
    hooks = [lambda decision: None] if case == HOOKED else []
    store = Store(location, keep_text=keep_text)
    plain = cpu_of(gated(None, hooks), ROUND)
    recorded = cpu_of(gated(store, hooks), calls, store)
    plain += cpu_of(gated(None, hooks), ROUND)  # Before and after, to even out a noisy machine.
    assert (len(store.decisions()), store.dropped) == (calls, 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return plain / (2 * ROUND) * 1e6, recorded / calls * 1e6, peak / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--postgres", action="store_true", help="start a throwaway cluster")
    parser.add_argument("--keep-text", default="tickets")
    options = parser.parse_args()
    print("| Calls | Case | Unrecorded | Recorded | Ratio | Peak memory |\n" + "|---" * 6 + "|")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if options.postgres:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.postgres import Postgres

            server = stack.enter_context(Postgres.running())
        runs = [(calls, PLAIN) for calls in options.calls]
        runs += [(options.calls[0], case) for case in (HOOKED, LOGGED)]
        for number, (calls, case) in enumerate(runs):
            location = server.new_database() if options.postgres else f"{folder}/{number}.db"
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                run = pool.submit(measure, location, calls, case, options.keep_text)
                plain, recorded, peak = run.result()
            print(
                f"| {calls:,} | {case} | {plain:.1f} µs "
                f"| {recorded:.1f} µs | {recorded / plain:.2f}× | {peak:.0f} MB |"
            )


if __name__ == "__main__":
    main()
