"""Gathers scores and people's labels, from a data set or from a store's reviews, and pairs them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from .._base.errors import counted
from .._conversation.context import tool_of
from .._datasets.data_files import Data, fold
from .._datasets.rows import DataRow
from .._gating.decision import Attempt, Ticket
from .._gating.gate import Gate, settings_of
from .._gating.policy import Accept, Reject, Router
from .._scoring.result import RubricResult, Stamp, stamp_of
from .._scoring.rubric import Rubric, definition_of, scorer_of
from ._baselines import SavedRow, saved_records
from ._batches import Batch, Options, rubric_of
from ._results import ScoreSummary

if TYPE_CHECKING:
    from ..store import Store
    from ..store._queries.audits import ReviewedCall


Definition: TypeAlias = Mapping[str, Any]
ScoreRange: TypeAlias = tuple[float, float]

UNIT: ScoreRange = (0, 1)
OVERALL = "overall"


def levels_of(criterion: Definition) -> ScoreRange | None:
    """A judged criterion's lowest and highest level."""
    levels = [int(level) for level in criterion.get("anchors", ())]
    return (min(levels), max(levels)) if levels else None


def _context_scale(criterion: Definition) -> ScoreRange | None:
    """The scale of a criterion that is a plain `from_context`."""
    check = criterion.get("check")
    if not isinstance(check, Mapping) or check.get("check") != "from_context":
        return None
    worst, best = check["args"].get("scale", UNIT)
    return (worst, best) if worst < best else None


@dataclass(frozen=True, slots=True)
class Point:
    """One output's score from the machine, and from people."""

    id: str | int
    machine: float
    human: float


class LabelledRow(NamedTuple):
    """One output's scores, from 0 to 1, and people's labels.

    Attributes:
        score: `None` if it could not be scored. A judge that was skipped counts 0 in it.
        vetoes: The required criteria that failed.
        human: People's scores, by lower-case name.
        is_random: It was not picked for review because the gate refused it.
        at: When the call was made, if it comes from a store.
    """

    id: str | int
    result: RubricResult
    score: float | None
    values: Mapping[str, float | None]
    vetoes: frozenset[str]
    human: Mapping[str, float]
    good: bool | None = None
    is_random: bool = True
    conversation: str | None = None
    tool: str | None = None
    at: datetime | None = None

    @classmethod
    def of(
        cls, row_id: str | int, result: RubricResult, human: Mapping[str, float], **more: Any
    ) -> "LabelledRow":
        parts = result.criteria.values()
        statuses = {part.status for part in parts} - {"not_applicable"}
        is_scored = "error" not in statuses and statuses != {"skipped"}
        return cls(
            row_id,
            RubricResult(None, tuple(parts), stamp_of(result)),  # The text is not needed.
            result.score if is_scored else None,
            result.per_criterion,
            frozenset(part.name for part in parts if part.required and part.status == "failed"),
            {fold(name): float(mark) for name, mark in human.items()},
            **more,
        )

    @property
    def effective_score(self) -> float:
        """The score as a gate treats it: a vetoed output goes to the lowest band."""
        return 0.0 if self.vetoes else self.score or 0.0


class PairedScores(NamedTuple):
    """`shared` is whether people scored on `scale` too."""

    points: list[Point]
    scale: ScoreRange
    shared: bool


def criterion_series(criterion: Definition, rows: Sequence[LabelledRow]) -> PairedScores:
    """One criterion's marks, against people's for it."""
    name = criterion["name"]
    points = [
        Point(row.id, float(value), row.human[fold(name)])
        for row in rows
        if (value := row.values.get(name)) is not None and fold(name) in row.human
    ]
    if levels := levels_of(criterion):
        return PairedScores(points, levels, _all_within(points, levels))
    return _on_likeliest_scale(points, _context_scale(criterion), stated=False)


def overall_series(criteria: Sequence[Definition], rows: Sequence[LabelledRow]) -> PairedScores:
    """Against people's `overall`, or else the weighted mean of their scores, or else `good`."""
    weighted = [criterion for criterion in criteria if criterion["weight"]]
    if any(OVERALL in row.human for row in rows):
        return _own_overall(weighted, rows)
    from_criteria = _weighted_mean(criteria, rows)
    if from_criteria.points:
        return from_criteria
    scored = (row for row in rows if row.score is not None)
    points = [Point(r.id, r.effective_score, float(r.good)) for r in scored if r.good is not None]
    return PairedScores(points, UNIT, shared=False)


