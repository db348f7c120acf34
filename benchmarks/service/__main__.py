"""Prints the figures of one run at each rate, and exits 1 if any run had a fault."""

import argparse
import os
import statistics
import sys

from tests.postgres import Postgres

from . import figures
from .run import Settings, run


def show(seen):
    for name, count in (figures.counts(seen) | figures.faults(seen)).items():
        print(f"  {name:<48}{count:>8,}")
    for name, seconds in figures.times(seen).items():
        if len(seconds) > 1:
            centiles = statistics.quantiles(seconds, n=100, method="inclusive")
            median, worst = centiles[49] * 1000, centiles[98] * 1000
            print(f"  {name:<26}median {median:,.1f} ms, 99th {worst:,.1f} ms, of {len(seconds):,}")
    cpu = sum(journal["cpu_seconds"] for journal in seen.journals)
    print(f"  the workers' CPU: {cpu:.1f} s")
    print(f"  warnings: {dict(figures.warnings(seen))}")
    print(f"  the machine's load average: {os.getloadavg()[0]:.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument(
        "--rate", type=float, nargs="+", default=[10, 100], help="requests a second"
    )
    parser.add_argument("--seconds", type=float, default=Settings.seconds)
    parser.add_argument("--outage", type=float, default=Settings.outage, help="in seconds")
    parser.add_argument("--workers", type=int, default=Settings.workers)
    parser.add_argument("--judge-limit", type=float, default=Settings.judge_limit, help="a second")
    parser.add_argument("--buffer", type=int, default=Settings.buffer)
    options = vars(parser.parse_args())
    has_faults = False
    with Postgres.running() as postgres:
        for rate in options.pop("rate"):
            print(settings := Settings(rate, **options), flush=True)
            show(seen := run(postgres, settings))
            has_faults |= any(figures.faults(seen).values())
    return has_faults


if __name__ == "__main__":
    sys.exit(main())
