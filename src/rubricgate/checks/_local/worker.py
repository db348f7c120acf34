"""One thread for each model. It takes calls from a bounded queue, and batches their inputs."""

import atexit
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ..._base import ForkSafeLock, after_fork, delaying_forks
from ..._extras import needs_extra
from ..._scoring import Unscorable
from .protocol import Input, Model, ModelKey, ModelUnavailable, Steps, Vector

T = TypeVar("T")

MOST_WAITING = 1024
_CALLS_IN_A_BATCH = 16
_LONGEST_EXIT_WAIT = 10.0


class _Call:
    """A check's work on one output, paused where it needs the model."""

    def __init__(self, start: Callable[[Model], Steps[Any]]) -> None:
        self.future: Future[Any] = Future()
        self.inputs: list[Input] = []
        self._start = start

    def begin(self, model: Model) -> None:
        self._steps = self._start(model)
        self.resume(None)

    def resume(self, vectors: Any) -> None:
        try:
            self.inputs = self._steps.send(vectors)
        except StopIteration as finished:
            self.future.set_result(finished.value)
        except Exception as error:
            self.future.set_exception(error)


class Worker:
    """Owns the one copy of a model in this process.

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
        self._waiting: deque[_Call] = deque()
        self._is_idle = True
        self._thread: threading.Thread | None = None

    def submit(self, start: Callable[[Model], Steps[T]]) -> Future[T]:
        """Queue some work, without blocking. Raises `Unscorable` if the queue is full."""
        call = _Call(start)
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                raise Unscorable(
                    f"{MOST_WAITING} calls are already waiting for the model {self._key.name!r}; "
                    "send fewer at once, add processes, or set device= to a GPU"
                )
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="rubricgate-model", daemon=True)
                thread.start()
                self._thread = thread
            self._waiting.append(call)
            self._is_idle = False
            self._changed.notify_all()
        return call.future

    def wait_until_idle(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_idle, timeout)

    def _serve(self) -> None:
        running: list[_Call] = []
        while True:
            running += self._begin(self._take(_CALLS_IN_A_BATCH - len(running), block=not running))
            self._advance([call for call in running if not call.future.done()])
            running = [call for call in running if not call.future.done()]

    def _take(self, most: int, *, block: bool) -> list[_Call]:
        with self._changed:
            if block and not self._waiting:
                self._is_idle = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
            taken = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
        return [call for call in taken if call.future.set_running_or_notify_cancel()]

    def _begin(self, calls: list[_Call]) -> list[_Call]:
        """Load the model first, so that a missing one is an error whatever the output says."""
        if not calls:
            return []
        try:
            model = self._model = self._model or _load(self._key)
        except Exception as error:
            # Those behind would each wait for another failed download. A later call tries again.
            for call in calls + self._take(MOST_WAITING, block=False):
                call.future.set_exception(error)
            return []
        for call in calls:
            call.begin(model)
        return calls

    def _advance(self, calls: list[_Call]) -> None:
        if not calls or self._model is None:
            return
        try:
            vectors: list[Vector] = self._model.run([i for call in calls for i in call.inputs])
        except Exception as error:
            if len(calls) == 1:
                calls[0].future.set_exception(error)
                return
            for call in calls:  # One bad input must not fail the others.
                self._advance([call])
            return
        for call in calls:
            own, vectors = vectors[: len(call.inputs)], vectors[len(call.inputs) :]
            call.resume(own)


_workers: dict[ModelKey, Worker] = {}
_lock = ForkSafeLock()


def worker_for(key: ModelKey) -> Worker:
    """The worker of a model, which every check and gate in the process shares."""
    with _lock:
        if key not in _workers:
            _workers[key] = Worker(key)
        return _workers[key]


def _load(key: ModelKey) -> Model:
    with delaying_forks():
        try:
            with needs_extra("local"):
                from .model import TransformersModel
        except ModuleNotFoundError as error:
            raise ModelUnavailable(str(error)) from error
        return TransformersModel(key)


def _reset_workers() -> None:
    for worker in _workers.values():
        worker.reset()


@atexit.register
def _let_workers_finish() -> None:
    """Torch aborts the process if Python shuts down while a thread is inside it."""
    for worker in list(_workers.values()):
        worker.wait_until_idle(_LONGEST_EXIT_WAIT)


after_fork(_reset_workers)
