"""What `replay` costs beside parsing the logs and running the bare checks, and its memory.

python benchmarks/replay_speed.py "$RUBRICGATE_TEST_DATA/airline.jsonl"
"""

import argparse
import json
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

from rubricgate import Accept, Criterion, Gate, Reject, Rubric, analysis, chat_context, checks

POLICY = {1: Accept(), 0: Reject()}
ANSWERS = [
    Criterion("said", 0.25, checks.not_blank()),
    Criterion("secret", 0.25, checks.no_secrets()),
    Criterion("brief", 0.25, checks.word_count(max=250)),
    Criterion("finished", 0.25, checks.no_placeholders()),
]
TOOLS = [
    Criterion("secret", 0.5, checks.no_secrets()),
    Criterion("few", 0.5, checks.tool_call_count("book_reservation", max=2)),
]
GATES = [
    Gate(Rubric(ANSWERS, name="answers"), POLICY),
    Gate(Rubric(TOOLS, name="tools"), POLICY, stage="tool_call"),
]


def bare(path):
    """Parse each row, and call each check on a context that costs nothing to make."""
    context = chat_context([])
    with path.open(encoding="utf-8") as file:
        for message in (m for line in file for m in json.loads(line)["messages"]):
            if message["role"] == "assistant" and message["content"]:
                for criterion in ANSWERS:
                    criterion.check(message["content"], context)
            for call in message.get("tool_calls") or ():
                arguments = json.loads(call["function"]["arguments"])
                for criterion in TOOLS:
                    criterion.check(arguments, context)


def seconds(work):
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def peak_megabytes(path, copies):
    with TemporaryDirectory() as folder:
        longer = Path(folder, "logs.jsonl")
        longer.write_bytes(path.read_bytes() * copies)
        tracemalloc.start()
        analysis.replay(GATES, longer)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    logs = parser.parse_args().logs
    print(analysis.replay(GATES, logs).advice)
    floor, replayed = seconds(lambda: bare(logs)), seconds(lambda: analysis.replay(GATES, logs))
    print(f"bare {floor:.3f} s, replay {replayed:.3f} s, {replayed / floor:.1f} times")
    for copies in (1, 5):
        print(f"{copies} times the logs: peak memory {peak_megabytes(logs, copies):.1f} MB")
