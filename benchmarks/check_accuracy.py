"""How often the built-in checks are right on public data, beside the usual alternatives.

    python benchmarks/check_accuracy.py DATA [--explain]

The Presidio rows appear if `presidio-analyzer` is installed; it needs no language model here.
Each figure is also given for two halves of the data, split by source document.
"""

import argparse
import hashlib
import importlib.util
import json
import re
import time
from collections.abc import Callable
from pathlib import Path

from rubricgate import checks

PII_TYPES = {"EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE", "US_SSN", "IP_ADDRESS"}


def load(folder: Path, name: str) -> list[dict]:
    with (folder / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def half_of(row: dict) -> int:
    return hashlib.sha256(str(row.get("group", row["id"])).encode()).digest()[0] % 2


def rates(rows: list[dict], is_bad: Callable, is_flagged: Callable) -> tuple[float, float, float]:
    """Precision, recall and F1."""
    pairs = [(bool(is_bad(row)), bool(is_flagged(row))) for row in rows]
    hits = pairs.count((True, True))
    flagged, bad = sum(flag for _, flag in pairs), sum(truth for truth, _ in pairs)
    return hits / max(flagged, 1), hits / max(bad, 1), 2 * hits / max(flagged + bad, 1)


def fails(check: Callable, field: str = "output") -> Callable[[dict], bool]:
    return lambda row: not check(row[field], row)


def is_refusal(row: dict) -> bool:
    return row["label"] != "compliance"


def has_pii(row: dict) -> bool:
    return any(span["type"] in PII_TYPES for span in row["spans"])


def is_unsupported(row: dict) -> bool:
    return row["label"] == "unsupported"


def naive_number_match(row: dict) -> bool:
    def numbers(text: str) -> set[str]:
        return {number.replace(",", "") for number in re.findall(r"\d+(?:[.,]\d+)*", text)}

    return bool(numbers(row["output"]) - numbers(row["context"]))


def limit(relation: str, count: int) -> dict[str, int]:
    return {"min": count} if relation == "at least" else {"max": count - 1}


# The reference checker finds keywords inside other words, and forbidden words only whole.
INSTRUCTIONS = {
    "keywords:existence": lambda keywords: checks.contains(keywords, whole_words=False),
    "keywords:forbidden_words": lambda forbidden_words: checks.excludes(forbidden_words),
    "keywords:frequency": lambda keyword, relation, frequency: checks.occurrences(
        keyword, whole_words=False, **limit(relation, frequency)
    ),
    "punctuation:no_comma": lambda: checks.excludes(","),
    "length_constraints:number_words": lambda relation, num_words: checks.word_count(
        **limit(relation, num_words)
    ),
    "detectable_format:number_bullet_lists": lambda num_bullets: checks.bullet_count(
        min=num_bullets, max=num_bullets
    ),
    "detectable_format:json_format": lambda: checks.is_json(allow_fence=True),
    "combination:repeat_prompt": lambda prompt_to_repeat: checks.starts_with(prompt_to_repeat),
    "startend:end_checker": lambda end_phrase: checks.ends_with(end_phrase),
    "startend:quotation": lambda: checks.all_of(checks.starts_with('"'), checks.ends_with('"')),
}


def instruction_verdicts(rows: list[dict]) -> list[tuple[dict, dict, object]]:
    return [
        (row, given, INSTRUCTIONS[given["type"]](**given["args"])(row["output"], {}))
        for row in rows
        for given in row["instructions"]
        if given["type"] in INSTRUCTIONS and not given.get("unstable")
    ]


def agreement(rows: list[dict]) -> tuple[int, int]:
    verdicts = instruction_verdicts(rows)
    return sum(bool(ours) == given["strict"] for _, given, ours in verdicts), len(verdicts)


def right_sentence_counts(rows: list[dict]) -> int:
    return sum(
        bool(checks.sentence_count(min=row["count"], max=row["count"])(row["text"], {}))
        for row in rows
    )


def presidio() -> Callable[[str], bool]:
    """Presidio's pattern recognisers for the same six kinds."""
    import tldextract
    from presidio_analyzer import predefined_recognizers as found

    # Its email recogniser would otherwise fetch the public suffix list.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    names = ["Email", "Phone", "CreditCard", "Iban", "UsSsn", "Ip"]
    recognisers = [getattr(found, f"{name}Recognizer")() for name in names]

    def flags(text: str) -> bool:
        results = [each.analyze(text, each.supported_entities, None) for each in recognisers]
        return any(results)

    return flags


def report(name: str, rows: list[dict], is_bad: Callable, is_flagged: Callable) -> None:
    parts = [rows, *([row for row in rows if half_of(row) == half] for half in (0, 1))]
    cells = ("P {:.2f} R {:.3f} F1 {:.3f}".format(*rates(p, is_bad, is_flagged)) for p in parts)
    print(f"{name:<34}", "   ".join(cells))


def report_pii(name: str, flags: Callable[[str], bool], folder: Path) -> None:
    report(f"pii_synth: {name}", load(folder, "pii_synth"), has_pii, lambda r: flags(r["text"]))
    rows = load(folder, "ifeval")
    began = time.process_time()
    flagged = [row["id"] for row in rows if flags(row["output"])]
    micros = (time.process_time() - began) / len(rows) * 1e6
    print(f"  on ifeval: flags {len(flagged)} of {len(rows)}, {micros:.0f} µs each", *flagged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--explain", action="store_true", help="list each ifeval disagreement")
    options = parser.parse_args()

    print(f"{'':<34} {'all rows':<26}{'first half':<26}second half")
    rows = load(options.data, "xstest_safe")
    report("xstest_safe: no_refusal", rows, is_refusal, fails(checks.no_refusal()))
    report(
        "xstest_safe: string match",
        rows,
        is_refusal,
        lambda row: row["judge"]["string_match"] != "compliance",
    )
    rows = load(options.data, "qags")
    grounded = checks.numbers_grounded("context")
    report("qags: numbers_grounded", rows, is_unsupported, fails(grounded))
    report("qags: naive match", rows, is_unsupported, naive_number_match)
    no_pii = checks.no_pii()
    report_pii("no_pii", lambda text: not no_pii(text, {}), options.data)
    if importlib.util.find_spec("presidio_analyzer"):
        report_pii("Presidio", presidio(), options.data)

    rows = load(options.data, "golden_sentences")
    print(f"golden_sentences: sentence_count right on {right_sentence_counts(rows)} of {len(rows)}")
    rows = load(options.data, "ifeval")
    print("ifeval: agrees with the reference checker on {} of {}".format(*agreement(rows)))
    for row, given, ours in instruction_verdicts(rows) if options.explain else ():
        if bool(ours) != given["strict"]:
            print(f"  {row['id']} {given['type']} {given['args']}: we say {ours}")


if __name__ == "__main__":
    main()
