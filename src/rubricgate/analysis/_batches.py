"""Scores a data set, in this thread or on an executor, with an optional cache."""

import hashlib
import inspect
import json
import pickle
import sqlite3
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from importlib import metadata
from itertools import chain, islice
from os import PathLike
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict

from .._base.concurrency import SYNC, is_kind, run_sync
from .._base.errors import RubricError, suggest
from .._base.values import to_plain, to_type
from .._conversation.context import Context
from .._datasets.data_files import MAX_ROW_CHARS, Data
from .._datasets.rows import DataRow, RowReader
from .._gating.gate import Gate
from .._scoring.criterion import needs_judge
from .._scoring.result import CriterionResult, RubricResult, criterion_results
from .._scoring.rubric import Rubric, definition_of, scorer_of
from ._results import listed, why_invalid

_ROWS_PER_TASK = 200


def leaf_checks(check: Any) -> Iterator[tuple[str | None, Mapping[str, Any]]]:
    """The name and arguments of each check inside a composed one. A user's check has no name."""
    if not isinstance(check, Mapping) or "args" not in check:
        yield None, {}
    elif check["check"] == "not_":
        yield from leaf_checks(check["args"]["check"])
    elif check["check"] in ("all_of", "any_of"):
        for inner in check["args"]["checks"]:
            yield from leaf_checks(inner)
    else:
        yield check["check"], check["args"]


Marks: TypeAlias = tuple[CriterionResult, ...]

_APPLICATION_ID = 0x52_47_63_31  # "RGc1"


def _restored(fields: list[Any]) -> CriterionResult:
    result = CriterionResult(*fields)
    return replace(result, spans=tuple((start, end) for start, end in result.spans))


class ResultCache:
    """A SQLite file of criteria's results, by rubric and by what was scored."""

    def __init__(self, path: str | PathLike[str]) -> None:
        # Part of every key, since a release may correct a check and keep its fingerprint.
        self.version = metadata.version("rubricgate")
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

    def get(self, key: str, rubric: Rubric) -> Marks | None:
        query = "SELECT marks FROM results WHERE key = ?"
        if (found := self._database.execute(query, (key,)).fetchone()) is None:
            return None
        # By name, since the order of the criteria is not part of the fingerprint.
        marks = {fields[0]: _restored(fields) for fields in json.loads(found[0])}
        return tuple(marks[criterion.name] for criterion in rubric.criteria)

    def put(self, key: str, marks: Marks) -> None:
        """An error is not kept: the next run tries that row again."""
        if not any(mark.status in ("error", "skipped") for mark in marks):
            text = json.dumps([astuple(mark) for mark in marks])
            self._database.execute("REPLACE INTO results VALUES (?, ?)", (key, text))

    def close(self) -> None:
        self._database.close()


