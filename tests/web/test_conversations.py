"""The conversation page, the overview that leads to it, and search across gates."""

import json
import re

import pytest

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Review,
    Rubric,
    analysis,
    capture,
    chat_context,
    checks,
)
from rubricgate.store import Store
from tests.web.helpers import links, on_both_databases, total, words

SMALL = Criterion("small", 1, checks.in_range(max=100), field="amount", tools=["refund"])
POLITE = ("polite", 1, checks.excludes(["stupid"]))


def said(role, text):
    return {"role": role, "content": text}


def called(name, result, **arguments):
    call = {"id": "same", "type": "function"}
    call["function"] = {"name": name, "arguments": json.dumps(arguments)}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "same", "content": result},
    ]


MESSAGES = [
    said("system", "Help the shop's customers."),
    said("user", "The jug arrived cracked."),
    *called("find_order", '{"total": 489}', order="A-77120"),
    said("assistant", "Shall I refund it?"),
    said("user", "Yes please."),
    *called("refund", "Error: too much", amount=489),
    *called("refund", "Paid.", amount=45),
    said("assistant", "That was a stupid jug."),
    said("user", "Thanks."),
]


def gates(store=None, on_tools=None, on_answers=None):
    def gate(name, criterion, stage, action=None):
        policy = {1: Accept(), 0: action or Reject()}
        return Gate(Rubric([criterion], name=name), policy, stage=stage, store=store)

    return [
        gate("inputs", POLITE, "input"),
        gate("writes", SMALL, "tool_call", on_tools),
        gate("answers", POLITE, "output", on_answers),
    ]


def steps(response):
    found = re.findall(r'<li class="step .*?(?=<li class="step |</ol>)', response.text, re.S)
    return [words(type("Part", (), {"text": step})) for step in found]


def assert_steps(response, *expected):
    shown = steps(response)
    assert len(shown) == len(expected), shown
    for step, pattern in zip(shown, expected, strict=True):
        assert re.match(pattern, step), step


@on_both_databases
def test_the_rule_that_stops_the_most_leads_to_its_conversations(store, client):
    rows = [{"id": "jug/1 #?", "messages": MESSAGES}, {"id": "quiet", "messages": MESSAGES[:5]}]
    analysis.replay(gates(), rows, store=store)
    overview = client.get("/")
    assert re.search(r"User messages.*inputs.*Tool calls.*writes.*Answers", words(overview))
    assert "Would stop 1 of 4 tool calls (25%)" in words(overview)
    assert "small 1 50%" in words(overview)
    calls = client.get(links(overview, "criterion=small")[0])
    assert total(calls) == 1
    [link] = links(calls, "/conversation")
    page = client.get(link)
    assert f'id="{link.partition("#")[2]}"' in page.text
    assert_steps(
        page,
        "Instructions Help the shop",
        "User The jug arrived cracked. Would accept · inputs$",
        "Tool find_order order A-77120 Would accept · writes Result total: 489",
        r"Agent Shall I refund it\? Would accept · answers$",
        "User Yes please. Would accept · inputs$",
        "Tool refund Failed amount 489 Would reject · writes Rule small: .*100.* Result Error",
        "Tool refund amount 45 Would accept · writes Result Paid.",
        "Agent That was a stupid jug. Would reject · answers Rule polite",
        "User Thanks. Would accept · inputs$",
    )


def test_a_second_replay_takes_the_place_of_the_first(store, client):
    for word, policy in [("stupid", Reject()), ("refund", Reject()), ("refund", Escalate())]:
        rubric = Rubric([("polite", 1, checks.excludes([word]))], name="answers")
        gate = Gate(rubric, {1: Accept(), 0: policy})
        analysis.replay([gate], [{"id": "jug", "messages": MESSAGES}], store=store)
        if (word, policy) == ("refund", Reject()):
            assert "Would stop 1 of 2 answers" in words(client.get("/"))
            assert "Calls 2 " in words(client.get("/dashboard"))
    shown = steps(client.get("/conversation?name=jug"))
    assert len(shown) == 9
    assert re.match("Agent Shall I .* Would reject .* Would escalate", shown[3])
    assert "Would reject" not in shown[7]


def test_a_replay_keeps_the_messages_that_no_gate_scored(store, client):
    analysis.replay(gates()[1:2], [{"id": "jug", "messages": MESSAGES}], store=store)
    assert steps(client.get("/conversation?name=jug"))[-2:] == [
        "Agent That was a stupid jug.",
        "User Thanks.",
    ]


