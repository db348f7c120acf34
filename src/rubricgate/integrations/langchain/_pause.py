"""Escalation as a graph interrupt.

LangGraph resumes a node by running it again from the top, so the model would write a second draft
and the approval of the first would ship it. What a task returns is checkpointed and not computed
again, so the ruling is made inside one, and so is the question to the reviewer.
"""

import base64
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.func import task
from langgraph.types import interrupt

import rubricgate
from rubricgate import NotAccepted, Review, RubricError, Ticket
from rubricgate.integrations.kit import GatedRun, Verdict, run_sync, to_plain

from ._private_api import current_checkpointer, tasks_on_their_own_threads

Rule = Callable[[], Awaitable[Verdict]]
Resume = Callable[[dict[str, Any], Review | None], Awaitable[Verdict]]

_SERDE = JsonPlusSerializer()


# Retry and fallback middleware, and a node's retry policy, let a `GraphBubbleUp` pass.
class Rejected(rubricgate.Rejected, GraphBubbleUp):
    """A rejection that LangChain does not take for a model's error."""


class Escalated(rubricgate.Escalated, GraphBubbleUp):
    """An escalation that LangChain does not take for a model's error."""


class UnsafeSetup(RubricError, GraphBubbleUp):
    """The agent is put together so that a gate cannot guard it."""


@contextmanager
def not_retried() -> Iterator[None]:
    """Raise a rejection or an escalation as one that no retry or fallback middleware catches."""
    try:
        yield
    except NotAccepted as error:
        kind = Escalated if isinstance(error, rubricgate.Escalated) else Rejected
        raise kind(error.decision) from None


def is_pause(error: BaseException) -> bool:
    return isinstance(error, GraphBubbleUp) and not isinstance(error, NotAccepted | RubricError)


def require_checkpointer() -> None:
    if current_checkpointer() is None:
        raise UnsafeSetup(
            "GateMiddleware(interrupt=True) could pause this agent but never resume it; "
            "give create_agent a checkpointer"
        )


def _same(reply: Any) -> Any:
    return reply


@dataclass(frozen=True)
class PausableRuling:
    """Makes one gate's ruling so that the graph can pause on it.

    Attributes:
        saves_all: A verdict that needs no review also stands if the node runs again, as it does
            when another gate pauses it.
        pack: Turns a verdict's reply into messages and plain data.
        unpack: The reverse.
    """

    saves_all: bool = True
    pack: Callable[[Any], Any] = _same
    unpack: Callable[[Any], Any] = _same

    async def __call__(self, run: GatedRun, rule: Rule, resume: Resume) -> Verdict:
        require_checkpointer()
        outcomes: list[Verdict | Exception] = []
        saved = None
        # A replayed task that saved nothing has left nothing to go on, so the next one rules anew.
        while saved is None and not outcomes:
            saved = await _as_task(partial(self._first_ruling, rule, outcomes), run)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            if outcome.action != "wait":
                return outcome
        try:
            return await self._from_checkpoint(_deserialize(str(saved)), run, rule, resume)
        except KeyError:  # The store has no such ticket.
            if outcomes:
                raise
            return await self(run, rule, resume)  # It paused before the gate was given its store.

    async def _first_ruling(self, rule: Rule, outcomes: list[Verdict | Exception]) -> str | None:
        try:
            outcomes.append(verdict := await rule())
        except Exception as error:
            if is_pause(error):
                raise
            outcomes.append(error)  # It is raised outside the task, where middleware can see it.
            return None
        return (
            _serialize(verdict, self.pack) if self.saves_all or verdict.action == "wait" else None
        )

    async def _from_checkpoint(
        self, case: dict[str, Any], run: GatedRun, rule: Rule, resume: Resume
    ) -> Verdict:
        if "verdict" not in case:
            verdict = await _reviewed(case, run, resume)
        elif case["reply"] is None and case.get("has_ticket", run.gate.store is not None):
            return await rule()  # It finds the ticket by its key, so that it can be claimed.
        else:
            verdict = Verdict(**case["verdict"])
            if verdict.action == "proceed" and case["reply"] is None:
                verdict = replace(verdict, is_edited=True)  # The history may have changed since.
        return replace(verdict, reply=None if case["reply"] is None else self.unpack(case["reply"]))


