"""Read-only queries for `report`, `drift`, `risk` and `calibrate`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple, get_args

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    and_,
    case,
    cast,
    exists,
    func,
    or_,
    select,
)

from .._base.errors import suggest
from .._gating.decision import Stage, Ticket
from .._gating.gate import Gate, settings_of
from .._scoring.result import Stamp
from .._scoring.rubric import definition_of
from ._database import in_chunks, require_choice
from ._drift_history import (
    IS_DELIVERED,
    Deployment,
    History,
    Observation,
    Series,
    first_score,
    in_deployment,
    is_scored,
    observations,
    start_of,
    with_tickets,
)
from ._history import LIVE, within
from ._rows import Policy
from ._schema import (
    MODE,
    MODELS,
    decisions,
    from_micros,
    load,
    policies,
    revisions,
    summaries,
    tickets,
    to_micros,
)
from ._store import Store, queries_of
from ._summaries import DAY, HOUR, facts

__all__ = ["Deployment", "Observation", "in_deployment", "is_scored"]

_calls = decisions.c
_STAGES = ("output", *(stage for stage in get_args(Stage) if stage != "output"))
_MODES = ("live", "shadow", "replayed")
_NO_EFFECT_ON_ANSWERS = ("audit", "lazy_judge")
_AGENT_MODELS = ("first_model", "retry_model", "fallback_model")
_TENTHS = 10
_RECENT_CALLS = 200
_MISSED_TURNS = 20
"""A model that has missed this many of the calls it would usually have had is no longer in use."""


def gate_names(store: Store) -> list[str]:
    """Every gate that has recorded a call, even one that has since been pruned."""
    with queries_of(store).read() as connection:
        return sorted(connection.scalars(select(policies.c.gate).distinct()))


def deployments(
    store: Store, gate: str | None = None, stage: str | None = None, mode: str | None = None
) -> list[Deployment]:
    """Those with calls, by gate. The output stage comes first, and live before shadow."""
    if stage is not None:
        require_choice("stage", stage, _STAGES)
    if mode is not None:
        require_choice("mode", mode, _MODES)
    row = summaries.c
    keys = row.gate, row.stage, row.mode
    named = (key == name for key, name in zip(keys, (gate, stage, mode), strict=True) if name)
    query = select(*keys).where(row.span == DAY, *named).group_by(*keys)
    with queries_of(store).read() as connection:
        found = map(Deployment._make, connection.execute(query.having(func.sum(row.calls) > 0)))
        return sorted(found, key=lambda d: (d.gate, _STAGES.index(d.stage), _MODES.index(d.mode)))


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
    if others := deployments(store, gate):
        return (
            f"the store has no calls at that stage and mode, only of {', '.join(map(str, others))}"
        )
    if gate is None:
        return "the store has no calls yet; give it to a gate, as in Gate(store=store)"
    names = gate_names(store)
    remedy = suggest(gate, names) if names and gate not in names else "run the gate first"
    return f"the store has no calls of the gate {gate!r}; {remedy}"


class Setup(NamedTuple):
    """A deployment with one rubric and policy. `is_one_of_several`: others run beside it."""

    deployment: Deployment
    revision: int
    stamp: Stamp
    definition: Mapping[str, Any]
    policy: Mapping[str, Any]
    is_one_of_several: bool = False


def latest_setup(store: Store, deployment: Deployment, fingerprint: str | None = None) -> Setup:
    """The one in use, or the last one used with the rubric `fingerprint`.

    While several take turns, as in a gradual roll-out, it is the newest of them.
    """
    since = policies.c.first_seen.label("since")
    known = select(policies.c.id.label("policy"), policies.c.description, since, revisions)
    known = known.join_from(policies, revisions, revisions.c.id == policies.c.revision)
    if fingerprint is not None:
        known = known.where(revisions.c.fingerprint == fingerprint)
    with queries_of(store).read() as connection:
        found = connection.execute(known.where(policies.c.gate == deployment.gate))
        described = {row.policy: row for row in found}
        latest = select(_calls.policy).where(*in_deployment(deployment))
        latest = latest.where(_calls.policy.in_(described)).order_by(_calls.at.desc())
        recent = connection.scalars(latest.limit(_RECENT_CALLS)).all()
    if not recent:
        raise ValueError(f"the store has no calls of {deployment} under that rubric")
    turns = [policy for policy, _ in groupby(recent)]
    # One change, or a change and its roll-back, is not taking turns.
    in_use = {policy for policy in turns if turns.count(policy) > 1} if turns[3:] else set()
    rows = [described[policy] for policy in in_use | {turns[0]}]
    row = max(rows, key=lambda row: (row.since, row.policy))
    is_one_of_several = any(
        (r.id, _routing(r.description)) != (row.id, _routing(row.description)) for r in rows
    )
    stamp = Stamp(row.name, row.version, row.fingerprint)
    return Setup(deployment, row.id, stamp, row.definition, row.description, is_one_of_several)


def _routing(policy: Mapping[str, Any]) -> dict[str, Any]:
    return {key: part for key, part in policy.items() if key not in _NO_EFFECT_ON_ANSWERS}


def setup_of(store: Store, gate: Gate, stage: str | None, mode: str | None) -> Setup:
    """A gate's own rubric and policy."""
    settings = settings_of(gate)
    policy, mode = Policy(settings), mode or ("shadow" if settings.shadow else "live")
    stage = stage or settings.stage
    if stage is None:  # A framework's hook may have given it its stage.
        query = select(summaries.c.stage).where(summaries.c.gate == settings.name)
        with queries_of(store).read() as connection:
            used = set(connection.scalars(query.where(summaries.c.policy == policy.id).distinct()))
        stage = min(used, key=_STAGES.index, default="output")
    return Setup(
        Deployment(settings.name, stage, mode),
        policy.revision.id,
        policy.revision.stamp,
        definition_of(settings.rubric),
        load(policy.row[-1]),
    )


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
    deployment, about = setup.deployment, tickets.c.about
    gives_answers = deployment.stage in ("output", "tool_result") and deployment.mode == "live"
    with queries_of(store).read() as connection:
        start = start_of(connection, deployment.gate, since)
        own, models = _made_under(connection, setup, start)
        flags = (
            and_(*own),
            IS_DELIVERED,
            or_(_calls.from_fallback == 1, about == "fallback"),
            and_(_calls.attempt_count == 1, or_(about.is_(None), about != "fallback")),
            and_(_calls.action == "fallback", about.is_(None)),
        )
        of_call = select(_calls.conversation, *(case((flag, 1), else_=0) for flag in flags))
        of_call = of_call.where(*in_deployment(deployment), _calls.audited == 1)
        query = with_tickets(connection, of_call).add_columns(*tickets.c["at", "review_action"])
        query = query.where(tickets.c.gate == deployment.gate, tickets.c.at >= start)
        drawn = connection.execute(query.order_by(tickets.c.at, tickets.c.id)).all()
    counted, others = [], 0
    for conversation, *marks, at, ruling in drawn:
        is_own, is_out, is_fallback, is_first, is_old = map(bool, marks)
        others += is_out and not is_own
        if is_own:
            is_good = None if ruling is None else ruling == "approve"
            is_hidden = is_old and gives_answers and not is_out
            counted.append(
                Audit(at, is_good, is_out, is_fallback, is_first, is_hidden, conversation)
            )
    return Audits(counted, others, models)


