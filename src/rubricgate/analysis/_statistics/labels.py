"""Pairs the machine's scores with people's, and works out which scale people used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._scoring.result import RubricResult
from ...files._data_csv import fold
from .._inspection import UNIT, Definition, Scale, borrowed_scale, levels_of
from .agreement import Point

OVERALL = "overall"


class Rated(NamedTuple):
    """A row's machine scores, from 0 to 1, and people's by folded name."""

    id: str | int
    score: float | None
    values: Mapping[str, float | None]
    human: Mapping[str, float]

    @classmethod
    def of(cls, row_id: str | int, result: RubricResult, human: Mapping[str, float]) -> "Rated":
        labels = {fold(name): float(mark) for name, mark in human.items()}
        return cls(row_id, result.score if result.complete else None, result.per_criterion, labels)


class Series(NamedTuple):
    points: list[Point]
    scale: Scale
    shared: bool


def criterion_series(criterion: Definition, rows: Sequence[Rated]) -> Series:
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
    """Against people's `overall`; without any, against the weighted mean of their scores."""
    weighted = [criterion for criterion in criteria if criterion["weight"]]
    has_own = any(OVERALL in row.human for row in rows)
    if len(weighted) == 1 and (not has_own or fold(weighted[0]["name"]) == OVERALL):
        return criterion_series(weighted[0], rows)
    if not has_own:
        return _weighted_mean(weighted, rows)
    points = [
        Point(row.id, row.score, row.human[OVERALL])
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
    series = [criterion_series(criterion, rows) for criterion in criteria]
    ends = [each.scale if each.shared else _ends(each.points) for each in series]
    total = sum(criterion["weight"] for criterion in criteria)

    def parts(row: Rated) -> Iterator[float]:
        for criterion, (low, high) in zip(criteria, ends, strict=True):
            mark = row.human[fold(criterion["name"])]
            yield criterion["weight"] * (mark - low) / ((high - low) or 1)

    names = {fold(criterion["name"]) for criterion in criteria}
    points = [
        Point(row.id, row.score, round(sum(parts(row)) / total, 10))
        for row in rows
        if row.score is not None and names <= row.human.keys()
    ]
    return Series(points, UNIT, all(each.shared for each in series))


def _fits(points: Sequence[Point], scale: Scale) -> bool:
    return all(scale[0] <= point.human <= scale[1] for point in points)


def _ends(points: Sequence[Point]) -> Scale:
    labels = [point.human for point in points]
    return min(labels), max(labels)


def span(points: Sequence[Point]) -> float:
    low, high = _ends(points)
    return high - low
