"""Fits the coefficients in `checks/_meaning/claim_scoring.py`.

    python benchmarks/fit_grounding.py

It uses the fitting half of each set. The loss adds two likelihoods: of each answer's label, given
that an answer is bad if any claim is, and of each claim's label where people marked spans. The
intercept is then moved until a chosen share of RAGTruth's good answers pass.
"""

from typing import NamedTuple

import meaning_cases as sets
import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from rubricgate import checks
from rubricgate.checks._meaning import claim_scoring
from rubricgate.checks._meaning.claim_scoring import Signals

GOOD_PASSED = 0.875  # Over the 85% that is wanted, since fewer pass on sources not fitted on.
CLAIM_LABELS = 0.5  # Their weight, beside 1 for an answer's label.
RIDGE = 0.3
# RAGTruth's answers have the weight 1. Words cannot tell most of the other sets' answers apart.
SET_WEIGHTS = {
    "BY_WORDS": {"qags": 0.3, "support": 0.7, "padded": 0.3, "joined": 0.5, "airline": 1},
    "WITH_MODEL": {"qags": 1, "support": 1.5, "padded": 1.5, "joined": 1.5, "airline": 3},
}


class Answer(NamedTuple):
    case: sets.Case
    comparisons: list
    readings: dict


def read(case, check):
    """The answer's claims, with the model's reading of every one that words do not settle."""
    grounds = check.read_context(case.context)
    comparisons = grounds.compare(case.output)
    wanted = [each.claim.standalone for each in comparisons if each.verdict is None]
    future = check.on_model(lambda model: check.read(model, wanted, comparisons, grounds))
    return Answer(case, comparisons, future.result())


def fit(answers, name):
    rows, owners, labels = [], [], []
    # An answer that words settle, either way, says nothing about the coefficients.
    answers = [
        a for a in answers if a.readings and all(c.verdict is not False for c in a.comparisons)
    ]
    for number, (case, comparisons, readings) in enumerate(answers):
        for each in (each for each in comparisons if each.verdict is None):
            reading = readings[each.claim.standalone] if name == "WITH_MODEL" else None
            rows.append(
                claim_scoring.features(each, claim_scoring.count_unsettled(comparisons), reading)
            )
            owners.append(number)
            start, end = each.claim.span
            labels.append(any(a < end and b > start for a, b in case.spans or ()))
    x, labels = np.array([list(row.values()) for row in rows], float), np.array(labels)
    is_bad = np.array([not a.case.is_good for a in answers])
    weights = np.array([SET_WEIGHTS[name].get(a.case.subset, 1) for a in answers])
    claim_weights = CLAIM_LABELS * np.array([a.case.spans is not None for a in answers])[owners]

    def loss(w):
        logits = x @ w
        surprise = np.logaddexp(0, logits)  # -log P(the claim is supported)
        total = np.bincount(owners, surprise) + 1e-9
        of_answers = weights @ np.where(is_bad, -np.log(-np.expm1(-total)), total)
        of_claims = claim_weights @ (surprise - labels * logits)
        slopes = weights * np.where(is_bad, -1 / np.expm1(np.minimum(total, 50)), 1)
        gradient = x.T @ (slopes[owners] * expit(logits) + claim_weights * (expit(logits) - labels))
        penalised = np.r_[0, w[1:]]
        return (
            of_answers + of_claims + RIDGE * penalised @ penalised,
            gradient + 2 * RIDGE * penalised,
        )

    # No departure from the sources may count in a claim's favour.
    bounds = [(0, None) if key in Signals._fields else (None, None) for key in rows[0]]
    found = minimize(loss, np.zeros(x.shape[1]), jac=True, bounds=bounds).x.round(2).tolist()
    return {key: value for key, value in zip(rows[0], found, strict=True) if value}


def set_intercept(answers, name):
    weights = getattr(claim_scoring, name)
    good = [a for a in answers if a.case.is_good and a.case.subset in sets.RAGTRUTH_TASKS]

    def excess(base):
        weights["base"] = base
        passed = 0
        for _, comparisons, readings in good:
            wanted = (
                claim_scoring.claims_worth_the_model(comparisons) if name == "WITH_MODEL" else ()
            )
            passed += (
                claim_scoring.estimate(comparisons, {t: readings[t] for t in wanted}).mark >= 0.5
            )
        return passed / len(good) - GOOD_PASSED

    weights["base"] = round(brentq(excess, -4, 2, xtol=0.005), 2)


def main():
    cases = sets.ragtruth() + sets.qags() + sets.airline()
    cases += sets.support() + sets.support_among_other_sources()
    check = checks.grounded().func
    answers = [read(case, check) for case in cases if case.is_fitted_on]
    for name in SET_WEIGHTS:
        setattr(claim_scoring, name, fit(answers, name))
        set_intercept(answers, name)
        print(f"{name} = {getattr(claim_scoring, name)}")


if __name__ == "__main__":
    main()
