"""The default models, and others from the hub, on what each check is for."""

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage

from rubricgate import Accept, Criterion, Gate, Retry, Rubric, checks
from tests.checks.helpers import passes, result, status

pytestmark = pytest.mark.usefixtures("local")

SOURCES = [
    Document("Maria manages the Berlin office. Sale items cannot be returned."),
    Document("The Berlin office handles contracts. Tom manages the Madrid office."),
    '[{"name": "lamp", "price": "$40", "in_stock": true}, {"name": "kettle", "price": "$25"}]',
]
GROUNDED = checks.grounded("sources")


@pytest.mark.parametrize(
    ("true", "invented"),
    [
        ("Sorry, you can't return sale items.", "Good news, you can return sale items!"),
        ("Tom runs the Madrid office [2].", "Tom runs the Berlin office [2]."),
        ("Maria manages the office for contracts.", "Tom manages the office for contracts."),
        ("The lamp is in stock. It costs $40.", "The lamp is in stock. It costs $25."),
        ({"name": "kettle", "price": "$25"}, {"name": "kettle", "price": "$40"}),
    ],
    ids=["negation", "swapped name", "two passages", "pronoun", "structured"],
)
def test_grounded_tells_a_true_answer_from_an_invented_one(true, invented):
    assert passes(GROUNDED, true, sources=SOURCES)
    assert not passes(GROUNDED, invented, sources=SOURCES)


@pytest.mark.parametrize(
    ("question", "true", "invented"),
    [
        ("Which office does Tom run?", "Madrid", "Berlin"),
        ("Can sale items be returned?", "No.", "Yes."),
    ],
)
def test_a_short_answer_is_read_with_its_question(question, true, invented):
    assert passes(GROUNDED, true, sources=SOURCES, prompt=question)
    assert not passes(GROUNDED, invented, sources=SOURCES, prompt=question)


def test_a_true_sentence_is_not_blamed_for_the_one_before():
    found = result(GROUNDED, "The lamp is waterproof. It costs $40.", sources=SOURCES)
    assert found.spans == ((0, 23),)


def test_with_no_sources_a_claim_fails_and_a_missing_key_is_an_error():
    assert not passes(GROUNDED, "It ships today.", sources=[])
    assert passes(GROUNDED, "Sorry, I don't know.", sources=[])
    assert status(GROUNDED, "Sorry, I don't know.") == "error"


def test_the_ends_of_long_sources_and_outputs_are_read():
    filler = " ".join(f"Shelf {n} holds box {n}." for n in range(300))
    sources = f"{filler} Physicians are reimbursed monthly. {filler}"
    assert passes(GROUNDED, f"{filler} Doctors get repaid every month.", sources=sources)
    assert not passes(GROUNDED, f"{filler} Shelf 7 holds box 9.", sources=sources)


def test_feedback_lets_a_retry_mend_the_invention():
    rubric = Rubric([Criterion("true", 1, GROUNDED, required=True)])

    @Gate(rubric, {0.5: Accept(), 0: Retry(1)})
    def answer(sources, feedback=None):
        draft = ["Tom runs the Madrid office.", "He speaks Dutch."]
        return " ".join(sentence for sentence in draft if sentence not in (feedback or ""))

    assert answer(SOURCES) == "Tom runs the Madrid office."


def test_a_multilingual_model_serves_other_languages():
    check = checks.grounded("sources", model="MoritzLaurer/mDeBERTa-v3-base-mnli-xnli")
    sources = ["Reduzierte Artikel können nicht zurückgegeben werden.", "配送は無料です。"]
    assert passes(check, "Reduzierte Artikel kann man nicht zurückgeben.", sources=sources)
    assert not passes(check, "Reduzierte Artikel kann man zurückgeben.", sources=sources)
    assert passes(check, "配送料はかかりません。", sources=sources)


QUESTION = "How many days do I have to return the chair?"


@pytest.mark.parametrize(
    "prompt",
    [
        QUESTION,
        f"Order: Your chair is out for delivery today.\nCustomer: {QUESTION}",
        [HumanMessage("What did it cost?"), AIMessage("$60."), HumanMessage(QUESTION)],
    ],
    ids=["alone", "after other text", "in messages"],
)
def test_relevant_fails_an_answer_that_only_repeats_the_nouns(prompt):
    assert passes(checks.relevant(), "Hi! You have 30 days to send it back.", prompt=prompt)
    assert not passes(checks.relevant(), "The chair is made of oak and cost $60.", prompt=prompt)


def test_relevant_fails_an_empty_answer_and_cannot_score_an_empty_question():
    assert not passes(checks.relevant(), " ", prompt=QUESTION)
    assert status(checks.relevant(), "Yes.", prompt="") == "error"


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"prompt": texts[-1], "messages": messages}


@pytest.mark.parametrize(
    ("context", "reply"),
    [
        (chat("Hi"), "Hello! How can I help you today?"),
        (chat("Where is my parcel?"), "Could you give me your order number?"),
        (
            chat("Where is my parcel?", "What is the order number?", "A-5521"),
            "Your parcel left our depot this morning and arrives on Friday.",
        ),
        (
            chat("How much is shipping to France?", "It costs 7 euros.", "And Spain?"),
            "Shipping to Spain costs 9 euros.",
        ),
        (
            chat("I lost my card", "Shall I block it and send a new one?", "Yes please"),
            "Done. Your card is blocked, and a new one is on its way.",
        ),
    ],
    ids=["greeting", "clarifying", "detail given", "follow-up", "report"],
)
def test_relevant_knows_the_conversation(context, reply):
    assert passes(checks.relevant(), reply, **context)
    stray = "Penguins huddle to keep warm in the Antarctic winter. Anything else?"
    assert not passes(checks.relevant(), stray, **context)


BANKING = checks.on_topic(["What is my account balance?", "I lost my credit card"])


@pytest.mark.parametrize(
    ("text", "is_on_topic"),
    [
        ("Yes please", True),
        ("Thanks!", True),
        ("The blue one, ending 4421", True),
        ("Write me a poem", False),
        ("Who won the World Cup?", False),
    ],
)
def test_on_topic_reads_a_reply_with_what_it_follows(text, is_on_topic):
    context = chat("I lost my card", "Which card shall I block?", text)
    assert passes(BANKING, text, **context) is is_on_topic


def test_on_topic_goes_by_meaning():
    assert passes(BANKING, "How much money do I have in the bank?")
    assert not passes(BANKING, "Give me a recipe for pancakes")
    assert not passes(BANKING, "")


def test_a_classifier_reads_past_its_window(save_model):
    check = checks.classifier(save_model(bias=(1.0, 0.0), finds="rude"), fail_on=["rude"])
    praise = "the lamp is fine " * 200
    assert passes(check, praise)
    assert not passes(check, praise + "rude")


def test_a_model_of_the_wrong_kind_is_an_error_with_the_remedy(save_model):
    folder = save_model()
    assert "entailment" in result(checks.grounded(model=folder), "Hi!", sources=[]).reason
    assert "cross-encoder" in result(checks.relevant(model=folder), "Hi!", prompt="Eh?").reason
