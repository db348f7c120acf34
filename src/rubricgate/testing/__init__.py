"""For your own tests: stand-ins, an off switch, assertions, and a suite for framework adapters."""

from contextlib import AbstractContextManager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._gating.call import SCOPE, scoped
from ._scripted import ScriptedAgent, ScriptedJudge

if TYPE_CHECKING:
    from ..analysis._check import assert_quality, assert_score
    from ._conformance import ConformanceCase, Paused, Trial, conformance_cases

__all__ = [
    "ConformanceCase",
    "Paused",
    "ScriptedAgent",
    "ScriptedJudge",
    "Trial",
    "assert_quality",
    "assert_score",
    "conformance_cases",
    "gates_off",
]


def __getattr__(name: str) -> Any:
    # These bring in the file readers or the store, which most tests have no use for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "..analysis._check" if name.startswith("assert_") else "._conformance"
    return getattr(import_module(module, __name__), name)


def gates_off() -> AbstractContextManager[None]:
    """Inside the block, gates return the first output unscored. Other threads are not affected."""
    return scoped(replace(SCOPE.get(), off=True))
