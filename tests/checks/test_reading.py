"""How checks read Markdown, and skip a model's reasoning."""

import random

import pytest

from rubricgate import checks
from rubricgate.checks._text.markdown import blocks_in, sentence_spans

from .helpers import passes

DOCUMENT = """## Plans ##
Pick one:
- Basic, which
  wraps
  1. cheap
• Pro
> quoted

| Plan | Price |
|---|--:|
| A \\| B | |

- ```py
  x = 1
  ```
"""


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_blocks_have_their_kind_place_and_depth(line_break):
    text = DOCUMENT.replace("\n", line_break)
    found = [
        (block.kind, [text[a:b] for a, b in block.cells or block.lines], block.depth, block.marker)
        for block in blocks_in(text)
    ]
    assert found == [
        ("heading", ["Plans"], 0, "##"),
        ("paragraph", ["Pick one:"], 0, ""),
        ("item", ["Basic, which", "wraps"], 1, "-"),
        ("item", ["cheap"], 2, "1."),
        ("item", ["Pro"], 3, "•"),
        ("paragraph", ["quoted"], 0, ""),
        ("header", ["Plan", "Price"], 0, ""),
        ("row", ["A \\| B", ""], 0, ""),
        ("code", ["x = 1"], 1, "py"),
    ]


@pytest.mark.parametrize(
    "before",
    ["- ```\n  code\n  ```\n", "1. ```sh\nls\n```\n", "> " * 40, "- " * 40, "<div>\n", "\n    "],
)
def test_no_markup_hides_the_rest_of_an_answer(before):
    assert not passes(checks.no_placeholders(), f"{before}Regards, [Your Name]")
    assert "Regards" in str(
        [f"{before}Regards"[a:b] for a, b in sentence_spans(f"{before}Regards")]
    )


def test_every_word_is_in_exactly_one_block():
    parts = [
        "word",
        "word",
        " ",
        "\n",
        "\n",
        "\r\n",
        "- ",
        "> ",
        "1. ",
        "# ",
        "|",
        "|-|",
        "```",
        "\t",
    ]
    parts += ["\u2028", "\xa0", "\0", "\ud800", "---", "•", "\r"]
    chance = random.Random(0)
    for _ in range(3000):
        text = "".join(chance.choices(parts, k=14))
        blocks = blocks_in(text)
        assert sum(text[b.start : b.end].count("word") for b in blocks) == text.count("word"), text


def test_a_long_paragraph_is_split_like_a_short_one():
    assert len(sentence_spans("It ships at 5 p.m. EST, in approx. 3 days. " * 500)) == 500


THINK = (
    "<think>\nI can't help with that, TODO. " + "Let me weigh the policy. " * 20 + "\n</think>\n\n"
)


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
