"""Each check's CPU time on a short answer, and how it grows on long and on repetitive text.

    python benchmarks/check_scaling.py [--size 100000] [--only no_pii ...]

Each text is timed at `size` characters and at ten times that. Linear growth is a ratio near 10.
"""

import argparse
import time
from collections.abc import Callable

from rubricgate import checks

SHORT = "Your order has shipped and should reach you on Friday. Can I help with anything else?"
PROSE = (
    "Thanks for writing about order 1042. It left our depot on 3 March, and the carrier says "
    '"delivery by Friday". Dr. Okafor’s café order (12 cups, $48.50) is separate.\n\n'
    "- Track it at https://example.com/track\n- Reply here if it’s late\n\n"
)
REPEATED = [
    *'q1 \n.@"`[{-_*(',
    "é",
    "字",
    "\u0301\u0323",
    "\u200b",
    "“",
    "a ",
    "1 ",
    "1.",
    "1,",
    "1-",
]
REPEATED += ["a.", "a@", "1:", ". ", "+1", "A.", "\n ", "//", "a\n", "?!", "()", "' ", "„ ", "‘a"]
REPEATED += [
    "| a ",
    "|-|\n",
    "a,phone\n",
    "> a\n",
    '{"\\n',
    "<think>",
    "password ",
    "1億",
    "a.net ",
    "$7 + ",
    "ABCDE ",
    "I can't ",
    "A1-",
]
CONTEXT = {"source": PROSE, "tool_calls": [], "mark": 1, "prompt": SHORT}

CHECKS: dict[str, Callable] = {
    "not_blank": checks.not_blank(),
    "equals": checks.equals("yes"),
    "one_of": checks.one_of(["yes", "no"]),
    "contains": checks.contains(["order", "q"]),
    "excludes": checks.excludes(["qq", "a b", "guarantee"]),
    "starts_with": checks.starts_with("Your order"),
    "ends_with": checks.ends_with("?"),
    "matches": checks.matches(r"order\b"),
    "fuzzy_contains": checks.fuzzy_contains("shipment"),
    "similar_to": checks.similar_to(SHORT),
    "length": checks.length(max=100),
    "word_count": checks.word_count(max=80),
    "sentence_count": checks.sentence_count(max=3),
    "paragraph_count": checks.paragraph_count(max=3),
    "bullet_count": checks.bullet_count(max=3),
    "occurrences": checks.occurrences("a", max=3),
    "in_range": checks.in_range(max=3),
    "is_json": checks.is_json(allow_fence=True),
    "no_pii": checks.no_pii(),
    "no_secrets": checks.no_secrets(),
    "no_refusal": checks.no_refusal(),
    "no_ai_preamble": checks.no_ai_preamble(),
    "no_placeholders": checks.no_placeholders(),
    "no_repetition": checks.no_repetition(),
    "links_within": checks.links_within(["example.com"]),
    "numbers_grounded": checks.numbers_grounded("source"),
    "with arithmetic": checks.numbers_grounded("source", arithmetic=True),
    "ids_grounded": checks.ids_grounded("source"),
    "actions_grounded": checks.actions_grounded({"ship": "shipped"}),
    "comes_from": checks.comes_from(["source", "prompt"]),
    "quotes_grounded": checks.quotes_grounded("source"),
    "redact": lambda text, context: checks.redact(text),
}


def seconds(check: Callable, text: str, calls: int = 1) -> float:
    began = time.process_time()
    for _ in range(calls):
        check(text, CONTEXT)
    return (time.process_time() - began) / calls


def growth(check: Callable, unit: str, size: int) -> tuple[float, float]:
    """Seconds at ten times the size, and their ratio to those at the size."""
    small, large = (seconds(check, (unit * (n // len(unit) + 1))[:n]) for n in (size, 10 * size))
    return large, large / max(small, 1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    options = parser.parse_args()
    print(f"{'':<17}{'short':>10}{'prose, at 10x':>22}   slowest repeated text, at 10x")
    for name in options.only:
        check = CHECKS[name]
        check(PROSE, CONTEXT)
        short = seconds(check, SHORT, 2000)
        prose, prose_ratio = growth(check, PROSE, options.size)
        (slowest, ratio), unit = max((growth(check, u, options.size), u) for u in REPEATED)
        print(
            f"{name:<17}{short * 1e6:7.1f} µs{prose * 1e3:10.1f} ms (x{prose_ratio:4.1f})"
            f"{slowest * 1e3:10.1f} ms (x{ratio:4.1f}) on {unit!a}",
            flush=True,
        )


if __name__ == "__main__":
    main()
