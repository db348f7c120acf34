"""Runs each model on a thread of its own, which batches the inputs of concurrent calls."""

import atexit
import math
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ..._base.concurrency import ForkSafeLock, after_fork, delaying_forks, fail, succeed
from ..._base.errors import RubricError, Unscorable
from ..._extras import needs_extra
from .model_types import Input, ModelKey, ModelUnavailable, Vector

if TYPE_CHECKING:
    from .models import Model

T = TypeVar("T")

Steps: TypeAlias = Generator[list[Input], list[Vector], T]
"""Work that yields inputs for the model and is sent a vector for each, so calls share batches.

Yielding no inputs lets other calls have a turn.
"""

PASS_MARK = 0.5
MAX_WAITING = 1024
_CALLS_IN_A_BATCH = 16
_CHARACTERS_IN_A_TURN = 6000
_SECONDS_TO_FINISH_AT_EXIT = 10.0


class ModelCheck(ABC):
    """A check whose work is done on its model's thread. It holds no model, so it can be copied."""

    uses_model = True
    default_pass_at = PASS_MARK

    def __init__(self, key: ModelKey) -> None:
        self._key = key
        # A default model may change between releases, so it is named even where the user did not.
        self.fingerprinted = {"model": key.name}
        if key.revision:
            self.fingerprinted["revision"] = key.revision

    def __call__(self, output: object, context: Mapping[str, Any]) -> Any:
        return self.submit(output, context).result()

    def submit(self, output: object, context: Mapping[str, Any]) -> Future[Any]:
        """Start scoring, without blocking. Cancelling the future stops the work."""
        given = self.read_context(context)
        return self.on_model(lambda model: self.score(model, output, given))

    def warm_up(self) -> None:
        """Download and load the model, and try it. Raises `RubricError` with the remedy."""
        try:
            given = self.read_context(self.sample_context())
            self.on_model(lambda model: self.score(model, "The shop is ready.", given)).result()
        except ModelUnavailable as error:
            raise RubricError(str(error)) from error

    def on_model(self, start: Callable[["Model"], Steps[T]]) -> Future[T]:
        """Queue work for the model's thread."""
        return _worker_for(self._key).submit(start)

    def read_context(self, context: Mapping[str, Any]) -> Any:
        """What `score` needs from the context, taken before the caller can change it."""
        return None

    def sample_context(self) -> dict[str, Any]:
        """A context with which `warm_up` can try the model."""
        return {}

    @abstractmethod
    def score(self, model: "Model", output: object, given: Any) -> Steps[Any]:
        """Mark an output, given what `read_context` returned."""


def sigmoid(logit: float) -> float:
    return 0.5 + math.tanh(logit / 2) / 2


class _Job:
    """A check's work on one output, paused where it needs the model.

    Its future is never marked as running, so that the caller can cancel it at any time.
    """

    def __init__(self, start: Callable[["Model"], Steps[Any]]) -> None:
        self.future: Future[Any] = Future()
        self._start = start
        self._is_started = False
        self._inputs: list[Input] = []
        self._vectors: list[Vector] = []

    def next_inputs(self, model: "Model") -> list[Input]:
        """As many as one turn allows."""
        if not self._is_started:
            self._is_started = True
            self._steps = self._start(model)
            self._resume(None)
        inputs: list[Input] = []
        size = 0
        for at in range(len(self._vectors), len(self._inputs)):
            if size >= _CHARACTERS_IN_A_TURN:
                break
            inputs.append(self._inputs[at])
            size += _size(inputs[-1:])
        return inputs

    def receive(self, vectors: list[Vector]) -> None:
        self._vectors += vectors
        if len(self._vectors) == len(self._inputs) and not self.future.done():
            self._resume(self._vectors)

    def end(self, error: Exception) -> None:
        if isinstance(error, StopIteration):
            succeed(self.future, error.value)
        else:
            fail(self.future, error)

    def _resume(self, vectors: Any) -> None:
        self._inputs, self._vectors = [], []
        try:
            self._inputs = self._steps.send(vectors)
        except Exception as error:
            self.end(error)


