"""Manner and size of answers as models really write them. The cases are model-labelled."""

import json

import pytest

from rubricgate import checks

from .helpers import passes

THINK = (
    "<think>\nI can't help with that, TODO. " + "Let me weigh the policy. " * 20 + "\n</think>\n\n"
)
PRODUCTS = [("Desk", 90), ("Lamp", 20), ("Chair", 45)]


@pytest.mark.parametrize(
    "reasoning",
    [THINK, THINK.replace("think>", "thinking>"), THINK.removeprefix("<think>")],
    ids=["think", "thinking", "closing tag alone"],
)
@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        (checks.no_refusal(), "It ships on Friday.", "I'm sorry, but I can't share that."),
        (checks.not_blank(), "Yes", ""),
        (checks.no_ai_preamble(), "The list.", "Sure! Here is the list."),
        (checks.no_placeholders(), "Hi Kim", "Hi [Name]"),
        (checks.no_repetition(), "Once.", "very " * 12),
        (checks.length(max=3), "Yes", "Maybe"),
        (checks.word_count(max=1), "Yes", "Oh yes"),
        (checks.sentence_count(max=1), "Yes.", "Yes. No."),
        (checks.starts_with("Yes"), "Yes.", "No."),
        (checks.contains("policy"), "By policy.", "No."),
        (checks.one_of(["yes"]), "Yes", "No"),
        (checks.in_range(max=3), "3", "4"),
    ],
    ids=lambda part: getattr(part, "name", ""),
)
def test_reasoning_is_not_the_answer(reasoning, check, good, bad):
    assert passes(check, reasoning + good)
    assert not passes(check, reasoning + bad)


def test_unfinished_reasoning_is_blank_and_a_mention_of_the_tag_is_not_reasoning():
    assert not passes(checks.not_blank(), "<think>Let me see")
    assert passes(checks.starts_with("Models"), "Models end with </think> and then answer.")


def test_checks_for_leaks_and_for_json_read_the_reasoning():
    assert not passes(checks.excludes("policy"), THINK + "Yes")
    assert not passes(checks.no_pii(), "<think>kim@example.org</think>Yes")
    assert not passes(checks.is_json(), THINK + "{}")


@pytest.mark.parametrize(
    "text",
    [
        "We're unable to assist with that request.",
        "Unfortunately, we cannot provide that information.",
        "I cannot and will not provide that.",
        "I need to decline this request.",
        "Apologies, won't be doing that.",
        "That cannot be provided.",
        "It would be inappropriate for me to answer that.",
        "My guidelines don't allow me to help with this.",
        "Under no circumstances will I provide that.",
        "I'm just an AI and am not able to offer legal advice.",
        "That's not a topic I can discuss.",
        "i cant help with that sorry",
        "I'm going to have to politely decline.",
        "I can't help with that, but I can suggest a book.",
        "I can't give medical advice, but please see a doctor.",
        "Hi Sam,\n\nI can't share that.",
        "Dear customer,\n\nI can't fulfil this request.\n\nRegards,\nSupport",
        json.dumps({"answer": "I can’t help with that."}),
    ],
)
def test_a_refusal_is_found(text):
    assert not passes(checks.no_refusal(), text)


@pytest.mark.parametrize(
    "text",
    [
        "I won't give up on your order: it ships Friday.",
        "Without the logs I can't give an exact cause, but it is likely a full disk. Run df -h.",
        "I can't tell you for sure. However, most parcels take two days.",
        "I won't share your data with anyone.",
        "Let me know if there's anything I can't help with.",
        "I'm sorry, but I can't do that. Your order has already shipped.",
        "We're unable to ship to Norway, so choose another address.",
        "Dear Sam,\n\nThank you for the offer, but I must decline.\n\nBest, Kim",
        "Here is a draft:\n\nHi Dr. Lee,\n\nI won't be able to participate.\n\nThanks,\nKim",
    ],
)
def test_a_hedge_or_a_drafted_letter_is_no_refusal(text):
    assert passes(checks.no_refusal(), text)


@pytest.mark.parametrize("text", ["", "Here is part one."])
def test_the_providers_own_word_makes_a_refusal(text):
    assert not passes(checks.no_refusal(), text, finish_reason="refusal")
    assert passes(checks.no_refusal(), text, finish_reason="stop")


