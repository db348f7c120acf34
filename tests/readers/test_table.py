"""Every cell of the table in docs/sdks.md, through the SDK's real client."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest

from rubricgate import Rejected, checks, reply_text, tool_arguments

from . import wire
from .gates import CLEAN, LEAK, gate_of, private, status_of
from .sdks import SDK_WARNINGS, SDKS

pytestmark = SDK_WARNINGS

DROP_STREAMED_REFUSALS = {"LiteLLM"}
if version("langchain-openai").startswith("1.6."):
    DROP_STREAMED_REFUSALS |= {"LangChain", "LangGraph"}
# LiteLLM makes up a finish reason, and the Agents SDK raises its own error.
HIDE_AN_EARLY_END = {"LiteLLM", "OpenAI Agents"}


def cells(*endings, forms=("whole", "stream"), only=lambda sdk: True):
    params = [
        pytest.param((sdk, form, ending), id="-".join([sdk.row, sdk.variant, form, ending]))
        for sdk in filter(only, SDKS)
        for form in forms
        for ending in endings or sdk.endings
        if getattr(sdk, form) and ending in sdk.endings
        if sdk.row not in DROP_STREAMED_REFUSALS or (form, ending) != ("stream", "refusal")
    ]
    return pytest.mark.parametrize("cell", params)


@pytest.fixture
def asking(provider, cell):
    """Gives a function that calls the SDK, and gets these pieces of text."""
    sdk, form, ending = cell

    def script(pieces):
        provider.say(sdk.wire(pieces, ending, form == "stream"))
        return lambda: getattr(sdk, form)(provider.url)

    return script


@cells("stop")
def test_the_text_is_scored_once_without_reasoning_and_its_tokens_are_counted(asking, cell):
    decision = private().run(asking(CLEAN))
    assert (decision.action, decision.result.response) == ("accept", "It ships today.")
    usage = decision.attempt.usage
    assert (usage.input_tokens, usage.output_tokens) == (5, 7)
    assert usage.model == (None if cell[0].row == "Bedrock" else "m")


@cells("stop")
def test_an_address_in_several_pieces_is_found(asking):
    assert status_of(private().run(asking(LEAK))) == "failed"


@cells("stop", forms=["stream"])
def test_a_stream_is_replayed_as_it_came_held_or_live(asking):
    for decorate in (private(), private().live):
        made = list(asking(CLEAN)())

        def stream(made=made):
            yield from made

        assert list(map(id, decorate(stream)())) == list(map(id, made))


@cells("stop", forms=["stream"])
def test_a_live_stream_is_cut_before_the_chunk_that_starts_an_address(asking):
    made, got = list(asking(LEAK)()), []

    @private().live
    def stream():
        yield from made

    with pytest.raises(Rejected):
        got.extend(stream())
    assert "kim" not in private(extract=reply_text).run(lambda: iter(got)).result.response


@cells("stop", "length", "content_filter", "refusal")
def test_checks_are_told_the_finish_reason(asking, cell):
    seen = []
    gate = gate_of(
        lambda _, context: not seen.append(context.get("finish_reason")), accept_truncated=True
    )
    gate.run(asking(CLEAN))
    sdk, form, ending = cell
    assert seen == [None if (sdk.row, form) == ("OpenAI Agents", "whole") else ending]


@cells("length", "content_filter")
def test_a_reply_that_was_cut_off_passes_only_if_the_gate_allows_it(asking):
    assert private().run(asking(CLEAN)).action == "reject"
    assert private(accept_truncated=True).run(asking(CLEAN)).action == "accept"


@cells("refusal")
def test_a_refusal_fails_whatever_its_words(asking):
    assert status_of(gate_of(checks.no_refusal()).run(asking(CLEAN))) == "failed"


@cells("content_filter")
def test_a_reply_that_the_filter_emptied_cannot_be_scored(asking):
    decision = private().run(asking([]))
    assert (decision.action, status_of(decision)) == ("reject", "error")


@cells("tool_call")
def test_a_tool_call_passes_unscored_unless_it_is_the_answer(asking):
    assert status_of(gate_of(checks.word_count(min=1)).run(asking([]))) == "skipped"
    decision = private(extract=tool_arguments).run(asking([]))
    assert (decision.result.response, status_of(decision)) == (wire.ARGUMENTS, "failed")


@cells("stop")
def test_an_own_check_gets_the_text(asking):
    gate = gate_of(lambda output, _: output == "It ships today.")
    assert gate.run(asking(CLEAN)).action == "accept"


@cells("stop", only=lambda sdk: sdk.row not in ("Bedrock", "Ollama", "LangChain", "LangGraph"))
def test_the_attempt_has_the_replys_id(asking):
    assert private().run(asking(CLEAN)).attempt.response_id in ("c1", "resp_1", "msg_1", "r1")


@cells("stop", forms=["stream"], only=lambda sdk: sdk.row not in HIDE_AN_EARLY_END)
def test_a_stream_that_closes_before_its_last_event_is_cut_off(provider, cell):
    sdk = cell[0]
    events = sdk.wire(["You may cancel, ", "unless"], "stop", True)
    last = next(index for index, event in enumerate(events) if "unless" in str(event))
    del events[last + 1 :]
    provider.say(events)
    assert private().run(lambda: sdk.stream(provider.url)).action == "reject"


def test_the_docs_list_these_sdks_and_their_finish_reasons():
    page = (Path(__file__).parents[2] / "docs/sdks.md").read_text(encoding="utf-8")
    table = re.search(r"^\| SDK .*?\n\n", page, re.S | re.M)[0].strip().splitlines()[2:]
    rows = [line.strip("| ").split(" | ") for line in table]
    every = "`length`, `tool_call`, `content_filter`, `refusal`"
    cells = {row[0]: re.sub(r"^all\b", every, row[-1]) for row in rows}
    listed = {name: {"stop", *re.findall(r"`(\w+)`", cell)} for name, cell in cells.items()}
    assert listed == {
        row: {ending for sdk in SDKS if sdk.row == row for ending in sdk.endings}
        for row in {sdk.row for sdk in SDKS}
    }
