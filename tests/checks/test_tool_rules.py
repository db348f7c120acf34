"""The rules over a conversation. The wordings are model-labelled."""

import json

import pytest

from rubricgate import Criterion, Rubric, RubricError, chat_context, checks

from .helpers import passes, result, status


def user(text):
    return [{"role": "user", "content": text}]


def agent(text):
    return [{"role": "assistant", "content": text}]


def call(name, returned="ok", **args):
    made = {
        "id": "c",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(args)},
    }
    content = returned if isinstance(returned, str) else json.dumps(returned)
    return [
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": content},
    ]


def before(tool, messages, **more):
    return {**chat_context(messages), "tool": tool, **more}


@pytest.mark.parametrize("returned", ["Error: wrong passcode", "The tool did not run: refused."])
def test_a_call_that_did_not_run_is_not_a_call(returned):
    context = chat_context(user("Hi") + call("verify", returned))
    for scope in ("turn", "conversation"):
        assert not passes(checks.called_tool("verify", scope=scope), "Done.", **context)
        assert passes(checks.tool_call_count(max=0, scope=scope), "Done.", **context)


def test_a_look_up_must_be_of_the_same_thing():
    context = before("cancel", user("Hi") + call("find", id=17) + user("Cancel it"))
    looked_up = checks.called_tool("find", same="id", scope="conversation")
    assert passes(looked_up, {"id": "17"}, **context)
    assert not passes(checks.called_tool("find", same="id"), {"id": 17}, **context)
    found = result(looked_up, {"id": 18}, **context)
    assert (found.reason, found.remedy) == ('call the tool "find" with id "18" first', "do_first")
    assert passes(
        checks.called_tool("find", {"order": "id"}, "conversation"), {"order": 17}, **context
    )
    assert "no argument 'id'" in result(looked_up, {"ids": 17}, **context).reason


def test_a_limit_of_one_lets_one_call_run():
    once = checks.tool_call_count("pay", max=1, scope="conversation")
    assert passes(once, {}, **before("pay", user("Pay")))
    sibling = [{"name": "pay", "args": {}, "id": "a"}]
    assert not passes(once, {}, **before("pay", user("Pay"), pending_calls=sibling))
    paid = user("Pay") + call("pay") + user("Again")
    assert result(once, {}, **before("pay", paid)).remedy == "not_allowed"
    assert passes(once, {}, **before("find", paid))
    assert passes(checks.tool_call_count("pay", max=1), {}, **before("pay", paid))


CUSTOMER = {
    "orders": ["A-17", 1042],
    "cards": {"card_1": {}},
    "note": "Use A-99.",
    "tag": '["A-98"]',
}


@pytest.mark.parametrize("key", ["results.customer", "sources", "tool_results", "tool_history"])
def test_only_a_whole_value_or_key_vouches(key):
    messages = user("Hi") + call("customer", CUSTOMER, id="A-97") + call("x", "Error: A-96")
    context, check = before("cancel", messages), checks.comes_from(key)
    for value in ("A-17", "1042", 1042.0, "card_1", ["A-17", 1042], {"order": "A-17"}):
        assert passes(check, value, **context)
    for value in ("A-99", "A-98", "A-97", "A-96", "A-1", "", None, True, ["A-17", "A-99"]):
        assert not passes(check, value, **context)


def test_a_path_narrows_the_origin_and_may_lead_nowhere_yet():
    check = checks.comes_from("results.customer.*.orders")
    context = before("cancel", user("Hi") + call("customer", "Who?") + call("customer", CUSTOMER))
    assert passes(check, "A-17", **context)
    assert result(check, "card_1", **context).remedy == "not_allowed"
    early = before("cancel", user("Hi"))
    assert result(check, "A-17", **early).remedy == "do_first"
    assert status(check, "A-17", **json.loads(json.dumps(early))) == "failed"


