import asyncio

import pytest

from rubricgate import Criterion, Outcome, Rubric, checks

from .helpers import passes, result, status


def gives(value):
    return lambda output, context: value


def gives_later(value):
    async def check(output, context):
        await asyncio.sleep(0)
        return value

    return check


def down(output, context):
    raise ConnectionError


async def down_later(output, context):
    raise ConnectionError


@pytest.mark.parametrize("inner", [gives, gives_later])
@pytest.mark.parametrize(("value", "opposite"), [(0.9, 0.1), (True, False), (None, True), (1, 0)])
def test_negation_flips_the_mark(inner, value, opposite):
    assert result(checks.not_(inner(value)), "").value == opposite


def test_a_negated_reason_reads_the_right_way_round():
    found = result(checks.not_(checks.contains("sorry")), "Sorry")
    assert found.reason == "must not satisfy contains(terms='sorry')"


@pytest.mark.parametrize(
    "broken", [down, down_later, gives(float("nan")), gives("no"), checks.from_context("absent")]
)
def test_an_error_is_never_turned_into_a_mark(broken):
    assert status(checks.not_(broken), "") == "error"
    assert status(checks.not_(checks.all_of(gives(False), broken)), "") == "error"
    assert status(checks.not_(checks.any_of(gives_later(False), broken)), "") == "error"


def test_all_of_takes_the_lowest_mark_and_gives_every_reason():
    parts = [gives(Outcome(0.5, "half")), gives_later(True), gives_later(Outcome(0.2, "low"))]
    found = result(checks.all_of(*parts), "")
    assert (found.value, found.reason) == (0.2, "half; low")


def test_any_of_takes_the_highest_mark_and_stops_at_a_pass():
    found = result(checks.any_of(gives(Outcome(0.5, "half")), gives(Outcome(0, "none"))), "")
    assert (found.value, found.reason) == (0.5, "half; or none")
    assert passes(checks.any_of(gives(False), gives_later(True), down), "")


def test_nested_async_checks_run_on_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def is_here(output, context):
            return asyncio.get_running_loop() is loop

        check = checks.all_of(checks.not_(checks.not_(is_here)), is_here)
        return await Rubric([Criterion("it", 1, check)]).ascore("")

    assert asyncio.run(main()).score == 1


@pytest.mark.parametrize(
    ("scale", "value", "mark"),
    [((0, 1), 0.25, 0.25), ((1, 5), "4", 0.75), ((1, 0), 0.1, 0.9), ((0, 1), True, 1)],
)
def test_a_score_from_elsewhere_is_scaled(scale, value, mark):
    assert result(checks.from_context("a.b", scale), "", a={"b": value}).value == mark


@pytest.mark.parametrize("value", [1.5, -1, float("nan"), None, "high"])
def test_a_score_off_its_scale_is_an_error(value):
    assert status(checks.from_context("score"), "", score=value) == "error"
