"""What a calibration found, and what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..._scoring.result import Stamp
from .._inspection import UNIT
from .._text import Finding, counted, figure, listed, paragraphs, table, warning_lines
from .agreement import ENOUGH_LABELS, USEFUL_CORRELATION, Agreement, Trust
from .labels import OVERALL, span

_NOTABLE_BIAS = 0.1  # Of the scale's width.


@dataclass(frozen=True, kw_only=True)
class Calibration(Finding):
    """`verdict` is that of `overall`, or if people gave none, that of the weakest criterion."""

    verdict: Trust
    overall: Agreement
    criteria: dict[str, Agreement]
    errors: int
    rubric: str
    version: int | str
    fingerprint: str
    warnings: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        parts = _labelled(self.overall, self.criteria)
        worst = [
            (name, point.id, f"{point.machine:.3g}", f"{point.human:.3g}")
            for name, part in parts
            for point in part.worst[:3]
        ]
        return paragraphs(
            table(
                ["criterion", "n", "pearson [95%]", "spearman", "kendall", "verdict"],
                (
                    [name, part.n, *_figures(part, "pearson", "spearman", "kendall"), part.verdict]
                    for name, part in parts
                ),
            ),
            table(
                ["criterion", "scale", "weighted kappa", "bias", "mae"],
                (
                    [name, _scale(part), *_figures(part, "kappa", "bias", "mae")]
                    for name, part in parts
                    if part.shared
                ),
            ),
            table(
                ["criterion", "scale", "shift from earlier scores"],
                (
                    [name, _scale(part), *_figures(part, "delta")]
                    for name, part in parts
                    if part.delta is not None
                ),
            ),
            table(["worst disagreements", "id", "machine", "human"], worst),
            warning_lines(self.warnings),
            self.advice,
        )


def _labelled(overall: Agreement, criteria: dict[str, Agreement]) -> list[tuple[str, Agreement]]:
    """A rubric of one criterion would otherwise say everything twice."""
    parts = [(name, part) for name, part in criteria.items() if part.n]
    is_repeat = any(part == overall for _, part in parts)
    return parts if is_repeat or not overall.n else [*parts, (OVERALL, overall)]


def _figures(part: Agreement, *names: str) -> list[str]:
    return [
        figure(getattr(part, name), part.intervals.get(name), signed=name in ("bias", "delta"))
        for name in names
    ]


def _scale(part: Agreement) -> str:
    return f"{part.scale[0]:g} to {part.scale[1]:g}"


def conclude(
    stamp: Stamp,
    overall: Agreement,
    criteria: dict[str, Agreement],
    errors: int,
    fault: str | None,
    warnings: list[str],
) -> Calibration:
    parts = _labelled(overall, criteria)
    order = ["untrusted", "unclear", "trusted"]
    weakest = min(
        (part for _, part in parts), key=lambda p: order.index(p.verdict), default=overall
    )
    decisive = overall if overall.n else weakest
    return Calibration(
        verdict="unclear" if fault else decisive.verdict,
        overall=overall,
        criteria=criteria,
        errors=errors,
        rubric=stamp.name,
        version=stamp.version,
        fingerprint=stamp.fingerprint,
        warnings=(*warnings, *_warnings(parts)),
        advice=f"No verdict: {fault}." if fault else _advice(decisive, parts),
    )


def _warnings(parts: list[tuple[str, Agreement]]) -> Iterator[str]:
    if small := [name for name, part in parts if part.n < ENOUGH_LABELS]:
        yield f"the set is small: {listed(small)} got fewer than {ENOUGH_LABELS} labels."
    if narrow := [name for name, part in parts if _is_narrow(part)]:
        yield (
            f"the labels for {listed(narrow)} span less than half of the range, which hides "
            "agreement; add clearly good and clearly bad outputs."
        )
    for name, part in parts:
        low, high = part.scale
        stray = next((p for p in part.points if not low <= p.human <= high), None)
        if stray and part.scale != UNIT:
            yield (
                f"the label {stray.human:g} for {name} (id {listed([stray.id])}) is off its scale "
                f"of {_scale(part)}, so only correlations are given."
            )
        if part.bias and _is_clear(part, "bias") and abs(part.bias) > _NOTABLE_BIAS * (high - low):
            side = "above" if part.bias > 0 else "below"
            yield f"{name} scores {abs(part.bias):.2f} {side} people, on {_scale(part)}."


def _is_narrow(part: Agreement) -> bool:
    # A scale that people made up is taken to run from 0 to the highest label.
    low, high = part.scale if part.shared else (0, max(point.human for point in part.points))
    return span(part.points) < (high - low) / 2


def _is_clear(part: Agreement, name: str) -> bool:
    low, high = part.intervals.get(name, (0, 0))
    return low > 0 or high < 0


def _advice(decisive: Agreement, parts: list[tuple[str, Agreement]]) -> str:
    (spearman,) = _figures(decisive, "spearman")
    found = "one side never varies" if decisive.spearman is None else f"rank correlation {spearman}"
    found = f"({found}, on {counted(decisive.n, 'label')})"
    if decisive.verdict == "untrusted":
        return (
            f"These scores are not to be trusted {found}; do not gate on them until a better "
            "judge or rubric agrees with people."
        )
    if decisive.verdict == "unclear":
        lead = f"Agreement of {USEFUL_CORRELATION} with people is neither shown nor ruled out"
        steps = ["label more outputs before you rely on the scores"]
    else:
        lead, steps = "The scores agree with people", []
    if weak := [name for name, part in parts if part.verdict == "untrusted"]:
        steps.append(f"rework {listed(weak)}")
    if moved := [name for name, part in parts if _is_clear(part, "delta")]:
        steps.append(f"tune the thresholds again, since {listed(moved)} moved from earlier scores")
    return f"{lead} {found}; {', and '.join(steps) or 'you can gate on them'}."
