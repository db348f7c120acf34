"""Scores a data set, here or on an executor, and sums up the results."""

import hashlib
import heapq
import inspect
import json
import pickle
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from os import PathLike
from typing import Any, TypeAlias, TypedDict

from .._base import SYNC, RubricError, counted, is_kind, run_sync, suggest, to_plain, to_type
from .._datasets import MAX_ROW_CHARS, Data, Reader, Row
from .._gating import Gate
from .._scoring import (
    Anchored,
    Context,
    CriterionResult,
    Rubric,
    RubricResult,
    criterion_results,
    definition_of,
    scorer_of,
)
from ._estimates import Interval, Tally
from ._text import clip, why_invalid

Definition: TypeAlias = Mapping[str, Any]
Scale: TypeAlias = tuple[float, float]

UNIT: Scale = (0, 1)


def leaf_checks(check: Any) -> Iterator[tuple[str | None, Mapping[str, Any]]]:
    """The name and arguments of each check inside a composed one. Your own have no name."""
    if not isinstance(check, Mapping) or "args" not in check:
        yield None, {}
    elif check["check"] == "not_":
        yield from leaf_checks(check["args"]["check"])
    elif check["check"] in ("all_of", "any_of"):
        for inner in check["args"]["checks"]:
            yield from leaf_checks(inner)
    else:
        yield check["check"], check["args"]


def _leaves(rubric: Rubric) -> list[tuple[str | None, Mapping[str, Any]]]:
    criteria = definition_of(rubric)["criteria"]
    return [leaf for criterion in criteria for leaf in leaf_checks(criterion.get("check"))]


def reads_output(rubric: Rubric) -> bool:
    return any(name != "from_context" for name, _ in _leaves(rubric))


def scores_in_context(rubric: Rubric) -> dict[str, float]:
    """The paths that `from_context` reads, each with the top of its scale."""
    found = (args for name, args in _leaves(rubric) if name == "from_context")
    return {args["path"]: max(args.get("scale", UNIT)) for args in found}


def levels_of(criterion: Definition) -> Scale | None:
    """A judged criterion's lowest and highest level."""
    levels = [int(level) for level in criterion.get("anchors", ())]
    return (min(levels), max(levels)) if levels else None


def borrowed_scale(criterion: Definition) -> Scale | None:
    """The scale of a criterion that is a plain `from_context`."""
    check = criterion.get("check")
    if not isinstance(check, Mapping) or check.get("check") != "from_context":
        return None
    worst, best = check["args"].get("scale", UNIT)
    return (worst, best) if worst < best else None


Marks: TypeAlias = tuple[CriterionResult, ...]

_APPLICATION_ID = 0x52_47_63_31  # "RGc1"


def _restored(fields: list[Any]) -> CriterionResult:
    result = CriterionResult(*fields)
    return replace(result, spans=tuple((start, end) for start, end in result.spans))