def counted_by_risk(store: Store, deployment: Deployment) -> list[ColumnElement[bool]]:
    """The conditions on the decisions table that pick the calls behind `risk`."""
    setup = latest_setup(store, deployment)
    with queries_of(store).read() as connection:
        own, _ = _made_under(connection, setup, start_of(connection, deployment.gate, None))
    is_out = exists().where(tickets.c.id == _calls.id, IS_DELIVERED).correlate(decisions)
    return [*in_deployment(deployment), *own, _calls.audited == 1, is_out]


def _made_under(
    connection: Connection, setup: Setup, start: int
) -> tuple[list[ColumnElement[bool]], list[str]]:
    """The conditions for a setup's calls since its newest model came, and the models in use."""

    deployment = setup.deployment
    query = select(policies.c.id, policies.c.description).where(
        policies.c.gate == deployment.gate, policies.c.revision == setup.revision
    )
    alike = [
        id for id, each in connection.execute(query) if _routing(each) == _routing(setup.policy)
    ]
    own = [_calls.policy.in_(alike), _calls.at >= start]
    row = facts(connection, deployment.gate, start, step=HOUR).c
    keys = [row.at, *(row[name] for name in _AGENT_MODELS)]
    sums = select(*keys, func.sum(row.calls).label("calls")).where(*in_deployment(deployment, row))
    sums = sums.where(row.policy.in_(alike)).group_by(*keys).having(func.sum(row.calls) > 0)
    hours = connection.execute(sums).mappings().all()
    calls, models = [*in_deployment(deployment), *own], set[str]()
    for name in _AGENT_MODELS:
        by_model: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for hour in filter(lambda hour: hour[name], hours):
            by_model[hour[name]][hour["at"]] += int(hour["calls"])
        if len(by_model) < 2:
            models |= by_model.keys()
            continue
        column = _calls[name]
        in_use = dict(_models_in_use(connection, calls, column, by_model))
        own += [or_(column.is_(None), column.in_(in_use)), _calls.at >= max(in_use.values())]
        models |= in_use.keys()
    return own, sorted(models)


