"""Calls an agent on a file of inputs, several at a time, and saves its outputs."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from ..._base import counted, flag
from ..._datasets import Data
from ..._gating import Gate
from ..._scoring import Rubric
from .._batches import SHOWN
from .._text import Finding, listed, paragraphs, table, warning_lines
from .agent import Agent, Rows
from .inputs import Call, Parameters
from .output_file import OutputFile


@dataclass(frozen=True)
class FailedCall:
    """A call that gave no output: its row's id, and the exception."""

    id: str | int
    error: str


@dataclass(frozen=True, kw_only=True)
class RunResult(Finding):
    """What a run left in its file.

    Attributes:
        calls: The calls in the file, one for each row of the inputs.
        errors: How many of them failed. The next run makes those again.
        resumed: How many of them an earlier run had finished.
        path: The file.
        errored: The first ten calls that failed, each with `id` and `error`.
        warnings: What else to know, such as fields that the agent does not take.
        advice: The closing sentence.
    """

    calls: int
    errors: int
    resumed: int
    path: str
    errored: tuple[FailedCall, ...]
    warnings: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        failures = table(["failed", "why"], [(each.id, each.error) for each in self.errored])
        return paragraphs(failures, warning_lines(self.warnings), self.advice)


def run(
    rubric: Rubric | Gate,
    inputs: Data,
    agent: Callable[..., Any],
    output: str | PathLike[str],
    *,
    attempts: bool | int | None = False,
    concurrency: int = 8,
    overwrite: bool = False,
    id_field: str = "id",
    encoding: str = "utf-8",
    progress: Callable[[int, int], object] | None = None,
) -> RunResult:
    """Call an agent on each row of `inputs`, and write a file for `check`, `compare` or `tune`.

    Args:
        rubric: The rubric, or a gate. With `attempts`, it gives each retry its feedback.
        inputs: A JSON Lines, JSON or CSV file, or an iterable of rows. A row's fields are the
            agent's keyword arguments. Those that it does not take are saved as context.
        agent: A sync or async function. If a gate decorates it, it is called without that gate,
            so the file has its drafts and no ticket is opened. Gates inside it act as usual.
        output: The JSON Lines file to write. If an earlier run left it, only the calls that are
            missing, failed or have a changed input are made.
        attempts: Record whole episodes for `tune`: every attempt that the policy allows, or
            this many, even after a good one.
        concurrency: The most calls in flight.
        overwrite: Start again, whatever `output` holds.
        id_field: The field that names a row.
        encoding: The encoding of `inputs`.
        progress: Called with the number of finished calls and of all calls, as each one ends.

    Returns:
        The counts of calls and errors. A call that raised is a row with `error` and no `output`.

    Raises:
        ValueError: A row lacks an argument, or `output` holds something other than this run's
            rows. No call has been made then.
    """
    path = Path(output)
    _validate(inputs, path, attempts, concurrency)
    recorded = Agent(agent, rubric, attempts or False)
    parameters = Parameters(recorded.function)
    calls = list(parameters.read(inputs, id_field, encoding))
    if not calls:
        raise ValueError("there are no inputs to run; check the data file")
    file = OutputFile(path, calls, [_name_of(agent), recorded.attempts])
    if not flag("overwrite", overwrite):
        file.resume()
    file.rewrite()
    missing = [call for call in calls if not file.has(call)]
    resumed, failed = len(calls) - len(missing), {}
    with closing(_as_finished(recorded, missing, concurrency)) as finished:
        for count, (call, rows) in enumerate(finished, resumed + 1):
            file.append(call, rows)
            if "output" not in rows[0]:
                failed[call.name] = FailedCall(call.id, rows[0]["error"])
            if progress is not None:
                progress(count, len(calls))
    file.rewrite()
    unused = f"the agent has no parameter for {listed(parameters.unused)}; saved as context only."
    return RunResult(
        calls=len(calls),
        errors=len(failed),
        resumed=resumed,
        path=str(path),
        errored=tuple(failed[call.name] for call in calls if call.name in failed)[:SHOWN],
        warnings=(unused,) if parameters.unused else (),
        advice=_advice(path, len(calls), len(failed), resumed),
    )


def _validate(inputs: Data, path: Path, attempts: object, concurrency: object) -> None:
    if type(concurrency) is not int or concurrency < 1:
        raise ValueError(f"concurrency must be a whole number, 1 or more, not {concurrency!r}")
    if attempts is not None and (not isinstance(attempts, int) or attempts < 0):
        raise ValueError(f"attempts must be True or a whole number, not {attempts!r}")
    if path.suffix.lower() in (".csv", ".tsv"):
        raise ValueError(f"the outputs are JSON Lines; name the file {path.stem}.jsonl")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file; name one, such as outputs.jsonl")
    if isinstance(inputs, str | PathLike) and path.exists() and path.samefile(inputs):
        raise ValueError(f"{path} holds the inputs; name another file for the outputs")


def _name_of(agent: Any) -> str:
    named = agent if hasattr(agent, "__qualname__") else getattr(agent, "func", type(agent))
    return f"{getattr(named, '__module__', '')}:{getattr(named, '__qualname__', '')}"


def _as_finished(
    agent: Agent, calls: Sequence[Call], concurrency: int
) -> Generator[tuple[Call, Rows]]:
    waiting = iter(calls)
    running: dict[Future[Rows], Call] = {}
    try:
        while True:
            for call in islice(waiting, concurrency - len(running)):
                running[agent.start(call)] = call
            if not running:
                return
            # Windows does not deliver Ctrl-C during an endless wait.
            done = wait(running, timeout=0.5, return_when="FIRST_COMPLETED").done
            # Finished calls are saved before another's KeyboardInterrupt is raised.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()


def _advice(path: Path, calls: int, errors: int, resumed: int) -> str:
    kept = f" ({resumed:,} kept from an earlier run; --overwrite starts again)" if resumed else ""
    saved = f"Saved {counted(calls, 'call')} to {path}{kept}"
    if errors:
        return f"{saved}, of which {errors:,} failed; run again to retry only those."
    return f"{saved}."
