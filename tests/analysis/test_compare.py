import random

import numpy as np
import pytest
from scipy import stats

from rubricgate import Criterion, Rubric, checks
from rubricgate.analysis import compare

from .support import RUBRIC, RUBRIC_FILE, TWO, rated, strict_json


def noisy(count, mean, seed):
    rng = random.Random(seed)
    return [min(1, max(0, rng.gauss(mean, 0.15))) for _ in range(count)]


@pytest.mark.parametrize("flag", ["", "--unpaired"])
@pytest.mark.parametrize(
    ("mean", "verdict", "code"), [(0.7, "better", 0), (0.3, "worse", 1), (0.5, "inconclusive", 0)]
)
def test_only_worse_exits_1(write, run, flag, mean, verdict, code):
    write("a", rated(*noisy(40, 0.5, 1)))
    write("b", rated(*noisy(40, mean, 1)[::-1]))
    command = f"compare {write('r.yaml', RUBRIC_FILE)} a b {flag}"
    result = run(f"{command} --json")
    found = strict_json(result.stdout)
    assert (found["verdict"], result.exit_code) == (verdict, code)
    assert found["interval"][0] < found["difference"] < found["interval"][1]
    assert (found["p_value"] <= 0.05) == (verdict != "inconclusive")
    assert found["pairs"] == (0 if flag else 40)
    assert found["advice"] in run(command).stdout


def test_few_rows_get_the_exact_sign_flip_test():
    a, b = noisy(11, 0.5, 3), noisy(11, 0.6, 4)
    exact = stats.permutation_test((np.subtract(b, a),), np.mean, permutation_type="samples")
    assert compare(RUBRIC, rated(*a), rated(*b)).p_value == pytest.approx(exact.pvalue)


@pytest.mark.parametrize("count", [200, 1500])
def test_many_rows_agree_with_the_t_tests(count):
    a, b = noisy(count, 0.5, 5), noisy(count, 0.51, 6)
    for paired, t in [
        (True, stats.ttest_rel(b, a)),
        (False, stats.ttest_ind(b, a, equal_var=False)),
    ]:
        found = compare(RUBRIC, rated(*a), rated(*b), paired=paired)
        assert found.p_value == pytest.approx(t.pvalue, abs=0.03)
        assert found.interval == pytest.approx(tuple(t.confidence_interval()), abs=0.002)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([1] * 20, [1] * 20, "inconclusive"),
        ([0], [1], "inconclusive"),
        ([0] * 3, [1] * 3, "inconclusive"),
        ([0.1] * 20, [0.3] * 20, "better"),
        ([0] * 4 + [1] * 400, [1] * 404, "inconclusive"),
    ],
)
def test_scores_that_hardly_vary_get_a_sound_verdict(a, b, verdict, paired):
    found = compare(RUBRIC, rated(*a), rated(*b), paired=paired)
    assert found.verdict == verdict
    assert 0 < found.p_value <= 1


def test_inconclusive_says_how_many_rows_would_settle_it():
    found = compare(RUBRIC, rated(*[0.5] * 50), rated(*[0.85, 0.25] * 25))
    assert found.verdict == "inconclusive"
    assert found.rows_needed == pytest.approx(7.85 * 0.3**2 / 0.05**2, rel=0.03)
    assert f"about {found.rows_needed} fresh rows" in found.advice


def test_a_trade_between_criteria_shows_in_each():
    a = [{"tone": 0.2, "facts": 0.8}] * 20
    found = compare(TWO, a, [{"tone": 0.8, "facts": 0.2}] * 20)
    verdicts = [found.verdict, *(part.verdict for part in found.criteria.values())]
    assert verdicts == ["inconclusive", "better", "worse"]


def test_rows_are_paired_by_id_and_repeats_count_once():
    a = rated(0.1, 0.5, 0.9)
    found = compare(RUBRIC, a * 30, [*reversed(rated(0.2, 0.6)), {"id": "new", "quality": 1}] * 30)
    assert (found.pairs, found.difference, found.verdict) == (2, 0.1, "inconclusive")
    assert "left out 1 id of A with no partner." in found.warnings


def test_no_shared_id_suggests_an_unpaired_test():
    with pytest.raises(ValueError, match="--unpaired"):
        compare(RUBRIC, rated(1), [{"id": "x", "quality": 1}])


def test_an_unscored_row_allows_no_verdict(write, run):
    write("a", rated(*[0.1] * 20))
    write("b", rated(*[0.9] * 19, None))
    result = run(f"compare {write('r.yaml', RUBRIC_FILE)} a b --json")
    assert (result.exit_code, strict_json(result.stdout)["verdict"]) == (2, "inconclusive")
    assert run(f"compare r.yaml a {write('empty', '')}").exit_code == 2


def test_a_veto_outweighs_a_better_mean():
    safe = Criterion("safe", 0, checks.from_context("safe"), required=True)
    rubric = Rubric([("quality", 1, checks.from_context("quality")), safe])
    a = [{"quality": 0.5, "safe": 1}] * 60
    for leaks in (60, 12):
        b = [{"quality": 1, "safe": int(n >= leaks)} for n in range(60)]
        found = compare(rubric, a, b)
        assert (found.verdict, found.mean_b) == ("worse", pytest.approx(1 - leaks / 60))
        assert "keep A" in found.advice


def test_a_criterion_is_compared_only_where_it_applies():
    small = Criterion("small", 1, checks.from_context("small"), tools=["refund"])
    rubric = Rubric([small, Criterion("sure", 0, checks.from_context("small"), tools=["cancel"])])
    a = [{"tool": "refund", "small": 1}, {"tool": "lookup"}]
    found = compare(rubric, a, [{"tool": "refund", "small": 0.5}, a[1]])
    assert (list(found.criteria), found.criteria["small"].difference) == (["small"], -0.5)


@pytest.mark.parametrize("paired", [True, False])
def test_the_rows_of_one_conversation_count_as_one(paired):
    a, b = rated(*[0.2] * 40), rated(*[0.9] * 40)
    assert compare(RUBRIC, a, b, paired=paired).verdict == "better"
    a, b = ([row | {"conversation": n % 2} for n, row in enumerate(side)] for side in (a, b))
    found = compare(RUBRIC, a, b, paired=paired)
    assert (found.verdict, found.difference) == ("inconclusive", 0.7)
    assert "on 2 conversations" in found.advice


def test_a_new_veto_is_not_excused_by_fewer_of_another_kind():
    names = ("said", "private")
    rubric = Rubric([Criterion(n, 0.5, checks.from_context(n), required=True) for n in names])
    a = [{"said": int(n >= 40), "private": 1} for n in range(60)]
    b = [{"said": 1, "private": int(n >= 15)} for n in range(60)]
    assert "it fails the required private more often" in compare(rubric, a, b).advice


@pytest.mark.parametrize("paired", [True, False])
def test_equal_scores_do_not_prove_that_nothing_differs(paired):
    found = compare(RUBRIC, rated(*[1] * 25), rated(*[1] * 25), paired=paired)
    assert found.interval == pytest.approx((-0.137, 0.137), abs=0.001)  # Clopper-Pearson, 0 of 25.
