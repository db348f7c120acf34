"""Scores rows here, or on an executor with a bounded number in flight, keeping their order."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, TypeAlias

from ..._base import SYNC, RubricError, run_sync, to_type
from ..._datasets import Row
from ..._scoring import Context, Rubric, RubricResult, criterion_results, scorer_of
from .._text import why_invalid
from .cache import Cache, Marks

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
