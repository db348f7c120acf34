"""`fit`: which weights agree best with people?"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from .._base.errors import RubricError, counted
from .._datasets.data_files import Data
from .._gating.gate import Gate
from .._scoring.rubric import Rubric
from ._agreement import MIN_LABELS, MIN_PER_CLASS
from ._batches import Options, rubric_of
from ._estimates import Interval, count_non_modal, require_scipy
from ._labels import OVERALL, LabelledRow, LabelledSet
from ._results import CommandResult, figure, listed, table


@dataclass(frozen=True, kw_only=True)
class Fit(CommandResult):
    """Weights learned from people's labels, and whether they are worth having.

    Attributes:
        weights: The learned weights by criterion, which sum to 1. `current` has the rubric's.
        metric: What the next three are: "auroc" for two-valued labels, else "spearman".
        before: How well the current weights agree with people, on the rows that `after` uses.
        equal: How well equal weights do.
        after: How well learned weights do, on rows that they were not learned from.
        interval: About 95%, of `after` minus `before`.
        improved: The gain is at least 0.01, and more than chance explains.
        labels: How many labelled rows were used.
        output: The file that was written, if any was.
    """

    weights: dict[str, float]
    current: dict[str, float]
    metric: str
    before: float
    equal: float
    after: float
    interval: Interval
    improved: bool
    labels: int
    output: str | None
    warnings: tuple[str, ...]
    advice: str

    def _sections(self) -> Iterator[str]:
        weights = [[n, f"{self.current[n]:.3f}", f"{w:.3f}"] for n, w in self.weights.items()]
        figures = {"current": self.before, "equal": self.equal, "learned": self.after}
        yield table(["criterion", "current", "learned"], weights)
        yield table(
            ["weights", f"{self.metric}, cross-validated"],
            ([name, figure(value)] for name, value in figures.items()),
        )


def fit(
    rubric: Rubric | Gate,
    data: Data,
    output: str | PathLike[str] | None = None,
    *,
    source: str | PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Learn non-negative weights from people's labels, and test them by cross-validation.

    Required criteria stay required. A criterion that never varies in the data keeps its share.

    Args:
        rubric: Whose criteria to weigh. A gate's policy is saved with the new weights.
        data: Rows with a score for the whole output in `human.overall`, or with `good`. Give
            related rows one `id`, so that they are held out together.
        output: Where to write the rubric's next version. Nothing is written unless it improved.
        source: The file that the rubric came from. `output` is then a copy of it, with its
            comments and settings.
        **options: How to read and score the rows, as for `score`.

    Returns:
        The weights, and how well the old and the new ones agree with people.

    Raises:
        ValueError: If the labels are too few, or a row cannot be scored.
        RubricError: If `output` is given and a file cannot hold the rubric.
    """
    require_scipy()
    from ._inference import learn

    subject, rubric = rubric, rubric_of(rubric)
    total = sum(criterion.weight for criterion in rubric.criteria)
    current = {criterion.name: criterion.weight / total for criterion in rubric.criteria}
    if len(current) < 2:
        raise ValueError("a rubric of one criterion has no weights to learn; add more criteria")
    if output is not None:
        _require_savable(subject, current, Path(output), source, data)
    dataset = LabelledSet.for_subject(rubric)
    dataset.score(subject, data, options)
    rows, labels = _labelled(dataset)
    marks = [[_mark_or_score(row, name) for name in current] for row in rows]
    vetoed = [bool(row.vetoes) for row in rows]
    ids = [row.conversation or str(row.id) for row in rows]
    learned = learn(marks, labels, vetoed, ids, list(current.values()))
    weights = dict(zip(current, learned.weights, strict=True))
    if learned.improved and output is not None:
        _save(subject, weights, Path(output), source)
    unvaried = list(compress(current, learned.unvaried))
    result = Fit(
        weights=weights,
        current=current,
        metric="auroc" if len(set(labels)) == 2 else "spearman",
        before=learned.before,
        equal=learned.equal,
        after=learned.after,
        interval=learned.interval,
        improved=learned.improved,
        labels=len(rows),
        output=str(output) if learned.improved and output is not None else None,
        warnings=tuple(_warnings(rubric, rows, weights if learned.improved else {}, unvaried)),
        advice="",
    )
    return replace(result, advice=_advice(result))


