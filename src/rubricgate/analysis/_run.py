"""`run`: calls an agent on a file of inputs, several at a time, and saves its outputs."""

import json
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from .._base.errors import counted, flag, is_number
from .._datasets.data_files import Data, json_line, replacing, require_output_path
from .._datasets.rows import RUN_KEY
from .._gating.gate import Gate
from .._scoring.rubric import Rubric
from ._agent_calls import AgentCall, AgentParameters, RecordedAgent, Rows, failure_rows
from ._batches import hash_of, require_count
from ._results import SHOWN, CommandResult, listed, table

_REMEDY = "name another file, or pass --overwrite (in Python, overwrite=True) to start again"


class _OutputFile:
    """Appends each call as it ends, so that a kill loses only the calls in flight.

    Each row has a key, `SETUP-INPUT-COUNT`: digests of the agent and of the row's input, and the
    number of rows of its call.
    """

    def __init__(self, path: Path, calls: Sequence[AgentCall], setup: object) -> None:
        self._path, self._setup = path, _digest(setup)
        self._digests = {call.name: _digest([call.name, call.fields]) for call in calls}
        self._ids = {str(call.id) for call in calls}
        self._lines: dict[str, list[bytes]] = {}

    def has(self, call: AgentCall) -> bool:
        """Whether the call has its rows already."""
        return self._digests[call.name] in self._lines

    def resume(self) -> None:
        """Keep the finished calls of an earlier run, with any labels added since.

        Failed calls, calls whose input changed and a last line that was cut short are dropped.
        """
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        found: dict[str, list[bytes]] = {}
        for number, line in enumerate(lines, 1):
            is_cut_short = not line.endswith(b"\n") and b'{"id": '.startswith(line[:7])
            row = _parsed(line)
            if not line.strip() or (row is None and is_cut_short):
                continue
            key = self._key_of(row, number)
            if row and "output" in row:
                found.setdefault(key, []).append(line.rstrip() + b"\n")
        wanted = set(self._digests.values())
        for key, rows in found.items():
            _, digest, count = key.split("-")
            if digest in wanted and count == str(len(rows)):
                self._lines[digest] = rows

    def _key_of(self, row: Mapping[str, Any] | None, number: int) -> str:
        key = str(row.get(RUN_KEY)) if row else ""
        if row is None or key.count("-") != 2:
            problem = "was not written by `run`"
        elif not key.startswith(self._setup):
            problem = "comes from another agent, or other --attempts"
        elif "output" in row and str(row.get("id")) not in self._ids:
            problem = f"has the id {row.get('id')!r}, which the inputs lack"
        else:
            return key
        raise ValueError(f"{self._path}, line {number} {problem}; {_REMEDY}")

    def append(self, call: AgentCall, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add the rows of a call that has ended."""
        digest = self._digests[call.name]
        key = {RUN_KEY: f"{self._setup}-{digest}-{len(rows)}"}
        self._lines[digest] = [json_line({**row, **key}) for row in rows]
        with self._path.open("ab") as file:
            file.write(b"".join(self._lines[digest]))

    def rewrite(self) -> None:
        """Put the rows in the order of the inputs. A kill leaves the old file or the new one."""
        with replacing(self._path) as file:
            for digest in self._digests.values():
                file.writelines(self._lines.get(digest, ()))


def _digest(value: object) -> str:
    return hash_of(value)[:12]


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None


@dataclass(frozen=True)
class FailedCall:
    """A call that gave no output: its row's id, and the exception."""

    id: str | int
    error: str


@dataclass(frozen=True, kw_only=True)
class RunResult(CommandResult):
    """What a run left in its file.

    Attributes:
        calls: The calls in the file, one for each row of the inputs.
        errors: How many of them failed. The next run makes those again.
        resumed: How many of them an earlier run had finished.
        path: The file.
        errored: The first ten calls that failed, each with `id` and `error`.
        warnings: Such as fields that the agent does not take.
        advice: The closing sentence.
    """

    calls: int
    errors: int
    resumed: int
    path: str
    errored: tuple[FailedCall, ...]
    warnings: tuple[str, ...]
    advice: str

    def _sections(self) -> Iterator[str]:
        yield table(["failed", "why"], [(each.id, each.error) for each in self.errored])


def run(
    rubric: Rubric | Gate,
    inputs: Data,
    agent: Callable[..., Any],
    output: str | PathLike[str],
    *,
    attempts: bool | int | None = False,
    concurrency: int = 8,
    timeout: float | None = 600,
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
        timeout: The seconds that one call may take, all its attempts included, before it counts
            as failed. `None` sets no limit.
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
    require_output_path(path, [inputs])
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file; name one, such as outputs.jsonl")
    require_count("concurrency", concurrency)
    if attempts is not None and (not isinstance(attempts, int) or attempts < 0):
        raise ValueError(f"attempts must be True or a whole number, not {attempts!r}")
    if timeout is not None and not (is_number(timeout) and timeout > 0):
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    recorded = RecordedAgent(agent, rubric, attempts or False)
    parameters = AgentParameters(recorded.function)
    calls = list(parameters.read(inputs, id_field, encoding))
    if not calls:
        raise ValueError("there are no inputs to run; check the data file")
    file = _OutputFile(path, calls, [_name_of(agent), recorded.attempts])
    if not flag("overwrite", overwrite):
        file.resume()
    file.rewrite()
    missing = [call for call in calls if not file.has(call)]
    resumed, failed = len(calls) - len(missing), {}
    with closing(_as_finished(recorded, missing, concurrency, timeout or math.inf)) as finished:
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


def _name_of(agent: Any) -> str:
    named = agent if hasattr(agent, "__qualname__") else getattr(agent, "func", type(agent))
    return f"{getattr(named, '__module__', '')}:{getattr(named, '__qualname__', '')}"


def _as_finished(
    agent: RecordedAgent, calls: Sequence[AgentCall], concurrency: int, timeout: float
) -> Generator[tuple[AgentCall, Rows]]:
    waiting = iter(calls)
    running: dict[Future[Rows], tuple[AgentCall, float]] = {}
    try:
        while True:
            for call in islice(waiting, concurrency - len(running)):
                running[agent.start(call)] = call, time.monotonic() + timeout
            if not running:
                return
            time_left = min(due for _, due in running.values()) - time.monotonic()
            # Windows does not deliver Ctrl-C during an endless wait.
            done = wait(running, max(min(time_left, 0.5), 0), "FIRST_COMPLETED").done
            # Finished calls are saved before another's KeyboardInterrupt is raised.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield running.pop(future)[0], future.result()
            for future, (call, due) in list(running.items()):
                if due <= time.monotonic() and not future.done():
                    future.cancel()  # A sync agent cannot be stopped, so its thread is left.
                    del running[future]
                    error = TimeoutError(f"no answer in {timeout:g} s; --timeout sets the limit")
                    yield call, failure_rows(call, error)
    finally:
        for future in running:
            future.cancel()


def _advice(path: Path, calls: int, errors: int, resumed: int) -> str:
    kept = f" ({resumed:,} kept from an earlier run; --overwrite starts again)" if resumed else ""
    saved = f"Saved {counted(calls, 'call')} to {path}{kept}"
    if errors:
        return f"{saved}, of which {errors:,} failed; run again to retry only those."
    return f"{saved}."