async def _reviewed(case: dict[str, Any], run: GatedRun, resume: Resume) -> Verdict:
    verdicts: list[Verdict] = []

    async def ask() -> dict[str, Any]:
        verdict, review = await _ask(case, resume)
        verdicts.append(verdict)
        return review.to_dict()

    review = Review.from_dict(await _as_task(ask, run))
    if verdicts:
        return verdicts[0]
    return await resume(case, review if run.gate.store is None else None)


async def _ask(case: dict[str, Any], resume: Resume) -> tuple[Verdict, Review]:
    """Pause until the store has a review, or the graph is resumed with one that can be used."""
    stored = await resume(case, None)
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
            verdict = await resume(case, review)
        except (ValueError, TypeError) as error:
            problem = f"resume with a Review or its dict, and an edit of the output's type: {error}"
            question = question | {"error": problem}
            continue
        if verdict.action != "wait" or verdict.ticket is None:
            return verdict, review
        stored, question = verdict, _question(verdict.ticket)  # It failed a binding criterion.


def _question(ticket: Ticket) -> dict[str, Any]:
    question: dict[str, Any] = {"ticket": ticket.id, "gate": ticket.gate, "reason": ticket.reason}
    result = ticket.attempt.result
    question["score"] = result.score
    if ticket.reopened:
        question["error"] = ticket.reopened
    if ticket.stage != "output":
        question |= {"stage": ticket.stage, "tool": ticket.tool}
    if ticket.stage == "tool_result":  # The question is streamed, and a reason may quote the text.
        return question
    criteria = {
        name: {"status": part.status, "value": part.value, "reason": part.reason}
        for name, part in result.criteria.items()
    }
    return question | {"output": ticket.output, "criteria": criteria, "context": ticket.context}


async def _as_task(work: Callable[[], Awaitable[Any]], run: GatedRun) -> Any:
    """Run `work` as a task, or give what that task returned before the graph was paused."""
    fresh: list[Any] = []

    async def awaited() -> Any:
        fresh.append(await work())
        return fresh[-1]

    as_task: Any = task(name="rubricgate")
    if run.sync:
        with tasks_on_their_own_threads():
            return as_task(lambda: run_sync(awaited()))().result()
    result = await as_task(awaited)()
    return fresh[-1] if fresh else result  # Under `astream_events`, LangGraph 1.2 gives `None`.


def _serialize(verdict: Verdict, pack: Callable[[Any], Any]) -> str:
    """A verdict and its reply. Compressed, so that the stream of task results shows no text."""
    if verdict.action == "wait":
        case = verdict.checkpoint()
    else:
        names = ("action", "value", "is_edited", "message")
        case = {"verdict": {name: to_plain(getattr(verdict, name)) for name in names}}
        case["has_ticket"] = verdict.ticket is not None
    case["reply"] = None if verdict.reply is None else pack(verdict.reply)
    kind, data = _SERDE.dumps_typed(case)
    return f"{kind}:{base64.b64encode(zlib.compress(data)).decode()}"


def saved_reply(returned: Any) -> Any:
    """The reply in what a gate's task returned, or `None` if it is another task's value."""
    with suppress(ValueError, NotImplementedError, zlib.error):
        return _deserialize(returned)["reply"] if isinstance(returned, str) else None
    return None


def _deserialize(saved: str) -> dict[str, Any]:
    kind, data = saved.split(":")
    case: dict[str, Any] = _SERDE.loads_typed((kind, zlib.decompress(base64.b64decode(data))))
    return case
