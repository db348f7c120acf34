"""A named, versioned set of weighted criteria."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from .._base.concurrency import ASYNC, SYNC, run_sync
from .._base.errors import RubricError, WeightSumError, flag
from .._conversation.context import as_context
from .criterion import Anchored, Check, Criterion, fingerprinted_fields, needs_judge
from .fingerprint import describe, digest
from .judging import JudgeFunction
from .result import DIGITS, RubricResult, Stamp
from .scorer import Scorer


@dataclass(frozen=True, init=False, eq=False)
class Rubric:
    """Says what a good output is. Its score is the weighted mean of its criteria.

    Args:
        criteria: `Criterion` objects or `(name, weight, check)` tuples.
        name: Names it in logs and stores.
        version: Your own label for this edition of it.
        normalize: Allow weights that do not sum to 1.
        judge: Scores the `Anchored` criteria.
        share: The context keys that judges, stores and handlers see. By default, all plain data
            but `deps` and credentials. Of the standard keys, a judge sees only `prompt`,
            `messages`, `tool_calls` and `tool_results` unless more are named here.
        output_type: The type of a structured output. Stored rows are turned back into it, and
            edits must fit it.
        calibration_set: A data file of people's scores, for `calibrate`.
        max_chars: A longer output is not scored; its criteria are errors.

    Attributes:
        fingerprint: A hash of everything that can change a score.

    Raises:
        WeightSumError: The weights do not sum to 1, and `normalize` is off.
        RubricError: Another argument is wrong.
    """

    criteria: tuple[Criterion, ...]
    name: str
    version: int | str
    normalize: bool = field(repr=False)
    judge: JudgeFunction | None = field(repr=False)
    share: tuple[str, ...] | None = field(repr=False)
    output_type: Any = field(repr=False)
    calibration_set: Path | None = field(repr=False)
    max_chars: int = field(repr=False)
    fingerprint: str = field(init=False)
    _definition: dict[str, Any] = field(init=False, repr=False)
    _scorer: Scorer = field(init=False, repr=False)

    def __init__(
        self,
        criteria: Iterable[Criterion | tuple[str, float, Check | Anchored | bool]],
        *,
        name: str = "rubric",
        version: int | str = 1,
        normalize: bool = False,
        judge: JudgeFunction | None = None,
        share: Iterable[str] | None = None,
        output_type: Any = None,
        calibration_set: str | PathLike[str] | None = None,
        max_chars: int = 1_000_000,
    ) -> None:
        if isinstance(criteria, Criterion | Mapping | str):
            raise RubricError("criteria must be a list, as in Rubric([Criterion(...), ...])")
        listed = tuple(map(_as_criterion, criteria))
        normalize = flag("normalize", normalize)
        _validate_criteria(listed, normalize)
        _validate_options(name, version, judge, share, max_chars)
        keys = None if share is None else tuple(share)
        definition = _define(listed, judge, keys)
        stamp = Stamp(name, version, _fingerprint(definition))
        self.__dict__.update(
            criteria=listed,
            name=name,
            version=version,
            normalize=normalize,
            judge=judge,
            share=keys,
            output_type=output_type,
            calibration_set=None if calibration_set is None else Path(calibration_set),
            max_chars=max_chars,
            fingerprint=stamp.fingerprint,
            _definition=definition,
            _scorer=Scorer(listed, stamp, judge, keys, max_chars),
        )

    def score(self, response: Any, context: Mapping[str, Any] | None = None) -> RubricResult:
        """Score one output. A check or judge that breaks makes its criteria errors.

        Args:
            response: The output: text or structured data.
            context: Values that checks and the judge compare it with, by name.

        Returns:
            The score, and how each criterion went.

        Raises:
            RubricError: There are anchored criteria and no judge.
        """
        return run_sync(self._scorer.score(response, as_context(context), SYNC))

    async def ascore(self, response: Any, context: Mapping[str, Any] | None = None) -> RubricResult:
        """Like `score`. Async checks run concurrently, and your own sync ones on a thread.

        Args:
            response: The output: text or structured data.
            context: Values that checks and the judge compare it with, by name.

        Returns:
            The score, and how each criterion went.

        Raises:
            RubricError: There are anchored criteria and no judge.
        """
        return await self._scorer.score(response, as_context(context), ASYNC)

    def warm_up(self) -> None:
        """Download and load the checks' models now, so that the first call need not.

        It calls the `warm_up()` of every check that has one, and raises what that raises.
        """
        for criterion in self.criteria:
            if callable(warm_up := getattr(criterion.check, "warm_up", None)):
                run_sync(SYNC.call(warm_up))


def _as_criterion(entry: Any) -> Criterion:
    if isinstance(entry, Criterion):
        return entry
    if isinstance(entry, tuple | list) and len(entry) in (3, 4):
        return Criterion(*entry)
    raise RubricError(
        f"a criterion is a Criterion or (name, weight, check), not {type(entry).__name__}"
    )


def _validate_criteria(criteria: tuple[Criterion, ...], normalize: bool) -> None:
    if not criteria:
        raise RubricError("a rubric with no criteria would pass everything; add at least one")
    name, count = Counter(criterion.name for criterion in criteria).most_common(1)[0]
    if count > 1:
        raise RubricError(f"{count} criteria are named {name!r}; give each its own name")
    total = math.fsum(criterion.weight for criterion in criteria)
    if not normalize and round(abs(total - 1), DIGITS) > 0.01:
        raise WeightSumError(
            f"the weights sum to {total:g}, not 1; change them, "
            "or pass normalize=True to use them as proportions"
        )
    if total == 0:
        raise WeightSumError("the weights sum to 0; give at least one criterion a weight")


def _validate_options(name: Any, version: Any, judge: Any, share: Any, max_chars: Any) -> None:
    if not isinstance(name, str) or not name:
        raise RubricError(f"a rubric's name must be non-empty text, not {name!r}")
    if type(version) not in (int, str):
        raise RubricError(f'version must be a whole number or text such as "1.2", not {version!r}')
    if judge is not None and not callable(judge):
        raise RubricError("judge must be callable; wrap a model in rubricgate.judge.Judge(model)")
    if isinstance(share, str):
        raise RubricError(f"share must be a list of context keys, as in share=[{share!r}]")
    if type(max_chars) is not int or max_chars < 1:
        raise RubricError(f"max_chars must be a whole number, 1 or more, not {max_chars!r}")


def _define(
    criteria: tuple[Criterion, ...], judge: JudgeFunction | None, share: tuple[str, ...] | None
) -> dict[str, Any]:
    """The rubric as JSON-ready data: what is fingerprinted, and what a store keeps."""
    definition: dict[str, Any] = {"criteria": [_define_criterion(c) for c in criteria]}
    if any(map(needs_judge, criteria)):
        definition |= {"judge": describe(judge), "share": share and sorted(share)}
    return definition


def _define_criterion(criterion: Criterion) -> dict[str, Any]:
    parts = fingerprinted_fields(criterion)
    if isinstance(criterion.check, Anchored):
        parts["anchors"] = parts.pop("check").anchors
    defined: dict[str, Any] = describe(parts)
    return defined


def _fingerprint(definition: dict[str, Any]) -> str:
    # The order does not change a score, and nor does a description that no judge reads.
    criteria = {
        entry["name"]: entry if "anchors" in entry else entry | {"description": ""}
        for entry in definition["criteria"]
    }
    return digest(definition | {"criteria": criteria})


def scorer_of(rubric: Rubric) -> Scorer:
    """What runs the rubric's criteria."""
    return rubric._scorer


def definition_of(rubric: Rubric) -> dict[str, Any]:
    """The rubric as JSON-ready data: what is fingerprinted, and what a store keeps."""
    return rubric._definition
