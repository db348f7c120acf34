"""The gates in a store, and the rubric revisions and policies that they have used."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from .._encoding import from_micros
from .._errors import NotFound
from .._schema import decisions, policies, revisions
from .._store import Store, queries_of


class Policy(NamedTuple):
    """How a gate acted on scores, from the first call that it did so."""

    id: int
    since: datetime
    description: dict[str, Any]

    @property
    def routing(self) -> list[Any]:
        """The parts that decide what happens to an answer."""
        return [self.description[name] for name in ("bands", "on_fail", "on_error")]


class Revision(NamedTuple):
    """A rubric as it was at one time. It has no `policies` if only a backfill has used it."""

    id: int
    version: int | str
    label: str
    fingerprint: str
    criteria: list[dict[str, Any]]
    policies: list[Policy]

    @property
    def places(self) -> dict[str, int]:
        """Each criterion's place in a string of statuses, counted from 0."""
        names = sorted(criterion["name"] for criterion in self.criteria)
        return {name: place for place, name in enumerate(names)}

    @property
    def required(self) -> list[str]:
        """The names of the criteria whose failure vetoes an answer."""
        return [criterion["name"] for criterion in self.criteria if criterion["required"]]


def gate_revisions(store: Store, gate: str | None, others: Collection[int] = ()) -> list[Revision]:
    """The revisions that a gate (or any) has used, oldest first, and then those of `others`."""
    with queries_of(store).read() as connection:
        return read_revisions(connection, gate, others)


def definition_of_call(store: Store, id: str) -> dict[str, Any]:
    """The rubric that scored a stored call."""
    query = select(revisions.c.definition).where(decisions.c.revision == revisions.c.id)
    with queries_of(store).read() as connection:
        definition: dict[str, Any] | None = connection.scalar(query.where(decisions.c.id == id))
    if definition is None:
        raise NotFound("decision", id)
    return definition


def read_revisions(
    connection: Connection, gate: str | None, others: Collection[int] = ()
) -> list[Revision]:
    """Like `gate_revisions`, on an open connection."""
    query = select(policies).order_by(policies.c.first_seen)
    used = defaultdict(list)
    for row in connection.execute(query if gate is None else query.where(policies.c.gate == gate)):
        used[row.revision].append(Policy(row.id, from_micros(row.first_seen), row.description))
    ids = [*used, *sorted(set(others) - used.keys())]
    stored = {row.id: row for row in connection.execute(select(revisions))}
    rows = [stored[id] for id in ids if id in stored]
    versions = Counter(row.version for row in rows)
    found = []
    for row in rows:
        label = f"v{row.version}" if isinstance(row.version, int) else row.version
        if versions[row.version] > 1:  # The rubric changed, and its version did not.
            label += f" ({row.fingerprint[:6]})"
        criteria = row.definition["criteria"]
        found.append(Revision(row.id, row.version, label, row.fingerprint, criteria, used[row.id]))
    return found
