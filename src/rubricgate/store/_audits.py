"""Read-only queries for `risk` and `calibrate`: what a gate runs now, and its audits."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, or_, select

from .._base import suggest
from .._gating import Gate
from .._scoring import Stamp
from ._encoding import from_micros, load, to_micros, unescape
from ._rows import Setup
from ._schema import decisions, policies, revisions, tickets
from ._store import Store

_calls = decisions.c
_NO_EFFECT_ON_ANSWERS = ("audit", "lazy_judge")


class Deployment(NamedTuple):
    """A gate's rubric and policy, as the store describes them."""

    gate: str
    revision: int
    stamp: Stamp
    definition: Mapping[str, Any]
    policy: Mapping[str, Any]
    shadow: bool


class Audits(NamedTuple):
    """The audits of the answers that one deployment let through.

    Attributes:
        labels: In the order drawn: `True` if approved, `None` if not reviewed, else `False`.
        others: How many more the gate has under other deployments.
    """

    gate: str
    stamp: Stamp
    shadow: bool
    audit_rate: float
    labels: list[bool | None]
    first_at: datetime | None
    others: int


def latest_deployment(store: Store, gate: str, fingerprint: str | None = None) -> Deployment | None:
    """That of the gate's latest call, or of its latest under the rubric with `fingerprint`."""
    latest = select(_calls.policy, _calls.shadow).where(_calls.gate == gate)
    known = select(policies.c.id, policies.c.description, revisions).where(policies.c.gate == gate)
    known = known.join_from(policies, revisions, revisions.c.id == policies.c.revision)
    if fingerprint is not None:
        known = known.where(revisions.c.fingerprint == fingerprint)
    with store._read() as connection:
        described = {row[0]: row for row in connection.execute(known)}
        latest = latest.where(_calls.policy.in_(described)).order_by(_calls.at.desc()).limit(1)
        call = connection.execute(latest).first() if described else None
    if call is None:
        return None
    row = described[call.policy]
    stamp = Stamp(row.name, row.version, row.fingerprint)
    return Deployment(gate, row[2], stamp, row.definition, row.description, bool(call.shadow))


def audits(store: Store, gate: str | Gate, since: datetime | None) -> Audits:
    """The audits of a `Gate`'s own deployment, or of the latest one of the gate of that name."""
    deployment = _deployment_of(gate) if isinstance(gate, Gate) else latest_deployment(store, gate)
    query = (
        select(_calls.at, _calls.policy, _calls.shadow, tickets.c.review_action)
        .join_from(tickets, decisions, _calls.id == tickets.c.id)
        .where(_calls.audited == 1, or_(_calls.action == "accept"))
        .where(*([] if since is None else [tickets.c.at >= to_micros(since)]))
    )
    with store._read() as connection:
        if deployment is None:
            names = connection.scalars(select(policies.c.gate).distinct()).all()
            remedy = suggest(gate, names) if names and gate not in names else "run the gate first"
            raise ValueError(f"the store has no calls of the gate {gate!r}; {remedy}")
        alike = _policies_like(connection, deployment)
        query = query.where(tickets.c.gate == deployment.gate).order_by(tickets.c.at, tickets.c.id)
        drawn = connection.execute(query).all()
    own = [row for row in drawn if row.policy in alike and bool(row.shadow) == deployment.shadow]
    return Audits(
        gate=deployment.gate,
        stamp=deployment.stamp,
        shadow=deployment.shadow,
        audit_rate=deployment.policy["audit"],
        labels=[row.review_action and row.review_action == "approve" for row in own],
        first_at=from_micros(own[0].at) if own else None,
        others=len(drawn) - len(own),
    )


def _deployment_of(gate: Gate) -> Deployment:
    setup = Setup(gate)
    revision = setup.revision
    definition, policy = load(revision.row[4]), load(setup.row[3])
    name = unescape(setup.gate)
    return Deployment(name, revision.id, revision.stamp, definition, policy, bool(gate.shadow))


def _policies_like(connection: Connection, deployment: Deployment) -> set[int]:
    """The stored policies that let the same answers through."""

    def routing(policy: Mapping[str, Any]) -> dict[str, Any]:
        return {key: part for key, part in policy.items() if key not in _NO_EFFECT_ON_ANSWERS}

    query = select(policies.c.id, policies.c.description).where(
        policies.c.gate == deployment.gate, policies.c.revision == deployment.revision
    )
    wanted = routing(deployment.policy)
    return {id for id, policy in connection.execute(query) if routing(policy) == wanted}
