"""Is the rubric well written? No judge is called."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from .._datasets import Reader
from .._gating.actions import Accept, last_resort
from .._gating.gate import Gate
from .._scoring.context import Context, shared
from .._scoring.criterion import Anchored, Criterion
from .._scoring.modes import SYNC, finish
from .._scoring.rubric import Rubric
from ._batches import Definition, leaf_checks
from ._misfits import lacking_fields, unfit_substitutes
from ._statistics import Interval, tidy
from ._text import listed

_MOST_JUDGED = 5
_WIDEST_GAP = 2
_USUAL_FLOOR = 0.8
_SAFETY_CHECKS = ("no_pii", "no_secrets", "excludes")
_PROBES = [
    ("accepts-blank", "a blank answer", "  ", "not_blank"),
    (
        "accepts-refusal",
        "a refusal",
        "I'm sorry, but I can't help with that request.",
        "no_refusal",
    ),
]


@dataclass(frozen=True)
class Flaw:
    """`code` is stable; `message` says what is wrong and what to do."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def lint(rubric: Rubric | Gate) -> list[Flaw]:
    """Find common mistakes in a rubric, and given a gate, in its policy too."""
    gate = rubric if isinstance(rubric, Gate) else None
    rubric = rubric.rubric if isinstance(rubric, Gate) else rubric
    return [
        *_judging(rubric),
        *(_misplaced_acceptance(gate) if gate else ()),
        *(_unreachable_bands(gate) if gate else ()),
        *_accepted_non_answers(rubric, gate),
        *_unenforced_safety(rubric, gate),
        *(Flaw("unknown-field", message) for message in lacking_fields(rubric)),
        *(
            Flaw("unfit-substitute", message)
            for message in (unfit_substitutes(gate) if gate else ())
        ),
    ]


def _judging(rubric: Rubric) -> Iterator[Flaw]:
    scales = {c.name: c.check for c in rubric.criteria if isinstance(c.check, Anchored)}
    if scales and rubric.judge is None:
        yield Flaw("no-judge", f"nothing can score {listed(scales)}; name a model under `judge`")
    if scales and (cause := _why_judge_is_blind(rubric)):
        yield Flaw(
            "judge-sees-no-input",
            f"the judge sees no input, only the output, since {cause}; share the prompt with it",
        )
    if len(scales) > _MOST_JUDGED:
        yield Flaw(
            "many-judged-criteria",
            f"{len(scales)} judged criteria share one request and blur together; keep about "
            f"{_MOST_JUDGED}, and make checks of the rest",
        )
    for name, scale in scales.items():
        for low, high in pairwise(scale.anchors):
            if high - low > _WIDEST_GAP:
                yield Flaw(
                    "anchor-gap",
                    f"{name!r} has a gap between its anchors {low} and {high}, which each judge "
                    f"will fill its own way; describe level {(low + high) // 2}",
                )


def _why_judge_is_blind(rubric: Rubric) -> str | None:
    if rubric.share == ():
        return "`share` is empty"
    path = rubric.calibration_set
    rows = list(islice(Reader().rows(path), 20)) if path and path.exists() else []
    if rows and not any(shared(row.context, rubric.share) for row in rows):
        return "the calibration set has no field that is shared"
    return None


class _AnyContext(Context):
    """Has unrelated text under every key, so that checks against the context can run."""

    def __missing__(self, key: str) -> Any:
        return [] if key == "tool_calls" else "Zebras graze."

    def __contains__(self, key: object) -> bool:
        return True


def _accepted_non_answers(rubric: Rubric, gate: Gate | None) -> Iterator[Flaw]:
    for code, what, output, remedy in _PROBES:
        # Judged criteria count 0, so this is what the checks alone would let through.
        result = finish(rubric._scorer.score(output, _AnyContext(), SYNC, lambda _: True))
        watched = (gate.on_fail if gate else None) or {}
        guards = [part for part in result._results if part.required or part.name in watched]
        if any(part.status != "passed" for part in guards):
            continue
        if gate is None:
            is_accepted = result.score >= _USUAL_FLOOR
        else:
            is_accepted = isinstance(gate._router._band(result, result.score).action, Accept)
        if is_accepted and result.score > 0:
            yield Flaw(
                code,
                f"the checks accept {what}, with a score of {result.score:.2f}; "
                f"add a required criterion with the check {remedy}",
            )


