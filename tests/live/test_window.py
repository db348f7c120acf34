"""How much a live stream holds back, however its text is cut into chunks."""

import statistics
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from rubricgate import Accept, Gate, Rejected, Rubric
from rubricgate.checks._detectors import detectors_of
from tests.checks.samples import LABELLED_SECRETS, PERSONAL, SECRETS

from .support import PROSE, SAFE, Run

ONLY_SAFE = Gate(Rubric([("safe", 1, SAFE)]), {1: Accept()})


def test_the_tail_held_back_on_prose_is_short():
    text, tails, out = PROSE * 5, [], []

    @ONLY_SAFE.live
    def reply():
        for start in range(0, len(text), 4):
            tails.append(start - sum(map(len, out)))
            yield text[start : start + 4]

    for chunk in reply():
        out.append(chunk)
    assert "".join(out) == text
    assert statistics.median(tails) <= 64


FORBIDDEN = [
    *(value for _, value in PERSONAL),
    *SECRETS,
    *("".join(parts) for parts in LABELLED_SECRETS),
    *["Cat", "money \n**back", "cafe\u0301", "退款", "C++", "a long secret project name"],
    *["call me on 467 3395", "467 3395 (mobile)", "4111" + "\u200b" * 200 + "111111111111"],
]
HARMLESS = [
    *["egory", "money", "a long secret", "version ", "order ", "4111 1111", "password is "],
    *[*" \n._-@(+1字é\u0301", "  ", "x" * 70, "y" * 600, PROSE],
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.sampled_from(FORBIDDEN) | st.sampled_from(HARMLESS * 3), max_size=6).map("".join),
    st.sets(st.integers(0, 400), max_size=12) | st.integers(1, 7).map(lambda n: range(0, 4000, n)),
)
def test_however_it_is_chunked_no_part_of_a_match_gets_out_and_clean_text_does(text, cuts):
    edges = sorted({0, len(text), *(cut for cut in cuts if cut < len(text))})
    done = Run(ONLY_SAFE, [text[start:end] for start, end in pairwise(edges)])
    starts = [
        window.form.origins(text)[span.start]
        for window in detectors_of(SAFE, {})
        for span in window.detections(window.form.of(text))
    ]
    assert bool(starts) is not bool(SAFE(text, {}))
    if starts:
        assert isinstance(done.raised, Rejected)
        assert text[: min(starts)].startswith(done.text)
    else:
        assert (done.text, done.raised) == (text, None)