def _own_overall(weighted: Sequence[Definition], rows: Sequence[LabelledRow]) -> PairedScores:
    if len(weighted) == 1 and fold(name := weighted[0]["name"]) == OVERALL:
        rows = [r._replace(values={name: 0.0}) if r.vetoes - {name} else r for r in rows]
        return criterion_series(weighted[0], rows)
    points = [
        Point(row.id, row.effective_score, row.human[OVERALL])
        for row in rows
        if row.score is not None and OVERALL in row.human
    ]
    scales = {levels_of(criterion) or _context_scale(criterion) for criterion in weighted}
    common = scales.pop() if len(scales) == 1 else None
    return _on_likeliest_scale(points, common, stated=all(map(levels_of, weighted)))


def _on_likeliest_scale(
    points: list[Point], other: ScoreRange | None, *, stated: bool
) -> PairedScores:
    """The scale that people used: 0 to 1 if their labels fit it, or else `other` if they fit that.

    Unless `other` was `stated` to them, as anchors are, the labels must also span half of it.
    """
    if _all_within(points, UNIT):
        return PairedScores(points, UNIT, shared=True)
    if (
        other
        and _all_within(points, other)
        and (stated or _label_range(points) >= (other[1] - other[0]) / 2)
    ):
        return PairedScores(points, other, shared=True)
    return PairedScores(points, UNIT, shared=False)


def _weighted_mean(criteria: Sequence[Definition], rows: Sequence[LabelledRow]) -> PairedScores:
    """The rubric applied to people's scores, vetoes included, where they scored every part."""
    weighted = [criterion for criterion in criteria if criterion["weight"]]
    series = [criterion_series(criterion, rows) for criterion in weighted]
    vetoing = {
        criterion["name"]: fold(criterion["name"])
        for criterion in criteria
        if criterion["required"] and _has_pass_or_fail_labels(criterion, rows)
    }
    if len(weighted) == 1 and vetoing.keys() <= {weighted[0]["name"]}:
        return series[0]
    if not all(each.points for each in series):
        return PairedScores([], UNIT, shared=False)
    ends = [each.scale if each.shared else _label_bounds(each.points) for each in series]
    total = sum(criterion["weight"] for criterion in weighted)

    def parts(row: LabelledRow) -> Iterator[float]:
        for criterion, (low, high) in zip(weighted, ends, strict=True):
            mark = row.human[fold(criterion["name"])]
            yield criterion["weight"] * (mark - low) / ((high - low) or 1)

    def point(row: LabelledRow, score: float) -> Point:
        labelled = {name: row.human[key] for name, key in vetoing.items() if key in row.human}
        machine = 0.0 if row.vetoes & labelled.keys() else score
        human = round(sum(parts(row)) / total, 10) if all(labelled.values()) else 0.0
        return Point(row.id, machine, human)

    names = {fold(criterion["name"]) for criterion in weighted}
    points = [point(r, r.score) for r in rows if r.score is not None and names <= r.human.keys()]
    return PairedScores(points, UNIT, all(each.shared for each in series))


def _has_pass_or_fail_labels(criterion: Definition, rows: Sequence[LabelledRow]) -> bool:
    labels = {point.human for point in criterion_series(criterion, rows).points}
    return bool(labels) and labels <= {0, 1} and levels_of(criterion) is None


def is_narrow(points: Sequence[Point], scale: ScoreRange, shared: bool) -> bool:
    """Whether the labels span less than half of their scale."""
    # An unknown scale is assumed to run from 0 to the highest label.
    low, high = scale if shared else (0, max(point.human for point in points))
    return _label_range(points) < (high - low) / 2


def _all_within(points: Sequence[Point], scale: ScoreRange) -> bool:
    return all(scale[0] <= point.human <= scale[1] for point in points)


def _label_bounds(points: Sequence[Point]) -> ScoreRange:
    labels = [point.human for point in points]
    return min(labels), max(labels)


def _label_range(points: Sequence[Point]) -> float:
    """The highest label minus the lowest."""
    low, high = _label_bounds(points)
    return high - low


