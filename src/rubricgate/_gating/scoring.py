"""From what a call was handed to its scores."""

from typing import Any

from .._base import Mode, to_plain
from .._scoring import RubricResult, Scorer
from .call import Call
from .log import warn
from .readers import TOOL_TURN, Reply, read_reply, usage_in

_LOOKUP_SECONDS = 5.0


async def score(call: Call, output: Any, mode: Mode, scorer: Scorer) -> RubricResult | None:
    """`None` for a reply that only calls tools, and so has no answer to score."""
    settings = call.settings
    try:
        reply = _read(call, output)
    except Exception as error:
        call.usage = call.usage or usage_in(output)
        return scorer.broken(error, "reading the output")
    if (answer := reply.answer) is TOOL_TURN:
        return None
    settings.notices.has_scored = True
    call.usage = call.usage or reply.usage
    call.set_finish_reason(reply.finish_reason)
    if (
        call.may_repeat
        and scorer is settings.scorer
        and (known := await _scores_on_ticket(call, answer, mode))
    ):
        return known
    is_lazy = settings.lazy_judge and not call.is_falling_back
    return await scorer.score(
        answer,
        call.scoring_context(),
        mode,
        settings.router.is_settled if is_lazy else None,
        deadline=call.scoring_deadline(),
    )


async def _scores_on_ticket(call: Call, answer: Any, mode: Mode) -> RubricResult | None:
    """How the same answer scored when this key escalated.

    A judge that changed its mind on the repeat would otherwise overrule the person.
    """
    settings = call.settings
    if (
        call.key is None
        or settings.recorder is None
        or settings.shadow
        or not settings.can_escalate
    ):
        return None
    try:
        ticket = await mode.result(settings.recorder.find(call.stage, call.key), _LOOKUP_SECONDS)
    except Exception as error:
        warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
        return None  # A store's outage does not stop good answers.
    if ticket is None or ticket.output != to_plain(answer):
        return None
    stored = ticket.attempt.result
    if stored.fingerprint != settings.rubric.fingerprint:
        return None
    results = tuple(stored.criteria[criterion.name] for criterion in settings.rubric.criteria)
    return RubricResult(answer, results, settings.scorer.stamp)


def _read(call: Call, output: Any) -> Reply:
    extract = call.settings.extract
    if call.stage == "output":
        return read_reply(output, extract)
    # Arguments and results are data, however much they may look like an SDK's reply.
    return Reply(output if extract is None else extract(output))
