"""The cells of a row that describe a call's attempts: their scores, time and tokens."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..._gating import Attempt, Usage
from ..._scoring import CriterionResult, JudgeUsage, RubricResult, criterion_results, safe_reason
from .._encoding import dump, escape
from .inserts import Row
from .policies import Revision

_NO_USAGE = (None, None, None)


def score_cells(
    attempts: Sequence[Attempt],
    chosen: int,
    revision: Revision,
    fallback: RubricResult | None = None,
) -> Row:
    """The columns that decisions and backfills share. `chosen` is an attempt's number."""
    first, result = attempts[0].result, attempts[chosen - 1].result
    ordered = [_in_stored_order(attempt, revision) for attempt in attempts]
    described = list(map(_describe_attempt, attempts, ordered))
    judged = [usage for attempt in attempts if (usage := attempt.result.judge) is not None]
    if fallback is not None:
        described[-1]["fallback_result"] = _describe_fallback(fallback)
        judged += [fallback.judge] if fallback.judge else []
    seconds, tokens_in, tokens_out = 0.0, 0, 0
    for usage in judged:
        seconds += usage.seconds
        tokens_in += usage.input_tokens or 0
        tokens_out += usage.output_tokens or 0
    return (
        result.score,
        int(result.complete),
        chosen,
        len(attempts),
        first.score,
        int(first.complete),
        int(first.vetoed),
        "".join([part.status[0] for part in ordered[0]]),
        _dump_values(*[part.value for part in ordered[0]]),
        seconds,
        tokens_in,
        tokens_out,
        dump(described),
    )


@lru_cache(maxsize=256)  # Most checks pass or fail, so the same few lists keep coming.
def _dump_values(*values: float | None) -> str:
    return dump([None if value is None else float(value) for value in values])


def statuses_of(attempt: Attempt, revision: Revision) -> str:
    results = criterion_results(attempt.result)
    return "".join([results[index].status[0] for index in revision.order])


def cost_cells(attempts: Sequence[Attempt]) -> Row:
    """The columns of a decision from `seconds` to the last."""
    seconds = fallback_seconds = 0.0
    fallbacks = 0
    first: list[Usage] = []
    retry: list[Usage] = []
    fallback: list[Usage] = []
    judges = set()
    for attempt in attempts:
        seconds += attempt.seconds
        if attempt.from_fallback:
            fallbacks += 1
            fallback_seconds += attempt.seconds
        if attempt.usage is not None:
            kind = fallback if attempt.from_fallback else first if attempt.number == 1 else retry
            kind.append(attempt.usage)
        if (judge := attempt.result.judge) is not None and judge.model is not None:
            judges.add(judge.model)
    return (
        seconds,
        attempts[0].seconds,
        fallback_seconds,
        fallbacks,
        len(first) + len(retry) + len(fallback),
        escape(judges.pop()) if len(judges) == 1 else None,
        *_summed(first),
        *_summed(retry),
        *_summed(fallback),
    )


def _summed(usages: list[Usage]) -> Row:
    if not usages:
        return _NO_USAGE
    model = usages[0].model
    return (
        escape(model) if model and all(usage.model == model for usage in usages) else None,
        sum(usage.input_tokens or 0 for usage in usages),
        sum(usage.output_tokens or 0 for usage in usages),
    )


def _in_stored_order(attempt: Attempt, revision: Revision) -> list[CriterionResult]:
    results = criterion_results(attempt.result)
    return [results[index] for index in revision.order]


def _describe_attempt(attempt: Attempt, parts: list[CriterionResult]) -> dict[str, Any]:
    described: dict[str, Any] = {
        "micros": int(attempt.seconds * 1e6),
        "criteria": list(map(_describe_criterion, parts)),
    }
    if attempt.error is not None:
        described["error"] = attempt.error
    if (judge := attempt.result.judge) is not None:
        described["judge"] = _describe_judge(judge)
    if (usage := attempt.usage) is not None:
        described["usage"] = [usage.input_tokens, usage.output_tokens, usage.model]
    if attempt.from_fallback:
        described["from_fallback"] = True
    return described


def _describe_fallback(result: RubricResult) -> dict[str, Any]:
    """A fallback is scored on some of the criteria only, so they go by name."""
    parts = criterion_results(result)
    described: dict[str, Any] = {
        "criteria": [[part.name, part.weight, _describe_criterion(part)] for part in parts]
    }
    if result.judge is not None:
        described["judge"] = _describe_judge(result.judge)
    return described


def _describe_judge(usage: JudgeUsage) -> dict[str, Any]:
    # Listed, because format 1 code refuses any other key.
    names = ("seconds", "model", "input_tokens", "output_tokens")
    return {name: getattr(usage, name) for name in names}


def _describe_criterion(part: CriterionResult) -> dict[str, Any] | bool:
    if part.value is True and not part.reason and not part.spans:
        return True  # The commonest result, a plain pass.
    reason = safe_reason(part)
    described: dict[str, Any] = {"status": part.status, "value": part.value}
    if reason:
        described["reason"] = reason
    if part.level is not None:
        described |= {"level": part.level, "spread": part.spread}
    if part.spans:
        described["spans"] = part.spans
    return described