class FirstAttemptPolicy:
    """Whether a policy accepts an output as it is, with no retry, fallback or person."""

    def __init__(self, names: Sequence[str], router: Router, on_fail: Collection[str]) -> None:
        self._names, self._router, self.on_fail = names, router, on_fail

    @classmethod
    def of(cls, gate: Gate) -> Self:
        """A gate's own policy."""
        settings = settings_of(gate)
        return cls([c.name for c in gate.rubric.criteria], settings.router, settings.on_fail)

    @classmethod
    def stored(cls, definition: Mapping[str, Any], policy: Mapping[str, Any]) -> Self:
        """A policy as a store describes it. Routing needs only the names of the criteria."""
        names = [criterion["name"] for criterion in definition["criteria"]]
        rubric = Rubric([(name, 1, True) for name in names], normalize=True)
        bands = {
            b["floor"]: Accept() if b["action"] == "accept" else Reject() for b in policy["bands"]
        }
        on_fail = dict.fromkeys(policy["on_fail"], Reject())
        on_error = Accept() if policy["on_error"]["action"] == "accept" else Reject()
        return cls(names, Router(rubric, bands, on_fail, on_error), on_fail)

    def accepts(self, result: RubricResult) -> bool:
        """`result` may come from a version that lists its criteria in another order."""
        ordered = tuple(map(result.criteria.__getitem__, self._names))
        attempt = Attempt(1, None, RubricResult(None, ordered, stamp_of(result)))
        return isinstance(self._router.route([attempt])[0], Accept)


class ReviewFilter(NamedTuple):
    """Which of a store's reviews to use. `since` and `until` go by the time of the call."""

    gate: str | None
    stage: str | None
    mode: str | None
    since: datetime | None
    until: datetime | None


