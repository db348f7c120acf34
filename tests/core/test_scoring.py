import asyncio
import json
import pickle
import re
import threading
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest
from pydantic import BaseModel

from rubricgate import Anchored, Criterion, Outcome, Rubric, RubricError, WeightSumError, checks


def returning(value):
    return lambda output, context: value


def only(check, output="text", context=None, **options):
    return Rubric([Criterion("c", 1, check, **options)]).score(output, context).criteria["c"]


def test_the_score_is_the_weighted_mean_without_float_dust():
    result = Rubric([("a", 0.7, True), ("b", 0.1, True), ("c", 0.2, False)]).score("x")
    assert result.score == 0.8
    assert result.per_criterion == {"a": True, "b": True, "c": False}
    assert (result.response, result.complete, result.vetoed) == ("x", True, False)


def test_weights_near_one_still_give_full_marks():
    assert Rubric([(name, 0.33, True) for name in "abc"]).score("x").score == 1


def test_normalize_allows_any_total():
    assert Rubric([("a", 3, True), ("b", 1, False)], normalize=True).score("x").score == 0.75


@pytest.mark.parametrize(
    ("returned", "status", "value"),
    [
        (True, "passed", True),
        (None, "failed", False),
        (re.match("a", "a"), "passed", True),
        (np.bool_(True), "passed", True),
        (np.float32(0.5), "failed", 0.5),
        (Decimal("0.25"), "failed", 0.25),
        (1, "passed", 1),
        (0.1 * 3 / 0.3, "passed", 1),
        (Outcome(0.5, "half"), "failed", 0.5),
        (Outcome(None), "failed", False),
        *[(bad, "error", None) for bad in ("yes", [], 80, -0.1, float("nan"), Outcome("yes"))],
    ],
)
def test_what_a_check_may_return(returned, status, value):
    result = only(returning(returned))
    assert (result.status, result.value) == (status, value)


def test_a_failed_outcome_is_false():
    assert not Outcome(False, "no")
    assert Outcome(True)


def test_pass_at_lowers_the_bar_and_keeps_the_partial_credit():
    result = only(returning(0.7 + 0.1), pass_at=0.8)
    assert (result.status, result.value) == ("passed", 0.8)


def test_an_error_is_not_a_failure():
    result = Rubric([("ok", 0.6, True), ("broken", 0.4, lambda o, c: 1 / 0)]).score("x")
    assert (result.score, result.ceiling, result.complete) == (0.6, 1.0, False)
    assert result.per_criterion["broken"] is None
    assert "ZeroDivisionError" in result.criteria["broken"].reason


def test_a_missing_context_key_is_an_error_that_names_it():
    result = only(lambda output, context: context["order"] in output)
    assert result.status == "error"
    assert "'order'" in result.reason


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_interruptions_pass_through_checks(interruption):
    def check(output, context):
        raise interruption

    async def acheck(output, context):
        raise interruption

    for interrupted in (check, acheck):
        with pytest.raises(interruption):
            only(interrupted)


class Line(BaseModel):
    sku: str


@dataclass
class Order:
    items: list


@pytest.mark.parametrize(
    "output", [{"items": [{"sku": "A1"}]}, Order([Line(sku="A1")]), Order([{"sku": "A1"}])]
)
def test_field_picks_a_part_of_any_structured_output(output):
    assert only(lambda sku, context: sku == "A1", output, field="items.0.sku").status == "passed"
    for missing in ("items.1.sku", "items.0.price", "items.0.sku.upper", "items.count"):
        assert only(returning(True), output, field=missing).status == "failed"


def test_async_checks_run_concurrently():
    async def main():
        barrier = asyncio.Barrier(2)

        async def meet(output, context):
            await asyncio.wait_for(barrier.wait(), 5)
            return True

        return await Rubric([("a", 0.5, meet), ("b", 0.5, meet)]).ascore("x")

    assert asyncio.run(main()).score == 1


def test_async_checks_score_from_sync_code_wherever_it_runs():
    async def check(output, context):
        await asyncio.sleep(0)
        return True

    rubric, scores = Rubric([("a", 1, check)]), []

    async def under_a_loop():
        scores.append(rubric.score("x").score)

    asyncio.run(under_a_loop())
    thread = threading.Thread(target=lambda: scores.append(rubric.score("x").score))
    thread.start()
    thread.join()
    assert scores == [1, 1]


@pytest.mark.parametrize("output", ["x" * 11, {"a": ["x" * 6, "y" * 6]}])
def test_an_output_over_the_limit_is_an_error(output):
    result = Rubric([("a", 1, returning(True))], max_chars=10).score(output)
    assert result.criteria["a"].status == "error"
    assert "max_chars" in result.criteria["a"].reason


def test_a_result_is_immutable_yet_serialisable():
    result = Rubric([("a", 1, returning(0.5))]).score("x")
    with pytest.raises(AttributeError):
        result.score = 1
    with pytest.raises(TypeError):
        result.per_criterion["a"] = 1
    assert json.dumps(result.per_criterion) == '{"a": 0.5}'
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_printed_result_is_a_table_that_cannot_drive_the_terminal():
    rubric = Rubric([("ok", 0.6, True), ("tone", 0.4, returning(Outcome(False, "a\x1b[2J\nb")))])
    assert str(rubric.score("x")).splitlines() == [
        "PASS  ok    weight 0.60",
        "FAIL  tone  weight 0.40  a\\x1b[2J b",
        "score 0.60",
    ]


def test_a_wrong_total_names_the_sum_and_the_remedy():
    with pytest.raises(WeightSumError, match=r"0\.9.*normalize=True"):
        Rubric([("a", 0.5, True), ("b", 0.4, True)])


SCALE = Anchored({1: "Wrong.", 5: "Right."})


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (lambda: Rubric([]), "at least one"),
        (lambda: Rubric([("a", 0.5, True), ("a", 0.5, True)]), "its own name"),
        (lambda: Rubric([("a", 0, True)], normalize=True), "a weight"),
        (lambda: Rubric([("a", 1, True)], share="order"), r"\['order'\]"),
        (lambda: Rubric([("a", 1, SCALE)], judge="openai:gpt-5"), r"Judge\(model\)"),
        (lambda: Rubric([("a", 1, SCALE)]).score("x"), "no judge"),
        (lambda: Criterion("a", -1, True), "0 or more"),
        (lambda: Criterion("a", float("nan"), True), "0 or more"),
        (lambda: Criterion("a", 1, True, pass_at=80), "write 0.8"),
        (lambda: Criterion("a", 1, lambda output: True), "two arguments"),
        (lambda: Criterion("a", 1, checks.not_blank), "call the factory"),
        (lambda: Criterion("a", 1, "is polite"), "Anchored"),
        (lambda: Criterion("a", 1, SCALE, required=True), "needs pass_at"),
        (lambda: Criterion("a", 1, SCALE, pass_at=0.8), "level from 1 to 5"),
        (lambda: Anchored({1: "Alone."}), "two or more"),
    ],
)
def test_a_mistake_fails_when_built_and_names_the_remedy(build, remedy):
    with pytest.raises(RubricError, match=remedy):
        build()
