"""The frozen settings that a `Gate` passes down to its calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._base import RubricError
from .._scoring import Context, Rubric, Scorer
from .actions import Action, Escalate
from .attempt import Stage
from .hooks import Hook
from .notices import Notices
from .recording import Recorder
from .routing import Router


@dataclass(frozen=True, slots=True, eq=False)
class GateSettings:
    """A gate's validated options. `Gate` says what each one means.

    Attributes:
        required_scorer: Scores the required criteria alone, if there are any.
    """

    name: str
    rubric: Rubric
    scorer: Scorer
    required_scorer: Scorer | None
    router: Router
    on_fail: Mapping[str, Action]
    on_error: Action
    extract: Callable[[Any], Any] | None
    audit: float
    shadow: bool
    background: bool
    lazy_judge: bool
    log_text: bool
    deadline: float | None
    stage: Stage | None
    tools: tuple[str, ...] | None
    hooks: tuple[Hook, ...]
    notices: Notices
    recorder: Recorder | None = None
    replayed: bool = False

    @property
    def can_escalate(self) -> bool:
        return any(isinstance(action, Escalate) for action in self.router.all_actions)

    def require_reviewer(self) -> None:
        # Not checked when the gate is built, since a graph interrupt can stand in for both.
        if self.recorder is not None or self.shadow:
            return
        for action in self.router.all_actions:
            if isinstance(action, Escalate) and action.to is None:
                raise RubricError(
                    f"gate {self.name!r} can escalate, but nobody would get the ticket; "
                    "write Escalate(to=handler), or give the Gate a store=Store(...)"
                )

    def require_stage(self, stage: Stage) -> None:
        """Refuse a stage other than the gate's own, and actions that mean nothing there."""
        if self.stage not in (None, stage):
            raise RubricError(
                f"gate {self.name!r} is for stage {self.stage!r}, and cannot serve {stage!r}; "
                "one gate serves one stage, and @gate.before serves 'tool_call'"
            )
        if stage in ("input", "tool_result") and self.router.retries:
            raise RubricError(
                f"gate {self.name!r} has a Retry, but at stage {stage!r} there is nobody to ask "
                "again; use Fallback, Escalate or Reject"
            )


ChooseSettings: TypeAlias = Callable[[Context], GateSettings]
"""Gives the settings for a call from its input."""
