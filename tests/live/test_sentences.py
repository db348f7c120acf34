"""A required `grounded` lets a stream out sentence by sentence."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, add_context, checks

from .support import Run

SOURCES = [
    "Shipping costs $5 and takes 3 days. We accept cards and cash. Dr. Lee answers on Mondays."
]
TRUE = "Hello! Shipping costs $5. Dr. Lee answers on Mondays. We accept:\n\n1. cards\n2. cash\n\n"


def gate_with(check=None, **options):
    true = Criterion("true", 1, check or checks.words_grounded("sources"), required=True, **options)
    private = Criterion("private", 0, checks.excludes(["credit"]), required=True)
    return Gate(Rubric([true, private]), {0.3: Accept(), 0: Fallback("[cut]")})


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_sentence_goes_out_before_the_stream_ends(is_async):
    chunks = pieces("Shipping takes 3 days. " + TRUE, 4)
    run = Run(gate_with(), chunks, is_async, stop_after=1, sources=SOURCES)
    assert run.out == ["Ship"]
    assert run.read < 10


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.integers(1, 200),
    st.sampled_from(
        [
            "Zebras ride free. ",
            "Zebras ride free",
            "Zebras may ride with:\n\n1. cash\n2. cards\n",
            "| Animal | Fare | Seat |\n|---|---|---|\n| Zebras | $5 | front |\n",
            "## Zebras are welcome\n",
        ]
    ),
    st.sampled_from(["", "\n\nShipping takes 3 days. Goodbye."]),
)
def test_nothing_of_an_invention_gets_out_however_the_text_is_cut(size, invention, rest):
    run = Run(gate_with(), pieces(TRUE + invention + rest, size), sources=SOURCES)
    assert run.text.startswith(TRUE)
    assert run.text.endswith("[cut]")
    assert "Z" not in run.text
    assert run.actions == ["fallback"]


@pytest.mark.parametrize("size", [1, 7, 500])
def test_a_supported_stream_comes_out_whole(size):
    run = Run(gate_with(), pieces(TRUE, size), sources=SOURCES)
    assert (run.text, run.actions) == (TRUE, ["accept"])


def test_another_required_check_still_cuts_a_supported_sentence():
    text = "We accept credit. Bye."
    assert "credit" not in Run(gate_with(), pieces(text, 2), sources=[text]).text


def test_json_is_held_to_its_end():
    text = '{"answer": "Shipping costs $5. Zebras ride free. Bye."}'
    assert Run(gate_with(), pieces(text, 3), sources=SOURCES).text == "[cut]"


def test_the_criterions_own_pass_mark_decides():
    chunks = ["Shipping takes 3 working days. ", "Bye."]
    assert Run(gate_with(), chunks, sources=SOURCES).actions == ["accept"]
    assert Run(gate_with(pass_at=0.95), chunks, sources=SOURCES).text == "[cut]"


def test_nothing_gets_out_without_sources_or_without_the_model(tmp_path):
    unloadable = gate_with(checks.grounded(model=tmp_path))
    for run in (Run(gate_with(), [TRUE]), Run(unloadable, [TRUE], sources=SOURCES)):
        assert (run.out, run.actions) == ([], ["reject"])


@pytest.mark.parametrize("is_async", [False, True])
def test_the_real_model_releases_a_paraphrase_and_stops_an_invention(is_async):
    pytest.importorskip("torch", reason="needs the local extra")
    text = "You can pay in cash. Shipping is free. Anything else? " + "Bye. " * 20
    run = Run(gate_with(checks.grounded()), pieces(text, 6), is_async, sources=SOURCES)
    assert run.text == "You can pay in cash. [cut]"
    assert run.read < 12


def test_sources_may_be_added_inside_the_generator():
    @gate_with().live
    def answer():
        add_context(sources=SOURCES)
        yield from pieces(TRUE, 5)

    assert "".join(answer()) == TRUE
