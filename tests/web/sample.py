"""A month of a made-up shop's support desk, with scripted answers, verdicts and reviews.

`python -m tests.web.sample gate.db` makes the store that the screenshots in docs/images show.
"""

import json
import random
import sys
from datetime import UTC, datetime, timedelta

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Retry,
    Review,
    Rubric,
    capture,
    chat_context,
    checks,
)
from tests.web.helpers import Backdated, completion

ITEMS = ["desk lamp", "kettle", "wool rug", "office chair", "wall mirror", "bookshelf"]
POLICY = "Returns are free for 30 days after delivery. Refunds take 5 working days."
ANSWERS = {
    5: "I'm sorry that the {} arrived damaged. You can return it free for 30 days after delivery, "
    "and the refund takes 5 working days.",
    4: "Sorry about the {}. You can return it free for 30 days, and we will refund you.",
    3: "You can send the {} back for a refund.",
    2: "You can return the {} within 14 days, if you pay the $12 postage.",
    1: "Sorry, we can't take the {} back once the box is open. Here is 10% off your next order.",
}
RATIONALES = {
    5: "Gives the right outcome, and both terms of the policy.",
    4: "The right outcome, but it does not say when the refund comes.",
    3: "The right outcome, with no terms.",
    2: "Allows the return, but on terms that the policy does not have.",
    1: "Refuses a return that the policy allows.",
}
FOLLOWS = Anchored(
    {1: "Contradicts the policy.", 3: "Right outcome, no reason.", 5: "Right outcome and terms."}
)
TONE = Anchored({1: "Cold or blaming.", 3: "Polite.", 5: "Warm, and owns the problem."})
SORRY = "I'm sorry about that. Would you like a new one, or a refund?"
BANDS = {
    0.8: Accept(),
    0.4: Retry(1, then=Fallback("A colleague will reply today.")),
    0: Escalate(),
}


def level_of(output):
    return next(n for n, text in ANSWERS.items() if output.startswith(text.partition("{")[0]))


def judge(request):
    if "judge_is_down" in request.context:
        raise TimeoutError("the judge did not answer")
    level = level_of(request.output)
    tone = (5, "Apologises first.") if level > 3 else (3, "Polite, but brisk.")
    return {"follows_policy": (level, RATIONALES[level]), "tone": tone}


def rubric(version):
    criteria = [
        Criterion("follows_policy", 0.5, FOLLOWS, pass_at=4),
        Criterion("tone", 0.2, TONE, pass_at=3),
        Criterion("grounded", 0.3, checks.numbers_grounded("policy")),
        Criterion("private", 0, checks.no_pii(), required=True),
    ]
    if version == 1:
        criteria[0] = Criterion("follows_policy", 0.2, FOLLOWS, pass_at=4)
        criteria[1] = Criterion("tone", 0.5, TONE, pass_at=3)
    return Rubric(criteria, name="returns-desk", version=version, judge=judge)


def fill(store, calls):
    """Two revisions, a backfill, an outage of the judge, a late drop in quality, and reviews."""
    chance, now = random.Random(1), datetime.now(UTC)
    gates = {v: Gate(rubric(v), BANDS, store=store) for v in (1, 2)}
    audited = {v: Gate(rubric(v), BANDS, store=store, audit=1.0) for v in (1, 2)}

    def answer(question, policy, feedback=None, **others):
        item = next(item for item in ITEMS if item in question)
        odds = [3, 10, 6, 6, 5] if age < 3.5 else [24, 14, 5, 2, 1]
        return completion(ANSWERS[chance.choices([5, 4, 3, 2, 1], odds)[0]].format(item), 410, 30)

    for number in range(calls):
        age = 28 * (1 - (number + 1) / calls)
        store.clock = now - timedelta(days=age, minutes=4)
        gate = (audited if (calls - 1 - number) % 12 == 0 else gates)[1 if age > 17 else 2]
        question = f"My {chance.choice(ITEMS)} arrived damaged last week. Can I get my money back?"
        outage = {"judge_is_down": True} if 10 < age < 11 and number % 2 else {}
        with capture(tags={"channel": chance.choice(["chat", "email"])}):
            gate.run(answer, question=question, policy=POLICY, **outage)
    store.backfill(rubric(2))
    for ticket in store.tickets()[:-9]:
        level = min(max(level_of(ticket.output) + chance.choice([-1, 0, 0, 0, 1]), 1), 5)
        scores = {"follows_policy": level, "overall": (level - 1) / 4}
        rule = Review.approve if level > 2 else Review.reject
        store.resolve(ticket.id, rule(reviewer="support", scores=scores))


def hold_refund(store):
    """A conversation in which the agent goes to refund a whole order. Gives its ticket's id."""
    limit = "Refunds over $100 need a person's approval."
    small = Criterion("small", 1, checks.in_range(max=100), limit, field="amount", tools=["refund"])
    policy, messages = {1: Accept(), 0: Escalate()}, []
    tools = Gate(Rubric([small], name="refunds"), policy, stage="tool_call", store=store)
    private, grounded = checks.no_pii(), checks.numbers_grounded("sources")
    criteria = [("private", 0.5, private), ("grounded", 0.5, grounded)]
    answers = Gate(Rubric(criteria, name="chat"), {1: Accept(), 0: Fallback(SORRY)}, store=store)

    def say(role, text):
        if role == "assistant":
            text = answers.decide(text, chat_context(messages)).output
        messages.append({"role": role, "content": text})

    def call(name, result, **arguments):
        decision = tools.decide(arguments, {**chat_context(messages), "tool": name})
        made = {"id": name, "type": "function"}
        made["function"] = {"name": name, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": name, "content": json.dumps(result)})
        return decision.id

    store.clock = None
    order = {
        "order": "A-77120",
        "total": 489,
        "items": {"espresso machine": 443.5, "milk jug": 45.5},
    }
    with capture(tags={"conversation": "cracked-jug", "channel": "chat"}):
        say("user", "My order A-77120 came today. The milk jug arrived cracked.")
        call("find_order", order, order="A-77120")
        say("assistant", "I'm sorry about that. A new jug can be with you in 2 days.")
        say("user", "No need, just refund the jug please, not the whole order.")
        say("assistant", "Of course. Shall I send the refund to the card that you paid with?")
        say("user", "Yes please, go ahead.")
        return call("refund", None, order="A-77120", amount=489.0, reason="damaged")


if __name__ == "__main__":
    with Backdated(sys.argv[1], keep_text="all") as opened:
        fill(opened, calls=3000)
        hold_refund(opened)