def live(store, window=None):
    """A hand-written loop. The first refund is rejected, and the last answer replaced."""
    inputs, writes, answers = gates(store, on_answers=Fallback("A colleague will reply."))

    def context(count, **more):
        return {**chat_context(MESSAGES[:count][-(window or count) :]), **more}

    with capture(tags={"conversation": "jug", "customer": "c-15"}):
        inputs.decide("The jug arrived cracked.", context(2))
        answers.decide("Shall I refund it?", context(4), id="req-7f3a9c21")
        inputs.decide("Yes please.", context(6))
        writes.decide({"amount": 489}, context(6, tool="refund"))
        writes.decide({"amount": 45}, context(8, tool="refund"))
        answers.decide("That was a stupid jug.", context(10))


@pytest.mark.parametrize("window", [None, 6], ids=["whole history", "trimmed history"])
def test_a_live_conversation_ends_with_what_the_user_got(store, client, window):
    live(store, window)
    page = client.get("/conversation?name=jug")
    assert_steps(
        page,
        "Instructions",
        "User The jug arrived cracked. Accepted · inputs$",
        "Tool find_order",
        r"Agent Shall I refund it\? Accepted · answers$",
        "User Yes please. Accepted · inputs$",
        "Tool refund Failed amount 489 Rejected · writes Rule small: .* The tool did not run.",
        "Tool refund amount 45 Accepted · writes Result Paid.",
        "Agent’s draft That was a stupid jug. Fell back · answers",
    )
    assert words(page).endswith("How it ended The caller got this instead: A colleague will reply.")


def test_calls_whose_text_was_not_kept_still_show_their_verdicts(url, client):
    with Store(url) as store:
        live(store)
        assert_steps(
            client.get("/conversation?name=jug") if store.flush() else None,
            *["User The text was not kept. Accepted", "Agent The text was not kept. Accepted"],
            *["User", "Tool refund Rejected", "Tool refund Accepted", "Agent’s draft .* Fell back"],
        )


def test_a_ticket_gives_its_text_to_the_earlier_calls(url, client):
    with Store(url) as store, capture(tags={"conversation": "jug"}):
        inputs, writes, _ = gates(store, on_tools=Escalate())
        inputs.decide("The jug arrived cracked.", chat_context(MESSAGES[:2]))
        inputs.decide("Yes please.", chat_context(MESSAGES[:6]))
        id = writes.decide({"amount": 489}, {**chat_context(MESSAGES[:6]), "tool": "refund"}).id
        store.resolve(id, Review.reject(reviewer="Lena", message="Only the jug."))
    assert_steps(
        client.get("/conversation?name=jug"),
        "Instructions",
        "User The jug arrived cracked. Accepted · inputs$",
        "Tool find_order",
        "Agent Shall I",
        "User Yes please. Accepted · inputs$",
        "Tool refund amount 489 Escalated .* rejected by Lena The agent was told: Only the jug.",
    )
    assert links(client.get(f"/tickets/{id}"), "/conversation?name=jug")


def test_calls_with_only_a_question_are_turns_and_two_gates_share_an_answer(store, client):
    def gate(name, **options):
        return Gate(Rubric([POLITE], name=name), {1: Accept()}, store=store, **options)

    with capture(tags={"conversation": 7}):
        for question in ("One?", "Two?"):
            gate("live").decide("Fine.", {"question": question})
            gate("next", shadow=True).decide("Fine.", {"question": question})
    answer = "Agent Fine. Accepted · live Would accept · next, in shadow mode$"
    assert_steps(client.get("/conversation?name=7"), "User One", answer, "User Two", answer)


def test_an_open_audit_shows_no_verdict(store, client):
    gate = Gate(Rubric([POLITE]), {1: Accept()}, store=store, audit=1.0, shadow=True)
    with capture(tags={"conversation": "jug"}):
        gate.decide("A stupid jug.")
    page = client.get("/conversation?name=jug")
    assert "Waiting for its audit" in words(page)
    assert not re.search("polite|reject|<mark", page.text, re.I)


@on_both_databases
def test_search_covers_all_gates_the_callers_id_and_tags_as_shown(store, client):
    live(store)
    with capture(tags={"customer": "c-150"}):
        gates(store)[2].decide("Order ORD90417 or A-48211 for customer c 15")
    for text, calls in {
        "conversation=jug": 6,
        "customer=c-15": 6,
        "customer=c-15 stupid": 1,
        "customer=c-1": 0,
        "req-7f3a9c21": 1,
        **dict.fromkeys(["90417", "ORD-90417", "a48211"], 1),
    }.items():
        assert total(client.get("/decisions", params={"q": text})) == calls, text
    assert "Read the conversation jug" in words(client.get("/decisions?q=jug"))
    assert client.get("/conversation?name=none").status_code == 404
