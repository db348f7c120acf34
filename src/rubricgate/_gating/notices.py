"""Warnings that a gate gives once, when it seems to be checking less than its user thinks."""

import warnings

from .._scoring import Anchored, Rubric

_SKIPS_BEFORE_WARNING = 3


class Notices:
    """
    Attributes:
        reads_objects: A criterion may look at an SDK's object rather than at its text.
        has_scored: Some call gave an answer to score.
    """

    def __init__(self, gate: str, rubric: Rubric) -> None:
        self._gate = gate
        self.reads_objects = any(
            criterion.field is not None
            or not (
                isinstance(criterion.check, Anchored)
                or getattr(criterion.check, "is_built_in", False)
            )
            for criterion in rubric.criteria
        )
        self.has_scored = False
        self._skips = 0
        self._has_met_object = False

    def skipped_tool_turn(self) -> None:
        self._skips += 1
        if self._skips == _SKIPS_BEFORE_WARNING and not self.has_scored:
            self._warn(
                "has scored nothing, since every reply only called tools. If the tool call is "
                "the answer, write Gate(extract=rubricgate.tool_arguments)"
            )

    def scored_object(self, raw: object) -> None:
        if self.reads_objects and not self._has_met_object:
            self._has_met_object = True
            self._warn(
                f"gives your own checks and field= the {type(raw).__name__} object and not its "
                "text, so a test such as `word not in output` always passes. For the text, write "
                "Gate(extract=rubricgate.reply_text)"
            )

    def _warn(self, message: str) -> None:
        warnings.warn(f"gate {self._gate!r} {message}", stacklevel=1)
