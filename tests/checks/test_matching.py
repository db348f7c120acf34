import enum
import re
from decimal import Decimal

import pytest

from rubricgate import checks

from .helpers import passes, result, status


class Label(str, enum.Enum):  # noqa: UP042 (its str() is not its value)
    BILLING = "billing"
    OTHER = "other"


@pytest.mark.parametrize("text", ["", " \n\t", "\u200b\u00a0\ufeff"])
def test_white_space_and_invisible_characters_are_blank(text):
    assert not passes(checks.not_blank(), text)
    assert passes(checks.not_blank(), text + "0")


@pytest.mark.parametrize(
    ("term", "text", "is_found"),
    [
        ("cat", "education", False),
        ("cat", "cat_food", False),
        ("cat", "a _cat_ and", True),
        ("cat", "education of a **Cat**.", True),
        ("C++", "I use C++ daily", True),
        ("C++", "ABC++", False),
        ("a.c", "abc", False),
        ("$5", "only $5.", True),
        ("$5", "only $50", False),
        ("refund", "请申请refund谢谢", True),
        ("退款", "请申请退款谢谢", True),
        ("환불", "환불을 요청", True),
        ("가", "각", False),
        ("refund", "re\u200bfund", True),
        ("refund", "ｒｅｆｕｎｄ", True),
        ("can't", "I can’t", True),
        ("e-mail", "e\u2011mail", True),
        ("café", "CAFE\u0301", True),
        ("cafe", "cafe\u0301", False),
        ("straße", "STRASSE", True),
        ("istanbul", "İstanbul", True),
        ("Acme", "Acme™ tools", True),
        ("money back", "money\n  back", True),
        ("money back", "money **back**", True),
        ("money back", "money backpack", False),
        ("a * b", "so a * b", True),
    ],
)
def test_terms_match_whole_words_as_models_write_them(term, text, is_found):
    assert passes(checks.contains(term), text) is is_found
    assert passes(checks.excludes([term]), text) is not is_found


def test_whole_words_and_case_can_be_turned_off():
    assert passes(checks.contains("cat", whole_words=False), "education")
    assert not passes(checks.contains("Cat", ignore_case=False), "a cat")


def test_contains_names_what_is_missing_and_can_score_a_share():
    terms = ["red", "green", "blue", "black"]
    assert result(checks.contains(terms), "red green").reason == 'mention "blue", "black"'
    assert result(checks.contains(terms), "red green").value is False
    assert result(checks.contains(terms, partial=True), "red").value == 0.25
    assert passes(checks.contains(terms, at_least=2), "blue red")
    assert result(checks.contains(terms, at_least=2, partial=True), "red").value == 0.5


def test_excludes_searches_keys_values_and_numbers_but_not_across_them():
    assert not passes(checks.excludes("zeta"), {"a": [{"b": "Zeta"}]})
    assert not passes(checks.excludes("zeta"), {"zeta": 1})
    assert not passes(checks.excludes("4711"), {"code": 4711})
    assert passes(checks.excludes("money back"), ["money", "back"])


@pytest.mark.parametrize(
    ("check", "output", "is_equal"),
    [
        (checks.equals("Paris"), " paris\n", True),
        (checks.equals("Paris", ignore_case=False), "paris", False),
        (checks.equals("Paris"), "Paris, France", False),
        (checks.equals(42), "42", True),
        (checks.equals(42), 42.0, True),
        (checks.equals(1), True, False),
        (checks.equals(1.5), Decimal("1.5"), True),
        (checks.equals({"a": [1]}), {"a": (1,)}, True),
        (checks.one_of(["billing", "other"]), Label.BILLING, True),
        (checks.one_of(["billing"], ignore_case=False), Label.BILLING, True),
        (checks.one_of(Label), "Other", True),
        (checks.one_of({"a": "x"}.values()), "x", True),
        (checks.one_of(["billing"]), "It is billing", False),
        (checks.one_of(["billing"]), "", False),
    ],
)
def test_equality(check, output, is_equal):
    assert passes(check, output) is is_equal


@pytest.mark.parametrize(
    ("check", "text", "is_there"),
    [
        (checks.starts_with("Yes"), "\n**yes**, it is", True),
        (checks.starts_with("Yes"), "Yesterday", False),
        (checks.starts_with(["Hi", "Dear"]), "Dear Kim", True),
        (checks.starts_with("#"), "# Title", True),
        (checks.ends_with("?"), "“Anything else?”\n", True),
        (checks.ends_with("?"), "Why? Because.", False),
        (checks.ends_with("the end"), "and that is the\nend", True),
        (checks.ends_with("end"), "my friend", False),
        (checks.ends_with("?"), "", False),
    ],
)
def test_edges(check, text, is_there):
    assert passes(check, text) is is_there


def test_a_pattern_is_searched_for_and_keeps_its_flags():
    assert passes(checks.matches(r"#\d+"), "order #12 is late")
    assert not passes(checks.matches("ORDER"), "order")
    assert passes(checks.matches(re.compile("^ORDER", re.I | re.M)), "x\norder")
    assert not passes(checks.matches(re.compile(r"\w", re.ASCII)), "é")


def test_a_runaway_pattern_is_an_error():
    found = result(checks.matches(r"(a|aa)+$", timeout=0.05), "a" * 60 + "!")
    assert found.status == "error"
    assert "timeout=" in found.reason


@pytest.mark.parametrize(
    ("keyword", "text", "is_found"),
    [
        ("Oslo", "banana", False),
        ("Oslo", "o", False),
        ("Oslo", "", False),
        ("refund policy", "See our Refnud policy for details", True),
        ("abcde", "xx abcdx xx", True),
    ],
)
def test_fuzzy_contains_has_a_default_threshold(keyword, text, is_found):
    assert passes(checks.fuzzy_contains(keyword), text) is is_found


def test_similarity_is_partial_credit_and_holds_up_on_long_text():
    text = "please retry later. " * 15
    assert result(checks.similar_to("Note: " + text), "FYI - " + text).value == pytest.approx(
        0.98, abs=0.01
    )
    assert not passes(checks.similar_to("Oslo"), "banana")
    assert passes(checks.similar_to("Oslo"), "oslo ")


def test_texts_too_long_to_compare_are_an_error():
    assert status(checks.similar_to("ab" * 100_000), "ba" * 100_000) == "error"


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