def _models_in_use(
    connection: Connection,
    calls: Sequence[ColumnElement[bool]],
    column: ColumnElement[Any],
    by_model: Mapping[str, Counter[int]],
) -> Iterator[tuple[str, int]]:
    """Each with the time of its first call. `by_model` counts their calls in each hour."""
    for model, hours in by_model.items():
        begin, end = min(hours), max(hours)
        times = select(_calls.at).where(*calls, column == model).limit(1)
        times = times.where(_calls.at.between(begin, end + HOUR))
        first = connection.scalar(times.order_by(_calls.at)) or begin
        last = connection.scalar(times.order_by(_calls.at.desc())) or end
        meanwhile = sum(n for h in by_model.values() for at, n in h.items() if begin <= at <= end)
        enough = _MISSED_TURNS * meanwhile // hours.total()
        later = [*calls, column.is_not(None), _calls.at > last]
        if _count_up_to(connection, later, enough) < enough:
            yield model, first


def _count_up_to(connection: Connection, where: Sequence[ColumnElement[bool]], limit: int) -> int:
    found = select(_calls.at).where(*where).limit(limit).subquery()
    return connection.scalar(select(func.count()).select_from(found)) or 0


class ReviewedCall(NamedTuple):
    """A reviewed ticket. `is_delivered` means that its caller got the output with no review."""

    ticket: Ticket
    deployment: Deployment
    is_delivered: bool


def reviewed_calls(
    store: Store,
    gate: str | None,
    stage: str | None,
    mode: str | None,
    since: datetime | None,
    until: datetime | None,
) -> Iterator[ReviewedCall]:
    """In the order of their reviews. `since` and `until` go by the time of the call."""
    named = [key == name for key, name in ((_calls.stage, stage), (MODE, mode)) if name]
    query = (
        select(tickets.c.resolution, _calls.id, case((IS_DELIVERED, 1), else_=0))
        .join_from(tickets, decisions, _calls.id == tickets.c.id)
        .where(tickets.c.review_action.is_not(None), *named, *within(tickets, gate, since, until))
    )
    with queries_of(store).read() as connection:
        # Sorted here, since ORDER BY would have the database walk every review of every gate.
        delivered = {id: bool(is_out) for _, id, is_out in sorted(connection.execute(query))}
    for ids in in_chunks(list(delivered)):
        calls = {c.id: c for c in queries_of(store).reader.fetch(LIVE.where(_calls.id.in_(ids)))}
        for call in filter(None, map(calls.get, ids)):
            if call.ticket is not None and call.ticket.review is not None:
                deployment = Deployment(call.gate, call.stage, call.mode)
                yield ReviewedCall(call.ticket, deployment, delivered[call.id])


class Stream(NamedTuple):
    """A deployment's calls under one revision of its rubric.

    `alike` holds every revision with its fingerprint: the versions of one definition.
    """

    deployment: Deployment
    revision: int
    rubric: str
    version: int | str
    fingerprint: str
    definition: Mapping[str, Any]
    first_at: datetime
    last_at: datetime
    alike: tuple[int, ...]

    @property
    def criteria(self) -> list[str]:
        """In the order of the stored values."""
        return sorted(criterion["name"] for criterion in self.definition["criteria"])


def streams(store: Store, chosen: Sequence[Deployment], since: datetime | None) -> list[Stream]:
    """By gate, and then oldest first."""
    known = revisions.c
    about = select(known.id, known.name, known.version, known.fingerprint, known.definition)
    with queries_of(store).read() as connection:
        spans = [(each, *span) for each in chosen for span in _spans(connection, each, since)]
        described = {row.id: row for row in connection.execute(about)}
    found = []
    for deployment, revision, first, last in spans:
        row = described[revision]
        alike = tuple(id for id, other in described.items() if other.fingerprint == row.fingerprint)
        found.append(Stream._make([deployment, *row, from_micros(first), from_micros(last), alike]))
    return sorted(found, key=lambda stream: (stream.deployment.gate, stream.first_at))


