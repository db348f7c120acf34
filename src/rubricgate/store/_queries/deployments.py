"""What has run: the gates, their deployments, and the rubric revisions and policies of each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple, get_args

from sqlalchemy import select

from ..._base.errors import suggest
from ..._gating.decision import Stage
from ..._gating.gate import Gate, settings_of
from ..._scoring.result import Stamp
from ..._scoring.rubric import definition_of
from .._database import require_choice
from .._reader import criterion_names
from .._rows import PolicyRow
from .._schema import from_micros, policies, revisions
from .._store import Store, read
from .filters import MODES, CallFilter, Deployment
from .summaries import first_and_last, latest_calls, pruned_before, split_by, totals

_STAGES = ("output", *(stage for stage in get_args(Stage) if stage != "output"))
_RECENT_CALLS = 200


def gate_names(store: Store) -> list[str]:
    """Every gate that has recorded a call, even one that has since been pruned."""
    with read(store) as connection:
        return sorted(connection.scalars(select(policies.c.gate).distinct()))


def deployments(
    store: Store, gate: str | None = None, stage: str | None = None, mode: str | None = None
) -> list[Deployment]:
    """Those with calls, by gate. The output stage comes first, and live before shadow."""
    if stage is not None:
        require_choice("stage", stage, _STAGES)
    if mode is not None:
        require_choice("mode", mode, MODES)
    wanted = CallFilter(gate=gate or None, stage=stage, mode=mode)
    with read(store) as connection:
        found = map(Deployment._make, totals(connection, wanted, *Deployment._fields))
    return sorted(found, key=lambda d: (d.gate, _STAGES.index(d.stage), MODES.index(d.mode)))


def choose_deployment(
    store: Store, gate: str | None = None, stage: str | None = None, mode: str | None = None
) -> Deployment:
    """The one with these names. Where one is left out: the output stage, and live before shadow.

    Raises:
        ValueError: There is none, or the names leave a choice of gates or of other stages.
    """
    found = deployments(store, gate, stage, mode)
    found = [each for each in found if each.mode != "replayed"] or found
    if not found:
        raise ValueError(_why_none(store, gate))
    if len(gates := sorted({each.gate for each in found})) > 1:
        raise ValueError(f"the store has several gates ({', '.join(gates)}); name one (--gate)")
    if found[0].stage != "output" and len(stages := {each.stage for each in found}) > 1:
        names = ", ".join(sorted(stages))
        raise ValueError(f"{gates[0]!r} runs at several stages ({names}); name one (--stage)")
    return found[0]


def _why_none(store: Store, gate: str | None) -> str:
    if others := ", ".join(map(str, deployments(store, gate))):
        return f"the store has no calls at that stage and mode, only of {others}"
    if gate is None:
        return "the store has no calls yet; give it to a gate, as in Gate(store=store)"
    names = gate_names(store)
    remedy = suggest(gate, names) if names and gate not in names else "run the gate first"
    return f"the store has no calls of the gate {gate!r}; {remedy}"


class Policy(NamedTuple):
    """How a gate acted on scores, and when it first did so."""

    id: int
    since: datetime
    description: dict[str, Any]


def routing(description: Mapping[str, Any]) -> list[Any]:
    """The parts of a policy that decide what happens to an answer."""
    return [description[name] for name in ("bands", "on_fail", "on_error")]


class Revision(NamedTuple):
    """A rubric as it was at one time. It has no `policies` if only a backfill has used it."""

    id: int
    stamp: Stamp
    label: str
    definition: dict[str, Any]
    policies: list[Policy]

    @property
    def names(self) -> list[str]:
        """The criteria, in the order of a string of statuses."""
        return criterion_names(self.definition)

    @property
    def required(self) -> list[str]:
        """The names of the criteria whose failure vetoes an answer."""
        return [each["name"] for each in self.definition["criteria"] if each["required"]]


def gate_revisions(
    store: Store, gate: str | None, others: Collection[int] = ()
) -> dict[int, Revision]:
    """By id, the revisions that a gate (or any) has used, oldest first, and then `others`."""
    query = select(policies).order_by(policies.c.first_seen)
    query = query if gate is None else query.where(policies.c.gate == gate)
    used = defaultdict(list)
    with read(store) as connection:
        for row in connection.execute(query):
            used[row.revision].append(Policy(row.id, from_micros(row.first_seen), row.description))
        stored = {row.id: row for row in connection.execute(select(revisions))}
    rows = [stored[id] for id in [*used, *sorted(set(others) - used.keys())] if id in stored]
    versions = Counter((row.name, row.version) for row in rows)
    found = {}
    for row in rows:
        label = f"v{row.version}" if isinstance(row.version, int) else row.version
        if versions[row.name, row.version] > 1:  # The rubric changed, and its version did not.
            label += f" ({row.fingerprint[:6]})"
        stamp = Stamp(row.name, row.version, row.fingerprint)
        found[row.id] = Revision(row.id, stamp, label, row.definition, used[row.id])
    return found


def deployment_revisions(store: Store, deployment: Deployment) -> dict[int, Revision]:
    """Like `gate_revisions`, with only a deployment's policies, each dated by its first call."""
    with read(store) as connection:
        by_policy = split_by(connection, deployment.calls(), "policy")
        spans = {id: first_and_last(connection, calls) for id, calls in by_policy.items()}
        cut = pruned_before(connection).get(deployment.gate)
    found = []
    for revision in gate_revisions(store, deployment.gate).values():
        own = [
            policy if cut and policy.since < cut else policy._replace(since=from_micros(span[0]))
            for policy in revision.policies
            if (span := spans.get(policy.id))
        ]
        if own:
            found.append(revision._replace(policies=sorted(own, key=lambda each: each.since)))
    return {each.id: each for each in sorted(found, key=lambda each: each.policies[0].since)}


