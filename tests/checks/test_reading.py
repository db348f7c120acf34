"""The Markdown reader that the checks share."""

import random

import pytest

from rubricgate import checks
from rubricgate.checks._text import blocks_in, sentence_spans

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
