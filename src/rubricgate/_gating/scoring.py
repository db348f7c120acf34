"""From what a call was handed to its scores."""

from typing import Any

from .._base import Mode
from .._scoring import RubricResult, Scorer
from .call import Call
from .readers import TOOL_TURN, Reply, read_reply, usage_in


async def score(call: Call, output: Any, mode: Mode, scorer: Scorer) -> RubricResult | None:
    """`None` for a reply that only calls tools, and so has no answer to score."""
    settings = call.settings
    try:
        answer, finish_reason, usage, raw = _read(call, output)
    except Exception as error:
        call.usage = call.usage or usage_in(output)
        return scorer.broken(error, "reading the output")
    if raw is not None:
        settings.notices.scored_object(raw)
    if answer is TOOL_TURN:
        if raw is None or not settings.notices.reads_objects:
            return None
        answer = ""  # A check of the SDK's object may be there to watch its tool calls.
    settings.notices.has_scored = True
    call.usage = call.usage or usage
    call.set_finish_reason(finish_reason)
    is_lazy = settings.lazy_judge and not call.is_falling_back
    return await scorer.score(
        answer,
        call.context,
        mode,
        settings.router.is_settled if is_lazy else None,
        deadline=call.scoring_deadline(),
        raw=raw,
    )


def _read(call: Call, output: Any) -> Reply:
    extract = call.settings.extract
    if call.stage == "output":
        return read_reply(output, extract)
    # Arguments and results are data, however much they may look like an SDK's reply.
    return Reply(output if extract is None else extract(output))
