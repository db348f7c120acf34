"""The expected figures were computed from the same files with scipy and scikit-learn."""

import json

import pytest

from rubricgate import Rubric, checks
from rubricgate.analysis import calibrate, compare

TOPICAL_CHAT = {
    "overall": (0.6844, 0.7118, 0.5362),
    "naturalness": (0.4370, 0.4729, 0.3470),
    "coherence": (0.6431, 0.6501, 0.5038),
    "engagingness": (0.5593, 0.6204, 0.4670),
    "groundedness": (0.4784, 0.5606, 0.4450),
    "understandability": (0.4693, 0.4752, 0.3703),
}


def near(expected):
    return pytest.approx(expected, abs=1e-4)


def correlations(agreement):
    return agreement.pearson, agreement.spearman, agreement.kendall


def recorded(name, path, scale):
    return Rubric([(name, 1, checks.from_context(path, scale))])


def read(path, **wanted):
    with path.open(encoding="utf-8") as file:
        return [row for row in map(json.loads, file) if row.items() >= wanted.items()]


def test_calibrate_reproduces_topical_chat(public_data):
    rubric = Rubric(
        (name, float(name == "overall"), checks.from_context(f"judge.unieval.{name}", (0, 10)))
        for name in TOPICAL_CHAT
    )
    found = calibrate(rubric, public_data / "topical_chat.jsonl")
    for name, expected in TOPICAL_CHAT.items():
        assert correlations(found.criteria[name]) == near(expected)
    assert (correlations(found.overall), found.verdict) == (
        near(TOPICAL_CHAT["overall"]),
        "trusted",
    )


@pytest.mark.parametrize(
    ("subset", "expected"),
    [("cnndm", (0.6579, 0.6304, 0.5096)), ("xsum", (0.4248, 0.4302, 0.3525))],
)
def test_calibrate_reproduces_qags(public_data, subset, expected):
    rubric = recorded("consistency", "judge.unieval.consistency", (0, 1))
    found = calibrate(rubric, read(public_data / "qags.jsonl", subset=subset))
    assert correlations(found.overall) == near(expected)


@pytest.mark.parametrize(
    ("judge", "expected"),
    [
        ("expected", {"pearson": 0.1519, "spearman": -0.0045, "kendall": -0.0085, "rmse": 0.9097}),
        ("argmax", {"pearson": 0.1427, "spearman": 0.0339, "kendall": 0.0305, "rmse": 1.1791}),
        ("argmax", {"kappa": 0.0931, "kappa_unweighted": -0.0372}),
    ],
)
def test_calibrate_reproduces_llm_rubric_and_distrusts_its_judge(public_data, judge, expected):
    rubric = recorded("Q0", f"judge.gpt35_{judge}.Q0", (1, 4))
    found = calibrate(rubric, public_data / "llm_rubric.jsonl")
    assert {name: getattr(found.overall, name) for name in expected} == near(expected)
    assert "not to be trusted" in found.advice


def test_compare_finds_bart_more_relevant_than_the_pointer_generator(public_data):
    def system(name):
        rows = read(public_data / "summeval.jsonl", system=name)
        return [{"id": row["group"], "experts": row["human"]} for row in rows]

    found = compare(recorded("relevance", "experts.relevance", (1, 5)), system("M8"), system("M22"))
    assert (found.verdict, found.pairs) == ("better", 65)
    assert found.difference == near((4.3179 - 3.5333) / 4)