class Cache:
    """A SQLite file of criteria's results, by rubric, output and context."""

    def __init__(self, path: str | PathLike[str], rubric: Rubric) -> None:
        self._rubric = rubric
        self._lock = threading.Lock()
        try:
            self._database = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._set_up()
        except sqlite3.Error as error:
            raise ValueError(f"{path} cannot be the cache ({error}); name a new file") from None

    def _set_up(self) -> None:
        run = self._database.execute
        if run("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            if run("SELECT 1 FROM sqlite_master").fetchone():
                self._database.close()
                raise sqlite3.DatabaseError("it is some other database")
            run(f"PRAGMA application_id = {_APPLICATION_ID}")
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")
        run("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, marks TEXT NOT NULL)")

    def key(self, output: Any, context: Any) -> str:
        """Changes with the rubric, the judge, the output and the context, but not with labels."""
        text = json.dumps([self._rubric.fingerprint, to_plain([output, context])], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def get(self, key: str) -> Marks | None:
        with self._lock:
            query = "SELECT marks FROM results WHERE key = ?"
            found = self._database.execute(query, (key,)).fetchone()
        if found is None:
            return None
        # By name, since the order of the criteria is no part of the fingerprint.
        marks = {fields[0]: _restored(fields) for fields in json.loads(found[0])}
        return tuple(marks[criterion.name] for criterion in self._rubric.criteria)

    def put(self, key: str, marks: Marks) -> None:
        """An error is not kept: the next run tries that row again."""
        if all(mark.value is not None for mark in marks):
            text = json.dumps([astuple(mark) for mark in marks])
            with self._lock:
                self._database.execute("REPLACE INTO results VALUES (?, ?)", (key, text))

    def close(self) -> None:
        with self._lock:
            self._database.close()


Task: TypeAlias = Sequence[tuple[Any, Context, str | None]]


def score_one(rubric: Rubric, output: Any, context: Context, error: str | None) -> RubricResult:
    """Score one row. `error` says why the agent gave no output, if it gave none."""
    if error is not None:
        return scorer_of(rubric).unscored(output, "error", f"the agent failed: {error}")
    try:
        typed = to_type(output, rubric.output_type)
    except ValueError as misfit:
        kind = getattr(rubric.output_type, "__name__", rubric.output_type)
        reason = f"the output is not a valid {kind} ({why_invalid(misfit)})"
        return scorer_of(rubric).unscored(output, "error", reason)
    # Not rubric.score(), which would copy the context into a case-sensitive dict.
    return run_sync(scorer_of(rubric).score(typed, context, SYNC))


class Scoring:
    """The function that an executor runs. It is sent by cloudpickle, so lambdas work."""

    def __init__(self, rubric: Rubric) -> None:
        self.rubric = rubric

    def __call__(self, task: Task) -> list[Marks]:
        return [criterion_results(score_one(self.rubric, *job)) for job in task]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._packed,)

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        try:
            packed: bytes = cloudpickle.dumps(self.rubric)
        except (TypeError, pickle.PicklingError) as error:
            raise RubricError(
                f"rubric {self.rubric.name!r} cannot be sent to another process ({error}); "
                "have its checks and judge open their clients when first called, "
                "or drop the executor and raise concurrency"
            ) from error
        return packed


@lru_cache(maxsize=8)
def _unpack(packed: bytes) -> Scoring:
    return Scoring(pickle.loads(packed))


class _Chunk:
    """The rows of one executor task. Those in the cache are not submitted."""

    def __init__(self, rows: list[Row], cache: Cache | None) -> None:
        self.rows = rows
        self.future: Future[list[Marks]] | None = None
        self._cache = cache
        self._keys = [cache.key(row.output, row.context) if cache else "" for row in rows]
        self._marks = [cache.get(key) if cache else None for key in self._keys]
        self._missing = [index for index, marks in enumerate(self._marks) if marks is None]

    def submit(self, executor: Executor, scoring: Callable[[Task], list[Marks]]) -> None:
        rows = (self.rows[index] for index in self._missing)
        if task := [(row.output, row.context, row.error) for row in rows]:
            self.future = executor.submit(scoring, task)

    def collect(self) -> None:
        if self.future is not None:
            for index, marks in zip(self._missing, self.future.result(), strict=True):
                self._marks[index] = marks
                if self._cache:
                    self._cache.put(self._keys[index], marks)
            self.future = None

    def finished(self) -> Iterator[tuple[Row, Marks]]:
        for row, marks in zip(self.rows, self._marks, strict=True):
            assert marks is not None
            yield row, marks


def on_executor(
    rubric: Rubric,
    rows: Iterable[Row],
    executor: Executor,
    *,
    chunk_size: int,
    concurrency: int,
    cache: Cache | None,
) -> Generator[tuple[Row, RubricResult]]:
    scoring, source = Scoring(rubric), iter(rows)
    queue: deque[_Chunk] = deque()
    running: dict[Future[list[Marks]], _Chunk] = {}
    try:
        while True:
            # The queue is longer than the work in flight, so that one slow row stalls no others.
            has_room = len(running) < concurrency and len(queue) < 4 * concurrency
            if has_room and (taken := list(islice(source, chunk_size))):
                queue.append(chunk := _Chunk(taken, cache))
                chunk.submit(executor, scoring)
                if chunk.future is not None:
                    running[chunk.future] = chunk
            elif not queue:
                return
            elif queue[0].future is not None:
                for future in wait(running, return_when="FIRST_COMPLETED").done:
                    running.pop(future).collect()
            else:
                for row, marks in queue.popleft().finished():
                    yield row, RubricResult(row.output, marks, scorer_of(rubric).stamp)
    finally:
        _cancel_or_collect(running, keep=cache is not None)


def _cancel_or_collect(running: dict[Future[list[Marks]], _Chunk], *, keep: bool) -> None:
    """After an interruption: cancel queued tasks, and cache the results of running ones."""
    begun = [future for future in running if not future.cancel()]
    for future in begun if keep else ():
        if future.exception() is None:
            running[future].collect()


_ROWS_PER_TASK = 200


class Options(TypedDict, total=False):
    """The keyword arguments of every function that scores a data set.

    Attributes:
        concurrency: The most judge calls, or executor tasks, in flight. By default 8.
        executor: Where to score, such as a process pool or a Dask client's `get_executor()`.
        cache: A file that keeps finished rows, so that a second run does not score them again.
        progress: Called once for each finished row.
    """

    id_field: str
    output_field: str
    human_field: str
    good_field: str
    encoding: str
    concurrency: int | None
    executor: Executor | None
    cache: str | PathLike[str] | None
    progress: Callable[[], object] | None


def rubric_of(subject: Rubric | Gate) -> Rubric:
    """The rubric itself, or a gate's rubric."""
    if not isinstance(subject, Rubric | Gate):
        raise RubricError("pass a Rubric or a Gate, such as load_rubric(path) or load_gate(path)")
    return subject.rubric if isinstance(subject, Gate) else subject


class Batch:
    """Reads and scores data sets with one rubric. With `labelled`, it reads people's labels."""

    def __init__(self, subject: Rubric | Gate, options: Options, *, labelled: bool = False) -> None:
        rubric = rubric_of(subject)
        for name in options.keys() - Options.__annotations__:
            raise TypeError(f"unknown option {name!r}; {suggest(name, Options.__annotations__)}")
        checks = [criterion.check for criterion in rubric.criteria]
        if judged := any(isinstance(check, Anchored) for check in checks):
            scorer_of(rubric).require_judge()
        self._rubric = rubric
        self._options = options
        self._waits_on_io = judged or any(is_kind(inspect.iscoroutinefunction, c) for c in checks)
        self.reader = _reader(rubric, options, labelled)
        concurrency = options.get("concurrency")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise ValueError(f"concurrency must be a whole number, 1 or more, not {concurrency!r}")

    def run(
        self, data: Data, wanted: Callable[[Row], object] | None = None
    ) -> Iterator[tuple[Row, RubricResult]]:
        progress = self._options.get("progress")
        with ExitStack() as resources:
            for scored in self._scored(filter(wanted, self.reader.rows(data)), resources):
                if progress is not None:
                    progress()
                yield scored

    def _scored(
        self, rows: Iterator[Row], resources: ExitStack
    ) -> Iterator[tuple[Row, RubricResult]]:
        rubric, options = self._rubric, self._options
        executor, path = options.get("executor"), options.get("cache")
        concurrency = options.get("concurrency") or (8 if self._waits_on_io or executor else 1)
        if executor is None and path is None and concurrency == 1:
            return ((row, score_one(rubric, row.output, row.context, row.error)) for row in rows)
        one_by_one = self._waits_on_io or executor is None
        cache = None if path is None else resources.enter_context(closing(Cache(path, rubric)))
        if executor is None:
            executor = ThreadPoolExecutor(concurrency, "rubricgate-batch")
            resources.callback(executor.shutdown, wait=False)
        scored = on_executor(
            rubric,
            rows,
            executor,
            chunk_size=1 if one_by_one else _ROWS_PER_TASK,
            concurrency=concurrency,
            cache=cache,
        )
        return resources.enter_context(closing(scored))


def _reader(rubric: Rubric, options: Mapping[str, Any], labelled: bool) -> Reader:
    return Reader(
        **{name: value for name, value in options.items() if name in Reader.__annotations__},
        limit=max(MAX_ROW_CHARS, 20 * rubric.max_chars),
        needs_output=reads_output(rubric),
        output_paths=[criterion.field for criterion in rubric.criteria if criterion.field],
        output_type=rubric.output_type,
        scores=scores_in_context(rubric),
        labelled=labelled,
    )


SHOWN = 10


@dataclass(frozen=True)
class RowNote:
    """A row that errored, was vetoed or scored low, and why."""

    id: str | int
    where: str
    score: float
    reason: str


@dataclass(frozen=True)
class CriterionSummary:
    """One criterion over the scored rows. `change` is from the baseline, if there is one."""

    weight: float
    mean: float | None
    interval: Interval | None
    failed: int
    errors: int
    change: float | None = None
    change_interval: Interval | None = None


class Summary:
    """Means and counts over a run, with the first few rows that errored or were vetoed."""

    def __init__(self, rubric: Rubric) -> None:
        self._criteria = rubric.criteria
        self.scores = Tally()
        self.errors = self.vetoes = 0
        self.errored: list[RowNote] = []
        self.vetoed: list[RowNote] = []
        self._lowest: list[tuple[float, int, RowNote]] = []
        self._values = [Tally() for _ in rubric.criteria]
        self._failed = [0] * len(rubric.criteria)
        self._errors = [0] * len(rubric.criteria)

    def add(self, row: Row, result: RubricResult) -> None:
        parts = criterion_results(result)
        if result.vetoed:
            self.vetoes += 1
            if len(self.vetoed) < SHOWN:
                failed = [part for part in parts if part.required and part.status == "failed"]
                self.vetoed.append(_note(row, result, failed))
        if not result.complete:
            self._add_error(row, result)
            return
        self.scores.add(result.score)
        for index, part in enumerate(parts):
            self._values[index].add(part.value or 0.0)
            self._failed[index] += part.status == "failed"
        if result.score < (-self._lowest[0][0] if len(self._lowest) == SHOWN else 1):
            note = _note(row, result, [part for part in parts if part.value != 1])
            keep = heapq.heapreplace if len(self._lowest) == SHOWN else heapq.heappush
            keep(self._lowest, (-result.score, -self.scores.count, note))

    def _add_error(self, row: Row, result: RubricResult) -> None:
        self.errors += 1
        for index, part in enumerate(criterion_results(result)):
            self._errors[index] += part.value is None
        if len(self.errored) < SHOWN:
            self.errored.append(
                _note(row, result, [p for p in criterion_results(result) if p.value is None])
            )

    @property
    def lowest(self) -> list[RowNote]:
        return [note for _, _, note in sorted(self._lowest, reverse=True)]

    @property
    def criteria(self) -> dict[str, CriterionSummary]:
        parts = zip(self._criteria, self._values, self._failed, self._errors, strict=True)
        return {
            criterion.name: CriterionSummary(criterion.weight, t.mean, t.interval, failed, errors)
            for criterion, t, failed, errors in parts
        }

    def fault(self) -> str | None:
        """Why no conclusion may be drawn from this run, if so."""
        if self.errors:
            first, rows = self.errored[0], counted(self.scores.count + self.errors, "row")
            return (
                f"{self.scores.count:,} of {rows} scored; fix the errors and run again, "
                f"starting with {first.where} ({first.reason})"
            )
        return None if self.scores.count else "there are no rows to score; check the data file"


def faults(parts: list[CriterionResult]) -> str:
    return "; ".join(f"{p.name}: {clip(p.reason, 200)}" if p.reason else p.name for p in parts)


def _note(row: Row, result: RubricResult, parts: list[CriterionResult]) -> RowNote:
    return RowNote(row.id, row.where, result.score, faults(parts))
