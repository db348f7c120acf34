"""Escalation as a graph interrupt.

LangGraph resumes a node by running it again from the top, so the model would write a second draft
and the approval of the first would ship it. What a task returns is checkpointed and not computed
again, so the ruling is made inside one, and so is the question to the reviewer.
"""

import base64
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.func import task
from langgraph.types import interrupt

from rubricgate import Review, RubricError, Ticket
from rubricgate.integrations.kit import GatedRun, Verdict, run_sync, to_plain

from ._internals import has_checkpointer

_SERDE = JsonPlusSerializer()


class Pausable(Protocol):
    """A step of an agent whose ruling can wait in a checkpoint."""

    run: GatedRun

    async def decide(self) -> Verdict:
        """Rule on it for the first time."""

    async def resume(self, case: dict[str, Any], review: Review | None) -> Verdict:
        """Go on with the saved case. With no review, the store's decides."""

    def is_saved(self, verdict: Verdict) -> bool:
        """Whether a verdict that needs no review must also stand if the node runs again."""

    def pack(self, reply: Any) -> Any:
        """The reply as messages and plain data."""

    def unpack(self, packed: Any) -> Any:
        """The reverse of `pack`."""


def require_checkpointer() -> None:
    if not has_checkpointer():
        raise RubricError(
            "GateMiddleware(interrupt=True) could pause this agent but never resume it; "
            "give create_agent a checkpointer"
        )


async def decide(step: Pausable, can_pause: bool) -> Verdict:
    """The step's verdict. If it can pause, the graph does so until there is a review."""
    if not (can_pause and step.run.is_enforcing):
        return await step.decide()
    require_checkpointer()
    outcomes: list[Verdict | Exception] = []

    async def first_ruling() -> str | None:
        try:
            outcomes.append(verdict := await step.decide())
        except GraphBubbleUp:
            raise
        except Exception as error:  # Raised outside, where other middleware can catch it.
            outcomes.append(error)
            return None
        is_saved = verdict.action == "wait" or step.is_saved(verdict)
        return _freeze(verdict, step) if is_saved else None

    frozen = None
    # A replayed task that saved nothing has left nothing to go on, so the next one decides anew.
    while frozen is None and not outcomes:
        frozen = await _once(first_ruling, step.run)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
        if outcome.action != "wait":
            return outcome
    case = _thaw(str(frozen))
    verdict = Verdict(**case["verdict"]) if "verdict" in case else await _reviewed(case, step)
    return replace(verdict, reply=None if case["reply"] is None else step.unpack(case["reply"]))


async def _reviewed(case: dict[str, Any], step: Pausable) -> Verdict:
    verdicts: list[Verdict] = []

    async def ask() -> dict[str, Any]:
        verdict, review = await _ask(case, step)
        verdicts.append(verdict)
        return review.to_dict()

    review = Review.from_dict(await _once(ask, step.run))
    return verdicts[0] if verdicts else await step.resume(case, review)


async def _ask(case: dict[str, Any], step: Pausable) -> tuple[Verdict, Review]:
    """Pause until the store has a review, or the graph is resumed with one that can be used."""
    stored = await step.resume(case, None)
    ticket = stored.ticket
    question = _question(ticket) if ticket else {}
    while True:
        # Asked even if the store has a review, so that no other pause gets this one's answer.
        try:
            answer = interrupt(question)
        except GraphInterrupt:
            if stored.action == "wait":
                raise
            return stored, (ticket and ticket.review) or Review.reject()
        try:
            review = answer if isinstance(answer, Review) else Review.from_dict(answer)
            return await step.resume(case, review), review
        except (ValueError, TypeError) as error:
            problem = f"resume with a Review or its dict, and an edit of the output's type: {error}"
            question = question | {"error": problem}


def _question(ticket: Ticket) -> dict[str, Any]:
    question: dict[str, Any] = {"ticket": ticket.id, "gate": ticket.gate, "reason": ticket.reason}
    result = ticket.attempt.result
    question["score"] = result.score
    if ticket.stage != "output":
        question |= {"stage": ticket.stage, "tool": ticket.tool}
    if ticket.stage == "tool_result":  # The question is streamed, and a reason may quote the text.
        return question
    criteria = {
        name: {"status": part.status, "value": part.value, "reason": part.reason}
        for name, part in result.criteria.items()
    }
    return question | {"output": ticket.output, "criteria": criteria, "context": ticket.context}


async def _once(work: Callable[[], Awaitable[Any]], run: GatedRun) -> Any:
    """Run `work` as a task, or give what that task returned before the graph was paused."""
    fresh: list[Any] = []

    async def awaited() -> Any:
        fresh.append(await work())
        return fresh[-1]

    as_task: Any = task(name="rubricgate")
    if run.sync:
        return as_task(lambda: run_sync(awaited()))().result()
    saved = await as_task(awaited)()
    return fresh[-1] if fresh else saved  # Under `astream_events`, LangGraph 1.2 gives `None`.


def _freeze(verdict: Verdict, step: Pausable) -> str:
    """A verdict and its reply. Compressed, so that the stream of task results shows no text."""
    if verdict.action == "wait":
        case = verdict.checkpoint()
    else:
        names = ("action", "value", "is_edited", "message")
        case = {"verdict": {name: to_plain(getattr(verdict, name)) for name in names}}
    case["reply"] = None if verdict.reply is None else step.pack(verdict.reply)
    kind, data = _SERDE.dumps_typed(case)
    return f"{kind}:{base64.b64encode(zlib.compress(data)).decode()}"


def _thaw(frozen: str) -> dict[str, Any]:
    kind, data = frozen.split(":")
    case: dict[str, Any] = _SERDE.loads_typed((kind, zlib.decompress(base64.b64decode(data))))
    return case
