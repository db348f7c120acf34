"""What feedback and errors tell the model and the developer."""

import pytest

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Escalated,
    Gate,
    Rejected,
    Review,
    Rubric,
    checks,
)

URGENT = Rubric([Criterion("urgent", 1, checks.one_of(["high"]), field="priority")])


def test_feedback_names_the_field_to_change():
    decision = Gate(URGENT, {1: Accept()}).decide({"priority": "low"})
    assert "- urgent (field priority): " in decision.feedback


def test_json_text_is_told_apart_from_a_missing_field():
    assert "is text, not parsed data" in URGENT.score('{"priority": 1}').criteria["urgent"].reason


def test_a_rejection_names_the_missing_context_key():
    gate = Gate(Rubric([("grounded", 1, checks.numbers_grounded("order"))]), {1: Accept()})
    with pytest.raises(Rejected, match="the context has no key 'order'"):
        gate.decide("In 3 days.").unwrap()


def test_an_escalation_says_that_a_ticket_is_waiting():
    with pytest.raises(Escalated, match="ticket is waiting"):
        Gate(URGENT, {0: Escalate(lambda ticket: None)}).decide({}).unwrap()


def test_a_score_too_large_for_a_float_is_refused():
    with pytest.raises(ValueError, match="numbers"):
        Review.approve(scores={"urgent": 10**400})
