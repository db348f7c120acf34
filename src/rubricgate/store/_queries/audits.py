"""What reviewers found: the audits behind `risk`, the reviews for `calibrate`, and their counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, func, or_, select

from ..._gating.decision import Ticket
from .._database import in_chunks
from .._schema import HOUR, MICROSECOND, decisions, from_micros, tickets
from .._store import Store, backend_of, read
from .deployments import Setup, deployments, gate_revisions, routing
from .filters import (
    IS_AUDITED,
    IS_DELIVERED,
    CallFilter,
    Condition,
    Deployment,
    as_flag,
    conditions,
    matching,
    within,
)
from .summaries import after_prune, count_up_to, first_and_last, totals

_call, _ticket = decisions.c, tickets.c

_AGENT_MODELS = ("first_model", "retry_model", "fallback_model")
_MISSED_TURNS = 20
"""A model that has missed this many of the calls it would usually have had is no longer in use."""


class Audit(NamedTuple):
    """One audited call.

    Attributes:
        is_good: Whether the reviewer approved what the ticket shows; `None` with no review.
        is_delivered: The caller got that, and no person had seen it.
        is_first: It is the agent's only attempt.
        hides_fallback: A fallback answered, and the ticket is too old to say of which kind.
    """

    at: int
    is_good: bool | None
    is_delivered: bool
    is_fallback: bool
    is_first: bool
    hides_fallback: bool
    conversation: str | None


class Audits(NamedTuple):
    """A setup's audits in the order drawn. `others` counts those of other setups and models."""

    counted: list[Audit]
    others: int
    models: list[str]


def audits(store: Store, setup: Setup, since: datetime | None) -> Audits:
    """The audits of the calls made under a setup, by the models that are in use."""
    deployment = setup.deployment
    own, models = made_under(store, setup, since)
    columns = [as_flag(and_(*own)), as_flag(IS_DELIVERED), *_ticket["review_action", "about"]]
    columns += _call["at", "action", "attempt_count", "from_fallback", "conversation"]
    query = select(*columns).join_from(decisions, tickets, _ticket.id == _call.id).where(IS_AUDITED)
    with read(store) as connection:
        query = query.where(*matching(after_prune(connection, deployment.calls(since=since))))
        drawn = connection.execute(query.order_by(_call.at, _call.id))
        return Audits(*_counted(drawn, deployment), models)


def _counted(drawn: Iterable[Any], deployment: Deployment) -> tuple[list[Audit], int]:
    """The setup's own audits, and how many delivered ones belong to others."""
    gives_answers = deployment.stage in ("output", "tool_result") and deployment.mode == "live"
    counted, others = [], 0
    for is_own, is_sent, ruling, about, at, action, attempts, from_fallback, conversation in drawn:
        if not is_own:
            others += is_sent
            continue
        audit = Audit(
            at,
            is_good=None if ruling is None else ruling == "approve",
            is_delivered=bool(is_sent),
            is_fallback=bool(from_fallback) or about == "fallback",
            is_first=attempts == 1 and about != "fallback",
            hides_fallback=gives_answers and action == "fallback" and about is None and not is_sent,
            conversation=conversation,
        )
        counted.append(audit)
    return counted, others


def made_under(
    store: Store, setup: Setup, since: datetime | None = None
) -> tuple[list[Condition], list[str]]:
    """The conditions for a setup's calls since its newest model came, and the models in use."""
    revision = gate_revisions(store, setup.deployment.gate).get(setup.revision)
    known = [] if revision is None else revision.policies
    same_routing = tuple(
        each.id for each in known if routing(each.description) == routing(setup.policy)
    )
    with read(store) as connection:
        wanted = after_prune(connection, setup.deployment.calls(policy=same_routing, since=since))
        own, models = matching(wanted), set[str]()
        hours = totals(connection, wanted, *_AGENT_MODELS, "slot", "calls", step=HOUR)
        for place, name in enumerate(_AGENT_MODELS):
            by_model: defaultdict[str, Counter[int]] = defaultdict(Counter)
            for hour in hours:
                if model := hour[place]:
                    by_model[model][hour.slot] += hour.calls
            if len(by_model) < 2:
                models |= by_model.keys()
                continue
            in_use = dict(_models_in_use(connection, wanted, name, by_model))
            models |= in_use.keys()
            own.append(or_(_call[name].is_(None), _call[name].in_(in_use)))
            own.append(_call.at >= max(in_use.values()))
    return own, sorted(models)


