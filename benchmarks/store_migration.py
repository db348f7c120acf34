"""How long a migration takes, and so how long it holds up writers.

python benchmarks/store_migration.py FOLDER [--postgres]

FOLDER is the `src` of an earlier release.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rubricgate.store._upkeep import migrate_store

FILL = """
import sys
from rubricgate import Accept, Gate, Rubric
from rubricgate.store import Store

with Store(sys.argv[1]) as store:
    rubric = Rubric([("any", 1, lambda output, context: True)])
    gate = Gate(rubric, {1: Accept()}, store=store, audit=0.02)
    for number in range(int(sys.argv[2])):
        gate.decide("It ships on Friday.", {"question": f"Where is order {number}?"})
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    if not Path(options.folder, "rubricgate").is_dir():
        parser.error(
            f"{options.folder} has no rubricgate package; give the src of an earlier release"
        )
    with ExitStack() as stack:
        if options.postgres:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.postgres import Postgres

            url = stack.enter_context(Postgres.running()).new_database()
        else:
            url = f"{stack.enter_context(tempfile.TemporaryDirectory())}/gate.db"
        environment = os.environ | {"PYTHONPATH": options.folder}
        fill = [sys.executable, "-c", FILL, url, str(options.calls)]
        subprocess.run(fill, env=environment, check=True)
        began = time.monotonic()
        _, found, head = migrate_store(url)
        print(f"{options.calls:,} calls from {found} to {head}: {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