def hash_of(value: object) -> str:
    """A digest of any value, by its plain form."""
    return hashlib.sha256(json.dumps(to_plain(value), sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class RowScorer:
    """Scores rows with one rubric."""

    rubric: Rubric

    def __call__(self, row: DataRow) -> RubricResult:
        scorer = scorer_of(self.rubric)
        if row.error is not None:
            return scorer.unscored(row.output, "error", row.error)
        try:
            typed = to_type(row.output, self.rubric.output_type)
        except ValueError as error:
            kind = getattr(self.rubric.output_type, "__name__", self.rubric.output_type)
            reason = f"the output is not a valid {kind} ({why_invalid(error)})"
            return scorer.unscored(row.output, "error", reason)
        return self.score(typed, row.context)

    def score(self, output: Any, context: Context) -> RubricResult:
        # Not rubric.score(), which would copy the context into a case-sensitive dict.
        return run_sync(scorer_of(self.rubric).score(output, context, SYNC))


class Job(NamedTuple):
    """A row to score.

    Attributes:
        scorer: The index of its scorer in the pool.
        identity: Replaces the output and the context in the cache's key, if it is given.
        result: Its result, if that is known already.
    """

    row: DataRow
    scorer: int = 0
    identity: object = None
    result: RubricResult | None = None


class _ScoringTask:
    """The function that an executor runs. It is sent by cloudpickle, so lambdas work."""

    def __init__(self, scorers: Sequence[RowScorer]) -> None:
        self.scorers = scorers

    def __call__(self, jobs: Sequence[Job]) -> list[Marks]:
        return [criterion_results(self.scorers[job.scorer](job.row)) for job in jobs]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._packed,)

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        try:
            packed: bytes = cloudpickle.dumps(self.scorers)
        except (TypeError, pickle.PicklingError) as error:
            names = listed(repr(scorer.rubric.name) for scorer in self.scorers)
            raise RubricError(
                f"rubric {names} cannot be sent to another process ({error}); "
                "have its checks and judge open their clients when first called, "
                "or drop the executor and raise concurrency"
            ) from error
        return packed


@lru_cache(maxsize=8)
def _unpack(packed: bytes) -> _ScoringTask:
    return _ScoringTask(pickle.loads(packed))


class _Chunk:
    """The jobs of one executor task. Those with a known result are not submitted."""

    def __init__(self, jobs: list[Job], worker: _ScoringTask, cache: ResultCache | None) -> None:
        self.future: Future[list[Marks]] | None = None
        self._jobs, self._worker, self._cache = jobs, worker, cache
        self._keys: dict[int, str] = {}
        self._marks: dict[int, Marks] = {}
        for index, job in enumerate(jobs):
            if job.result is not None:
                self._marks[index] = criterion_results(job.result)
            elif cache is not None and job.row.error is None:
                rubric = worker.scorers[job.scorer].rubric
                scored = job.identity or [job.row.output, job.row.context]
                self._keys[index] = hash_of([cache.version, rubric.fingerprint, scored])
                if marks := cache.get(self._keys[index], rubric):
                    self._marks[index] = marks
        self._missing = [index for index in range(len(jobs)) if index not in self._marks]

    def submit(self, executor: Executor) -> None:
        if self._missing:
            self.future = executor.submit(self._worker, [self._jobs[i] for i in self._missing])

    def collect(self) -> None:
        if self.future is not None:
            for index, marks in zip(self._missing, self.future.result(), strict=True):
                self._marks[index] = marks
                if self._cache and index in self._keys:
                    self._cache.put(self._keys[index], marks)
            self.future = None

    def finished(self) -> Iterator[tuple[Job, RubricResult]]:
        for index, job in enumerate(self._jobs):
            stamp = scorer_of(self._worker.scorers[job.scorer].rubric).stamp
            yield job, RubricResult(job.row.output, self._marks[index], stamp)


class ScoringPool:
    """Scores jobs in this thread or on an executor, through the cache. Use it in a `with` block."""

    def __init__(self, scorers: Sequence[RowScorer], options: Mapping[str, Any]) -> None:
        waits_on_io = False
        for rubric in (scorer.rubric for scorer in scorers):
            if is_judged := any(map(needs_judge, rubric.criteria)):
                scorer_of(rubric).require_judge()
            is_async = any(is_kind(inspect.iscoroutinefunction, c.check) for c in rubric.criteria)
            waits_on_io = waits_on_io or is_judged or is_async
        if (concurrency := options.get("concurrency")) is not None:
            require_count("concurrency", concurrency)
        self._worker, self._options = _ScoringTask(scorers), options
        is_remote = options.get("executor") is not None
        self._concurrency = concurrency or (8 if waits_on_io or is_remote else 1)
        self._chunk_size = _ROWS_PER_TASK if is_remote and not waits_on_io else 1

    def __enter__(self) -> Self:
        self._resources = resources = ExitStack()
        path = self._options.get("cache")
        self._cache = None if path is None else resources.enter_context(closing(ResultCache(path)))
        self._executor: Executor | None = self._options.get("executor")
        if self._executor is None and (self._cache or self._concurrency > 1):
            self._executor = ThreadPoolExecutor(self._concurrency, "rubricgate-batch")
            resources.callback(self._executor.shutdown, wait=False)
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def score_now(self, job: Job) -> RubricResult:
        """Score a job that later ones depend on."""
        ((_, result),) = self._scored([job])
        return result

    def scored(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, RubricResult]]:
        """Each job with its result, in order. Only a bounded number are read ahead."""
        return self._resources.enter_context(closing(self._scored(jobs)))

    def _scored(self, jobs: Iterable[Job]) -> Generator[tuple[Job, RubricResult]]:
        if (executor := self._executor) is None:
            scorers = self._worker.scorers
            yield from ((job, job.result or scorers[job.scorer](job.row)) for job in jobs)
            return
        source, limit = iter(jobs), self._concurrency
        queue: deque[_Chunk] = deque()
        running: dict[Future[list[Marks]], _Chunk] = {}
        try:
            while True:
                # The queue is longer than the work in flight, so one slow row stalls no others.
                has_room = len(running) < limit and len(queue) < 4 * limit
                if has_room and (taken := list(islice(source, self._chunk_size))):
                    queue.append(chunk := _Chunk(taken, self._worker, self._cache))
                    chunk.submit(executor)
                    if chunk.future is not None:
                        running[chunk.future] = chunk
                elif not queue:
                    return
                elif queue[0].future is not None:
                    for future in wait(running, return_when="FIRST_COMPLETED").done:
                        running.pop(future).collect()
                else:
                    yield from queue.popleft().finished()
        finally:
            # After an interruption: cancel queued tasks, and cache the results of running ones.
            begun = [future for future in running if not future.cancel()]
            for future in begun if self._cache else ():
                if future.exception() is None:
                    running[future].collect()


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