class LatestCall(NamedTuple):
    """When a call was made, and the ids of its revision and policy."""

    at: datetime
    revision: int
    policy: int


def latest_call(store: Store, wanted: CallFilter) -> LatestCall | None:
    """A gate's last call that passes a filter."""
    with read(store) as connection:
        for at, revision, policy in latest_calls(connection, wanted, 1):
            return LatestCall(from_micros(at), revision, policy)
    return None


class Setup(NamedTuple):
    """A deployment with one rubric and policy. Others run beside it if `is_one_of_several`."""

    deployment: Deployment
    revision: int
    stamp: Stamp
    definition: Mapping[str, Any]
    policy: Mapping[str, Any]
    is_one_of_several: bool = False


def latest_setup(store: Store, deployment: Deployment, fingerprint: str | None = None) -> Setup:
    """The one in use, or the last one used with the rubric `fingerprint`.

    If several alternate, as in a gradual roll-out, the newest is chosen.
    """
    known = {
        policy.id: (revision, policy)
        for revision in gate_revisions(store, deployment.gate).values()
        if fingerprint in (None, revision.stamp.fingerprint)
        for policy in revision.policies
    }
    with read(store) as connection:
        recent = latest_calls(connection, deployment.calls(policy=tuple(known)), _RECENT_CALLS)
    if not recent:
        raise ValueError(f"the store has no calls of {deployment} under that rubric")
    turns = [id for id, _ in groupby(call.policy for call in recent)]
    # One change, or a change and its roll-back, does not count as alternating.
    alternating = {id for id in turns if turns.count(id) > 1} if len(turns) > 3 else set()
    in_use = [known[id] for id in alternating | {turns[0]}]
    revision, policy = max(in_use, key=lambda pair: (pair[1].since, pair[1].id))
    has_others = any(
        other.id != revision.id or routing(its_policy.description) != routing(policy.description)
        for other, its_policy in in_use
    )
    return Setup(
        deployment, revision.id, revision.stamp, revision.definition, policy.description, has_others
    )


def setup_of(store: Store, gate: Gate, stage: str | None, mode: str | None) -> Setup:
    """A gate's own rubric and policy."""
    settings = settings_of(gate)
    policy, mode = PolicyRow(settings), mode or ("shadow" if settings.shadow else "live")
    stage = stage or settings.stage
    if stage is None:  # A framework's hook may have given it its stage.
        with read(store) as connection:
            used = totals(connection, CallFilter(gate=settings.name, policy=policy.id), "stage")
        stage = min((row.stage for row in used), key=_STAGES.index, default="output")
    return Setup(
        Deployment(settings.name, stage, mode),
        policy.revision.id,
        policy.revision.stamp,
        definition_of(settings.rubric),
        policy.description,
    )