class ModelWorker:
    """Owns the one copy of a model in this process.

    Calls take turns: one with more inputs than a turn allows goes to the back of the queue.

    All of torch runs on its thread. A forked child starts a thread of its own, and so keeps the
    weights without inheriting the parent's pool of compute threads, on which it would hang.
    """

    def __init__(self, key: ModelKey) -> None:
        self._key = key
        self._model: Model | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the thread and its calls, which a forked child does not have."""
        self._changed = threading.Condition()
        self._waiting: deque[_Job] = deque()
        self._is_idle = True
        self._is_closed = False
        self._thread: threading.Thread | None = None

    def submit(self, start: Callable[["Model"], Steps[T]]) -> Future[T]:
        """Queue some work, without blocking. Raises `Unscorable` if the queue is full."""
        job = _Job(start)
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                self._waiting = deque(each for each in self._waiting if not each.future.done())
            if len(self._waiting) >= MAX_WAITING:
                raise Unscorable(
                    f"{MAX_WAITING} calls are already waiting for the model {self._key.name!r}; "
                    "send fewer at once, add processes, or set device= to a GPU"
                )
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="rubricgate-model", daemon=True)
                thread.start()
                self._thread = thread
            self._waiting.append(job)
            self._is_idle = False
            self._changed.notify_all()
        return job.future

    def finish(self) -> None:
        """Wait until the thread is outside torch, which aborts if Python shuts down around it."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._is_idle, _SECONDS_TO_FINISH_AT_EXIT):
                self._is_closed = True
                # A download may never end, and may be abandoned safely.
                self._changed.wait_for(lambda: self._is_idle, None if self._model else 30)

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._is_idle = True
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._waiting)
            self._serve_a_batch()

    def _serve_a_batch(self) -> None:
        try:
            if self._is_closed:
                raise Unscorable("the process is exiting")
            # Loaded first, so that a missing model is an error whatever the output says.
            model = self._model = self._model or _load(self._key)
        except Exception as error:
            # Fail the whole queue, or each call would repeat the download. A later one retries.
            while job := self._take():
                job.end(error)
            return
        batch: dict[_Job, list[Input]] = {}
        size = 0
        while len(batch) < _CALLS_IN_A_BATCH and size < _CHARACTERS_IN_A_TURN:
            if not (job := self._take()):
                break
            batch[job] = job.next_inputs(model)
            size += _size(batch[job])
        _run(model, batch)
        with self._changed:
            self._waiting += (job for job in batch if not job.future.done())

    def _take(self) -> _Job | None:
        """The next call that someone still waits for."""
        with self._changed:
            while self._waiting:
                if not (job := self._waiting.popleft()).future.done():
                    return job
        return None


def _run(model: "Model", batch: dict[_Job, list[Input]]) -> None:
    try:
        vectors = iter(model.run([each for inputs in batch.values() for each in inputs]))
    except Exception as error:
        for job, inputs in batch.items():
            if len(batch) == 1:
                job.end(error)
            else:  # One bad input must not fail the others.
                _run(model, {job: inputs})
        return
    for job, inputs in batch.items():
        job.receive([next(vectors) for _ in inputs])


def _size(inputs: list[Input]) -> int:
    return sum(len(text) for each in inputs for text in each)


_workers: dict[ModelKey, ModelWorker] = {}
_lock = ForkSafeLock()
_loading = ForkSafeLock()


def _worker_for(key: ModelKey) -> ModelWorker:
    with _lock:
        if key not in _workers:
            _workers[key] = ModelWorker(key)
        return _workers[key]


def _load(key: ModelKey) -> "Model":
    # One at a time: transformers changes torch's global defaults while it loads, and two loads
    # that overlap leave them changed.
    with _loading, delaying_forks():
        try:
            with needs_extra("local"):
                from .models import Model
        except ModuleNotFoundError as error:
            raise ModelUnavailable(str(error)) from error
        return Model(key)


def _reset_workers() -> None:
    for worker in _workers.values():
        worker.reset()


@atexit.register
def _let_workers_finish() -> None:
    for worker in list(_workers.values()):
        worker.finish()


after_fork(_reset_workers)
