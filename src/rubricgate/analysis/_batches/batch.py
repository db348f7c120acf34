"""Scores a data set, one row after another."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from os import PathLike
from typing import Any, TypedDict

from ..._base import RubricError, is_kind, suggest
from ..._datasets import MAX_ROW_CHARS, Data, Reader, Row
from ..._gating import Gate
from ..._scoring import Anchored, Rubric, RubricResult, scorer_of
from .cache import Cache
from .inspection import reads_output, scores_in_context
from .workers import on_executor, score_one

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
