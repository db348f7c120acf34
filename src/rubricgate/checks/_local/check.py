"""What the checks that run a model have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from ..._base import RubricError
from ..._scoring import Outcome
from .._claims import PASS_MARK
from .._reading import answer_of, strings_in
from .protocol import Model, ModelKey, ModelUnavailable, Steps, T
from .worker import worker_for


class ModelCheck(ABC):
    """A check whose work is done on its model's thread. It holds no model, so it can be copied."""

    uses_model = True
    default_pass_at = PASS_MARK

    def __init__(self, key: ModelKey) -> None:
        self.model_name = key.name
        self._key = key

    def __call__(self, output: object, context: Mapping[str, Any]) -> Outcome:
        return self.submit(output, context).result()

    def submit(self, output: object, context: Mapping[str, Any]) -> Future[Outcome]:
        """Start scoring, without blocking."""
        given = self.read_context(context)
        return self.on_model(lambda model: self.score(model, output, given))

    def warm_up(self) -> None:
        """Download and load the model, and try it. Raises `RubricError` with the remedy."""
        try:
            self.on_model(self.score_sample).result()
        except ModelUnavailable as error:
            raise RubricError(str(error)) from error

    def on_model(self, start: Callable[[Model], Steps[T]]) -> Future[T]:
        """Queue work for the model's thread."""
        return worker_for(self._key).submit(start)

    def read_context(self, context: Mapping[str, Any]) -> Any:
        """What `score` needs from the context, taken before the caller can change it."""
        return None

    @abstractmethod
    def score(self, model: Model, output: object, given: Any) -> Steps[Outcome]:
        """Mark an output, given what `read_context` returned."""

    def score_sample(self, model: Model) -> Steps[Outcome]:
        """Score a sample, which shows whether the model suits the check."""
        return self.score(model, "It is ready.", ["Is the model loaded?"])


def whole_text(output: object) -> str:
    """The text of an answer, or all that a structured output says."""
    if isinstance(output, str):
        return answer_of(output)
    return "\n".join(strings_in(output, labelled=True))
