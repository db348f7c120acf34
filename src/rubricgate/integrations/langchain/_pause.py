"""Escalation as a graph interrupt.

LangGraph resumes a node by running it again from the top, so the model would write a second draft
and the approval of the first would ship it. What a task returns is checkpointed and not computed
again, so the attempts are made inside one, and so is the question to the reviewer.
"""

import base64
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.func import task
from langgraph.types import interrupt

from ..._gating.actions import Escalate
from ..._gating.decision import Attempt, Decision
from ..._gating.delivery import after_review
from ..._gating.escalation import resolve, ticket_for
from ..._gating.review import Review, Ticket, require_usable
from ..._scoring.errors import RubricError
from ..._scoring.modes import ASYNC, Mode, finish
from ..._scoring.result import CriterionResult, RubricResult, Stamp
from ..._scoring.values import to_plain
from ._agent_steps import AgentStep
from ._step import Unscored

# Where LangGraph puts a run's checkpointer, its own or its parent's.
_CHECKPOINTER = "__pregel_checkpointer"
_SERDE = JsonPlusSerializer()
_KEPT = ("id", "gate", "action", "reason", "tags", "audited", "feedback")


async def run_with_pause(step: AgentStep) -> Any:
    if get_config()["configurable"].get(_CHECKPOINTER) is None:
        raise RubricError(
            "GateMiddleware(interrupt=True) could pause this agent but never resume it; "
            "give create_agent a checkpointer"
        )
    outcomes: list[Decision | Unscored | Exception] = []

    async def decide() -> str | None:
        try:
            outcome = await step.decide()
        except GraphBubbleUp:
            raise
        except Exception as error:  # Raised outside, where other middleware can catch it.
            outcomes.append(error)
            return None
        outcomes.append(outcome)
        if isinstance(outcome, Decision) and _awaits_review(outcome):
            return _freeze(outcome, step)
        return None

    # A replayed task that holds no case has left nothing to go on, so the next one decides anew.
    while (case := await _once(decide, step.mode)) is None:
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            return step.deliver(outcome)
    return step.deliver(await _reviewed(_thaw(case, step), step))


def _awaits_review(decision: Decision) -> bool:
    return decision.ticket is not None and decision.ticket.review is None and not decision.delivered


async def _reviewed(decision: Decision, step: AgentStep) -> Decision:
    ticket = ticket_for(decision)

    async def ask() -> dict[str, Any]:
        return _ask(ticket, step).to_dict()

    review = Review.from_dict(await _once(ask, step.mode))
    ticket = await resolve(ticket, review, step.gate.store, step.mode)
    decision = replace(decision, ticket=ticket)
    return await after_review(decision, Escalate(), step.gate, step.conform, step.mode)


def _ask(ticket: Ticket, step: AgentStep) -> Review:
    """Pause until the graph is resumed with a review that can be used."""
    result = ticket.attempt.result
    question = {
        "ticket": ticket.id,
        "gate": ticket.gate,
        "reason": ticket.reason,
        "output": ticket.output,
        "score": result.score,
        "criteria": {
            name: {"status": part.status, "value": part.value, "reason": part.reason}
            for name, part in result.criteria.items()
        },
        "context": ticket.context,
    }
    answer = interrupt(question)
    while True:
        try:
            review = answer if isinstance(answer, Review) else Review.from_dict(answer)
            require_usable(review, ticket.attempt)
            if review.action == "edit":
                step.conform(review.output)
        except Exception as error:
            problem = f"resume with a Review or its dict, and an edit of the output's type: {error}"
        else:
            return review
        answer = interrupt(question | {"error": problem})


async def _once(work: Callable[[], Awaitable[Any]], mode: Mode) -> Any:
    """Run `work` as a task, or give what that task returned before the graph was paused."""

    async def awaited() -> Any:
        return await work()

    as_task: Any = task(name="rubricgate")
    if mode is ASYNC:
        return await as_task(awaited)()
    return as_task(lambda: finish(awaited()))().result()


def _freeze(decision: Decision, step: AgentStep) -> str:
    """The escalated attempt, and the scores of all. Packed, since task results are streamed."""
    attempt = decision.attempt
    case = {
        "format": 1,
        "decision": {name: getattr(decision, name) for name in _KEPT},
        "context": decision.context,
        "stamp": list(decision.result._stamp),
        "number": attempt.number,
        "scored": to_plain(decision.result.response),
        "reply": None if attempt.error else step.pack(step.replies[attempt.number]),
        "attempts": [
            [each.seconds, each.error, [asdict(part) for part in each.result._results]]
            for each in decision.attempts
        ],
    }
    kind, data = _SERDE.dumps_typed(case)
    return f"{kind}:{base64.b64encode(zlib.compress(data)).decode()}"


def _thaw(frozen: str, step: AgentStep) -> Decision:
    kind, data = frozen.split(":")
    case = _SERDE.loads_typed((kind, zlib.decompress(base64.b64decode(data))))
    if case["reply"] is not None:
        step.replies[case["number"]] = step.unpack(case["reply"])
    attempts = []
    for number, (seconds, error, parts) in enumerate(case["attempts"], 1):
        scored = case["scored"] if number == case["number"] else None
        results = tuple(CriterionResult(**part) for part in parts)
        result = RubricResult(scored, results, Stamp(*case["stamp"]))
        attempts.append(Attempt(number, scored, result, seconds, error))
    return Decision(
        **case["decision"],
        attempt=attempts[case["number"] - 1],
        attempts=tuple(attempts),
        _share=case["context"].copy,
    )
