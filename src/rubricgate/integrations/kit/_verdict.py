"""What an adapter is to do, once the gate has ruled."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..._gating import Decision, Ticket
from ..._gating._internal import to_checkpoint

_REFUSED = {
    "tool_call": "The call was refused, and the tool did not run. Do not make it again.",
    "tool_result": "The tool ran, but its result was withheld.",
}
_WAITING = {
    "tool_call": "The call is waiting for a person's approval, and the tool has not run.",
    "tool_result": "The tool ran, but its result is withheld until a person has reviewed it.",
}
_TRY_AGAIN = "The tool did not run. Call it again with other arguments."


@dataclass(frozen=True)
class Verdict:
    """What to do with a reply, an input, a tool call or a tool's result.

    Attributes:
        action: One of:

            - `proceed`: go on with `value`, or for an answer with `reply`.
            - `substitute`: `value` is the answer or the tool's result. Nothing else goes on.
            - `refuse`: tell the model `message`, or for an answer or an input call `unwrap`.
            - `wait`: a person has the case. Pause the run if you can, or else treat it as `refuse`.
            - `tool_turn`: `reply` calls tools. Let it out without its text, which is unscored.
        value: What may be used, in the shape that `conform` gave it.
        reply: The framework's own reply, for the attempt that the gate ruled on.
        is_edited: `value` is not what was submitted, so the framework's copy must be replaced.
        message: What to tell the model in place of a tool's result.
        decision: The gate's decision; `None` if nothing was scored.
    """

    action: Literal["proceed", "substitute", "refuse", "wait", "tool_turn"]
    value: Any = field(default=None, repr=False)
    reply: Any = field(default=None, repr=False)
    is_edited: bool = False
    message: str = field(default="", repr=False)
    decision: Decision | None = None

    @property
    def ticket(self) -> Ticket | None:
        """The ticket, if the gate escalated."""
        return None if self.decision is None else self.decision.ticket

    def unwrap(self) -> Any:
        """Return `value`.

        Raises:
            Rejected: The action is `refuse`.
            Escalated: The action is `wait`.
        """
        if self.action in ("refuse", "wait") and self.decision is not None:
            self.decision.unwrap()
        return self.value

    def checkpoint(self) -> dict[str, Any]:
        """JSON-ready data for `GatedRun.resume`. It holds the unreviewed text: show it to nobody.

        Raises:
            ValueError: The action is not `wait`.
        """
        if self.action != "wait" or self.decision is None:
            raise ValueError(f"only a verdict of 'wait' can be resumed, not {self.action!r}")
        return to_checkpoint(self.decision)


def verdict_for(decision: Decision, reply: Any = None) -> Verdict:
    ticket, stage = decision.ticket, decision.stage
    review = None if ticket is None else ticket.review
    if not decision.delivered:
        if decision.action == "retry":
            return Verdict("refuse", message=decision.feedback or _TRY_AGAIN, decision=decision)
        if ticket is not None and review is None:
            return Verdict("wait", reply=reply, message=_WAITING.get(stage, ""), decision=decision)
        return Verdict("refuse", message=_REFUSED.get(stage, ""), decision=decision)
    is_approved = review is not None and review.action == "approve"
    if decision.shadow or decision.action == "accept" or is_approved:
        if not decision.attempt.from_fallback:
            return Verdict("proceed", decision.output, reply, decision=decision)
    elif review is not None and stage != "output":
        return Verdict("proceed", decision.output, is_edited=True, decision=decision)
    return Verdict("substitute", decision.output, decision=decision)
