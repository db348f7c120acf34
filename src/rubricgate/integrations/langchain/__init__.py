"""Gates for LangChain. Only `GateMiddleware` needs more than langchain-core."""

from typing import TYPE_CHECKING, Any

from rubricgate._extras import needs_extra

with needs_extra("langchain"):
    from ._callback import GateCallback
    from ._runnable import GatedRunnable

if TYPE_CHECKING:
    from ._attach import GateMiddleware

__all__ = ["GateCallback", "GateMiddleware", "GatedRunnable"]


def __getattr__(name: str) -> Any:
    if name != "GateMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("langchain"):
        from ._attach import GateMiddleware
    return GateMiddleware
