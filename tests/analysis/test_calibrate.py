import pytest

from rubricgate import Accept, Anchored, Criterion, Gate, Review, Rubric, checks
from rubricgate.analysis import calibrate, score
from rubricgate.store import Store
from rubricgate.testing import ScriptedJudge

from .support import RUBRIC, RUBRIC_FILE, TWO, strict_json

SCALE = Anchored({1: "Bad.", 3: "Fair.", 5: "Good."})
LEVELS = [1, 2, 3, 4] * 10
ROWS = [{"id": n, "output": str(x), "human": {"Helpful": x}} for n, x in enumerate(LEVELS)]
JUDGED_FILE = """
judge: test
criteria:
  helpful: {weight: 1, 1: Bad., 3: Fair., 5: Good.}
calibration_set: people.jsonl
"""


def judged(shift=0):
    def judge(request):
        return {"helpful": (int(request.output) + shift, "")}

    return Rubric([Criterion("helpful", 1, SCALE)], judge=judge)


def labelled(pairs, name="quality"):
    return [{"quality": machine, "human": {name: human}} for machine, human in pairs]


def test_a_judge_that_agrees_is_trusted():
    found = calibrate(judged(), ROWS)
    helpful = found.criteria["helpful"]
    assert (found.verdict, found.warnings) == ("trusted", ())
    assert (helpful.n, helpful.pearson, helpful.kendall, helpful.kappa) == (40, 1, 1, 1)
    assert (helpful.bias, helpful.mae, helpful.worst) == (0, 0, ())


def test_a_lenient_judge_ranks_well_and_shows_its_bias_in_levels():
    found = calibrate(judged(shift=1), ROWS)
    assert (found.overall.spearman, found.overall.bias, found.overall.scale) == (1, 1, (1, 5))
    assert found.overall.kappa == pytest.approx(2 * 1.25 / (2 * 1.25 + 1))
    assert found.warnings == ("helpful scores 1.00 above people, on 1 to 5.",)


@pytest.mark.parametrize("saved", [lambda r: list(score(r, ROWS)), lambda r: calibrate(r, ROWS)])
def test_a_new_judge_shows_its_shift_from_a_baseline(saved):
    found = calibrate(judged(shift=1), ROWS, baseline=saved(judged()))
    assert found.criteria["helpful"].delta == found.overall.delta == 1
    assert "helpful moved from earlier scores" in found.advice


def test_a_baseline_of_other_rows_is_refused():
    with pytest.raises(ValueError, match="shares no id"):
        calibrate(judged(), ROWS, baseline=score(judged(), [{"id": "x", "output": "1"}]))


def test_the_command_uses_the_calibration_set_and_can_swap_the_judge(write, run, monkeypatch):
    asked = []
    monkeypatch.setattr("rubricgate.judge.Judge.__call__", lambda self, r: asked.append(self.model))
    write("r.yaml", JUDGED_FILE)
    write("people.jsonl", ROWS[:2])
    result = run("calibrate r.yaml --judge other:model --json")
    assert asked == ["other:model"] * 2
    assert (result.exit_code, strict_json(result.stdout)["errors"]) == (2, 2)


def test_overall_is_the_weighted_mean_of_the_labels_where_people_gave_none():
    rows = [{"tone": x, "facts": x, "human": {"tone": x, "facts": x / 2}} for x in (0, 0.4, 0.8)]
    rows.append({"tone": 1, "facts": 1, "human": {"tone": 1, "facts": None}})
    found = calibrate(TWO, rows)
    assert [point.human for point in found.overall.points] == [0, 0.3, 0.6]
    assert [part.n for part in found.criteria.values()] == [4, 3]


def test_labels_on_another_scale_get_correlations_only():
    found = calibrate(RUBRIC, labelled([(0.1, 1), (0.5, 4), (0.9, 9), (1, 2)], "overall")).overall
    assert (found.spearman, found.shared, found.bias, found.kappa) == (0.4, False, None, None)
    assert found.worst[0].id == 4


def test_a_label_off_an_anchored_scale_is_named():
    rows = [*ROWS, {"id": "typo", "output": "4", "human": {"helpful": 44}}]
    assert any("44 for helpful (id typo)" in line for line in calibrate(judged(), rows).warnings)


def test_a_small_narrow_set_is_warned_of_and_settles_nothing():
    found = calibrate(RUBRIC, labelled([(0.8, 0.8), (0.9, 0.9), (1, 1)] * 3))
    assert found.verdict == "unclear"
    assert "the set is small" in found.warnings[0]
    assert "less than half of the range" in found.warnings[1]


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [([(1, 0), (1, 1)] * 20, "untrusted"), ([(1, 1)] * 40, "unclear"), ([(1, 0)], "unclear")],
)
def test_constant_scores_give_null_and_never_nan(write, run, pairs, verdict):
    command = f"calibrate {write('r.yaml', RUBRIC_FILE)} {write('d', labelled(pairs))}"
    found = strict_json(run(f"{command} --json").stdout)
    assert (found["overall"]["pearson"], found["verdict"]) == (None, verdict)
    assert (run(command).exit_code, run(f"{command} --strict").exit_code) == (0, 1)


def test_rows_without_labels_cost_no_judge_call():
    judge = ScriptedJudge(3)
    calibrate(Rubric([Criterion("helpful", 1, SCALE)], judge=judge), [*ROWS[:2], {"output": "x"}])
    assert len(judge.requests) == 2


def test_labels_that_match_nothing_are_an_error():
    with pytest.raises(ValueError, match="overall, quality, only for qualty"):
        calibrate(RUBRIC, labelled([(1, 1)], "qualty"))


@pytest.fixture
def reviewed():
    with Store("gate.db") as store:
        gate = Gate(judged(), {0: Accept()}, store=store, audit=1)
        other = Gate(
            Rubric([("x", 1, checks.not_blank())], name="other"),
            {0: Accept()},
            store=store,
            audit=1,
        )
        store.resolve(other.decide("hello").id, Review.approve(scores={"x": 1}))
        for level in LEVELS[:8]:
            store.resolve(gate.decide(str(level)).id, Review.approve(scores={"helpful": level}))
        yield store


def test_a_stores_reviews_need_no_rubric(reviewed):
    found = calibrate(store=reviewed)
    assert (found.fingerprint, found.overall.n, found.overall.mae) == (judged().fingerprint, 8, 0)
    assert calibrate(judged(), store=reviewed).criteria == found.criteria
    assert "rubric, the gate with the most reviews" in found.warnings[0]
    assert calibrate(store=reviewed, gate="other").overall.n == 1


def test_a_stores_reviews_are_replayed_under_a_new_judge(reviewed):
    found = calibrate(judged(shift=1), store=reviewed).criteria["helpful"]
    assert (found.n, found.bias, found.delta) == (8, 1, 1)
    shown = str(calibrate(judged(shift=1), store=reviewed))
    assert ("moved from earlier scores" in shown, "baseline" in shown) == (True, False)


def test_a_data_file_wins_over_the_store_in_the_environment(write, run, monkeypatch):
    monkeypatch.setenv("RUBRICGATE_STORE", "missing.db")
    write("r.yaml", RUBRIC_FILE)
    assert run(f"calibrate r.yaml {write('d', labelled([(1, 1)]))}").exit_code == 0
    assert "missing.db" in run("calibrate r.yaml").stderr
