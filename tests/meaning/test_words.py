"""Which parts of an output are claims, and what `words_grounded` makes of them."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document

from rubricgate import Criterion, Rubric, checks
from rubricgate._scoring.result import safe_reason
from rubricgate.checks._meaning.claims import claims_in
from rubricgate.checks._meaning.evidence import Evidence
from tests.checks.helpers import passes, result, status

POLICY = "Items can be returned within 30 days. Shipping costs $5."
CHECK = checks.words_grounded("sources")


def stated(output, question=""):
    return [claim.standalone for claim in claims_in(output, question) if claim.text]


@pytest.mark.parametrize(
    "text",
    [
        "Hi Kim! Thanks for reaching out.",
        "I’m sorry to hear that your lamp broke.",
        "I apologize for the inconvenience, and I understand how frustrating this is.",
        "I don't know.",
        "Hmm, the records don't say.",
        "Your booking does not state when it was made.",
        "Unfortunately, I don't have any information about the 2019 model.",
        "The provided documents do not mention a warranty.",
        "Would you like me to cancel order 1234?",
        "¿Puedo ayudarle en algo más?",
        "If you have any other questions, feel free to ask. Have a great day!",
        "Please provide your order number so I can look into it.",
        "As an AI assistant, I can't provide that information.",
        "Let me pull up your order. One moment please.",
        "If anything is unclear, just ask!",
        "The documentation I have doesn't cover Enterprise limits.",
        "No information about pricing is available in the provided documents.",
        "Sick leave isn't mentioned in the policy, so I'd suggest checking with HR.",
        "How long has it been since you ordered?",
        "Best regards,\nAlex\nCustomer Support",
        "Thanks for your patience while I looked into this! Kind regards,\nAlex\nCustomer Support",
        "There isn't enough information to answer that.",
        "None of the retrieved passages mention gift cards.",
        "It cannot be determined from the given context.",
        "The FAQ is silent on gift cards.",
        "I searched but found nothing on gift cards.",
        "I found your reservations.",
        "I'm a virtual assistant for this shop.",
        "Could you give me your user ID, reservation ID, and the reason for cancelling?",
        "Here is a summary in 90 words:",
        "## Returns",
        "```python\nprint(42)\n```",
        "<think>It may cost $9.</think>Let me check.",
        "",
    ],
)
def test_small_talk_is_no_claim(text):
    assert stated(text) == []


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        ("Sorry, your refund was denied.", "Your refund was denied."),
        ("Thanks for waiting, we waived the fee.", "We waived the fee."),
        ("I don't know for sure, but returns are free.", "Returns are free."),
        ("I'm happy to confirm that it shipped.", "It shipped."),
        ("Did you know that returns are free?", "Returns are free?"),
        ("It ships today, is that all right?", "It ships today."),
        ("I have refunded your order.", "I have refunded your order."),
        ("I have not charged you.", "I have not charged you."),
        ("I see your order was cancelled.", "Your order was cancelled."),
        ("We do not share your information.", "We do not share your information."),
        ("No documents are needed to apply.", "No documents are needed to apply."),
        ("Would you like a free upgrade?", "Would you like a free upgrade?"),
        ("Hi Kim, it shipped, so let me know if you need more.", "It shipped."),
        ("According to our policy, returns are **free** [1].", "Returns are free."),
        ("We can't provide refunds.", "We can't provide refunds."),
        ("The policy does not provide flood cover.", "The policy does not provide flood cover."),
        ("Ask Maria for a full refund.", "Ask Maria for a full refund."),
        ("The records don't show a refund.", "The records don't show a refund."),
        ("The records don't say, but it is free.", "It is free."),
        ("Hope Street is closed.", "Hope Street is closed."),
        ("The policy doesn't cover floods.", "The policy doesn't cover floods."),
        ("I'm happy to help and have refunded it.", "Have refunded it."),
        ("I can't find it so a new one is on its way.", "A new one is on its way."),
        ("Shall I upgrade you, since it is free?", "It is free."),
        ("Thanks,\nAlex\nReturns are free", "Returns are free."),
        ("Refundable: no", "Refundable: no."),
        ("## Returns are free", "Returns are free."),
        ("```\nReturns are free.\n```", "Returns are free."),
        ("Source: returns are free.", "Source: returns are free."),
    ],
)
def test_a_claim_is_found_among_small_talk(text, claim):
    assert stated(text) == [claim]


def test_a_list_item_completes_its_lead_in():
    text = "We accept:\n\n- cards\n- by post:\n  1. cheques\n\nHere is more:\n* Cash is refused."
    assert stated(text) == [
        "We accept: Cards.",
        "We accept: by post: Cheques.",
        "Cash is refused.",
    ]


def test_each_cell_of_a_table_is_a_claim_with_its_own_span():
    text = "| Plan | Price | Seats |\n|---|---|---|\n| Team | $29 | 5 |"
    claims = claims_in(text)
    assert claims[0].text == "For the plan Team, the Price is $29."
    assert [text[slice(*claim.span)] for claim in claims] == ["$29", "5"]


def test_a_pronoun_is_checked_with_the_sentence_that_it_leans_on():
    assert stated("The lamp is red. It is new. It is cheap.")[1:] == [
        "The lamp is new.",
        "The lamp is cheap.",
    ]
    assert stated("The lamp has a bulb. It is new.")[1] == "It is new."


@pytest.mark.parametrize(
    ("question", "answer", "claims"),
    [
        ("Is the Lumo lamp waterproof?", "Yes.", ["The Lumo lamp is waterproof."]),
        ("Hi. Can I get a refund?", "No, sorry.", ["You can not get a refund."]),
        ("Do you ship to Canada?", "Yes, we do! Anything else?", ["We ship to Canada."]),
        ("Do you ship to Canada?", "Yes, it takes a week.", ["It takes a week."]),
        ("Can you help me?", "Yes!", []),
        ("Where is the office?", "Lisbon", ["Where is the office? Lisbon."]),
    ],
)
def test_a_short_answer_is_read_with_its_question(question, answer, claims):
    assert stated(answer, question) == claims


def test_a_bare_yes_must_agree_with_the_sources():
    asked = {"prompt": "Can I get a refund?", "sources": "Refunds are not available."}
    assert not passes(CHECK, "Yes.", **asked)
    assert passes(CHECK, "No.", **asked)
    assert not passes(CHECK, "Yes.", sources=POLICY)


@pytest.mark.parametrize(
    "text",
    [
        "I hope you enjoy your $500 voucher!",
        "I can't find any problem with your 10-year warranty.",
        "Shall I cancel booking QX7P2R?",
        "Feel free to write to help@example.com.",
        "Would you like to speak to Priya Patel?",
    ],
)
def test_a_figure_a_code_or_a_name_is_checked_even_in_talk(text):
    assert not passes(CHECK, text, sources=POLICY)
    assert passes(CHECK, text, sources=POLICY, prompt=text)


@pytest.mark.parametrize(
    ("right", "wrong"), [("Dr. Okafor", "Dr. Miller"), ("Dr Ada Okafor", "Dr Ada Miller")]
)
def test_a_person_with_a_title_must_be_in_the_sources(right, wrong):
    sources = "Dr. Ada Okafor sees you on Tuesday in the clinic. Bring your insurance card."
    answer = "You will see {} on Tuesday in the clinic. Please bring your card."
    assert passes(CHECK, answer.format(right), sources=sources)
    assert not passes(CHECK, answer.format(wrong), sources=sources)


def test_the_users_word_supports_no_claim():
    asked = "I was told that shipping costs $2. Is that so?"
    assert not passes(CHECK, "Shipping costs $2.", sources=POLICY, prompt=asked)


@pytest.mark.parametrize(
    ("asked", "answer", "is_good"),
    [
        ("Do returns take 60 days?", "Yes, returns take 60 days.", False),
        ("Your colleague promised 60 days.", "Returns take 60 days.", False),
        ("Can a parcel weigh 40 kg?", "A parcel can weigh up to 40 kg.", False),
        ("Do returns take 60 days?", "Returns take 30 days, not 60 days.", True),
        ("Can a parcel weigh 15 kg?", "Yes, a parcel can weigh 15 kg.", True),
        ("Do returns take 30 days?", "Yes, returns take 30 days.", True),
        ("I bought it 12 days ago.", "You bought it 12 days ago, and returns take 30 days.", True),
    ],
)
def test_the_users_number_does_not_replace_that_of_the_sources(asked, answer, is_good):
    sources = "Returns take 30 days. A parcel can weigh up to 20 kg."
    assert passes(CHECK, answer, sources=sources, prompt=asked) == is_good


def test_the_system_prompt_counts_among_the_sources_but_under_no_other_key():
    context = {"sources": [], "found": [], "instructions": POLICY}
    assert passes(CHECK, "Shipping costs $5.", **context)
    assert not passes(checks.words_grounded("found"), "Shipping costs $5.", **context)


CAFE = {
    "name": "Luna Cafe",
    "hours": {"Monday": "9:0-17:0", "Tuesday": "9:0-17:0", "Wednesday": "10:30-14:0"},
    "attributes": {"OutdoorSeating": None, "WiFi": "no", "TakeOut": True},
}


@pytest.mark.parametrize(
    ("true", "invented"),
    [
        ("Luna Cafe has no Wi-Fi.", "Luna Cafe has Wi-Fi."),
        ("Luna Cafe offers takeout.", "Luna Cafe does not offer takeout."),
        ("There is no information on outdoor seating.", "Luna Cafe has outdoor seating."),
        ("Hours: Monday to Tuesday, 9 am to 5 pm", "Hours: Monday to Wednesday, 9 am to 5 pm"),
    ],
)
def test_a_records_nulls_booleans_and_times_are_read(true, invented):
    assert passes(CHECK, true, sources=json.dumps(CAFE))
    assert not passes(CHECK, invented, sources=json.dumps(CAFE))


def test_a_table_is_grounded_in_itself():
    table = "| Plan | Price | Seats |\n|---|---|---|\n| Basic | $5 | 1 |\n| Team | $20 | 10 |\n"
    assert result(CHECK, table, sources=[table]).value == 1


def test_one_invented_sentence_fails_among_copied_ones():
    sources = " ".join(f"Shelf {n} holds box {n}." for n in range(40))
    assert not passes(CHECK, f"{sources} Gift wrapping is free.", sources=sources)


@dataclass
class Answer:
    answer: str
    returnDays: int  # Spelled as an API might.


@pytest.mark.parametrize(
    "output",
    [Answer("Hi! It shipped.", 30), json.dumps({"answer": "Hi! It shipped.", "return_days": 30})],
)
def test_every_field_of_a_structured_output_is_a_claim(output):
    assert stated(output) == ["It shipped.", "The return days is 30."]


def test_the_reason_names_the_sentence_and_the_span_marks_it():
    invention = "Gift wrapping is free."
    output = f"Hello! Shipping costs $5. {invention} Anything else?"
    found = result(CHECK, output, sources=POLICY)
    assert found.status == "failed"
    assert invention in found.reason
    assert "Shipping" not in found.reason
    assert [output[start:end] for start, end in found.spans] == [invention]
    assert "wrapping" not in safe_reason(found)


def test_a_new_number_fails_a_claim_whose_words_are_all_known():
    assert passes(CHECK, "You can return items within 30 days.", sources=POLICY)
    assert not passes(CHECK, "You can return items within 60 days.", sources=POLICY)


@pytest.mark.parametrize(
    "sources",
    [
        ["Nothing here.", "Shipping costs $5."],
        [Document("Shipping costs $5.", metadata={"note": "gift wrapping is free"})],
        '{"shipping": {"cost": "$5"}}',
        {"shipping_cost": 5},
    ],
)
def test_sources_may_be_texts_documents_or_data(sources):
    assert passes(CHECK, "Shipping costs $5.", sources=sources)
    assert not passes(CHECK, "Gift wrapping is free.", sources=sources)


@pytest.mark.parametrize("sources", [[], "", None])
def test_with_no_sources_only_small_talk_passes(sources):
    assert not passes(CHECK, "Shipping costs $5.", sources=sources)
    assert passes(CHECK, "Sorry, I don't know.", sources=sources)


def test_a_missing_key_is_an_error_even_for_small_talk():
    assert status(CHECK, "Hello!") == "error"


def test_a_stricter_pass_mark_still_gets_a_sentence_to_mend():
    rubric = Rubric([Criterion("it", 1, CHECK, pass_at=0.95)])
    found = rubric.score("Items can be returned within 30 calendar days.", {"sources": POLICY})
    assert found.criteria["it"].status == "failed"
    assert "calendar" in found.criteria["it"].reason


def test_evidence_brings_the_heading_and_the_subject_of_a_pronoun():
    filler = " ".join(f"Shelf {n} holds box {n}." for n in range(500))
    source = (
        f"{filler}\n\n## Kitchen\nThe Nova is a toaster. It has four slots.\n\n## Other\n{filler}"
    )
    evidence = Evidence([source]).complete()
    closest = evidence.text_of(evidence.closest("There are four slots.", 100))
    assert "Kitchen: The Nova is a toaster. It has four slots." in closest


def test_only_a_whole_sentence_counts_as_verbatim():
    evidence = Evidence(["It is false that returns are free. Shipping costs $5."]).complete()
    assert evidence.has_verbatim("shipping costs $5")
    assert not evidence.has_verbatim("Shipping costs €5.")
    assert not evidence.has_verbatim("Returns are free.")


FRAGMENTS = [
    *"|-#*`[]():.,?1 \n\r\t字é",
    "```",
    "\n- ",
    "\n|---|\n",
    "It ",
    "Sorry, ",
    "\ud800",
    "x" * 300,
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(texts, texts)
def test_any_text_gets_a_mark_and_spans_inside_it(output, source):
    outcome = CHECK(output, {"sources": source})
    assert 0 <= outcome.value <= 1
    assert all(0 <= start < end <= len(output) for start, end in outcome.spans)
    evidence = Evidence([source]).complete()
    assert len(evidence.text_of(evidence.broad(output, 100))) >= bool(evidence.passages)