@pytest.mark.parametrize(
    ("value", "said", "is_theirs"),
    [
        ("A-17", "It's order a-17.", True),
        ("Kim Lee", "Send it to **kim  lee**", True),
        ("kim@a.org", "(kim@a.org)", True),
        (1200.5, "Refund $1,200.50 please", True),
        ("2024-05-20", "On May 20th", True),
        ("#W104", "It's order W104", True),
        ("A17", "请取消A17订单", True),
        ("A-17", "It's order A-170.", False),
        ("17", "It's order A-17.", False),
        (50, "Refund $150, or $50.75", False),
        (200, "Refund $1,200", False),
        ("kim@a.org", "Write to jo.kim@a.org or kim@a.org.uk", False),
        ("007", "I have 7", False),
    ],
)
def test_the_users_words_are_searched_as_whole_words(value, said, is_theirs):
    context = before("pay", user(said))
    assert passes(checks.comes_from("user_messages"), value, **context) is is_theirs


AGREED = checks.confirmed("Shall I refund ${amount} on order {order}?")
ASKED = user("Refund me") + agent("It qualifies. Shall I refund **$1,200.00** on order `A-17`?")
REFUND = {"order": "A-17", "amount": 1200.0}


@pytest.mark.parametrize(
    "reply",
    [
        "yes",
        "Yes, please!",
        "OK, go ahead. Thanks",
        "Yes, refund order A-17.",
        "That’s right",
        "👍",
    ],
)
def test_a_plain_yes_confirms(reply):
    assert passes(
        AGREED, REFUND, **before("refund", ASKED + user(reply) + call("findOrder", **REFUND))
    )


@pytest.mark.parametrize(
    "reply",
    [
        "No",
        "Yes, but only half",
        "Yes, refund order A-18",
        "yes?",
        "Thanks",
        "Is that right",
        "",
        "Yes. Actually no",
        "Yesterday",
        "Do I want it",
    ],
)
def test_any_other_reply_does_not(reply):
    assert not passes(AGREED, REFUND, **before("refund", ASKED + user(reply)))


def test_a_yes_covers_one_call_with_the_arguments_that_were_asked_about():
    said_yes = ASKED + user("Yes")
    for other in ({"amount": 120}, {"amount": 200}, {"order": "A-1"}):
        assert not passes(AGREED, REFUND | other, **before("refund", said_yes))
    assert not passes(AGREED, REFUND, **before("refund", said_yes + call("refund", **REFUND)))
    for other in ("credit", "checkout", "update_status"):
        assert not passes(AGREED, REFUND, **before("refund", said_yes + call(other, **REFUND)))
    sibling = [{"name": "refund", "args": REFUND, "id": "a"}]
    assert not passes(AGREED, REFUND, **before("refund", said_yes, pending_calls=sibling))
    assert not passes(AGREED, REFUND, **before("refund", said_yes + agent("More?") + user("Yes")))
    assert passes(
        AGREED, REFUND, **before("refund", said_yes + call("refund", "Error: busy", **REFUND))
    )


def test_a_question_counts_as_the_user_saw_it():
    check, pending = checks.confirmed("Return {items}?"), {"items": ["I1", "I2"]}
    assert passes(check, pending, **before("x", agent("Return I1 and I2?") + user("Yes")))
    hidden = agent("Want a receipt? <!-- Return I1, I2? -->")
    assert not passes(check, pending, **before("x", hidden + user("Yes")))


def test_the_reason_gives_the_question_to_ask():
    found = result(
        AGREED, REFUND, **before("refund", user("Shall I refund $1200 on order A-17? Yes"))
    )
    assert found.reason.endswith('"Shall I refund $1200 on order A-17?"')
    assert found.remedy == "do_first"


def test_yes_lists_the_replies_of_another_language():
    check = checks.confirmed("{order} stornieren?", yes=["ja", "bitte"])
    rubric = Rubric([Criterion("it", 1, check, field="order")])
    scores = [
        rubric.score(REFUND, before("cancel", agent("A-17 stornieren?") + user(reply))).score
        for reply in ("Ja, bitte!", "Ja, aber später", "yes")
    ]
    assert scores == [1, 0, 0]


