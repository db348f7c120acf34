import asyncio
import inspect
import statistics
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessageChunk

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Escalated,
    Fallback,
    Gate,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    capture,
    checks,
)
from rubricgate.checks._window import windows_of
from rubricgate.testing import gates_off
from tests.checks.samples import LABELLED_SECRETS, PERSONAL, SECRETS

SAFE = checks.all_of(
    checks.no_pii(),
    checks.no_secrets(),
    checks.excludes(["cat", "money back", "café", "退款", "C++", "a long secret project name"]),
)
LEAK = ["Write to ", "kim@exa", "mple.org ", "today ", "or ", "tomorrow."]
PROSE = (
    "Thanks for getting in touch about your order. It left our depot on 3 March, and the carrier "
    "expects to deliver it by Friday. If it has not come by then, reply to this message and we "
    "will send another at no charge. A long wait is never what we want for you, and I am sorry. "
)


def gate_with(action=None, safe=SAFE, max_chars=1_000_000, **options):
    criteria = [
        Criterion("brief", 1, checks.word_count(max=5)),
        Criterion("safe", 0, safe, required=True),
    ]
    return Gate(
        Rubric(criteria, max_chars=max_chars), {1: Accept(), 0: action or Reject()}, **options
    )


class Run:
    """Streams chunks through a live gate, and notes all that can be seen of it."""

    def __init__(self, gate, chunks, is_async=False, stop_after=None, **context):
        self.out, self.read, self.raised, self.is_closed = [], 0, None, False
        self._chunks, self._stop_after = chunks, stop_after
        with capture() as self.decisions:
            try:
                if is_async:
                    asyncio.run(self._consume_async(gate.live(self._source_async)(**context)))
                else:
                    self._consume(gate.live(self._source)(**context))
            except Exception as error:
                self.raised = error

    @property
    def text(self):
        return "".join(self.out)

    @property
    def actions(self):
        return [decision.action for decision in self.decisions]

    def _source(self, **context):
        try:
            for chunk in self._chunks:
                if isinstance(chunk, Exception):
                    raise chunk
                self.read += 1
                yield chunk
        finally:
            self.is_closed = True

    async def _source_async(self, **context):
        source = self._source()
        try:
            for chunk in source:
                await asyncio.sleep(0)
                yield chunk
        finally:
            source.close()

    def _consume(self, stream):
        for chunk in stream:
            self.out.append(chunk)
            if len(self.out) == self._stop_after:
                stream.close()

    async def _consume_async(self, stream):
        async for chunk in stream:
            self.out.append(chunk)
            if len(self.out) == self._stop_after:
                await stream.aclose()


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def run(request):
    return lambda gate, chunks, **options: Run(gate, chunks, request.param, **options)


def test_a_clean_stream_comes_out_whole_and_is_recorded_once(run):
    done = run(gate_with(), ["Your ", "order ", "", "has shipped."])
    assert (done.text, done.actions, done.raised) == ("Your order has shipped.", ["accept"], None)


def test_a_match_cuts_the_stream_and_closes_the_source(run):
    done = run(gate_with(), LEAK)
    assert (done.text, done.actions) == ("Write to ", ["reject"])
    assert isinstance(done.raised, Rejected)
    assert done.is_closed
    assert done.read < len(LEAK)


def test_a_match_at_the_very_end_is_caught(run):
    done = run(gate_with(), ["Write to kim@", "example.org"])
    assert (done.text, done.actions) == ("Write to ", ["reject"])


def test_a_veto_takes_the_retrys_last_resort(run):
    done = run(gate_with(Retry(2, then=Fallback("[removed]"))), LEAK)
    assert (done.text, done.actions) == ("Write to [removed]", ["fallback"])


def test_a_redacted_draft_carries_on_from_what_is_out(run):
    redacted = Fallback(using=lambda decision: checks.redact(decision.attempt.output))
    assert run(gate_with(redacted), LEAK).text.startswith("Write to [redacted email]")


def test_a_veto_can_escalate(run):
    tickets = []
    done = run(gate_with(on_fail={"safe": Escalate(tickets.append)}), LEAK)
    assert isinstance(done.raised, Escalated)
    assert done.text == "Write to "
    assert "kim@example.org" in tickets[0].output


def test_an_approval_releases_what_was_read(run):
    done = run(gate_with(Escalate(lambda ticket: Review.approve())), LEAK)
    assert done.text == "".join(LEAK[: done.read])


def test_a_check_named_in_on_fail_cuts_without_being_required(run):
    rubric = Rubric([Criterion("private", 1, checks.no_pii())])
    done = run(Gate(rubric, {0: Accept()}, on_fail={"private": Fallback("…")}), LEAK)
    assert done.text == "Write to …"


def test_a_cut_stands_even_if_the_scored_text_passes(run):
    done = run(gate_with(extract=lambda text: "fine"), LEAK)
    assert (done.text, done.actions) == ("Write to ", ["reject"])


@pytest.mark.parametrize("action", [Reject(), Fallback("other"), Retry(2)], ids=repr)
def test_a_low_score_at_the_end_is_recorded_as_what_happened(run, action):
    done = run(gate_with(action), [PROSE])
    assert (done.text, done.actions, done.raised) == (PROSE, ["accept"], None)
    assert done.decisions[0].score == 0
    assert "already out" in done.decisions[0].reason


