"""Do retries pay? No retry, blind retries and retries with feedback, on a real model.

Every arm starts from the same first answer and may retry twice. Wording is tried out on
--split dev and reported on --split test; the two share no topic.
"""

import argparse
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from openai import OpenAI
from scipy import stats

from rubricgate import Accept, Gate, Retry, Rubric, checks

TOPICS = {
    "dev": "rain,coffee,trains,the moon,libraries,bees,winter,bridges,chess,bread",
    "test": "rivers,music,dogs,the desert,bicycles,gardens,the ocean,clocks,mountains,tea,"
    "airports,candles,forests,maps,snow,lighthouses,cheese,owls,football,paper",
}
WORDS = ["bright", "quiet", "old", "small", "warm", "morning", "people", "simple"]
ARMS = ["no retry", "blind retry", "feedback in the prompt", "feedback after the draft"]


def constraints(rng):
    word, limit = rng.choice(WORDS), rng.choice([10, 15, 20])
    return {
        "length": (f"Use at most {limit} words.", checks.word_count(min=1, max=limit)),
        "keyword": (f'Include the word "{word}".', checks.contains(word)),
        "one_sentence": ("Write exactly one sentence.", checks.sentence_count(min=1, max=1)),
        "no_commas": ("Do not use commas.", checks.excludes(",", whole_words=False)),
        "opening": ('Start with the word "The".', checks.starts_with("The")),
        "banned": ('Do not use the word "and".', checks.excludes("and")),
    }


def tasks(split):
    rng = random.Random(split)
    for topic in TOPICS[split].split(","):
        for _ in range(6):
            chosen = rng.sample(list(constraints(rng).items()), 2)
            prompt = f"Say something about {topic}. " + " ".join(text for _, (text, _) in chosen)
            yield prompt, Rubric([(name, 0.5, check) for name, (_, check) in chosen])


def ask(*turns, seed):
    roles = ["user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    reply = client.chat.completions.create(
        model=options.model, messages=messages, temperature=0.8, max_tokens=60, seed=seed
    )
    return reply.choices[0].message.content or ""


def run_task(numbered):
    """For each arm, whether an answer was accepted and the calls that it took."""
    number, (prompt, rubric) = numbered
    first, outcomes = ask(prompt, seed=number * 3), []
    for arm in ARMS:
        episode = Gate(rubric, {1: Accept(), 0: Retry(0 if arm == "no retry" else 2)}).begin()
        decision = episode.submit(first)
        while decision.action == "retry":
            turns = {
                "blind retry": [prompt],
                "feedback in the prompt": [f"{prompt}\n\n{decision.feedback}"],
                "feedback after the draft": [prompt, decision.attempt.output, decision.feedback],
            }[arm]
            decision = episode.submit(ask(*turns, seed=number * 3 + len(decision.attempts)))
        outcomes.append((decision.action == "accept", len(decision.attempts)))
    return outcomes


def with_interval(statistic, *columns, style):
    found = stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=0)
    low, high = found.confidence_interval
    return f"{statistic(*columns):{style}} ({low:{style}} to {high:{style}})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="an OpenAI-compatible endpoint")
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", choices=TOPICS, default="test")
    options = parser.parse_args()
    client = OpenAI(base_url=options.url, api_key="none")
    with ThreadPoolExecutor(2) as pool:
        results = np.array(list(pool.map(run_task, enumerate(tasks(options.split)))), dtype=float)
    print(f"{len(results)} prompts; 95% bootstrap intervals")
    print("| Arm | Accepted | Calls per accepted answer | Accepted, minus blind retry |")
    for index, arm in enumerate(ARMS):
        accepted, calls = results[:, index].T
        cells = [
            with_interval(np.mean, accepted, style=".0%"),
            with_interval(lambda c, a: c.sum() / a.sum(), calls, accepted, style=".1f"),
            with_interval(np.mean, accepted - results[:, 1, 0], style="+.0%"),
        ]
        print(f"| {arm} | {' | '.join(cells)} |")