def require_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")


class Batch:
    """Reads and scores data sets with one rubric. With `labelled`, it reads people's labels."""

    def __init__(self, subject: Rubric | Gate, options: Options, *, labelled: bool = False) -> None:
        for name in options.keys() - Options.__annotations__:
            raise TypeError(f"unknown option {name!r}; {suggest(name, Options.__annotations__)}")
        rubric = rubric_of(subject)
        self._subject, self._progress = subject, options.get("progress")
        self._pool = ScoringPool([RowScorer(rubric)], options)
        self._reader = _reader(rubric, options, labelled)

    def run(
        self, data: Data, wanted: Callable[[DataRow], object] | None = None
    ) -> Iterator[tuple[DataRow, RubricResult]]:
        with self._pool as pool:
            for job, result in pool.scored(map(Job, filter(wanted, self._own_rows(data)))):
                if self._progress is not None:
                    self._progress()
                yield job.row, result

    def _own_rows(self, data: Data) -> Iterator[DataRow]:
        """The rows, without those that `replay` wrote for other gates."""
        rows = self._reader.rows(data)
        if (first := next(rows, None)) is None:
            return
        if first.gate is None:
            yield from chain([first], rows)
            return
        can_reread = isinstance(data, Sequence | PathLike)
        seen: Iterable[DataRow] = chain([first], rows) if can_reread else [first, *rows]
        own = _own_gate(self._subject, {_gate_of(row) for row in seen})
        again = self._reader.rows(data) if can_reread else seen
        yield from (row for row in again if _gate_of(row) == own)


def _gate_of(row: DataRow) -> tuple[str, str]:
    return str(row.gate), str(row.context.get("stage"))


def _own_gate(subject: Rubric | Gate, gates: set[tuple[str, str]]) -> tuple[str, str]:
    """Which of the names and stages in a replay belongs to `subject`."""
    found = sorted(gates)
    if isinstance(subject, Gate):
        at_stage = [gate for gate in found if gate[1] == (subject.stage or "output")]
        found = at_stage if at_stage or subject.stage else found
    named = [(n, stage) for n, stage in found if n.removesuffix(f" ({stage})") == subject.name]
    found = named or found
    if len(found) != 1:
        names = listed((f"{name} at {stage}" for name, stage in sorted(gates)), 10)
        raise ValueError(
            f"cannot tell which of these replayed rows are for {subject.name!r} (they are of "
            f"{names}); give it the name and the stage of one of those gates"
        )
    return found[0]


def _reader(rubric: Rubric, options: Mapping[str, Any], labelled: bool) -> RowReader:
    criteria = definition_of(rubric)["criteria"]
    leaves = [leaf for criterion in criteria for leaf in leaf_checks(criterion.get("check"))]
    scores = [arguments for name, arguments in leaves if name == "from_context"]
    return RowReader(
        **{name: value for name, value in options.items() if name in RowReader.__annotations__},
        limit=max(MAX_ROW_CHARS, 20 * rubric.max_chars),
        needs_output=len(scores) < len(leaves),
        output_paths=[criterion.field for criterion in rubric.criteria if criterion.field],
        output_type=rubric.output_type,
        scores={each["path"]: max(each.get("scale", (0, 1))) for each in scores},
        labelled=labelled,
    )
