"""Fallback chains, deadlines, shadow scoring and the choice of a gate."""

import asyncio
import logging
import os
import threading
import time
from datetime import timedelta

import pytest
import structlog
import tenacity

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    GateSelector,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    add_context,
    capture,
    checks,
)
from rubricgate._gating import runner as background
from rubricgate.files import load_gate, save_rubric
from rubricgate.testing import ScriptedAgent

MARKS = {"good": 1, "fair": 0.5}
RUBRIC = Rubric([Criterion("good", 1, lambda output, context: MARKS.get(output, 0))])


def gate_with(otherwise, rubric=RUBRIC, **options):
    return Gate(rubric, {1: Accept(), 0: otherwise}, **options)


@pytest.fixture
def hang():
    """A function that blocks until the test is over."""
    over = threading.Event()
    yield lambda *args: over.wait(30)
    over.set()


def test_a_stronger_model_is_scored_and_delivered_as_a_fallback(logs):
    gate = gate_with(Retry(1, then=Fallback(using=lambda decision: "good", then=Reject())))
    decision = gate.run(ScriptedAgent("bad"))

    assert (decision.action, decision.output, decision.score) == ("fallback", "good", 1)
    assert [attempt.from_fallback for attempt in decision.attempts] == [False, False, True]
    assert [(e["attempt"], e["action"]) for e in logs] == [
        (1, "retry"),
        (2, "retry"),
        (3, "fallback"),
    ]


@pytest.mark.parametrize(
    ("weak", "strong", "shown"),
    [
        ("bad", "fair", "fair"),
        ("fair", "bad", "fair"),
        ("bad", "poor", "poor"),
        ("bad", OSError(), "bad"),
    ],
)
def test_a_person_gets_the_best_attempt_when_the_stronger_model_fails_too(weak, strong, shown):
    person = Escalate(lambda ticket: Review.approve())
    decision = gate_with(Fallback(using=ScriptedAgent(strong), then=person)).decide(weak)
    assert (decision.action, decision.ticket.output, decision.output) == ("escalate", shown, shown)


def test_a_chain_that_ends_in_accept_lets_no_veto_through():
    rubric = Rubric([Criterion("private", 1, checks.no_pii(), required=True)])
    chain = Fallback(using=lambda decision: "or lee@example.org", then=Accept())
    assert gate_with(chain, rubric).decide("kim@example.org").action == "reject"


def test_a_fallback_spends_no_retry_and_may_add_context():
    rubric = Rubric([Criterion("good", 1, lambda output, context: output == context.get("wanted"))])

    def repair(decision):
        add_context(wanted="second")
        return "repaired"

    decision = gate_with(Fallback(using=repair, then=Retry(1)), rubric).run(
        ScriptedAgent("first", "second")
    )
    assert (decision.action, decision.output, len(decision.attempts)) == ("accept", "second", 3)


def test_what_a_plain_fallback_was_scored_on_is_logged(logs):
    rubric = Rubric([Criterion("private", 1, checks.no_pii(), required=True)])
    decision = gate_with(Fallback(using=lambda _: "Call us."), rubric).decide("kim@example.org")
    assert decision.fallback_result.criteria["private"].status == "passed"
    assert logs[-1]["fallback_criteria"]["private"]["status"] == "passed"


def test_a_chain_is_checked_when_the_gate_is_built():
    with pytest.raises(RubricError, match="nobody would get the ticket"):
        gate_with(Fallback(using=str, then=Escalate()))(str)
    with pytest.raises(RubricError, match="cannot end in Accept"):
        gate_with(Reject(), on_fail={"good": Fallback(using=str, then=Accept())})
    with pytest.raises(RubricError, match="always delivered"):
        Fallback("sorry", then=Reject())


@pytest.mark.parametrize(
    "action", [Fallback({"notes": []}), Escalate(print, meanwhile={"notes": []})]
)
def test_each_caller_gets_its_own_substitute(action):
    gate = gate_with(action)
    gate.decide("bad").output["notes"].append("the first customer's")
    assert gate.decide("bad").output == {"notes": []}


def test_no_retry_starts_after_the_deadline_but_a_late_answer_is_scored():
    def slow(output):
        time.sleep(0.03)
        return output

    gate = gate_with(Retry(5, then=Fallback("sorry"), feedback=False), deadline=0.01)
    assert len(gate.run(slow, "bad").attempts) == 1
    assert gate.run(slow, "good").action == "accept"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("what", ["check", "fallback", "handler"])
def test_what_hangs_past_the_deadline_is_an_error(what, is_async, hang):
    gate = {
        "check": gate_with(
            Accept(), Rubric([Criterion("x", 1, hang, required=True)]), deadline=0.05
        ),
        "fallback": gate_with(Fallback(using=hang), deadline=0.05),
        "handler": gate_with(Escalate(hang), deadline=0.05),
    }[what]
    decision = asyncio.run(gate.adecide("bad")) if is_async else gate.decide("bad")
    assert (decision.action, decision.delivered) == ("reject", False)


def test_the_deadline_does_not_cut_a_wait_for_a_person_short():
    def person(ticket):
        time.sleep(0.35)
        return Review.approve()

    assert gate_with(Escalate(person, timeout=20), deadline=0.01).decide("bad").output == "bad"


@pytest.mark.parametrize("option", ["shadow", "background", "lazy_judge", "log_text"])
@pytest.mark.parametrize("value", ["false", "", 0.1, 2, []])
def test_a_yes_or_no_option_takes_nothing_else(option, value):
    with pytest.raises(RubricError, match=option):
        gate_with(Reject(), **{option: value})


@pytest.mark.parametrize("option", ["feedback", "show_draft"])
def test_so_do_the_options_of_a_retry(option):
    with pytest.raises(RubricError, match=option):
        Retry(**{option: "no"})


