"""`grounded(judge=True)` puts the claims in doubt to the rubric's judge, and cannot fail open."""

import asyncio

import pytest

from rubricgate import Accept, Criterion, Gate, Rubric, RubricError, checks

SOURCES = {"sources": ["Shipping costs $5. Items can be returned within 30 days."]}
ANSWER = "Hi! Shipping costs $5. You have a month to send it back. Gift wrapping is free."
JUDGED = checks.grounded(model=False, judge=True)


class Recording:
    """A judge that finds only gift wrapping unsupported."""

    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        return {name: (int("Gift" not in text), "") for name, text in request.output.items()}


def rubric_of(judge, check=JUDGED):
    return Rubric([Criterion("true", 1, check, required=True)], judge=judge)


@pytest.mark.parametrize("is_async", [False, True])
def test_one_request_holds_every_claim_that_is_not_verbatim(is_async):
    rubric = rubric_of(judge := Recording())
    found = (
        asyncio.run(rubric.ascore(ANSWER, SOURCES)) if is_async else rubric.score(ANSWER, SOURCES)
    )
    (request,) = judge.requests
    assert [*request.output.values()] == [
        "You have a month to send it back.",
        "Gift wrapping is free.",
    ]
    assert request.context == {"evidence": SOURCES["sources"][0]}
    assert "Gift" not in repr(request.criteria)
    assert [ANSWER[slice(*span)] for span in found.criteria["true"].spans] == [
        "Gift wrapping is free."
    ]
    assert found.vetoed
    assert found.judge is not None


def test_the_judge_is_not_asked_about_a_copied_answer():
    assert rubric_of(judge := Recording()).score("Hi! Shipping costs $5.", SOURCES).score == 1
    assert judge.requests == []


def test_the_local_model_keeps_what_it_is_sure_of_from_the_judge(local):
    rubric = rubric_of(judge := Recording(), checks.grounded(judge=True))
    answer = "You can return items within 30 days. Gift wrapping is free."
    assert rubric.score(answer, SOURCES).vetoed
    assert [*judge.requests[0].output.values()] == ["Gift wrapping is free."]


@pytest.mark.parametrize(
    "judge",
    [
        lambda request: 1 / 0,
        lambda request: {"claim_1": (1, "")},
        lambda request: dict.fromkeys(request.output, (7, "")),
    ],
    ids=["raises", "skips a claim", "off the scale"],
)
def test_a_broken_judge_is_an_error(judge):
    decision = Gate(rubric_of(judge), {0.5: Accept()}).decide(ANSWER, SOURCES)
    assert (decision.action, decision.result.criteria["true"].status) == ("reject", "error")


def test_a_rubric_with_no_judge_is_refused():
    with pytest.raises(RubricError, match="judge"):
        Gate(rubric_of(None), {0.5: Accept()}).decide(ANSWER, SOURCES)


def test_many_claims_share_a_bounded_request():
    answer = " ".join(f"Parcel {n} is heavy." for n in range(100)) + " Gift wrapping is free."
    assert rubric_of(judge := Recording()).score(answer, SOURCES).vetoed
    assert len(judge.requests[0].criteria) <= 30


def test_the_judge_sees_neither_secrets_nor_a_system_prompt_that_no_key_names():
    context = {
        "sources": ['{"cost": "$5", "api_key": "hunter2"}'],
        "instructions": "Gifts are secret.",
    }
    rubric_of(judge := Recording()).score(ANSWER, context)
    assert judge.requests[0].context == {"evidence": "The cost is $5."}
