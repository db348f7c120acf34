import subprocess
import sys

PROGRAM = """
from collections.abc import Iterator
from typing import assert_type
from rubricgate import Accept, Criterion, Decision, Gate, Retry, Rubric, checks

rubric = Rubric([Criterion("brief", 0.5, checks.word_count(max=9)), ("x", 0.5, lambda o, c: True)])
gate = Gate(rubric, {0.9: Accept(), 0: Retry(2)})

@gate
def reply(question: str, *, feedback: str | None = None) -> int: return 1

@gate
def stream(question: str) -> Iterator[str]: yield "a"

class Desk:
    @gate
    async def reply(self, question: str) -> list[str]: return []

async def use() -> None:
    assert_type(reply("q"), int)
    assert_type(stream("q"), Iterator[str])
    assert_type(await Desk().reply("q"), list[str])
    assert_type(gate.run(reply, "q"), Decision)
    reply(1)  # type: ignore[arg-type]
    gate.run(reply, quesion="q")  # type: ignore[call-arg]
"""


def test_a_type_checker_sees_the_true_signature():
    # Strict mode fails on an unused ignore, so the last two calls must be seen as mistakes.
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", PROGRAM]
    done = subprocess.run(
        [*command, "--cache-dir=.mypy_cache/user"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