WAITS = [timedelta(milliseconds=1)]
if hasattr(tenacity, "wait_exception"):  # It is newer than the lowest tenacity that we allow.
    WAITS.append(tenacity.wait_exception(lambda error: 0.001))


@pytest.mark.parametrize("wait", WAITS)
def test_a_retry_waits_in_any_way_that_tenacity_does(wait):
    agent = ScriptedAgent("bad", OSError(), "good")
    assert gate_with(Retry(wait=wait, on=OSError)).run(agent).output == "good"


def test_decisions_reach_a_stdlib_style_logger_that_prints(capsys):
    processors = [structlog.processors.JSONRenderer()]
    structlog.configure(processors=processors, wrapper_class=structlog.stdlib.BoundLogger)
    try:
        gate_with(Reject()).decide("good")
    finally:
        structlog.reset_defaults()
    assert '"action": "accept"' in capsys.readouterr().out


def test_a_shadow_gate_lets_a_stream_out_as_it_comes_whatever_it_holds(caplog):
    read = []

    @gate_with(Retry(), shadow=True)
    def reply(*chunks):
        for chunk in chunks:
            read.append(chunk)
            yield chunk

    with capture() as decisions, caplog.at_level(logging.WARNING):
        stream = reply("b", "ad")
        assert (next(stream), read) == ("b", ["b"])
        assert list(stream) == ["ad"]
        assert list(reply("a", 5, "c")) == ["a", 5, "c"]
    assert [(d.action, d.result.response) for d in decisions] == [("retry", "bad")]
    assert "rubricgate.stream_unread" in caplog.text


def test_a_shadow_gate_keeps_the_attributes_of_a_returned_stream():
    class Stream(map):
        request_id = "r-1"

    with (
        capture() as decisions,
        gate_with(Reject(), shadow=True)(lambda: Stream(str, ["go", "od"]))() as stream,
    ):
        assert (stream.request_id, list(stream)) == ("r-1", ["go", "od"])
    assert [decision.action for decision in decisions] == ["accept"]


def test_background_scoring_returns_first_and_scores_what_was_returned():
    may_score, hooked = threading.Event(), []
    rubric = Rubric(
        [
            Criterion(
                "x", 1, lambda output, context: may_score.wait(20) and output == context["history"]
            )
        ]
    )
    gate = gate_with(Reject(), rubric, shadow=True, background=True, hooks=[hooked.append])

    history = ["hello"]
    gate(lambda history: history)(history).append("changed afterwards")
    assert hooked == []
    may_score.set()
    background.finish_waiting()

    assert [(d.action, d.result.response) for d in hooked] == [("accept", ["hello"])]


def test_background_scoring_that_ends_first_leaves_the_callers_attempt_alone(monkeypatch):
    def spawn_and_wait(work, spawn=background.spawn):
        scoring = spawn(work)
        scoring.result()
        return scoring

    monkeypatch.setattr(background, "spawn", spawn_and_wait)

    decision = gate_with(Reject(), shadow=True, background=True).decide("bad")

    assert [attempt.number for attempt in decision.attempts] == [1]


def test_a_full_background_queue_drops_calls_and_says_so(monkeypatch, logs):
    may_score, hooked = threading.Event(), []
    rubric = Rubric([Criterion("x", 1, lambda output, context: may_score.wait(20))])
    gate = gate_with(Reject(), rubric, shadow=True, background=True, hooks=[hooked.append])
    monkeypatch.setattr(background, "MAX_WAITING", 3)

    assert [gate.decide("a").output for _ in range(5)] == ["a"] * 5
    may_score.set()
    background.finish_waiting()

    assert len(hooked) == 3
    assert [event["event"] for event in logs].count("rubricgate.background_dropped") == 2


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_background_scoring_works_in_a_forked_worker():
    hooked = []
    gate = gate_with(Reject(), shadow=True, background=True, hooks=[hooked.append])
    gate.decide("good")
    background.finish_waiting()
    if (child := os.fork()) == 0:
        gate.decide("good")
        background.finish_waiting()
        os._exit(len(hooked))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_background_needs_shadow():
    with pytest.raises(RubricError, match="needs shadow=True"):
        gate_with(Reject(), background=True)


def test_a_selector_chooses_once_a_call_from_its_input():
    gates, asked = {"strict": gate_with(Retry()), "lax": gate_with(Accept())}, []

    def choose(context):
        asked.append(context["tenant"])
        return gates[context["tenant"]]

    selector = GateSelector(choose)

    @selector
    def reply(tenant, feedback=None):
        return "good" if feedback else "bad"

    assert (reply("strict"), reply("lax"), asked) == ("good", "bad", ["strict", "lax"])
    assert selector.run(reply, "strict").attempt.number == 2
    assert selector.decide("bad", {"tenant": "strict"}).action == "reject"
    with pytest.raises(Rejected):
        selector.begin({"tenant": "strict"}).submit("bad").unwrap()


def test_a_selector_that_finds_no_gate_runs_nothing():
    agent = ScriptedAgent("bad")
    with pytest.raises(RubricError, match="must return a Gate"):
        GateSelector(lambda context: None)(agent)()
    assert agent.calls == 0


def test_a_file_keeps_the_production_options(tmp_path):
    rubric = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")])
    options = {
        "deadline": 5,
        "stage": "tool_call",
        "tools": ("refund",),
        "shadow": True,
        "background": True,
    }
    save_rubric(gate_with(Retry(show_draft=False), rubric, **options), tmp_path / "gate.yaml")

    loaded = load_gate(tmp_path / "gate.yaml")
    assert {name: getattr(loaded, name) for name in options} == options
    assert loaded.policy[0].show_draft is False