def _spans(
    connection: Connection, deployment: Deployment, since: datetime | None
) -> Iterator[tuple[int, int, int]]:
    """Each revision with its first and last call. The sums say in which hours to look."""
    start = start_of(connection, deployment.gate, since)
    row = facts(connection, deployment.gate, start, step=HOUR).c
    hours = select(row.revision, row.at).where(*in_deployment(deployment, row))
    hour = hours.group_by(row.revision, row.at).having(func.sum(row.calls) > 0).subquery().c
    ends = select(hour.revision, func.min(hour.at), func.max(hour.at)).group_by(hour.revision)
    for revision, first, last in connection.execute(ends).all():
        times = select(_calls.at).where(*in_deployment(deployment), _calls.revision == revision)
        times = times.where(_calls.at >= max(first, start), _calls.at < last + HOUR).limit(1)
        if (earliest := connection.scalar(times.order_by(_calls.at))) is not None:
            newest = connection.scalar(times.order_by(_calls.at.desc()))
            yield revision, earliest, newest or earliest


def _span(stream: Stream) -> tuple[int, int]:
    return to_micros(stream.first_at), to_micros(stream.last_at)


def _in_stream(stream: Stream) -> list[ColumnElement[bool]]:
    own = _calls.revision == stream.revision, _calls.at.between(*_span(stream))
    return [*in_deployment(stream.deployment), *own]


def latest(store: Store, series: Series, stream: Stream, limit: int) -> list[Observation]:
    """The stream's last `limit` calls or rulings, oldest first."""
    own, span = [_calls.revision == stream.revision], _span(stream)
    with queries_of(store).read() as connection:
        return observations(connection, series, stream.deployment, own, span, limit, latest=True)


def history(store: Store, series: Series, stream: Stream, since: datetime | None) -> History:
    """The series under any version of the stream's definition."""
    return History(queries_of(store).read, series, stream.deployment, stream.alike, since)


def first_id_from(store: Store, stream: Stream, moment: datetime) -> str:
    """The id of the stream's first call from that time on."""
    query = select(_calls.id).where(*_in_stream(stream), _calls.at >= to_micros(moment))
    with queries_of(store).read() as connection:
        return connection.scalar(query.order_by(_calls.at).limit(1)) or "pruned"


def calls_after(store: Store, stream: Stream, limit: int) -> int:
    """How many calls the deployment has had since the stream's last, up to `limit`."""
    later = [*in_deployment(stream.deployment), _calls.at > to_micros(stream.last_at)]
    with queries_of(store).read() as connection:
        return _count_up_to(connection, later, limit)


class Hour(NamedTuple):
    """The calls of one hour, how many of them were scored, and the sum of those scores."""

    at: int
    calls: int
    scored: int
    total: float


def hours(store: Store, stream: Stream, since: datetime) -> list[Hour]:
    """The stream's first attempts from `since` on, summed by the hour."""
    found: dict[int, Hour] = {}
    with queries_of(store).read() as connection:
        start = to_micros(max(since, stream.first_at))
        row = facts(connection, stream.deployment.gate, start, step=HOUR).c
        query = select(row.at, row.first_statuses, func.sum(row.calls), func.sum(first_score(row)))
        query = query.where(*in_deployment(stream.deployment, row), row.revision == stream.revision)
        for at, statuses, calls, total in connection.execute(
            query.group_by(row.at, row.first_statuses)
        ):
            begin, has_score = at - at % HOUR, is_scored(statuses)
            hour = found.get(begin, Hour(begin, 0, 0, 0))
            found[hour.at] = Hour(
                hour.at,
                hour.calls + int(calls),
                hour.scored + has_score * int(calls),
                hour.total + has_score * total,
            )
    return sorted(hour for hour in found.values() if hour.calls > 0)


class Group(NamedTuple):
    """Calls alike in tool, action, statuses and tenth of the score.

    `sums` has the sum of the values and of their squares: for the score, and then each criterion.
    """

    tool: str | None
    action: str
    statuses: str
    bin: int
    calls: int
    retried: int
    vetoed: int
    sums: list[tuple[float, float]]