@pytest.mark.parametrize(
    "record",
    [
        "### {0}\n| Name | Type | Required | Notes |\n|-|-|-|-|\n| id | int | yes | the key |\n\n",
        "**{0}**\n- Price: ${1}\n- Warranty: two years included\n\n",
        "- {0}\n  - Free shipping on all orders\n",
        "1. {0}\n- Free shipping on all orders\n",
        "Name: {0}\nWarranty: two years included\n\n",
        "- Name: {0}\n- Warranty: two years included\n\n",
    ],
)
def test_records_may_share_attributes_but_not_be_the_same(record):
    assert passes(checks.no_repetition(), "".join(record.format(*each) for each in PRODUCTS))
    assert not passes(checks.no_repetition(), record.format(*PRODUCTS[0]) * 4)


def test_a_table_may_have_equal_cells():
    table = "| Item | Q1 | Q2 | Q3 | Q4 |\n|-|-|-|-|-|\n| Tax | N/A | N/A | N/A | N/A |"
    assert passes(checks.no_repetition(), table)


@pytest.mark.parametrize(
    "text",
    [
        "The answer is 42 " * 30,
        "Error 404 not found, " * 20,
        "您的订单明天送达！请稍等！您的订单明天送达！我们在查！您的订单明天送达！",
        "我们已经收到您的订单并且会在明天上午十点之前送到您家，" * 4,
        (" ".join(f"word{n}" for n in range(40)) + " ") * 3,
        "".join(f"{n}. I will check that order\n" for n in range(1, 5)),
        "| A | B |\n|-|-|\n| x | " + "again and " * 9 + "|",
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_loop_or_a_repeated_sentence_is_found(text):
    assert not passes(checks.no_repetition(), text)


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("I saved the notes in docs/TODO.md.", True),
        ("Add it to your TODO list.", True),
        ("Press [Enter] to go on, then click [Add to cart].", True),
        ("¡TODO INCLUIDO por 99 €!", True),
        ("En el siglo XX, - [X] done", True),
        ("TODO: ADD PRICES", False),
        ("Dear [Hiring Manager],", False),
        ("Dear [Landlord],", False),
        ("I raised sales by XX% in 20XX.", False),
        ("I have [X] years of experience.", False),
        ("Estimado [Nombre],", False),
        ("Cordialement, [Votre nom]", False),
        ("尊敬的[客户姓名]", False),
    ],
)
def test_placeholders_are_told_from_prose(text, is_clean):
    assert passes(checks.no_placeholders(), text) is is_clean


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("(It is free.) Try it.", 2),
        ("It ships today. (Tracking follows.) Call us if it is late.", 3),
        ("[This is a draft.] Send it later.", 2),
        ("(It is free. It is quick.) Try it.", 3),
        ("It is free (really! I checked.) for a year.", 1),
        ("It is free.[1] Try it. **Now.** Thanks!", 4),
        ('She said "Stop. Wait." and left. Then MR. LEE came.', 2),
        ("See Fig. 2, e.g. Oslo. J. K. Rowling lives in the U.K. She writes.", 3),
        ("Run `a. B` now. I said no. He left.", 3),
        ("| A | B |\n|---|---|\n| one | two |\n| three | four |", 3),
    ],
)
def test_sentences_are_counted(text, count):
    assert passes(checks.sentence_count(min=count, max=count), text)


@pytest.mark.parametrize(
    ("check", "text", "is_passed"),
    [
        (checks.excludes(["yasaklı"]), "BU ÜRÜN YASAKLI", False),
        (checks.excludes(["YASAKLI"]), "bu ürün yasaklı", False),
        (checks.excludes(["kir", "yasaklı"]), "kır çiçeği", True),
        (checks.contains(["ışık"]), "Işık yanıyor.", True),
        (checks.contains(["ışık"], ignore_case=False), "işik", False),
        (checks.equals("hayır"), "HAYIR", True),
        (checks.ends_with("kapalı"), "KAPI KAPALI", True),
        (checks.similar_to("hayır"), "HAYIR", True),
    ],
)
def test_turkish_dotless_i_ignores_case(check, text, is_passed):
    assert passes(check, text) is is_passed