@dataclass
class LabelledSet:
    """Labelled rows under one revision of a rubric.

    Attributes:
        policy: What the gate does with a result, if there is a policy to judge.
        before: Earlier scores by criterion (`None` for the whole score), and then by id.
        errors: How many rows could not be scored.
        bad_delivered: Of a store's reviews, the bad outputs that callers got.
        fault: Why there can be no verdict, if some rows could not be scored.
    """

    stamp: Stamp
    definition: Definition
    policy: FirstAttemptPolicy | None = None
    rows: list[LabelledRow] = field(default_factory=list)
    before: defaultdict[str | None, dict[str, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    errors: int = 0
    bad_delivered: int | None = None
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def for_subject(cls, subject: Rubric | Gate) -> Self:
        """An empty set for a rubric or a gate."""
        rubric = rubric_of(subject)
        policy = FirstAttemptPolicy.of(subject) if isinstance(subject, Gate) else None
        return cls(scorer_of(rubric).stamp, definition_of(rubric), policy)

    @classmethod
    def as_recorded(cls, store: "Store", scope: ReviewFilter, fingerprint: str | None) -> Self:
        """The reviews of one revision, by default the one in use, with their recorded scores."""
        from ..store._queries.deployments import choose_deployment, latest_setup

        reviews = _reviews(store, scope)
        gates = Counter(review.deployment.gate for review in reviews)
        gate = max(sorted(gates), key=gates.__getitem__)
        deployment = choose_deployment(store, gate, scope.stage, scope.mode)
        setup = latest_setup(store, deployment, fingerprint)
        dataset = cls(setup.stamp, setup.definition)
        dataset.policy = FirstAttemptPolicy.stored(setup.definition, setup.policy)
        own = [
            review
            for review in reviews
            if review.deployment[:2] == (gate, deployment.stage)
            and review.ticket.attempt.result.fingerprint == setup.stamp.fingerprint
        ]
        if not own:
            raise ValueError(
                f"no review was made under the rubric {setup.stamp.fingerprint}; review its audits"
            )
        dataset._count_delivered(own, deployment.mode)
        for review in own:
            dataset._add_recorded(review)
        if len(gates) > 1:
            dataset.warnings.append(f"this is about {gate}, the gate with the most reviews.")
        return dataset

    def _count_delivered(self, reviews: Sequence["ReviewedCall"], mode: str) -> None:
        self.bad_delivered = sum(
            each.is_delivered and each.deployment.mode == mode and not _is_approved(each.ticket)
            for each in reviews
        )

    def _add_recorded(self, review: "ReviewedCall") -> None:
        # The audit of a fallback's answer reviews one text, and has the scores of another.
        if review.ticket.about != "fallback":
            self.rows.append(row := _labelled_row(review.ticket))
            self.errors += row.score is None

    def score(self, subject: Rubric | Gate, data: Data, options: Options) -> None:
        """Score and add the labelled rows of a data set. The others are not scored."""
        summary = ScoreSummary(rubric_of(subject))
        for row, result in Batch(subject, options, labelled=True).run(data, _has_label):
            summary.add(row, result)
            labelled = LabelledRow.of(
                row.id,
                result,
                row.human,
                good=row.good,
                is_random=not row.is_escalation,
                conversation=row.conversation,
                tool=tool_of(row.context),
            )
            self.rows.append(labelled)
        if summary.errors:
            self.errors, self.fault = self.errors + summary.errors, summary.fault()

    def take_reviews(
        self, store: "Store", scope: ReviewFilter, name: str | None
    ) -> list[dict[str, Any]]:
        """Add the reviews made under this revision, and return the others as rows to score."""
        from ..store._export import calibration_row
        from ..store._queries.deployments import latest_setup

        reviews = self._own_reviews(_reviews(store, scope), scope, name)
        to_score, without_text, used_by = [], 0, set()
        for review in reviews:
            ticket = review.ticket
            result = ticket.attempt.result
            if result.fingerprint == self.stamp.fingerprint:
                self._add_recorded(review)
                used_by.add(review.deployment)
            elif ticket.output is None:
                without_text += 1
            elif ticket.about != "fallback":
                to_score.append(calibration_row(ticket))
                if ticket.id not in self.before[None]:
                    self._remember(ticket.id, _labelled_row(ticket).score, result.per_criterion)
        if not to_score and not used_by:
            raise ValueError(
                f"the store has no review of rubric {self.stamp.name!r} with its text; "
                "to use another rubric's reviews, name its gate (--gate)"
            )
        self._count_delivered(reviews, scope.mode or "live")
        if without_text:
            self.warnings.append(
                f"left out {counted(without_text, 'older review')} with no text kept."
            )
        if self.policy is None and used_by:
            deployment = min(used_by, key=lambda each: (each.mode != "live", each))
            setup = latest_setup(store, deployment, self.stamp.fingerprint)
            self.policy = FirstAttemptPolicy.stored(setup.definition, setup.policy)
        return to_score

    def _own_reviews(
        self, reviews: list["ReviewedCall"], scope: ReviewFilter, name: str | None
    ) -> list["ReviewedCall"]:
        """The reviews of this rubric's versions, without other gates' that share its name."""
        results = [(review, review.ticket.attempt.result) for review in reviews]
        used_by = [r.deployment for r, at in results if at.fingerprint == self.stamp.fingerprint]
        if scope.gate is None:
            reviews = [
                review
                for review, result in results
                if result.rubric_name == self.stamp.name
                or result.fingerprint == self.stamp.fingerprint
            ]
            if self.stamp.name == "rubric":  # The default name identifies no gate.
                gates = {each.gate for each in used_by} or {name or self.stamp.name}
                reviews = [r for r in reviews if r.deployment.gate in gates] or reviews
        stages = {each.stage for each in used_by} or {"output"}
        return [review for review in reviews if review.deployment.stage in stages] or reviews

    def take_baseline(self, baseline: Any) -> None:
        """Remember the scores in the saved output of `score` or of `calibrate`."""
        for where, fields in saved_records(baseline):
            if not (isinstance(fields, Mapping) and OVERALL in fields):
                row = SavedRow(where, fields)
                self._remember(row.id, row.score, row.criteria)
                continue
            try:
                for name, saved in [(None, fields[OVERALL]), *fields["criteria"].items()]:
                    low, high = saved["scale"]
                    marks = {p["id"]: (p["machine"] - low) / (high - low) for p in saved["points"]}
                    self.before[name] |= {str(id): mark for id, mark in marks.items()}
            except (LookupError, TypeError, AttributeError):
                raise ValueError(f"{where} is not the output of `calibrate --json`") from None

    def _remember(self, row_id: str, score: float | None, values: Mapping[str, Any]) -> None:
        for name, value in [(None, score), *values.items()]:
            if value is not None:
                self.before[name][row_id] = float(value)


def _has_label(row: DataRow) -> bool:
    return bool(row.human) or row.good is not None


def _reviews(store: "Store", scope: ReviewFilter) -> list["ReviewedCall"]:
    from ..store._queries.audits import reviewed_calls
    from ..store._queries.filters import CallFilter

    reviewed = reviewed_calls(store, CallFilter(**scope._asdict()))
    if found := [each for each in reviewed if not each.ticket.attempt.error]:
        return found
    raise ValueError("the store has no reviews yet; draw audits with Gate(audit=), and review them")


def _is_approved(ticket: Ticket) -> bool:
    return ticket.review is not None and ticket.review.action == "approve"


def _labelled_row(ticket: Ticket) -> LabelledRow:
    assert ticket.review is not None
    conversation = ticket.tags.get("conversation")
    return LabelledRow.of(
        ticket.id,
        ticket.attempt.result,
        ticket.review.scores,
        good=_is_approved(ticket),
        is_random=ticket.audited,
        conversation=None if conversation is None else str(conversation),
        tool=ticket.tool,
        at=ticket.created_at,
    )