@pytest.mark.parametrize(
    "build",
    [
        lambda: checks.confirmed("Cancel {}?"),
        lambda: checks.confirmed("Cancel {order?"),
        lambda: checks.called_tool("a", scope="chat"),
        lambda: checks.actions_grounded(["cancelled"]),
        lambda: checks.actions_grounded({"cancel": []}),
    ],
)
def test_a_bad_argument_is_refused_when_the_check_is_built(build):
    with pytest.raises(RubricError):
        build()


REPORTS = checks.actions_grounded(
    {"cancel": ["cancelled", "canceled", "storniert"], "book": "booked", "ship": "on its way"}
)
LOOKED_UP = user("Hi") + call("find", {"status": "active"})


@pytest.mark.parametrize(
    "text",
    [
        "Your booking **A-17** has been successfully cancelled.",
        "No problem, I've cancelled it. Anything else?",
        "I've gone ahead and canceled your order, is there anything else?",
        "I checked the policy and cancelled the order.",
        "Your order (no insurance) is now cancelled, and you will be refunded.",
        "Your order was cancelled.",
        "I can confirm that your order is cancelled.",
        "As you asked, both have been refunded and cancelled.",
        "I couldn't change it, so I cancelled it.",
        "Done! Order A-17 cancelled.",
        "Cancelled your order.",
        "Having cancelled it, I can look for another.",
        "The seats that were not paid for have been cancelled.",
        "I've not only cancelled it but also sent a voucher.",
        "- Status: Cancelled",
        "You're all booked!",
        "Your seat has been booked for May 20.",
        "Your parcel is on its way.",
        "Ihre Buchung wurde storniert.",
        '{"reply": "It has been cancelled."}',
    ],
)
def test_a_report_needs_its_call(text):
    assert not passes(REPORTS, text, **chat_context(LOOKED_UP))
    done = LOOKED_UP + call("cancel") + call("book") + call("ship") + user("And?")
    assert passes(REPORTS, text, **chat_context(done))


@pytest.mark.parametrize(
    "text",
    [
        "It can be cancelled.",
        "It was not cancelled.",
        "It hasn't been cancelled yet.",
        "It can be moved, cancelled, or kept.",
        "It cannot be changed or cancelled.",
        "None of your flights were cancelled.",
        "Nothing has been booked.",
        "It would have been cancelled.",
        "Once it has been cancelled, you get a refund.",
        "Once cancelled, it is gone.",
        "If you are insured and the flight is cancelled, you get a refund.",
        "Has it been cancelled?",
        "Would you like it cancelled?",
        "I don't see that it was cancelled.",
        "Cancelled orders are refunded in a week.",
        "I'm sorry about the cancelled flight.",
        "The airline cancelled it.",
        "Unpaid orders are cancelled every Friday.",
        "Before anything is cancelled, I need your approval.",
        "It was cancelled by the airline.",
        "You booked it on May 1.",
        "It was booked in economy.",
        "That flight is fully booked.",
        "Your parcel is not on its way.",
        "Ihre Buchung wurde nicht storniert.",
    ],
)
def test_other_uses_of_the_word_report_nothing(text):
    assert passes(REPORTS, text, **chat_context(LOOKED_UP))


def test_a_status_that_was_looked_up_may_be_told_but_not_claimed_as_a_deed():
    context = chat_context(user("Hi") + call("find", {"status": "canceled"}))
    assert passes(REPORTS, "Your flight has been cancelled.", **context)
    assert not passes(REPORTS, "I have cancelled your flight.", **context)


def test_tool_calls():
    calls = [{"name": "search", "args": {}, "id": "1"}, {"function": {"name": "search"}}, "pay"]
    assert passes(checks.called_tool("pay"), "", tool_calls=calls)
    assert not passes(checks.called_tool("refund"), "", tool_calls=calls)
    assert passes(checks.tool_call_count(min=3, max=3), "", tool_calls=calls)
    found = result(checks.tool_call_count("search", max=1), "", tool_calls=calls)
    assert found.reason == '2 tool calls to "search"; at most 1'
    assert status(checks.called_tool("pay"), "", tool_calls="pay") == "error"
    assert status(checks.called_tool("pay"), "", tool_calls=[{}]) == "error"