def groups(store: Store, stream: Stream) -> list[Group]:
    """Sums over all the stream's first attempts."""
    score = first_score()
    # Less a half and rounded, since SQLite may lack floor() and PostgreSQL's cast rounds.
    tenth = cast(func.round(score * _TENTHS - 0.499999999), Integer).label("tenth")
    keys = [_calls.tool, _calls.action, _calls.first_statuses, tenth]
    values = [_calls.first_values[index].as_float() for index in range(len(stream.criteria))]
    sums = [func.sum(term) for v in [score, *values] for term in (v, v * v)]
    retried = func.sum(case((_calls.attempt_count > 1, 1), else_=0))
    query = select(*keys, func.count(), retried, func.sum(_calls.first_vetoed), *sums)
    with queries_of(store).read() as connection:
        rows = connection.execute(query.where(*_in_stream(stream)).group_by(*keys)).all()
    return [_group(*row) for row in rows]


def _group(tool: str | None, action: str, statuses: str, tenth: int, *numbers: Any) -> Group:
    calls, retried, vetoed = map(int, numbers[:3])
    totals = [float(total or 0) for total in numbers[3:]]
    sums = list(zip(totals[::2], totals[1::2], strict=True))
    return Group(tool, action, statuses, min(tenth, _TENTHS - 1), calls, retried, vetoed, sums)


class Tokens(NamedTuple):
    """`model` is "" if it is unknown, or if a call mixed several. `input` includes the cache's."""

    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int


class Spending(NamedTuple):
    """Sums over calls that used the same models. `metered` attempts stated their usage."""

    calls: int
    delivered: int
    attempts: int
    metered: int
    is_judged: bool
    first: Tokens
    retry: Tokens
    fallback: Tokens
    judge: Tokens


class Timing(NamedTuple):
    """Seconds, summed over the calls that have them. `judge` is part of `total`."""

    delivered: int
    total: float
    first: float
    judge: float


def spending(
    store: Store,
    deployment: Deployment,
    since: datetime | None,
    until: datetime | None,
    revision: int | None = None,
) -> list[Spending]:
    """Of a deployment's calls from `since` to just before `until`."""
    parts = [name.removesuffix("_model") for name in MODELS]
    with queries_of(store).read() as connection:
        start = start_of(connection, deployment.gate, since)
        row = facts(
            connection, deployment.gate, start, None if until is None else to_micros(until)
        ).c
        keys = [row.revision, *(row[name] for name in MODELS)]
        counts = [row.calls, _delivered(row, row.calls), row.attempt_count, row.metered_attempts]
        tokens = [row[f"{part}_{kind}_tokens"] for part in parts for kind in Tokens._fields[1:]]
        query = select(*keys, *map(func.sum, counts + tokens)).where(
            *in_deployment(deployment, row)
        )
        if revision is not None:
            query = query.where(row.revision == revision)
        found = connection.execute(query.group_by(*keys).having(func.sum(row.calls) > 0)).all()
        used = revisions.c.id.in_({each.revision for each in found})
        definitions = connection.execute(select(revisions.c.id, revisions.c.definition).where(used))
        judged = {id for id, definition in definitions if "judge" in definition}

    def summed(revision: int, *cells: Any) -> Spending:
        calls, delivered, attempts, metered, *sums = map(int, cells[len(MODELS) :])
        used = map(Tokens, cells[: len(MODELS)], sums[::4], sums[1::4], sums[2::4], sums[3::4])
        return Spending(calls, delivered, attempts, metered, revision in judged, *used)

    return [summed(*each) for each in found]


def timing_of(store: Store, stream: Stream) -> Timing:
    """Calls stored in format 1 have no times in their columns, and are left out."""
    parts = [_delivered(_calls, 1), _calls.seconds, _calls.first_seconds, _calls.judge_seconds]
    query = select(*map(func.sum, parts)).where(*_in_stream(stream), _calls.seconds.is_not(None))
    with queries_of(store).read() as connection:
        delivered, *seconds = connection.execute(query).one()
    return Timing(int(delivered or 0), *(float(each or 0) for each in seconds))


def _delivered(row: Any, calls: Any) -> ColumnElement[Any]:
    """Format 1 has no column for it, but its action tells in all cases except an escalation."""
    is_answered = or_(row.shadow == 1, row.action.in_(["accept", "fallback"]))
    return case((is_answered, calls), else_=func.coalesce(row.delivered, 0))
