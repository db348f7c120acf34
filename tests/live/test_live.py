import asyncio
import inspect

import pytest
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
from rubricgate.testing import gates_off

from .support import LEAK, PROSE, SAFE, Run, gate_with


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


@pytest.mark.parametrize(
    ("weight", "otherwise", "is_cut"),
    [(0.5, Reject(), True), (0.1, Reject(), False), (0.5, Retry(then=Accept()), False)],
)
def test_a_check_cuts_if_failing_it_alone_is_not_accepted(run, weight, otherwise, is_cut):
    rubric = Rubric([("private", weight, checks.no_pii()), ("any", 1 - weight, lambda *_: True)])
    done = run(Gate(rubric, {0.8: Accept(), 0: otherwise}), LEAK)
    assert (done.text, done.actions) == (
        ("Write to ", ["reject"]) if is_cut else ("".join(LEAK), ["accept"])
    )


def judged(action):
    rubric = Rubric(
        [Criterion("kind", 1, Anchored({1: "Rude.", 2: "Kind."}))],
        judge=lambda request: {"kind": (1, "")},
    )
    return Gate(rubric, {1: Accept(), 0: action})


def test_a_judges_low_score_at_the_end_takes_the_policys_action(run):
    done = run(judged(Retry(2)), [PROSE])
    assert (done.text, done.actions, type(done.raised)) == (PROSE, ["reject"], Rejected)
    assert "already out" in done.decisions[0].reason

    done = run(judged(Fallback("Please ignore that.")), [PROSE])
    assert (done.text, done.actions) == (PROSE + "Please ignore that.", ["fallback"])


def test_no_fallback_runs_for_a_reader_who_has_left(run):
    made = []
    done = run(judged(Fallback(using=made.append)), [PROSE, PROSE], stop_after=1)
    assert (done.actions, done.raised, made) == (["reject"], None, [])


@pytest.mark.parametrize(
    ("check", "sent"),
    [
        (lambda output, context: "apollo" not in output, "The plan is "),
        (checks.not_(checks.contains("apollo")), "The plan is "),
        (checks.word_count(max=2), "The plan "),
        (checks.contains("sorry"), ""),
    ],
)
def test_text_that_a_quick_check_would_have_withheld_stays_in(run, check, sent):
    gate = Gate(Rubric([("it", 1, check)]), {1: Accept(), 0: Fallback("…")})
    done = run(gate, ["The ", "plan ", "is apo", "llo ", "for now."])
    assert (done.text, done.actions) == (f"{sent}…", ["fallback"])


def test_text_that_fails_so_far_goes_out_once_it_passes(run):
    gate = Gate(Rubric([("it", 1, checks.contains("A17"))]), {1: Accept()})
    done = run(gate, ["Order ", "A17 ", "ships ", "today."], stop_after=2)
    assert (done.out, done.read) == (["Order ", "A17 "], 2)


def test_an_own_check_runs_few_times_on_a_long_stream(run):
    seen = []
    gate = Gate(Rubric([("it", 1, lambda output, _: seen.append(output) is None)]), {1: Accept()})
    assert run(gate, ["word "] * 2000).text == "word " * 2000
    assert len(seen) < 80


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
    done = run(gate_with(words=99), PROSE.partition(","), stop_after=1)
    assert (done.is_closed, done.read, done.raised) == (True, 1, None)
    assert [decision.result.response for decision in done.decisions] == [done.text]


def test_stopping_just_before_a_cut_records_the_veto(run):
    done = run(gate_with(words=99), ["Write to kim@example.org today or tomorrow"], stop_after=1)
    assert (done.text, done.actions, done.raised) == ("Write to ", ["reject"], None)


def test_a_source_that_raises_keeps_its_tail_back_and_is_recorded(run):
    done = run(gate_with(), ["Please do write to ", "kim@exa", ConnectionError()])
    assert isinstance(done.raised, ConnectionError)
    assert "kim" not in done.text
    assert [decision.result.response for decision in done.decisions] == [done.text]


def test_a_cancelled_consumer_is_recorded():
    @gate_with(words=99).live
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
