import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from rubricgate import Accept, Criterion, Gate, Rubric, RubricError, checks
from rubricgate.analysis import fit
from rubricgate.files import load_gate, load_rubric
from rubricgate.store import Store

from .support import RUBRIC, TWO, strict_json

FILE = """\
# Why these criteria.
name: support
version: "1.9"
criteria:
  tone: {weight: 0.4, check: {from_context: tone}}  # Legal asked for this.
  facts: {weight: 0.4, check: {from_context: facts}}
  answers: {weight: 0.2, required: true, check: not_blank}
policy: {0.8: accept}
audit: 0.02
calibration_set: people.jsonl
"""


def sample(tone, facts, count=200, seed=0, noise=0.05):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        a, b = rng.random(), rng.random()
        overall = tone * a + facts * b + rng.gauss(0, noise)
        rows.append({"output": "text", "tone": a, "facts": b, "human": {"overall": overall}})
    return rows


def test_it_recovers_the_weights_behind_the_labels():
    rows = sample(0.1, 0.9)
    found = fit(TWO, rows)
    assert found.weights == pytest.approx({"tone": 0.1, "facts": 0.9}, abs=0.03)
    scores, labels = [r["tone"] + r["facts"] for r in rows], [r["human"]["overall"] for r in rows]
    assert found.before == found.equal == pytest.approx(stats.spearmanr(scores, labels).statistic)
    assert (found.improved, found.metric, found.after > 0.95) == (True, "spearman", True)


def test_no_weight_is_negative():
    found = fit(TWO, sample(-0.5, 1))
    assert found.weights == {"tone": 0, "facts": 1}
    assert "tone would count for nothing" in found.warnings[0]


def test_good_labels_are_judged_by_auroc():
    rows = [row | {"good": row.pop("human")["overall"] > 0.4} for row in sample(0, 1)]
    good, bad = ([r["tone"] + r["facts"] for r in rows if r["good"] is g] for g in (True, False))
    found = fit(TWO, rows)
    assert (found.improved, found.metric) == (True, "auroc")
    assert found.before == pytest.approx(stats.mannwhitneyu(good, bad)[0] / len(good) / len(bad))


@pytest.mark.parametrize(("tone", "facts"), [(0.5, 0.5), (0, 0)], ids=["right already", "noise"])
def test_nothing_is_written_without_a_gain(tone, facts):
    for seed in range(5):
        found = fit(TWO, sample(tone, facts, 60, seed, noise=0.2), "new.yaml")
        assert (found.improved, found.output, Path("new.yaml").exists()) == (False, None, False)


def test_the_gain_is_measured_on_rows_that_were_held_out():
    rng, names = random.Random(0), [f"c{n}" for n in range(30)]
    rubric = Rubric([(name, 1, checks.from_context(name)) for name in names], normalize=True)
    rows = [{name: rng.random() for name in names} | {"good": n % 2 == 0} for n in range(40)]
    once = [row | {"id": n} for n, row in enumerate(rows)]
    for found in (fit(rubric, once), fit(rubric, once * 5)):
        assert (found.improved, found.after < 0.7) == (False, True)


@pytest.mark.parametrize("name", ["new.yaml", "elsewhere/new.yaml", "new.json"])
def test_the_command_writes_the_next_version_and_keeps_the_rest(write, run, name):
    write("r.yaml", FILE)
    result = run(f"fit r.yaml {write('d', sample(0.1, 0.9))} -o {name} --json")
    found = strict_json(result.stdout)
    with Store("gate.db") as store:
        gate = load_gate(name, store=store)
    assert (result.exit_code, found["improved"], found["output"]) == (0, True, name)
    assert {c.name: c.weight for c in gate.rubric.criteria} == found["weights"]
    assert (gate.rubric.version, gate.audit, gate.policy) == ("1.10", 0.02, {0.8: Accept()})
    assert (gate.rubric.criteria[2].required, found["weights"]["answers"]) == (True, 0.2)
    assert gate.rubric.calibration_set.resolve() == Path("people.jsonl").resolve()
    assert name.endswith("json") or "# Legal asked for this." in Path(name).read_text("utf-8")
    assert Path("r.yaml").read_text("utf-8") == FILE


@pytest.mark.parametrize(
    "text",
    [
        "tone: {weight: .5, check: {from_context: tone}}\n"
        "facts: {weight: .5, check: {from_context: facts}}\n",
        "criteria:\n  tone: &a {weight: .25, check: {from_context: tone}}\n  again: *a\n"
        "  facts: {<<: *a, check: {from_context: facts}}\n  more: {<<: *a}\n",
        json.dumps(
            {
                "criteria": {
                    n: {"weight": 0.5, "check": {"from_context": n}} for n in ("tone", "facts")
                }
            }
        ),
    ],
    ids=["short form", "aliases", "json"],
)
def test_other_ways_to_write_a_file(write, run, text):
    result = run(f"fit {write('r', text)} {write('d', sample(0.1, 0.9))} -o new.yaml")
    new = load_rubric("new.yaml")
    weights = {c.name: c.weight for c in new.criteria}
    assert (result.exit_code, new.version, weights["facts"] > 0.85) == (0, 2, True)


def test_a_gate_in_python_is_saved_with_its_policy():
    fit(Gate(TWO, {0.7: Accept()}), sample(0.1, 0.9), "new.yaml")
    assert load_gate("new.yaml").policy == {0.7: Accept()}


def test_vetoed_rows_rank_last_and_teach_nothing():
    rubric = Rubric([*TWO.criteria, Criterion("answers", 0, checks.not_blank(), required=True)])
    blank = [row | {"output": "", "human": {"overall": -1}} for row in sample(1, 0, 100, seed=1)]
    found = fit(rubric, sample(0.1, 0.9) + blank)
    assert found.weights == fit(TWO, sample(0.1, 0.9)).weights | {"answers": 0}
    assert found.after > 0.95


def test_a_rubric_that_no_file_can_hold_is_refused_before_it_scores():
    seen = []
    rubric = Rubric([TWO.criteria[0], ("own", 0.5, lambda output, context: seen.append(1))])
    with pytest.raises(RubricError, match="leave out the output"):
        fit(rubric, sample(1, 0), "new.yaml")
    assert not seen


@pytest.mark.parametrize(
    ("rubric", "rows", "message"),
    [
        (TWO, sample(1, 0, 29), "too few labels"),
        (TWO, sample(0, 0, noise=0), "too few labels"),
        (TWO, [{"tone": 1, "facts": 1, "human": {"tone": 1}}], "no row has a label for the whole"),
        (TWO, [*sample(1, 0), {"tone": None, "facts": 1, "good": True}], "200 of 201 rows scored"),
        (RUBRIC, [], "one criterion"),
    ],
)
def test_unfit_data_is_refused(rubric, rows, message):
    with pytest.raises(ValueError, match=message):
        fit(rubric, rows)


def test_the_data_is_never_overwritten(write, run):
    result = run(f"fit {write('r.yaml', FILE)} {write('d', sample(0.1, 0.9))} -o d")
    assert (result.exit_code, "is the data" in result.stderr) == (2, True)


def test_a_required_criterion_is_not_said_never_to_vary():
    rubric = Rubric([replace(criterion, required=True) for criterion in TWO.criteria])
    rows = [{"tone": n % 2, "facts": n % 3 > 0, "good": n % 2 > 0} for n in range(60)]
    (warning,) = fit(rubric, rows).warnings
    assert warning.startswith("tone, facts varied only in vetoed rows")
