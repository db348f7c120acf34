"""What `@gate.live` costs: the text it holds back, and CPU time as a stream grows.

    python benchmarks/live_stream.py DATA [--size 50000]

The prose is the model outputs of the ifeval set, in chunks of four characters, about a token.
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from rubricgate import Accept, Criterion, Gate, Rubric, checks

CHUNK = 4
SAFE = checks.all_of(
    checks.no_pii(), checks.no_secrets(), checks.excludes(["Project Zeta", "money-back guarantee"])
)
GATE = Gate(Rubric([Criterion("safe", 1, SAFE, required=True)]), {1: Accept()})


def stream(text: str) -> list[int]:
    """Stream a text, and return how much was held back each time that a chunk was asked for."""
    tails, released = [], 0

    @GATE.live
    def reply() -> Iterator[str]:
        for start in range(0, len(text), CHUNK):
            tails.append(start - released)
            yield text[start : start + CHUNK]

    for chunk in reply():
        released += len(chunk)
    assert released == len(text)
    return tails


def micros_per_chunk(unit: str, size: int) -> float:
    began = time.process_time()
    chunks = len(stream((unit * (size // len(unit) + 1))[:size]))
    return (time.process_time() - began) / chunks * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--size", type=int, default=50_000)
    options = parser.parse_args()
    with (options.data / "ifeval.jsonl").open(encoding="utf-8") as lines:
        outputs = [text for line in lines if SAFE(text := json.loads(line)["output"], {})]

    tails = [tail for text in outputs for tail in stream(text)]
    centiles = statistics.quantiles(tails, n=100)
    print(
        f"characters held back over {len(outputs)} answers: median {centiles[49]:.0f}, "
        f"95th centile {centiles[94]:.0f}, most {max(tails)}"
    )
    sizes = (options.size, 10 * options.size)
    print("µs of CPU per chunk at {:,} and {:,} characters".format(*sizes))
    units = {"prose": "\n\n".join(outputs)} | {ascii(u): u for u in ("q", "1 ", "字", "\u200b")}
    for name, unit in units.items():
        print(f"  {name:<10}", *(f"{micros_per_chunk(unit, size):7.1f}" for size in sizes))


if __name__ == "__main__":
    main()
