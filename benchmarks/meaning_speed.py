"""What `grounded` and `words_grounded` cost: OMP_NUM_THREADS=1 python benchmarks/meaning_speed.py

The answer has four sentences, none copied from the sources, and one of them is invented.
"""

import argparse
import itertools
import resource
import statistics
import time

from rubricgate import checks
from rubricgate.checks._meaning import GROUNDED_MODEL

ITEMS = ["lamp", "kettle", "desk", "rug", "chair", "mirror", "sofa", "toaster", "shelf", "clock"]
BRANDS = ["Aria", "Nova", "Luma", "Terra", "Vega", "Orion", "Halo"]
CHUNK_TOKENS = 400


def sources_of(passages):
    """About 50 tokens each."""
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


def cpu_seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def median_cost(check, sources, answers):
    context = {"sources": sources}
    return statistics.median(
        cpu_seconds(check, " ".join(answer_about(n)), context) for n in answers
    )


def plain_pipeline_cost(sources):
    import transformers

    classify = transformers.pipeline("text-classification", GROUNDED_MODEL, dtype="float32")
    tokens = classify.tokenizer(" ".join(sources), add_special_tokens=False)["input_ids"]
    chunks = [
        classify.tokenizer.decode(tokens[start : start + CHUNK_TOKENS])
        for start in range(0, len(tokens), CHUNK_TOKENS)
    ]
    classify("A first call is slower.")
    pairs = [{"text": chunk, "text_pair": claim} for chunk in chunks for claim in answer_about(0)]
    return cpu_seconds(classify, pairs), len(tokens)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    usual, large = sources_of(44), sources_of(440)
    words = checks.words_grounded()
    for passages in (5, 44):
        cost = median_cost(words, sources_of(passages), [*range(10)] * 10)
        print(f"words_grounded, {passages} passages: {cost * 1000:.2f} ms")

    check = checks.grounded()
    print(f"import and load: {cpu_seconds(check.warm_up):.1f} s")
    ours = median_cost(check, usual, range(3))
    print(f"grounded: {ours:.2f} s")
    print(f"grounded, ten times the sources: {median_cost(check, large, range(3, 6)):.2f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    plain, tokens = plain_pipeline_cost(usual)
    print(f"plain pipeline, {tokens} tokens: {plain:.1f} s, {plain / ours:.1f} times as long")


if __name__ == "__main__":
    main()
