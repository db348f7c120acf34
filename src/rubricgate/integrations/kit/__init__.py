"""What a framework's adapter is built from.

An adapter says how to ask the model, read a reply, gather context and put a substitute in the
framework's shape. The kit owns the loop, the retry count across tool turns, shadow mode,
malformed replies, stages, pausing and resuming, and sync and async callers.
"""

from ..._base import run_sync, to_plain, to_type
from ..._gating import TOOL_TURN, Stage
from ..._gating._internal import Malformed
from ..._scoring import Unscorable, sources_in
from ._context import ExtraContext
from ._hook import GateHook
from ._model_step import Correction, ModelStep, answer_in
from ._run import GatedRun
from ._verdict import Verdict

__all__ = [
    "TOOL_TURN",
    "Correction",
    "ExtraContext",
    "GateHook",
    "GatedRun",
    "Malformed",
    "ModelStep",
    "Stage",
    "Unscorable",
    "Verdict",
    "answer_in",
    "run_sync",
    "sources_in",
    "to_plain",
    "to_type",
]
