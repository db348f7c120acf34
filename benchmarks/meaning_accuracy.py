"""How often the checks of meaning are right: python benchmarks/meaning_accuracy.py [MEASURE ...]

Grounding is reported on the half of each set that its coefficients were not fitted on.
"""

import argparse
import json
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import meaning_cases as sets
from meaning_cases import RAGTRUTH_TASKS, Case

from rubricgate import Criterion, Rubric, checks
from rubricgate.checks._meaning.claims import claims_in

PASS_MARKS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)


def marks_of(check, cases):
    with ThreadPoolExecutor(8) as callers:  # Concurrent calls share batches.
        return list(callers.map(lambda case: check(case.output, case.context).value, cases))


def split(scored):
    """The marks of the good cases, and those of the bad."""
    return [[mark for case, mark in scored if case.is_good == good] for good in (True, False)]


def auroc(scored):
    good, bad = split(scored)
    return sum((g > b) + (g == b) / 2 for g in good for b in bad) / (len(good) * len(bad))


def verdicts(scored, pass_mark=0.5):
    good, bad = split(scored)
    passed, stopped = sum(m >= pass_mark for m in good), sum(m < pass_mark for m in bad)
    parts = [f"good passed {passed}/{len(good)} {passed / len(good):.0%}"] if good else []
    parts += [f"bad stopped {stopped}/{len(bad)} {stopped / len(bad):.0%}"] if bad else []
    if good and bad:
        f1 = 2 * stopped / (stopped + len(bad) + len(good) - passed)
        parts += [f"right {(passed + stopped) / len(scored):.1%}", f"F1 {f1:.1%}"]
        parts += [f"AUROC {auroc(scored):.3f}"]
    return "  ".join(parts)


def report(title, scored):
    subsets = {case.subset: [] for case, _ in scored}
    for pair in scored:
        subsets[pair[0].subset].append(pair)
    for name, pairs in (subsets | ({"all": scored} if len(subsets) > 1 else {})).items():
        print(f"{title:18} {name:10} {verdicts(pairs)}", flush=True)
    if subsets.keys() == set(RAGTRUTH_TASKS):
        print(f"{title:18} mean AUROC {statistics.mean(map(auroc, subsets.values())):.3f}")
        for mark in PASS_MARKS:
            print(f"{title:18} pass_at {mark} {verdicts(scored, mark)}")


def topics():
    """Each domain's examples make a check, which is asked of every query."""
    rows = sets.public_rows("clinc_topics")
    queries = [row for row in rows if row["role"] == "query"]
    for domain in sorted({row["domain"] for row in rows} - {None}):
        examples = [r["text"] for r in rows if r["role"] == "example" and r["domain"] == domain]
        cases = [Case("clinc", False, q["domain"] == domain, q["text"], {}) for q in queries]
        yield from zip(cases, marks_of(checks.on_topic(examples), cases), strict=True)


def with_people_as_judge(cases, **options):
    """An upper bound: the judge finds a claim unsupported just where people marked its sentence."""
    answers = claims_sent = claims = 0
    for case in cases:
        stated = claims_in(case.output, case.context["prompt"])
        marked = [
            claim.standalone or claim.quote
            for claim in stated
            if any(start < claim.span[1] and end > claim.span[0] for start, end in case.spans)
        ]
        asked = []

        def judge(request, marked=marked, asked=asked):
            asked += request.criteria
            return {
                name: (int(not any(map(text.endswith, marked))), "")
                for name, text in request.output.items()
            }

        rubric = Rubric([Criterion("true", 1, checks.grounded(judge=True, **options))], judge=judge)
        yield case, rubric.score(case.output, case.context).score
        answers, claims_sent = answers + bool(asked), claims_sent + len(asked)
        claims += sum(bool(claim.text) for claim in stated)
    print(f"judged: {answers / len(cases):.0%} of answers, {claims_sent / claims:.0%} of claims")


def held_out(cases):
    return [case for case in cases if not case.is_fitted_on]


def answers_to_questions():
    return [case for case in sets.ragtruth() if case.subset == "qa"]


GROUNDING_SETS = {
    "ragtruth": lambda: held_out(sets.ragtruth()),
    "qags": lambda: held_out(sets.qags()),
    "summeval": sets.summeval,
    "support": lambda: held_out(sets.support() + sets.support_among_other_sources()),
    "airline": lambda: held_out(sets.airline()),
    "changed": lambda: held_out(sets.changed_airline()),
}
MEASURES = {
    **{f"grounded-{name}": (checks.grounded, read) for name, read in GROUNDING_SETS.items()},
    **{f"words-{name}": (checks.words_grounded, read) for name, read in GROUNDING_SETS.items()},
    "relevant-questions": (checks.relevant, sets.questions),
    "relevant-qa": (checks.relevant, lambda: sets.swapped(*[answers_to_questions()] * 2)),
    "relevant-airline": (
        checks.relevant,
        lambda: sets.swapped(sets.airline(), answers_to_questions()),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*MEASURES, "topics", "judge", "judge-alone"]
    parser.add_argument("measures", nargs="*", help=f"any of: {', '.join(names)}")
    parser.add_argument("--sample", type=int, help="score a seeded sample of this many outputs")
    parser.add_argument("--model", help="another model for the grounded or relevant measures")
    parser.add_argument("--marks", type=Path, help="save the last measure's marks as JSON lines")
    options = parser.parse_args()
    model = {"model": options.model} if options.model else {}
    for name in options.measures or names:
        factory, read_cases = MEASURES.get(name, MEASURES["grounded-ragtruth"])
        cases = read_cases()
        if options.sample and options.sample < len(cases):
            cases = random.Random(0).sample(cases, options.sample)
        if name == "topics":
            scored = list(topics())
        elif name.startswith("judge"):
            scored = list(
                with_people_as_judge(cases, **(model if name == "judge" else {"model": False}))
            )
        else:
            scored = list(zip(cases, marks_of(factory(**model), cases), strict=True))
        report(name, scored)
        if options.marks:
            rows = ({"id": c.id, "group": c.group, "mark": m, "good": c.is_good} for c, m in scored)
            options.marks.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
