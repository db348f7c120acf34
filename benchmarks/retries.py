"""Do retries pay? No retry, blind retries and retries with feedback, through GateCapability.

Every arm starts from the same first answer and may retry twice. Wording is tried out on
--split dev and reported on --split test; the two share no topic.
"""

import argparse
import asyncio
import copy
import random
from contextlib import suppress

import numpy as np
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.openai import OpenAIProvider
from scipy import stats

from rubricgate import Accept, Gate, Rejected, Retry, Rubric, capture, checks, current_attempt
from rubricgate.integrations.pydantic_ai import GateCapability

TOPICS = {
    "dev": "rain,coffee,trains,the moon,libraries,bees,winter,bridges,chess,bread",
    "test": "rivers,music,dogs,the desert,bicycles,gardens,the ocean,clocks,mountains,tea,"
    "airports,candles,forests,maps,snow,lighthouses,cheese,owls,football,paper",
}
WORDS = ["bright", "quiet", "old", "small", "warm", "morning", "people", "simple"]
ARMS = {
    "no retry": Retry(0),
    "blind retry": Retry(2, feedback=False),
    "feedback alone": Retry(2, show_draft=False),
    "feedback after the draft": Retry(2, show_draft=True),
}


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


class SharedFirstAnswer(WrapperModel):
    """Gives every arm the same first answer, and each later attempt the same seed in every arm."""

    def __init__(self, wrapped, seed):
        super().__init__(wrapped)
        self.seed, self.first = seed, None

    async def request(self, messages, settings, parameters):
        number = current_attempt().number
        if number == 1 and self.first:
            return copy.deepcopy(self.first)
        settings = {"temperature": 0.8, "max_tokens": 60, "seed": self.seed + number - 1}
        response = await super().request(messages, settings, parameters)
        self.first = self.first or copy.deepcopy(response)
        return response


async def run_task(model, prompt, rubric):
    """For each arm, whether an answer was accepted and the calls that it took."""
    outcomes = []
    for retry in ARMS.values():
        gate = Gate(rubric, {1: Accept(), 0: retry})
        with capture() as decisions, suppress(Rejected):
            await Agent(model, capabilities=[GateCapability(gate)]).run(prompt)
        outcomes.append((decisions[0].action == "accept", len(decisions[0].attempts)))
    return outcomes


async def run_tasks(options):
    provider = OpenAIProvider(base_url=options.url, api_key="none")
    model = OpenAIChatModel(options.model, provider=provider)
    chosen = list(enumerate(tasks(options.split)))[:: options.every]
    return [await run_task(SharedFirstAnswer(model, n * 3), *task) for n, task in chosen]


def with_interval(statistic, *columns, style):
    found = stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=0)
    low, high = found.confidence_interval
    return f"{statistic(*columns):{style}} ({low:{style}} to {high:{style}})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="an OpenAI-compatible endpoint")
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", choices=TOPICS, default="test")
    parser.add_argument("--every", type=int, default=1, help="take only every nth prompt")
    results = np.array(asyncio.run(run_tasks(parser.parse_args())), dtype=float)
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
