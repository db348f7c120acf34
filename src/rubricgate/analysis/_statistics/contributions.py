"""What each criterion does for the score's agreement with people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._batches import Definition, leaf_checks, levels_of
from .agreement import USEFUL_CORRELATION, Agreement
from .estimates import Interval, unlike_the_rest
from .labels import Rated
from .separation import ENOUGH_OF_A_KIND, USEFUL_AUROC, Trust, separation


@dataclass(frozen=True, kw_only=True)
class Contribution:
    """One criterion, held against people's labels for whole outputs.

    The figures are AUROCs if those labels say good or bad, and otherwise rank correlations.

    Attributes:
        judged: A judge gave its marks, now or earlier (`from_context`).
        alone: The figure for its marks alone, and `interval` the 95% interval of that.
        without: The figure for the score with this criterion removed.
        verdict: `trusted` if its marks follow people's labels, and `untrusted` if they are
            shown not to. It is `None` if they hardly vary, and so can do little good or harm.
    """

    weight: float
    required: bool
    judged: bool
    alone: float | None
    interval: Interval | None
    without: float | None
    verdict: Trust | None


def contributions(
    criteria: Sequence[Definition],
    labelled: Sequence[tuple[Rated, float]],
    own: Mapping[str, Agreement],
    *,
    binary: bool,
) -> dict[str, Contribution]:
    """Measure each criterion on rows with a label each. `own` is from its own labels."""
    weights = {criterion["name"]: criterion["weight"] for criterion in criteria}
    labels = [label for _, label in labelled]
    found = {}
    for criterion in criteria:
        name = criterion["name"]
        known = [(mark, label) for row, label in labelled if (mark := row.values[name]) is not None]
        marks, their_labels = [float(mark) for mark, _ in known], [label for _, label in known]
        alone, interval = _measure(marks, their_labels, binary)
        rest = [_score_without(row, name, weights) for row, _ in labelled]
        found[name] = Contribution(
            weight=criterion["weight"],
            required=criterion["required"],
            judged=_is_judged(criterion),
            alone=alone,
            interval=interval,
            without=_measure(rest, labels, binary)[0],
            verdict=_verdict(marks, their_labels, interval, own[name].verdict, binary),
        )
    return found


def _is_judged(criterion: Definition) -> bool:
    names = [name for name, _ in leaf_checks(criterion.get("check"))]
    return levels_of(criterion) is not None or names == ["from_context"]


def _score_without(row: Rated, name: str, weights: Mapping[str, float]) -> float:
    """In proportion to the score, which is all that ranks need."""
    if row.vetoes - {name}:
        return -1
    return round(sum(w * (row.values[key] or 0) for key, w in weights.items() if key != name), 9)


def _measure(
    scores: list[float], labels: list[float], binary: bool
) -> tuple[float | None, Interval | None]:
    from .correlation import rank_correlation

    if not binary:
        return rank_correlation(scores, labels) or (None, None)
    found = separation(scores, list(map(bool, labels)))
    return found.auroc, found.interval


def _verdict(
    marks: list[float], labels: list[float], interval: Interval | None, own: Trust, binary: bool
) -> Trust | None:
    from .correlation import rise_together

    useful = USEFUL_AUROC if binary else USEFUL_CORRELATION
    is_measured = interval is not None and unlike_the_rest(labels) >= ENOUGH_OF_A_KIND
    if is_measured and interval and interval[0] >= useful:
        return "trusted"
    if own != "unclear":
        return own
    if unlike_the_rest(marks) < ENOUGH_OF_A_KIND:
        return None
    if not is_measured:
        return "unclear"
    # A narrow criterion catches only some bad outputs, and still earns its place.
    if rise_together(marks, labels):
        return "trusted"
    return "untrusted" if interval and interval[1] < useful else "unclear"
