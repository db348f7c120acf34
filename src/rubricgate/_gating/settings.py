"""The frozen settings that a `Gate` passes down to its calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._scoring.rubric import Rubric
from .actions import Action
from .attempt import Stage
from .routing import Router


@dataclass(frozen=True, slots=True, eq=False)
class GateSettings:
    """A gate's validated options. `Gate` says what each one means."""

    name: str
    rubric: Rubric
    router: Router
    on_fail: Mapping[str, Action]
    on_error: Action
    extract: Callable[[Any], Any] | None
    audit: float
    shadow: bool
    lazy_judge: bool
    log_text: bool
    deadline: float | None = None
    background: bool = False
    stage: Stage | None = None
    tools: tuple[str, ...] | None = None