def _mark_or_score(row: LabelledRow, name: str) -> float:
    """A criterion that does not apply takes the row's score, which leaves the mean unchanged."""
    return row.result.score if (mark := row.values[name]) is None else float(mark)


def _labelled(dataset: LabelledSet) -> tuple[list[LabelledRow], list[float]]:
    """People's overall scores, unless `good` covers more of the rows."""
    if dataset.fault:
        raise ValueError(f"cannot fit: {dataset.fault}")
    graded = [(row, row.human[OVERALL]) for row in dataset.rows if OVERALL in row.human]
    binary = [(row, float(row.good)) for row in dataset.rows if row.good is not None]
    labelled = max(graded, binary, key=len)
    if not labelled:
        raise ValueError(
            "no row has a label for the whole output, which is what weights are learned from; "
            "add a field `good` that is true or false, or a score in human.overall"
        )
    rows, labels = [row for row, _ in labelled], [label for _, label in labelled]
    distinct, varied = len({str(row.id) for row in rows}), count_non_modal(labels)
    if distinct < MIN_LABELS or varied < MIN_PER_CLASS:
        raise ValueError(
            f"too few labels to fit: {counted(distinct, 'id')}, and {varied:,} labels that differ "
            f"from the most common; label at least {MIN_LABELS} outputs with ids of their own, "
            f"with {MIN_PER_CLASS} bad and {MIN_PER_CLASS} good among them"
        )
    return rows, labels


def _require_savable(
    subject: Rubric | Gate,
    weights: dict[str, float],
    output: Path,
    source: str | PathLike[str] | None,
    data: Data,
) -> None:
    """Fail now, before any judge calls are made."""
    if isinstance(data, str | PathLike) and output.exists() and output.samefile(data):
        raise ValueError(f"{output} is the data; name another file for the new rubric")
    with TemporaryDirectory() as folder:
        try:
            _save(subject, weights, Path(folder, output.name), source)
        except RubricError as error:
            raise RubricError(
                f"{error}. To get the weights without a file, leave out the output (-o)"
            ) from None


def _save(
    subject: Rubric | Gate,
    weights: dict[str, float],
    path: Path,
    source: str | PathLike[str] | None,
) -> None:
    from ..files._saving import save_reweighted

    old = rubric_of(subject)
    criteria = tuple(replace(each, weight=weights[each.name]) for each in old.criteria)
    new = replace(old, criteria=criteria, version=_next_version(old.version))
    reweighted = replace(subject, rubric=new) if isinstance(subject, Gate) else new
    save_reweighted(old, reweighted, path, source)


def _next_version(version: int | str) -> int | str:
    if isinstance(version, int):
        return version + 1
    # "1.9" gives "1.10". A date or a name gets a suffix, since it does not end in a counter.
    if numbered := re.fullmatch(r"(v?|.*\.)(\d+)", version):
        return f"{numbered[1]}{int(numbered[2]) + 1}"
    return f"{version}.1"


def _warnings(
    rubric: Rubric, rows: list[LabelledRow], weights: dict[str, float], unvaried: list[str]
) -> Iterator[str]:
    kept = [c.name for c in rubric.criteria if c.name in unvaried and c.weight]
    if vetoing := [name for name in kept if len({row.values[name] for row in rows}) > 1]:
        yield (
            f"{listed(vetoing)} varied only in vetoed rows, where no weight matters; to see what a "
            "required criterion stops use `calibrate`, and to move its mark `tune --criterion`."
        )
    if kept := [name for name in kept if name not in vetoing]:
        yield f"{listed(kept)} never varied in these rows, so the labels say nothing of its weight."
    dropped = (c for c in rubric.criteria if c.weight and weights.get(c.name) == 0)
    if names := [criterion.name for criterion in dropped if not criterion.required]:
        yield f"{listed(names)} would count for nothing; make it required if it must hold."
    if escalated := sum(not row.is_random for row in rows):
        yield f"{counted(escalated, 'row')} of {len(rows):,} are escalations, which are not random."


def _advice(found: Fit) -> str:
    gain = figure(found.after - found.before, found.interval, signed=True)
    shown = f"({found.metric} {gain}, on {counted(found.labels, 'label')})"
    if not found.improved:
        return f"Learned weights are not shown to beat the current ones {shown}; keep those."
    step = "Put them in a new version" if found.output is None else f"Wrote {found.output}"
    return (
        f"Learned weights agree better with people {shown}. {step}; scores move with the weights, "
        "so run `tune` again, on other labels than these."
    )
