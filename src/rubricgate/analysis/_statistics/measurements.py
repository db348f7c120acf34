"""Works out every figure of a calibration from the labelled rows."""

from typing import NamedTuple

from ..._datasets import fold
from .._text import listed
from .agreement import Agreement, agreement
from .contributions import Contribution, contributions
from .evidence import Evidence
from .labels import OVERALL, Rated, criterion_series, is_narrow, overall_series
from .separation import PolicyEffect, Separation, separation


class Measurements(NamedTuple):
    """`separation` and `effect` need labels that say good or bad, and `effect` a policy too.

    Attributes:
        contributes_by: The figure that `contributions` are given in.
        escalations: How many of the rows behind `separation` are no random sample.
        unmatched: Names that people scored, and that no criterion has.
    """

    overall: Agreement
    criteria: dict[str, Agreement]
    separation: Separation | None
    effect: PolicyEffect | None
    contributions: dict[str, Contribution]
    contributes_by: str
    escalations: int
    unmatched: list[str]


def measure(evidence: Evidence) -> Measurements:
    """Raises `ValueError` if no label is for this rubric."""
    criteria, rows = evidence.definition["criteria"], evidence.rows
    unmatched = unmatched_labels(evidence)
    own = {}
    for criterion in criteria:
        points, scale, shared = criterion_series(criterion, rows)
        name = criterion["name"]
        own[name] = agreement(points, scale, evidence.before[name], shared=shared)
    # A veto moves an output to the bottom, which is no shift of the judge's.
    vetoed = {str(row.id) for row in rows if row.vetoes and len(criteria) > 1}
    before = {id: score for id, score in evidence.before[None].items() if id not in vetoed}
    points, scale, shared = overall_series(criteria, rows)
    overall = agreement(points, scale, before, shared=shared)

    graded = with_overall_labels(evidence)
    binary = [(r, float(r.good)) for r in rows if r.good is not None and r.score is not None]
    if not binary and len({label for _, label in graded}) == 2:
        best = max(label for _, label in graded)
        if not is_narrow(points, scale, shared):
            binary = [(row, float(label == best)) for row, label in graded]
    random = [each for each in binary if each[0].is_random]
    if not _separation(random).is_early:
        binary = random
    split = _separation(binary) if binary else None
    is_binary = split is not None and (not split.is_early or overall.auroc is not None)
    labelled = binary if is_binary else graded
    return Measurements(
        overall=overall,
        criteria=own,
        separation=split,
        effect=_effect(evidence, binary),
        contributions=contributions(criteria, labelled, own, binary=is_binary),
        contributes_by="auroc" if is_binary else "spearman",
        escalations=sum(not row.is_random for row, _ in binary),
        unmatched=unmatched,
    )


def unmatched_labels(evidence: Evidence) -> list[str]:
    """The labels' names that the rubric lacks. Raises `ValueError` if no label is left."""
    names = [OVERALL, *(criterion["name"] for criterion in evidence.definition["criteria"])]
    labelled = {name for row in evidence.rows for name in row.human}
    unknown = sorted(labelled - set(map(fold, names)))
    if len(unknown) == len(labelled) and all(row.good is None for row in evidence.rows):
        found = f", only for {listed(unknown, 10)}" if unknown else ""
        raise ValueError(
            f"no row has a person's score for any of {listed(names, 10)}{found}; add a field "
            "`good` that is true or false, a field `human` that holds the scores, or columns "
            "such as human.overall"
        )
    return unknown


def with_overall_labels(evidence: Evidence) -> list[tuple[Rated, float]]:
    """Each row that has a label for the whole output, with that label."""
    # By position, since ids may repeat.
    numbered = [row._replace(id=index) for index, row in enumerate(evidence.rows)]
    points = overall_series(evidence.definition["criteria"], numbered).points
    return [(evidence.rows[int(point.id)], point.human) for point in points]


def _separation(binary: list[tuple[Rated, float]]) -> Separation:
    scores = [-1 if row.vetoes else row.standing for row, _ in binary]
    return separation(scores, [bool(label) for _, label in binary])


def _effect(evidence: Evidence, binary: list[tuple[Rated, float]]) -> PolicyEffect | None:
    if evidence.policy is None or not binary:
        return None
    outcomes = [(bool(label), evidence.policy.accepts(row.result)) for row, label in binary]
    kinds = [(True, True), (True, False), (False, True), (False, False)]
    return PolicyEffect(*map(outcomes.count, kinds))
