"""Pairs the machine's scores with people's, and works out which scale people used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._datasets import fold
from ..._scoring import RubricResult, stamp_of
from .._batches import UNIT, Definition, Scale, borrowed_scale, levels_of
from .agreement import Point

OVERALL = "overall"


class Rated(NamedTuple):
    """One output's scores, from 0 to 1, and people's labels.

    Attributes:
        score: `None` if it could not be scored. A judge that was skipped counts 0 in it.
        vetoes: The required criteria that failed.
        human: People's scores, by folded name.
        is_random: It was not picked for review because the gate refused it.
    """

    id: str | int
    result: RubricResult
    score: float | None
    values: Mapping[str, float | None]
    vetoes: frozenset[str]
    human: Mapping[str, float]
    good: bool | None
    is_random: bool

    @classmethod
    def of(
        cls,
        row_id: str | int,
        result: RubricResult,
        human: Mapping[str, float],
        good: bool | None = None,
        is_random: bool = True,
    ) -> "Rated":
        parts = result.criteria.values()
        statuses = {part.status for part in parts}
        is_scored = "error" not in statuses and statuses != {"skipped"}
        return cls(
            row_id,
            RubricResult(None, tuple(parts), stamp_of(result)),  # The text is not needed.
            result.score if is_scored else None,
            result.per_criterion,
            frozenset(part.name for part in parts if part.required and part.status == "failed"),
            {fold(name): float(mark) for name, mark in human.items()},
            good,
            is_random,
        )

    @property
    def standing(self) -> float:
        """The score as a gate treats it: a vetoed output goes to the lowest band."""
        return 0.0 if self.vetoes else self.score or 0.0


class Series(NamedTuple):
    """`shared` is whether people scored on `scale` too."""

    points: list[Point]
    scale: Scale
    shared: bool


def criterion_series(criterion: Definition, rows: Sequence[Rated]) -> Series:
    """One criterion's marks, against people's for it."""
    name = criterion["name"]
    points = [
        Point(row.id, float(value), row.human[fold(name)])
        for row in rows
        if (value := row.values.get(name)) is not None and fold(name) in row.human
    ]
    if levels := levels_of(criterion):
        return Series(points, levels, _fits(points, levels))
    return _on_likeliest_scale(points, borrowed_scale(criterion), stated=False)


def overall_series(criteria: Sequence[Definition], rows: Sequence[Rated]) -> Series:
    """Against people's `overall`, or else the weighted mean of their scores, or else `good`."""
    weighted = [criterion for criterion in criteria if criterion["weight"]]
    if any(OVERALL in row.human for row in rows):
        return _own_overall(weighted, rows)
    from_criteria = _weighted_mean(criteria, rows)
    if from_criteria.points:
        return from_criteria
    scored = (row for row in rows if row.score is not None)
    points = [Point(r.id, r.standing, float(r.good)) for r in scored if r.good is not None]
    return Series(points, UNIT, shared=False)


def _own_overall(weighted: Sequence[Definition], rows: Sequence[Rated]) -> Series:
    if len(weighted) == 1 and fold(name := weighted[0]["name"]) == OVERALL:
        rows = [r._replace(values={name: 0.0}) if r.vetoes - {name} else r for r in rows]
        return criterion_series(weighted[0], rows)
    points = [
        Point(row.id, row.standing, row.human[OVERALL])
        for row in rows
        if row.score is not None and OVERALL in row.human
    ]
    scales = {levels_of(criterion) or borrowed_scale(criterion) for criterion in weighted}
    common = scales.pop() if len(scales) == 1 else None
    return _on_likeliest_scale(points, common, stated=all(map(levels_of, weighted)))


def _on_likeliest_scale(points: list[Point], other: Scale | None, *, stated: bool) -> Series:
    """0 to 1 if the labels allow it. They must also span half of a scale that nobody gave them."""
    if _fits(points, UNIT):
        return Series(points, UNIT, shared=True)
    if other and _fits(points, other) and (stated or span(points) >= (other[1] - other[0]) / 2):
        return Series(points, other, shared=True)
    return Series(points, UNIT, shared=False)


def _weighted_mean(criteria: Sequence[Definition], rows: Sequence[Rated]) -> Series:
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
        return Series([], UNIT, shared=False)
    ends = [each.scale if each.shared else _ends(each.points) for each in series]
    total = sum(criterion["weight"] for criterion in weighted)

    def parts(row: Rated) -> Iterator[float]:
        for criterion, (low, high) in zip(weighted, ends, strict=True):
            mark = row.human[fold(criterion["name"])]
            yield criterion["weight"] * (mark - low) / ((high - low) or 1)

    def point(row: Rated, score: float) -> Point:
        labelled = {name: row.human[key] for name, key in vetoing.items() if key in row.human}
        machine = 0.0 if row.vetoes & labelled.keys() else score
        human = round(sum(parts(row)) / total, 10) if all(labelled.values()) else 0.0
        return Point(row.id, machine, human)

    names = {fold(criterion["name"]) for criterion in weighted}
    points = [point(r, r.score) for r in rows if r.score is not None and names <= r.human.keys()]
    return Series(points, UNIT, all(each.shared for each in series))


def _has_pass_or_fail_labels(criterion: Definition, rows: Sequence[Rated]) -> bool:
    labels = {point.human for point in criterion_series(criterion, rows).points}
    return bool(labels) and labels <= {0, 1} and levels_of(criterion) is None


def is_narrow(points: Sequence[Point], scale: Scale, shared: bool) -> bool:
    """Whether the labels span less than half of their scale."""
    # A scale that people made up is taken to run from 0 to the highest label.
    low, high = scale if shared else (0, max(point.human for point in points))
    return span(points) < (high - low) / 2


def _fits(points: Sequence[Point], scale: Scale) -> bool:
    return all(scale[0] <= point.human <= scale[1] for point in points)


def _ends(points: Sequence[Point]) -> Scale:
    labels = [point.human for point in points]
    return min(labels), max(labels)


def span(points: Sequence[Point]) -> float:
    """The highest label less the lowest."""
    low, high = _ends(points)
    return high - low
