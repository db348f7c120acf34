"""The rows that describe a gate: its rubric's revision, and its policy."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, select

from ..._gating import Action, Fallback, GateSettings, Retry, chain_of, name_of, warn
from ..._scoring import Rubric, definition_of, scorer_of
from .. import _schema as schema
from .._database import in_chunks
from .._encoding import dump, escape, key_of
from .inserts import insert

_STORED_POLICIES = (
    select(schema.policies.c.id)
    .join(schema.revisions, schema.revisions.c.id == schema.policies.c.revision)
    .where(schema.policies.c.id.in_(bindparam("ids", expanding=True)))
)


class Revision:
    """A rubric as the store knows it."""

    def __init__(self, rubric: Rubric) -> None:
        self.stamp = name, version, fingerprint = scorer_of(rubric).stamp
        self.id = key_of(name, version, fingerprint)
        self.row = (self.id, escape(name), dump(version), fingerprint, dump(definition_of(rubric)))
        # Reordering criteria makes no new revision, so results are kept in the order of names.
        names = [criterion.name for criterion in rubric.criteria]
        self.order = sorted(range(len(names)), key=names.__getitem__)


class Policy:
    """What all the decisions of one gate have in common."""

    def __init__(self, settings: GateSettings) -> None:
        self.revision = Revision(settings.rubric)
        self.gate = escape(str(settings.name))
        description = dump(_describe_policy(settings))
        self.id = key_of(self.gate, self.revision.id, description)
        self.row = (self.id, self.gate, self.revision.id, description)


def missing_policies(connection: Connection, wanted: Iterable[Policy]) -> list[Policy]:
    """Asked at every write, since a restored backup may lack what was stored before."""
    by_id = {policy.id: policy for policy in wanted}
    for ids in in_chunks(list(by_id)):
        for id in connection.scalars(_STORED_POLICIES, {"ids": ids}):
            del by_id[id]
    return list(by_id.values())


def add_policy(connection: Connection, policy: Policy, at: int) -> None:
    add_revision(connection, policy.revision, at)
    insert(connection, schema.policies, [(*policy.row, at)])


def add_revision(connection: Connection, revision: Revision, at: int) -> None:
    name, version, fingerprint = revision.stamp
    column = schema.revisions.c
    namesakes = select(column.fingerprint).where(column.name == name, column.version == version)
    known = connection.scalars(namesakes).all()
    if fingerprint in known:
        return
    insert(connection, schema.revisions, [(*revision.row, at)])
    if known:
        warn(
            "rubricgate.rubric_changed",
            rubric=name,
            rubric_version=version,
            fingerprint=fingerprint,
            remedy="recorded as its own revision; raise the version whenever a rubric changes",
        )


def _describe_policy(settings: GateSettings) -> dict[str, Any]:
    return {
        "bands": [{"floor": float(b.floor), **_describe(b.action)} for b in settings.router.bands],
        "on_fail": {name: _describe(action) for name, action in settings.on_fail.items()},
        "on_error": _describe(settings.on_error),
        "audit": float(settings.audit),
        "lazy_judge": bool(settings.lazy_judge),
    }


def _describe(action: Action) -> dict[str, Any]:
    described: dict[str, Any] = {"action": name_of(action)}
    if isinstance(action, Retry):
        described["retries"] = action.retries
    if isinstance(action, Retry | Fallback) and action.then is not None:
        described["then"] = name_of(action.then)
        if later := [name_of(step) for step in chain_of(action)][2:]:
            described["later"] = later
    return described
