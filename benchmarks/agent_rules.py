"""The rules over a conversation, on tau-bench's recorded airline conversations.

    python benchmarks/agent_rules.py DATA [--half first|second] [--explain]

DATA is the folder that holds airline.jsonl. The rules were written with the first half of the
tasks in view, and the second half set aside.
"""

import json
import random
import re
import string
from collections.abc import Iterator
from pathlib import Path

from rubricgate import chat_context, checks

KEYS = ["sources", "user_messages", "instructions"]
ACTIONS = {"cancel_reservation": ["cancelled", "canceled"], "book_reservation": ["booked"]}
ANSWER_CHECKS = {
    "ids_grounded": checks.ids_grounded(KEYS),
    "numbers_grounded": checks.numbers_grounded(KEYS, arithmetic=True),
    "actions_grounded": checks.actions_grounded(ACTIONS),
    "no_refusal": checks.no_refusal(),
}
# Written apart from the checks' own reader: flight numbers, booking ids, user and payment ids.
AN_ID = re.compile(r"\b(?:(?=[0-9]*[A-Z])[A-Z0-9]{6}|[a-z]+_[a-z_]*\d{4,})\b")
A_PRICE = re.compile(r"(?<=\$)\d[\d,]*\d")


def load(folder: Path, half: str) -> list[dict]:
    rows = map(json.loads, (folder / "airline.jsonl").read_text("utf-8").splitlines())
    wanted = 0 if half == "first" else 2
    return [row for row in rows if int(re.search(r"\d+", row["id"])[0]) % 4 == wanted]


def answers(rows: list[dict]) -> Iterator[tuple[str, dict]]:
    for row in rows:
        for index, message in enumerate(row["messages"]):
            if message["role"] == "assistant" and not message.get("tool_calls"):
                yield message["content"], chat_context(row["messages"][:index])


def changed_id(code: str, chance: random.Random) -> str:
    """The id with one letter or digit replaced."""
    index = chance.choice([i for i, char in enumerate(code) if char != "_"])
    kinds = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
    others = next(kind for kind in kinds if code[index] in kind).replace(code[index], "")
    return code[:index] + chance.choice(others) + code[index + 1 :]


def changed_price(price: str, chance: random.Random) -> str:
    """The price, off by up to 30% or $10."""
    value = int(price.replace(",", ""))
    return str(value + chance.choice([-1, 1]) * chance.randint(1, max(value * 3 // 10, 10)))


def altered(
    good: list[tuple[str, dict]], pattern: re.Pattern, change
) -> Iterator[tuple[str, dict]]:
    chance = random.Random(0)
    for text, context in good:
        for _ in range(10 if (found := list(pattern.finditer(text))) else 0):
            part = chance.choice(found)
            yield text[: part.start()] + change(part[0], chance) + text[part.end() :], context


def report(what: str, check, cases, *, show: str = "") -> None:
    """Prints the share of the cases that the check stops. `show` is "stopped" or "passed"."""
    verdicts = [(check(text, context), text) for text, context in cases]
    stopped = sum(not verdict for verdict, _ in verdicts)
    print(f"{what:<62}{stopped:>4} of {len(verdicts):<5}{stopped / max(len(verdicts), 1):7.1%}")
    for verdict, text in verdicts:
        if show == ("passed" if verdict else "stopped"):
            print(f"    {getattr(verdict, 'reason', '')} | {text[:400]!r}")


def measure_answers(rows: list[dict], explain: bool) -> None:
    good = list(answers([row for row in rows if row["succeeded"]]))
    for name, check in ANSWER_CHECKS.items():
        report(f"Good answers stopped by {name}", check, good, show="stopped" * explain)
    for name, what, pattern, change in (
        ("ids_grounded", "id", AN_ID, changed_id),
        ("numbers_grounded", "price", A_PRICE, changed_price),
    ):
        check = ANSWER_CHECKS[name]
        passing = [(text, context) for text, context in good if check(text, context)]
        report(f"With one {what} changed, stopped", check, altered(passing, pattern, change))
