"""Fallbacks, and escalation to a handler."""

import asyncio
from dataclasses import dataclass
from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from rubricgate import Accept, Escalate, Escalated, Fallback, Gate, Rejected, Review, Rubric

from .helpers import RUBRIC, SAYS_GOOD, scoring

NEVER = Rubric([("never", 1, lambda output, context: False)])


@pytest.fixture(params=["sync", "async"])
def decide(request):
    def decide(action, output="draft", context=None, rubric=NEVER):
        gate = Gate(rubric, {1: Accept(), 0: action})
        if request.param == "sync":
            return gate.decide(output, context)
        return asyncio.run(gate.adecide(output, context))

    return decide


def broken(_):
    raise ConnectionError


def test_a_computed_fallback_sees_the_draft_and_the_context(decide):
    async def redo(decision):
        return f"{decision.result.response} for {decision.context['user']}"

    assert decide(Fallback(using=redo), context={"user": "kim"}).output == "draft for kim"


@pytest.mark.parametrize(
    ("safe", "action"), [(True, "fallback"), (False, "reject"), ("boom", "reject")]
)
def test_a_computed_fallback_must_pass_the_required_criteria(decide, safe, action):
    decision = decide(Fallback(using=lambda d: scoring(0, safe=safe)), scoring(0), rubric=RUBRIC)
    assert (decision.action, decision.delivered) == (action, action == "fallback")


@pytest.mark.parametrize("action", [Fallback(using=broken), Escalate(broken, meanwhile="soon")])
def test_a_broken_fallback_or_handler_rejects(decide, action):
    decision = decide(action)
    assert (decision.action, decision.output, decision.ticket) == ("reject", None, None)


def test_an_unreviewed_case_raises_with_its_ticket(decide):
    tickets = []
    with pytest.raises(Escalated) as caught:
        decide(Escalate(tickets.append)).unwrap()
    assert caught.value.ticket == tickets[0]
    assert (tickets[0].output, tickets[0].status, tickets[0].final_output) == (
        "draft",
        "open",
        None,
    )
    assert "draft" not in f"{caught.value} {caught.value!r} {caught.value.args}"


@pytest.mark.parametrize("meanwhile", ["soon", None])
def test_meanwhile_answers_for_now(decide, meanwhile):
    assert decide(Escalate(lambda ticket: None, meanwhile=meanwhile)).unwrap() == meanwhile


def test_a_timeout_bounds_a_handler_that_waits_for_its_person(decide):
    async def waits(ticket):
        await asyncio.sleep(60)

    assert decide(Escalate(waits, timeout=0.01, meanwhile="soon")).output == "soon"


def test_only_a_person_overrides_a_veto(decide):
    output = scoring(1, safe=False)
    assert decide(Escalate(lambda t: Review.approve()), output, rubric=RUBRIC).unwrap() is output


def test_an_approval_returns_the_original_object_and_the_reviewer_sees_its_text(decide):
    message = AIMessage("draft")
    decision = decide(Escalate(lambda ticket: Review.approve()), message)
    assert decision.output is message
    assert decision.ticket.final_output == "draft"


def test_a_reviewer_can_reject(decide):
    with pytest.raises(Rejected, match="a reviewer rejected it"):
        decide(Escalate(lambda ticket: Review.reject(), meanwhile="soon")).unwrap()


class Refund(BaseModel, strict=True):
    on: date


@dataclass
class Route:
    team: str


@pytest.mark.parametrize(
    ("draft", "edit", "expected"),
    [
        ("draft", "", ""),
        (Refund(on=date(2020, 1, 1)), {"on": "2021-02-03"}, Refund(on=date(2021, 2, 3))),
        (Route("a"), '{"team": "b"}', Route("b")),
        ({"team": "a"}, '{"team": "b"}', {"team": "b"}),
    ],
)
def test_an_edit_is_validated_back_into_the_output_type(decide, draft, edit, expected):
    decision = decide(Escalate(lambda ticket: Review.edit(edit)), draft)
    assert decision.unwrap() == decision.ticket.final_output == expected


def test_an_edit_that_does_not_fit_is_not_delivered(decide):
    with pytest.raises(Rejected, match="the edit could not be used"):
        decide(Escalate(lambda ticket: Review.edit({"tema": "b"})), Route("a")).unwrap()


def test_a_review_round_trips_through_its_dict():
    review = Review.edit({"a": 1}, reviewer="kim", note="shorter", scores={"tone": 4})
    assert Review.from_dict(review.to_dict()) == review


@pytest.mark.parametrize(
    "data",
    [
        True,
        {},
        {"action": "aprove"},
        {"action": "edit"},
        {"action": "approve", "output": "x"},
        {"action": "approve", "nite": "x"},
        {"action": "approve", "scores": {"tone": "high"}},
    ],
)
def test_a_malformed_review_is_refused(data):
    with pytest.raises(ValueError, match=r"review|scores"):
        Review.from_dict(data)


def shared_part(context, **options):
    rubric = Rubric(SAYS_GOOD.criteria, **options)
    return Gate(rubric, {0: Escalate(lambda ticket: None)}).decide("x", context).ticket.context


def test_handlers_get_plain_data_and_no_credentials():
    loop = []
    loop.append(loop)
    context = {
        "order": {"id": 7, "due": date(2020, 1, 2), "auth": {"user": "u"}, "client": object()},
        "headers": [{"X-Api-Key": "k", "Authorization": "b", "Accept": "json"}],
        "history": [HumanMessage("hi")],
        "max_tokens": 5,
        "author": "kim",
        "deps": {"plain": 1},
        "accessToken": "t",
        "DB_PASSWORD": "p",
        "route": Route("a"),
        "loop": loop,
    }
    assert shared_part(context) == {
        "order": {"id": 7, "due": "2020-01-02"},
        "headers": [{"Accept": "json"}],
        "history": [{"role": "user", "content": "hi"}],
        "max_tokens": 5,
        "author": "kim",
    }


def test_share_names_the_keys_and_still_drops_credentials_inside_them():
    context = {"route": Route("a"), "user": {"name": "kim", "password": "p"}, "other": 1}
    assert shared_part(context, share=["route", "user", "absent"]) == {
        "route": {"team": "a"},
        "user": {"name": "kim"},
    }
