"""What `grounded` and `words_grounded` cost: OMP_NUM_THREADS=1 python benchmarks/meaning_speed.py

The answer has four sentences, none copied from the sources, and the last is invented.
"""

import argparse
import itertools
import resource
import statistics
import time
from typing import NamedTuple

from rubricgate import checks
from rubricgate.checks._meaning import GROUNDED_MODEL

ITEMS = ["lamp", "kettle", "desk", "rug", "chair", "mirror", "sofa", "toaster", "shelf", "clock"]
BRANDS = ["Aria", "Nova", "Luma", "Terra", "Vega", "Orion", "Halo"]
CHUNK_TOKENS = 400


def sources_of(passages):
    """About 41 tokens each."""
    products = itertools.islice(itertools.product(range(1, 99), BRANDS, ITEMS), passages)
    return [
        f"The {brand} {item} of series {series} costs ${20 + n}. Delivery of this {item} takes "
        f"{2 + n % 9} business days from our warehouse. The {brand} {item} comes with a "
        f"{1 + n % 4}-year warranty, which covers defects but not accidental damage."
        for n, (series, brand, item) in enumerate(products)
    ]


def answer_about(n):
    """Each differs, so that no run is served from the model's cache of results."""
    item = ITEMS[n]
    return [
        f"The price of the series 1 Aria {item} is ${20 + n}.",
        f"An Aria {item} is delivered in {2 + n % 9} business days.",
        f"Accidental damage to the Aria {item} is not under warranty.",
        f"Assembly of the Aria {item} is free of charge.",
    ]


class Cost(NamedTuple):
    """In seconds. Other work on the machine lengthens the wall time far more than the CPU time."""

    cpu: float
    wall: float

    def __str__(self):
        return f"{self.cpu * 1000:,.2f} ms of CPU, {self.wall * 1000:,.2f} ms of wall time"


def cost_of(work, *arguments):
    cpu, wall = time.process_time(), time.perf_counter()
    work(*arguments)
    return Cost(time.process_time() - cpu, time.perf_counter() - wall)


def median_cost(check, sources, answers):
    costs = [cost_of(check, " ".join(answer_about(n)), {"sources": sources}) for n in answers]
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def sentences_failed(check, sources, answers):
    """By position in the answer, to show that the speed is not bought with wrong verdicts."""
    reasons = {n: check(" ".join(answer_about(n)), {"sources": sources}).reason for n in answers}
    return [
        [at for at, sentence in enumerate(answer_about(n), 1) if sentence in reason]
        for n, reason in reasons.items()
    ]


def plain_pipeline_cost(sources, model):
    import transformers

    classify = transformers.pipeline("text-classification", model, dtype="float32")
    tokens = classify.tokenizer(" ".join(sources), add_special_tokens=False)["input_ids"]
    chunks = [
        classify.tokenizer.decode(tokens[start : start + CHUNK_TOKENS])
        for start in range(0, len(tokens), CHUNK_TOKENS)
    ]
    classify("A first call is slower.")
    pairs = [{"text": chunk, "text_pair": claim} for chunk in chunks for claim in answer_about(0)]
    return cost_of(classify, pairs), len(tokens)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GROUNDED_MODEL)
    model = parser.parse_args().model
    usual, large = sources_of(49), sources_of(490)
    words = checks.words_grounded()
    for passages in (5, 49, 490):
        cost = median_cost(words, sources_of(passages), [*range(5)] * 10)
        print(f"words_grounded, {passages} passages: {cost}")

    check = checks.grounded(model=model)
    print(f"import and load: {cost_of(check.warm_up)}")
    ours = median_cost(check, usual, range(3))
    print(f"grounded: {ours}; failed {sentences_failed(check, usual, range(3))}")
    tenfold = median_cost(check, large, range(3, 6))
    print(f"ten times the sources: {tenfold}; failed {sentences_failed(check, large, range(3, 6))}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    plain, tokens = plain_pipeline_cost(usual, model)
    print(f"plain pipeline, {tokens} tokens: {plain}")
    print(f"ratio: {plain.cpu / ours.cpu:.1f} by CPU, {plain.wall / ours.wall:.1f} by wall time")


if __name__ == "__main__":
    main()
