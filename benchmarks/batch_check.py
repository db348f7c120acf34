"""Time and peak memory of `rubricgate check`, as the rows and their text grow.

python benchmarks/batch_check.py --rows 100000 1000000
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

RUBRIC = """
criteria:
  answers: {weight: 0, required: true, check: not_blank}
  brief: {weight: 0.5, check: {length: {max: 5000}}}
  names_order: {weight: 0.3, check: {contains: {ref: order}}}
  rated: {weight: 0.2, check: {from_context: rating}}
"""
SENTENCE = "Your parcel left our depot today and should reach you on Friday. "


def write_rows(path, count, characters):
    rng = random.Random(0)
    text = (SENTENCE * characters)[:characters]
    with path.open("w") as file:
        for number in range(count):
            order = f"A{number % 100}"
            row = {"id": number, "output": f"{order}: {text}", "order": order}
            file.write(json.dumps(row | {"rating": round(rng.random(), 2)}) + "\n")


def run(folder, *arguments):
    """The command's output file, CPU seconds and peak memory in MB."""
    output = folder / f"{arguments[0]}.out"
    with output.open("w") as file:
        command = [sys.executable, "-m", "rubricgate", *arguments, "--json"]
        process = subprocess.Popen(command, cwd=folder, stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(folder, count, characters, *, baseline=False):
    write_rows(folder / "rows.jsonl", count, characters)
    bar = ["--min-mean", "0.8"]
    if baseline:
        bar += ["--baseline", run(folder, "score", "rubric.yaml", "rows.jsonl")[0].name]
    output, seconds, peak = run(folder, "check", "rubric.yaml", "rows.jsonl", *bar)
    assert json.loads(output.read_text())["scored"] == count
    size = (folder / "rows.jsonl").stat().st_size / 1e6
    print(
        f"{count:>9,} rows, {size:4.0f} MB{', with a baseline' * baseline}: {seconds:5.1f} CPU s, "
        f"{seconds / count * 1e6:.0f} µs a row, peak {peak:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--characters", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rubric.yaml").write_text(RUBRIC)
        for count in arguments.rows:
            measure(folder, count, arguments.characters)
        measure(folder, arguments.rows[0], 10 * arguments.characters)
        measure(folder, arguments.rows[0], arguments.characters, baseline=True)
