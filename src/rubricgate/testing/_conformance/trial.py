"""What a driver is given, and what it gives back when a run pauses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Trial:
    """One conversation with a scripted model. The driver is called once for each turn of it.

    Attributes:
        base_url: The model, as an OpenAI-compatible Chat Completions server on loopback. It takes
            any model name and API key.
        output_type: The agent's output type: `str`, or a pydantic model.
        tools: Plain sync functions, with annotations and docstrings, to give the agent as tools.
        hooks: For each gate to attach, its `gate`, `stage` and `tools`.
        prompt: What the user says in this turn.
        state: The driver's own, such as the history. It lasts from one turn to the next, and is
            emptied to start another conversation.
        shown: The `repr` of each thing that was passed to `show`.
    """

    base_url: str
    output_type: type
    tools: list[Callable[..., str]]
    hooks: list[dict[str, Any]] = field(default_factory=list)
    prompt: str = ""
    state: dict[str, Any] = field(default_factory=dict)
    shown: list[str] = field(default_factory=list)

    def show(self, thing: T) -> T:
        """Note something that the agent's caller can see, also when the run raises.

        Args:
            thing: A chunk, an event, a history or a result. It must hold no withheld text.

        Returns:
            `thing`.
        """
        self.shown.append(repr(thing))
        return thing


@dataclass(frozen=True)
class Paused:
    """What a driver returns when the run has paused for a review.

    Args:
        resume: A sync or async function that resumes from the state saved at this pause, as
            another process would, and returns as the driver does. It may be called again.
    """

    resume: Callable[[], Any]
