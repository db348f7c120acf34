"""What a framework's adapter is built from.

An adapter converts messages, asks the model, builds a reply and pauses. `AgentGates` does the
rest: the context, the retries, validation, reviews and approvals, shadow mode, and sync callers.
"""

from ..._base.concurrency import run_sync
from ..._base.errors import Unscorable
from ..._base.values import to_plain, to_type
from ..._conversation.context import sources_in
from ..._conversation.formats import read_messages
from ..._conversation.message import NOTE_KEY, STATUS_KEY, Message, ToolCall, ToolResult
from ..._conversation.tool_results import tool_result_text
from ..._gating.decision import Stage
from ..._gating.runner import Malformed
from ..._replies.turn import TOOL_TURN, standard_finish_reason
from ._agent import AgentGates
from ._answers import Correction, ModelStep, answer_in
from ._inputs import WITHHELD
from ._pending import PendingCall, faults_in, validate_arguments
from ._run import ExtraContext, GatedRun, GateHook, Verdict, as_text

__all__ = [
    "NOTE_KEY",
    "STATUS_KEY",
    "TOOL_TURN",
    "WITHHELD",
    "AgentGates",
    "Correction",
    "ExtraContext",
    "GateHook",
    "GatedRun",
    "Malformed",
    "Message",
    "ModelStep",
    "PendingCall",
    "Stage",
    "ToolCall",
    "ToolResult",
    "Unscorable",
    "Verdict",
    "answer_in",
    "as_text",
    "faults_in",
    "read_messages",
    "run_sync",
    "sources_in",
    "standard_finish_reason",
    "to_plain",
    "to_type",
    "tool_result_text",
    "validate_arguments",
]