def _models_in_use(
    connection: Connection, wanted: CallFilter, column: str, by_model: Mapping[str, Counter[int]]
) -> Iterator[tuple[str, int]]:
    """Each with the time of its first call. `by_model` counts their calls in each hour."""
    for model, hours in by_model.items():
        begin, end = min(hours), max(hours)
        span = first_and_last(connection, wanted.clipped(begin, end + HOUR), _call[column] == model)
        first, last = span or (begin, end)
        meanwhile = sum(n for h in by_model.values() for at, n in h.items() if begin <= at <= end)
        enough = _MISSED_TURNS * meanwhile // hours.total()
        later = wanted.clipped(last + 1)
        if count_up_to(connection, enough, later, _call[column].is_not(None)) < enough:
            yield model, first


def _reviewed(wanted: CallFilter) -> list[Condition]:
    return [*within(wanted, _ticket), _ticket.review_action.is_not(None)]


def _call_passes(wanted: CallFilter, *more: Condition) -> Condition:
    """For a query on tickets. Given a join or EXISTS, PostgreSQL would read every call."""
    own = select(_call.id).where(_call.id == _ticket.id, *conditions(wanted), *more)
    return own.correlate(tickets).scalar_subquery().is_not(None)


class ReviewedCall(NamedTuple):
    """A reviewed ticket. `is_delivered` means that its caller got the output with no review."""

    ticket: Ticket
    deployment: Deployment
    is_delivered: bool


def reviewed_calls(store: Store, wanted: CallFilter) -> Iterator[ReviewedCall]:
    """In the order of their reviews. The period goes by the time of the call."""
    query = select(_ticket.resolution, _ticket.id, as_flag(_call_passes(wanted, IS_DELIVERED)))
    with read(store) as connection:
        rows = connection.execute(query.where(*_reviewed(wanted), _call_passes(wanted)))
        # Sorted here, since ORDER BY would have the database walk every review of every gate.
        delivered = {id: bool(is_sent) for _, id, is_sent in sorted(rows)}
    for ids in in_chunks(list(delivered)):
        for call in backend_of(store).reader.by_ids(ids):
            if call.ticket is not None and call.ticket.review is not None:
                deployment = Deployment(call.gate, call.stage, call.mode)
                yield ReviewedCall(call.ticket, deployment, delivered[call.id])


def start_of_latest_reviews(store: Store, wanted: CallFilter, count: int) -> datetime | None:
    """The time from which `count` calls have a review, or `None` if no more than that have one."""
    query = select(_ticket.at).where(*_reviewed(wanted), _call_passes(wanted))
    query = query.order_by(_ticket.at.desc()).offset(count - 1).limit(2)
    with read(store) as connection:
        times = connection.scalars(query).all()
    return from_micros(times[0]) if len(times) == 2 else None


class Rulings(NamedTuple):
    """The reviews of one kind of ticket, for the calls of one slot of time."""

    slot: datetime
    kind: str
    reviewed: int
    approved: int


def rulings(store: Store, wanted: CallFilter, step: timedelta) -> list[Rulings]:
    """The reviews of escalations, and of the audits of accepted calls, oldest first."""
    is_escalation = _ticket.kind == "escalation"
    is_counted = _call_passes(wanted, is_escalation | (_call.action == "accept"))
    # Only live calls escalate. If the filter takes them all, escalations need no look-up.
    live = [each.calls() for each in deployments(store, wanted.gate, mode="live")]
    if live == [replace(wanted, since=None, until=None)]:
        is_counted = is_escalation | is_counted
    keys = (_ticket.at - _ticket.at % (step // MICROSECOND)).label("slot"), _ticket.kind
    approved = func.sum(as_flag(_ticket.review_action == "approve"))
    query = select(*keys, func.count(), approved).where(*_reviewed(wanted), is_counted)
    with read(store) as connection:
        rows = connection.execute(query.group_by(*keys).order_by(*keys)).all()
    return [Rulings._make([from_micros(slot), *rest]) for slot, *rest in rows]
