"""Preambles, placeholders, repetition and cut-off answers. The cases are model-labelled."""

from enum import Enum

import pytest

from rubricgate import checks

from .helpers import passes, result

PRODUCTS = [("Desk", 90), ("Lamp", 20), ("Chair", 45)]
GeminiReason = Enum("GeminiReason", ["STOP", "MAX_TOKENS"])


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("As an AI language model, I think so.", False),
        ("Tea. But I’m just an AI, so ask a doctor.", False),
        ("Sure! The capital is Oslo.", False),
        ("Certainly, here is the list.", False),
        ("Great question. Oslo.", False),
        ("She works as an AI researcher.", True),
        ("Sure enough, it rained.", True),
        ("Here are the steps:\n1. Open it.", True),
    ],
)
def test_preambles(text, is_clean):
    assert passes(checks.no_ai_preamble(), text) is is_clean


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("Best, [Your Name]", False),
        ("Dear [Customer Name],", False),
        ("Due {{ date }}", False),
        ("Hi {first_name}", False),
        ("See <insert link>", False),
        ("Price: TBD", False),
        ("Lorem ipsum dolor", False),
        ("See [1], [your order](https://example.com) and [sic].", True),
        ('- [x] {"name": 1} and <b>bold</b>, row[name], \\frac{abc}{def}', True),
        ("Use `{name}`:\n```\n# TODO\n```", True),
        ("Write to [redacted email].", True),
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
def test_placeholders(text, is_clean):
    assert passes(checks.no_placeholders(), text) is is_clean


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("I will check that. One. I will check that. Two. I will check that!", False),
        ("It is " + "very " * 12, False),
        ("go on and on " * 4, False),
        ("我不知道" * 5, False),
        ("a" * 100, False),
        ("I will check that. Then I will check that. It is very very good.", True),
        ("| 0 | 0 | 0 |\n" * 9 + "-" * 80, True),
    ],
)
def test_repetition(text, is_clean):
    assert passes(checks.no_repetition(), text) is is_clean


def test_a_chorus_can_be_allowed():
    song = "".join(f"Verse {n}.\nWe sing it all again.\n" for n in "abc")
    assert not passes(checks.no_repetition(), song)
    assert passes(checks.no_repetition(max=3), song)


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


@pytest.mark.parametrize("reason", ["length", "max_tokens", GeminiReason.MAX_TOKENS])
def test_a_reply_that_hit_the_token_limit_fails(reason):
    found = result(checks.not_truncated(), "The lamp costs", finish_reason=reason)
    assert found.status == "failed"
    assert "shorter" in found.reason


@pytest.mark.parametrize("reason", ["stop", "tool_call", None, GeminiReason.STOP])
def test_any_other_finish_reason_passes(reason):
    assert passes(checks.not_truncated(), {"price": 40}, finish_reason=reason)


def test_a_reply_with_no_finish_reason_passes():
    assert passes(checks.not_truncated(), "The lamp costs $40.")
