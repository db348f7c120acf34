from decimal import Decimal

import pytest

from rubricgate import checks

from .helpers import passes, result, status


@pytest.mark.parametrize(
    ("factory", "text", "count"),
    [
        (checks.length, "cafe\u0301", 4),
        (checks.length, "", 0),
        (checks.word_count, "Don't stop - it's a well-known **fact**.", 6),
        (checks.word_count, "Don’t stop — it’s a well-known **fact**.", 6),
        (checks.word_count, "wait—what", 2),
        (checks.word_count, "请申请refund谢谢。", 6),
        (checks.word_count, "cafe\u0301 नमस्ते 🙂", 2),
        (checks.sentence_count, "Dr. Lee paid $3.50 in the U.S. today. Is that right?", 2),
        (checks.sentence_count, "你好。再见！好吗？", 3),
        (checks.sentence_count, "A line that\nwraps here.", 1),
        (checks.sentence_count, "# Title\nSteps:\n1. Open it.\n2. Close it.", 3),
        (checks.sentence_count, "- one thing\n- another", 2),
        (checks.sentence_count, "Run it.\n```\na. B. c. D\n```", 1),
        (checks.sentence_count, "42.", 1),
        (checks.sentence_count, " ... ", 0),
        (checks.sentence_count, "Mr. Lee was here at 5 p.m. on Monday. " * 300, 300),
        (checks.sentence_count, "word " * 2000, 1),
        (checks.paragraph_count, "One\nstill one\r\n \r\nTwo\n\n\n\nThree\n", 3),
        (checks.paragraph_count, "# Title\n\nOne\n***\nTwo", 2),
        (checks.paragraph_count, "One\n\n```\na\n\nb\n```\n", 2),
        (checks.bullet_count, "- a\n* b\n  + c\n• d", 4),
        (checks.bullet_count, "1. a\n2) b\n3.5 is not one", 2),
        (checks.bullet_count, "1. Heading\n- a\n- b", 2),
        (checks.bullet_count, "**Bold**\n* * *\n---\n-5 degrees\n```\n- code\n```", 0),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_counts(factory, text, count):
    found = result(factory(min=count, max=count), text)
    assert found.status == "passed", found.reason
    assert not passes(factory(min=count + 1), text)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"max": 2}, "3 words; at most 2"),
        ({"max": 0}, "3 words; at most 0"),
        ({"min": 4}, "3 words; at least 4"),
        ({"min": 1, "max": 1}, "3 words; exactly 1"),
        ({"min": 4, "max": 6}, "3 words; at least 4 and at most 6"),
    ],
)
def test_a_reason_gives_the_count_and_the_limit(limits, reason):
    assert result(checks.word_count(**limits), "one two three").reason == reason


def test_occurrences_counts_every_case_and_no_overlap():
    assert passes(checks.occurrences("zeta", min=3, max=3), "zeta Zeta ZETA zetas")
    assert passes(checks.occurrences("aa", min=2, max=2, whole_words=False), "aaaaa")


@pytest.mark.parametrize("output", [0, 1500, 2.5, Decimal("3"), " 1,200.50 ", "1e3", ".5", "１２"])
def test_numbers_and_their_text_are_in_range(output):
    assert passes(checks.in_range(min=0, max=1500), output)


@pytest.mark.parametrize(
    "output",
    [
        -1,
        "−1",
        pytest.param(10**400, id="huge"),
        float("nan"),
        "nan",
        "1e999",
        "about 5",
        "",
        "-",
        "e5",
        "1,2",
    ],
)
def test_all_else_is_out_of_range(output):
    assert not passes(checks.in_range(min=0, max=1500), output)


@pytest.mark.parametrize("output", [True, None, {"total": 3}])
def test_what_is_no_number_cannot_be_scored(output):
    assert status(checks.in_range(min=0), output) == "error"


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
