"""Read-only queries for `risk` and `calibrate`: what a gate runs now, and its audits."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, case, or_, select

from ..._base import suggest
from ..._gating import Gate, settings_of
from ..._scoring import Stamp, definition_of
from .._encoding import from_micros, load
from .._rows import Policy
from .._schema import decisions, policies, revisions, tickets
from .._store import Store, queries_of
from .series import gate_names, start_of

_calls = decisions.c
_NO_EFFECT_ON_ANSWERS = ("audit", "lazy_judge")
_IS_LET_THROUGH = or_(_calls.action == "accept", _calls.from_fallback == 1)


class Deployment(NamedTuple):
    """A gate's rubric and policy, as the store describes them."""

    gate: str
    stage: str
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
        substituted: Its audits of calls that got a fallback which the rubric did not accept.
    """

    deployment: Deployment
    labels: list[bool | None]
    first_at: datetime | None
    others: int
    substituted: int


def latest_deployment(store: Store, gate: str, fingerprint: str | None = None) -> Deployment | None:
    """That of the gate's latest call, or of its latest under the rubric with `fingerprint`."""
    known = select(policies.c.id.label("policy"), policies.c.description, revisions)
    known = known.join_from(policies, revisions, revisions.c.id == policies.c.revision)
    if fingerprint is not None:
        known = known.where(revisions.c.fingerprint == fingerprint)
    with queries_of(store).read() as connection:
        rows = connection.execute(known.where(policies.c.gate == gate))
        described = {row.policy: row for row in rows}
        call = _latest_call(connection, gate, list(described))
    if call is None:
        return None
    row = described[call.policy]
    stamp = Stamp(row.name, row.version, row.fingerprint)
    return Deployment(
        gate, call.stage, row.id, stamp, row.definition, row.description, bool(call.shadow)
    )


def _latest_call(connection: Connection, gate: str, policy_ids: list[int]) -> Any:
    query = select(_calls.policy, _calls.stage, _calls.shadow).order_by(_calls.at.desc()).limit(1)
    query = query.where(_calls.gate == gate, _calls.policy.in_(policy_ids))
    return connection.execute(query).first() if policy_ids else None


def audits(store: Store, gate: str | Gate, since: datetime | None) -> Audits:
    """The audits of a `Gate`'s own deployment, or of the latest one of the gate of that name."""
    deployment = _deployment(store, gate)
    with queries_of(store).read() as connection:
        is_own = case((and_(*_made_under(connection, deployment)), 1), else_=0)
        is_let_through = case((_IS_LET_THROUGH, 1), else_=0)
        query = (
            select(is_own, is_let_through, tickets.c.at, tickets.c.review_action)
            .join_from(tickets, decisions, _calls.id == tickets.c.id)
            .where(tickets.c.gate == deployment.gate, _calls.audited == 1)
            .where(_calls.action.in_(["accept", "fallback"]))
            .where(tickets.c.at >= start_of(connection, deployment.gate, since))
        )
        drawn = connection.execute(query.order_by(tickets.c.at, tickets.c.id)).all()
    own = [(at, ruling) for is_ours, is_out, at, ruling in drawn if is_ours and is_out]
    return Audits(
        deployment,
        labels=[ruling and ruling == "approve" for _, ruling in own],
        first_at=from_micros(own[0][0]) if own else None,
        others=sum(is_out and not is_ours for is_ours, is_out, _, _ in drawn),
        substituted=sum(is_ours and not is_out for is_ours, is_out, _, _ in drawn),
    )


def counted_by_risk(store: Store, gate: str) -> list[ColumnElement[bool]]:
    """The conditions on the decisions table that pick the calls behind `audits`."""
    deployment = _deployment(store, gate)
    with queries_of(store).read() as connection:
        recent = _calls.at >= start_of(connection, gate, None)
        return [*_made_under(connection, deployment), _calls.audited == 1, _IS_LET_THROUGH, recent]


def _deployment(store: Store, gate: str | Gate) -> Deployment:
    if isinstance(gate, Gate):
        return _deployment_of(store, gate)
    if (found := latest_deployment(store, gate)) is not None:
        return found
    names = gate_names(store)
    remedy = suggest(gate, names) if names and gate not in names else "run the gate first"
    raise ValueError(f"the store has no calls of the gate {gate!r}; {remedy}")


def _deployment_of(store: Store, gate: Gate) -> Deployment:
    settings = settings_of(gate)
    policy = Policy(settings)
    with queries_of(store).read() as connection:
        # A framework's hook may have given it its stage.
        call = _latest_call(connection, settings.name, [policy.id])
    return Deployment(
        gate=settings.name,
        stage=settings.stage or (call.stage if call else "output"),
        revision=policy.revision.id,
        stamp=policy.revision.stamp,
        definition=definition_of(settings.rubric),
        policy=load(policy.row[-1]),
        shadow=settings.shadow,
    )


def _made_under(connection: Connection, deployment: Deployment) -> list[ColumnElement[bool]]:
    def routing(policy: Mapping[str, Any]) -> dict[str, Any]:
        return {key: part for key, part in policy.items() if key not in _NO_EFFECT_ON_ANSWERS}

    query = select(policies.c.id, policies.c.description).where(
        policies.c.gate == deployment.gate, policies.c.revision == deployment.revision
    )
    wanted = routing(deployment.policy)
    alike = [id for id, policy in connection.execute(query) if routing(policy) == wanted]
    return [
        _calls.policy.in_(alike),
        _calls.stage == deployment.stage,
        _calls.shadow == int(deployment.shadow),
    ]