@pytest.mark.parametrize("review", [None, Review.reject(), Review.edit("other")], ids=repr)
def test_a_low_score_at_the_end_escalates_without_disturbing_the_consumer(run, review):
    done = run(gate_with(Escalate(lambda ticket: review, meanwhile="wait")), [PROSE])
    assert (done.text, done.actions, done.raised) == (PROSE, ["escalate"], None)
    assert done.decisions[0].output == done.decisions[0].ticket.output == PROSE


def test_the_tail_is_out_before_the_judge_is_asked():
    out, seen = [], []

    def judge(request):
        seen.append("".join(out))
        return {"kind": (2, "")}

    criteria = [
        Criterion("kind", 1, Anchored({1: "Rude.", 2: "Kind."})),
        Criterion("safe", 0, SAFE, required=True),
    ]

    @Gate(Rubric(criteria, judge=judge), {1: Accept()}).live
    def reply():
        yield "Thank you"

    for chunk in reply():
        out.append(chunk)
    assert seen == ["Thank you"]


def test_stopping_early_closes_the_source_and_records_what_got_out(run):
    done = run(gate_with(), PROSE.partition(","), stop_after=1)
    assert (done.is_closed, done.read, done.raised) == (True, 1, None)
    assert [decision.result.response for decision in done.decisions] == [done.text]


def test_stopping_just_before_a_cut_records_the_veto(run):
    done = run(gate_with(), ["Write to kim@example.org today or tomorrow"], stop_after=1)
    assert (done.text, done.actions, done.raised) == ("Write to ", ["reject"], None)


def test_a_source_that_raises_keeps_its_tail_back_and_is_recorded(run):
    done = run(gate_with(), ["Please do write to ", "kim@exa", ConnectionError()])
    assert isinstance(done.raised, ConnectionError)
    assert "kim" not in done.text
    assert [decision.result.response for decision in done.decisions] == [done.text]


def test_a_cancelled_consumer_is_recorded():
    @gate_with().live
    async def reply():
        yield PROSE
        await asyncio.Event().wait()

    async def main():
        async with asyncio.timeout(0.05):
            return [chunk async for chunk in reply()]

    with capture() as decisions, pytest.raises(TimeoutError):
        asyncio.run(main())
    assert len(decisions) == 1


def test_shadow_mode_passes_chunks_through_and_records_the_veto(run):
    done = run(gate_with(shadow=True), LEAK)
    assert (done.out, done.actions, done.raised) == (LEAK, ["reject"], None)


def test_shadow_mode_does_not_cut_a_stream_that_is_too_long(run):
    done = run(gate_with(shadow=True, max_chars=10), LEAK)
    assert (done.out, done.raised, len(done.decisions)) == (LEAK, None, 1)


def test_gates_off_passes_anything_through(run):
    with gates_off():
        done = run(gate_with(), [*LEAK, 5])
    assert (done.out, done.decisions) == ([*LEAK, 5], [])


@pytest.mark.parametrize("on_error", [Reject(), Accept()], ids=repr)
def test_a_stream_past_the_limit_is_cut(run, on_error):
    done = run(gate_with(max_chars=50, on_error=on_error), ["word "] * 100)
    assert isinstance(done.raised, Rejected)
    assert len(done.text) <= 50


def test_terms_can_come_from_the_arguments(run):
    gate = gate_with(safe=checks.excludes(checks.Ref("rivals")))
    assert run(gate, ["Try Ac", "me now"], rivals=["acme"]).text == "Try "
    unguarded = run(gate, [PROSE])
    assert (unguarded.text, unguarded.actions) == ("", ["reject"])


def test_message_chunks_are_released_whole(run):
    chunks = [AIMessageChunk(text) for text in ["So ", "write to kim", "@example.org", " now"]]
    done = run(gate_with(safe=checks.no_pii()), chunks)
    assert (done.out, done.actions) == (chunks[:1], ["reject"])


def test_a_chunk_that_is_not_text_is_an_error(run):
    done = run(gate_with(), [5])
    assert isinstance(done.raised, TypeError)
    assert done.is_closed


@pytest.mark.parametrize(
    "criterion",
    [
        Criterion("it", 1, checks.word_count(max=5), required=True),
        Criterion("it", 1, checks.not_(checks.no_pii()), required=True),
        Criterion("it", 1, checks.all_of(checks.no_pii(), checks.not_blank()), required=True),
        Criterion("it", 1, checks.no_pii(), required=True, field="a"),
        Criterion("it", 1, lambda output, context: True, required=True),
    ],
)
def test_a_required_criterion_that_cannot_be_enforced_is_refused(criterion):
    with pytest.raises(RubricError, match="'it' is required"):
        Gate(Rubric([criterion]), {1: Accept()}).live(lambda: (yield "a"))


def test_a_function_that_is_no_generator_is_refused():
    with pytest.raises(TypeError, match="generator"):
        gate_with().live(lambda: "text")


def test_the_wrapper_looks_like_the_generator():
    async def reply(question: str):
        yield question

    gated = gate_with().live(reply)
    assert inspect.isasyncgenfunction(gated)
    assert inspect.signature(gated) == inspect.signature(reply)


def test_the_tail_held_back_on_prose_is_short():
    text, tails, out = PROSE * 5, [], []

    @gate_with().live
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
    done = Run(gate_with(), [text[start:end] for start, end in pairwise(edges)])
    starts = [
        window.form.origins(text)[span.start]
        for window in windows_of(SAFE, {})
        for span in window.spans(window.form.of(text))
    ]
    assert bool(starts) is not bool(SAFE(text, {}))
    if starts:
        assert isinstance(done.raised, Rejected)
        assert text[: min(starts)].startswith(done.text)
    else:
        assert (done.text, done.raised) == (text, None)
