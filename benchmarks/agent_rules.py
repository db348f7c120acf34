"""The rules over a conversation, on tau-bench's recorded airline conversations.

    python benchmarks/agent_rules.py DATA [--half first|second] [--explain]

DATA is the folder that holds airline.jsonl. The rules were written with the first half of the
tasks in view, and the second half set aside.
"""

import argparse
import json
import random
import re
import statistics
import string
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import airline_policy

from rubricgate import chat_context, checks
from rubricgate.checks._numbers_and_ids import _long_source, _short_source
from rubricgate.files import load_rubric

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


def without_calls(messages: list[dict], tool: str) -> list[dict]:
    kept, is_dropping = [], False
    for message in messages:
        if message["role"] != "tool":
            is_dropping = any(
                c["function"]["name"] == tool for c in message.get("tool_calls") or ()
            )
        if not is_dropping:
            kept.append(message)
    return kept


def false_reports(rows: list[dict]) -> Iterator[tuple[str, dict]]:
    """The answer that ends each turn in which an action ran, if it has that action's word."""
    for row in rows:
        for index, message in enumerate(row["messages"]):
            if message["role"] == "assistant" and not message.get("tool_calls"):
                earlier = row["messages"][:index]
                ran = {c["name"] for c in chat_context(earlier)["tool_calls"] if "status" not in c}
                for tool in sorted(ran & ACTIONS.keys()):
                    if any(word in message["content"].lower() for word in ACTIONS[tool]):
                        yield message["content"], chat_context(without_calls(earlier, tool))


def calls(rows: list[dict]) -> Iterator[tuple[dict, dict, bool]]:
    """Each call's arguments and context, and whether the task expected it."""
    for row in rows:
        for index, message in enumerate(row["messages"]):
            for call in message.get("tool_calls") or ():
                name, args = call["function"]["name"], json.loads(call["function"]["arguments"])
                context = {**chat_context(row["messages"][:index]), "tool": name}
                yield args, context, {"name": name, "args": args} in row["expected_calls"]


def measure_policy(rows: list[dict], explain: bool) -> None:
    path = Path(__file__).with_name("airline_policy.yaml")
    rubric = load_rubric(path, checks=airline_policy.CHECKS)
    counts: Counter[tuple[str, bool, bool]] = Counter()
    for args, context, is_right in calls(rows):
        parts = [
            p for p in rubric.score(args, context).criteria.values() if p.status != "not_applicable"
        ]
        for part in parts:
            counts[part.name, is_right, part.status != "passed"] += 1
            if explain and part.status != "passed" and (is_right or part.status == "error"):
                print(f"    {part.name} {part.status}: {part.reason} | {args}")
        if parts:
            counts["any rule", is_right, any(part.status != "passed" for part in parts)] += 1
    print(f"\n{'Rule':<30}{'Wrong calls stopped':>22}{'Right calls stopped':>22}")
    for name in [*(criterion.name for criterion in rubric.criteria), "any rule"]:
        pairs = [(counts[name, right, True], counts[name, right, False]) for right in (False, True)]
        cells = (f"{stopped} of {stopped + passed}" for stopped, passed in pairs)
        print(f"{name:<30}" + "".join(f"{cell:>22}" for cell in cells))


def lengthened(messages: list[dict], times: int) -> list[dict]:
    """The conversation several times over, with no result like an earlier one."""
    return messages[:1] + [
        {**m, "content": m["content"] + " " * copy} if m["role"] == "tool" else m
        for copy in range(times)
        for m in messages[1:]
    ]


def milliseconds(check, output, context, repeats: int) -> float:
    began = time.process_time()
    for _ in range(repeats):
        check(output, context)
    return (time.process_time() - began) / repeats * 1000


def measure_time(rows: list[dict]) -> None:
    """On the first 40 messages of each long conversation, and the last answer with a figure."""
    pending = {"reservation_id": "ZFA04Y"}
    of_calls = {
        "called_tool": checks.called_tool(
            "get_reservation_details", "reservation_id", "conversation"
        ),
        "tool_call_count": checks.tool_call_count(
            "cancel_reservation", max=1, scope="conversation"
        ),
        "comes_from": checks.comes_from(["results", "user_messages"]),
        "confirmed": checks.confirmed("Shall I cancel {reservation_id}?"),
    }
    cases = []
    for messages in (row["messages"] for row in rows if len(row["messages"]) > 40):
        said = [m["content"] for m in messages[:41] if m["role"] == "assistant" and m["content"]]
        cases.append(([text for text in said if re.search(r"\d", text)][-1], messages[:40]))
    print(f"\nCPU ms, median (most) of {len(cases)} conversations")
    print(f"{'':<18}{'40 messages':>16}{'first call':>16}{'400 messages':>16}")
    for name, check in (ANSWER_CHECKS | of_calls).items():
        extra = {"tool": "cancel_reservation"} if name in of_calls else {}
        timings = []
        for text, messages in cases:
            output = pending if extra else text
            short, long = ({**chat_context(lengthened(messages, n)), **extra} for n in (1, 10))
            check(output, long)
            _short_source.cache_clear()
            _long_source.cache_clear()
            first = milliseconds(check, output, short, 1)
            check(output, long)
            timings.append(
                [
                    milliseconds(check, output, short, 20),
                    first,
                    milliseconds(check, output, long, 5),
                ]
            )
        cells = (
            f"{statistics.median(each):.2f} ({max(each):.2f})"
            for each in zip(*timings, strict=True)
        )
        print(f"{name:<18}" + "".join(f"{cell:>16}" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=["first", "second"])
    parser.add_argument("--explain", action="store_true", help="list the mistakes")
    options = parser.parse_args()
    timed = []
    for half in [options.half] if options.half else ["first", "second"]:
        timed += (rows := load(options.data, half))
        print(f"\nThe {half} half: {len(rows)} conversations")
        measure_answers(rows, options.explain)
        check, show = ANSWER_CHECKS["actions_grounded"], "passed" * options.explain
        report("Reports with their call removed, stopped", check, false_reports(rows), show=show)
        measure_policy(rows, options.explain)
    measure_time(timed)


if __name__ == "__main__":
    main()
