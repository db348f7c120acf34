"""What the conformance suite needs from a way of running a gate.

Each `*_drivers.py` beside this file lists its adapters in `DRIVERS`.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel

PROMPT = "Where is my order?"


class Answer(BaseModel):
    text: str


class Call:
    """One gated call: the script for its model, and a record of what its caller was shown."""

    def __init__(self, output_type, texts):
        self.output_type = output_type
        self.requests = []
        self.shown = defaultdict(list)
        self._texts = texts

    def typed(self, text):
        return text if self.output_type is str else Answer(text=text)

    def draft(self, request):
        """The model's next reply, a `str` or an `Answer`. The script's last entry repeats.

        `request` is whatever the model was sent; the suite looks for feedback in its repr.
        """
        text = self._texts[min(len(self.requests), len(self._texts) - 1)]
        self.requests.append(repr(request))
        if isinstance(text, Exception):
            raise text
        return self.typed(text)

    def show(self, channel, thing):
        """Note a chunk, event, history or state as the caller sees it now, and return it."""
        self.shown[channel].append(repr(thing))
        return thing


def chunks(text):
    """Cut a text between words, so that no marker is split where a search would miss it."""
    first, *rest = text.split(" ")
    return [first, *(f" {word}" for word in rest)]


@dataclass(frozen=True)
class Driver:
    """One way of running a gate.

    Attributes:
        run: A sync or async `run(gate, call)`. It sends `PROMPT`, which checks must find under
            `prompt`, to a model that replies with `call.draft(...)`. It passes all that a caller
            can see to `call.show(...)`, also when the gate raises, and returns the answer as
            `call.output_type`.
        output_types: The kinds of output that it can carry.
        changes_answers: `False` if it can only let the first answer through or raise.
        scenarios: The names of those to run, where the shipped suite covers the rest.
    """

    name: str
    run: Callable
    output_types: tuple = (str, Answer)
    changes_answers: bool = True
    scenarios: tuple | None = None