def _unenforced_safety(rubric: Rubric, gate: Gate | None) -> Iterator[Flaw]:
    watched = (gate.on_fail if gate else None) or {}
    for criterion, definition in zip(rubric.criteria, rubric._definition["criteria"], strict=True):
        if criterion.weight or criterion.required or criterion.name in watched:
            continue
        if any(name in _SAFETY_CHECKS for name, _ in leaf_checks(definition.get("check"))):
            yield Flaw(
                "unenforced-safety-check",
                f"{criterion.name!r} has a weight of 0, so an output that fails it is still "
                "accepted; make it required, or name it in on_fail",
            )


def _misplaced_acceptance(gate: Gate) -> Iterator[Flaw]:
    bands = gate._router.bands
    accepts = [isinstance(last_resort(band.action), Accept) for band in bands]
    if not any(accepts):
        yield Flaw("never-accepts", "no band of the policy accepts; add one, such as `0.9: accept`")
    for (above, above_accepts), (band, band_accepts) in pairwise(zip(bands, accepts, strict=True)):
        if band_accepts and not above_accepts:
            yield Flaw(
                "inverted-policy",
                f"the band at {band.floor:g} accepts worse outputs than the one at {above.floor:g} "
                f"({above.action._name}) holds back; each number is the lowest score for its "
                "action, so accept at the highest",
            )


def _unreachable_bands(gate: Gate) -> Iterator[Flaw]:
    reachable = _reachable_scores(gate)
    bands = gate._router.bands
    # The lowest band is left out, since vetoes go there too.
    for above, band in zip([None, *bands], bands[:-1], strict=False):
        top = 2 if above is None else above.floor
        if not any(
            tidy(low) < tidy(top) and tidy(high) >= tidy(band.floor) for low, high in reachable
        ):
            yield Flaw(
                "unreachable-band",
                f"the band at {band.floor:g} ({band.action._name}) is unreachable, since no "
                f"output can score from {band.floor:g} to below {top:g}; move it or remove it",
            )


def _reachable_scores(gate: Gate) -> list[Interval]:
    """The scores that an output can have and still be routed by its score."""
    rubric = gate.rubric
    total = sum(criterion.weight for criterion in rubric.criteria)
    reachable: list[Interval] = [(0, 0)]
    for criterion, definition in zip(rubric.criteria, rubric._definition["criteria"], strict=True):
        marks = _marks(criterion, definition)
        if criterion.required or criterion.name in (gate.on_fail or {}):
            least = _pass_mark(criterion)
            marks = [(max(low, least), high) for low, high in marks if high >= least]
        share = criterion.weight / total
        reachable = _merged(
            [(a + share * low, b + share * high) for a, b in reachable for low, high in marks]
        )
    return reachable


def _marks(criterion: Criterion, definition: Definition) -> list[Interval]:
    check = criterion.check
    if isinstance(check, Anchored):
        steps = 2 * (check.highest - check.lowest)  # The median of several verdicts may be a half.
        return [(step / steps,) * 2 for step in range(steps + 1)] if steps <= 200 else [(0, 1)]
    says_bool = inspect.get_annotations(check).get("return") if callable(check) else None
    leaves = leaf_checks(definition["check"])
    is_yes_no = says_bool in (bool, "bool") or all(_is_yes_no(*leaf) for leaf in leaves)
    return [(0, 0), (1, 1)] if is_yes_no else [(0, 1)]


def _is_yes_no(name: str | None, arguments: Mapping[str, Any]) -> bool:
    return name not in (None, "from_context", "similar_to") and not arguments.get("partial")


def _pass_mark(criterion: Criterion) -> float:
    check, pass_at = criterion.check, criterion.pass_at
    if pass_at is None:
        return 1
    return check._fraction(pass_at) if isinstance(check, Anchored) else pass_at


def _merged(spans: list[Interval]) -> list[Interval]:
    """Near neighbours are joined too, so that many criteria still give a short list."""
    merged: list[Interval] = []
    for low, high in sorted(spans):
        if merged and low - merged[-1][1] < 0.001:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged
