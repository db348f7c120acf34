"""Mistakes in a rubric, and faults met while scoring."""

from .._base import RubricError


class WeightSumError(RubricError):
    """A rubric's weights do not sum to 1."""


class Unscorable(Exception):
    """Why a criterion could not be scored, in words that quote no output and so may be logged."""


class MissingContext(Unscorable, KeyError):
    """A check asked for a key that the context lacks."""

    def __str__(self) -> str:
        return (
            f"the context has no key {self.args[0]!r}; "
            "pass it as an argument, in the context, or as a field of the data row"
        )


def is_control_flow(error: BaseException) -> bool:
    """Whether `error` is how LangGraph pauses or redirects a run."""
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)
