"""`drop_marked` offers a draft without the sentences that failed."""

import pytest

from rubricgate import Accept, Criterion, Fallback, Gate, Reject, Retry, Rubric, checks
from rubricgate._gating.drop_marked import drop_marked

SOURCES = {"sources": ["Shipping costs $5. We accept cards."]}
POLICY = {0.5: Accept(), 0: Fallback(using=drop_marked, then=Reject())}


def decide(draft, check):
    return Gate(Rubric([Criterion("it", 1, check, required=True)]), POLICY).decide(draft, SOURCES)


def test_the_good_sentence_of_three_is_delivered_as_a_further_attempt():
    draft = "Shipping costs $5. Gift wrapping is free. Drones deliver it overnight."
    decision = decide(draft, checks.words_grounded())
    assert (decision.action, decision.output) == ("fallback", "Shipping costs $5.")
    assert len(decision.attempts) == 2


def test_an_earlier_draft_is_used_when_nothing_is_left_of_the_best():
    drafts = iter(["Cats nap. Zebras run.", "Cats nap and zebras run."])
    rubric = Rubric([Criterion("it", 1, checks.excludes(["zebras"]))])
    gate = Gate(rubric, {1: Accept(), 0: Retry(1, then=POLICY[0])})
    assert gate(lambda feedback=None: next(drafts))() == "Cats nap."


def test_a_draft_that_was_cut_off_is_not_offered():
    choice = {"message": {"content": "Zebras run. Cats nap, unless"}, "finish_reason": "length"}
    reply = {"object": "chat.completion", "choices": [choice]}
    assert decide(reply, checks.excludes(["zebras"])).action == "reject"


@pytest.mark.parametrize(
    ("draft", "rest"),
    [
        ("Zebras run. Cats nap. No zebras. Dogs bark. Two zebras.", "Cats nap. Dogs bark."),
        ("Cats nap.\n\nZebras run.\n\nDogs bark.", "Cats nap.\n\nDogs bark."),
        ("We keep:\n\n- cats\n- zebras\n- dogs", "We keep:\n\n- cats\n- dogs"),
        ("We keep:\n- cats\n- zebras", "We keep:\n- cats"),
        ("Cats nap. We keep:\n- zebras\n- more zebras\n\nDogs bark.", "Cats nap.\n\nDogs bark."),
        (
            "| A | B |\n|---|---|\n| zebras | 1 |\n| cats | 2 |",
            "| A | B |\n|---|---|\n| cats | 2 |",
        ),
        ("Cats nap.\n\n| A | B |\n|---|---|\n| zebras | 1 |", "Cats nap."),
        ("Cats nap.\n\n```python\nzebras = 1\n```", "Cats nap."),
    ],
)
def test_a_marked_word_takes_its_sentence_item_or_row(draft, rest):
    assert decide(draft, checks.excludes(["zebras"])).output == rest


@pytest.mark.parametrize(
    ("draft", "check"),
    [
        ("Hi! Gift wrapping is free. Anything else?", checks.words_grounded()),
        ('{"a": "Shipping costs $5. Zebras run."}', checks.excludes(["zebras"])),
        ("Shipping costs $5.", checks.word_count(max=1)),
    ],
    ids=["only talk is left", "structured", "nothing marked"],
)
def test_with_nothing_to_offer_the_then_action_follows(draft, check):
    assert decide(draft, check).action == "reject"
