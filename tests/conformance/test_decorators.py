"""The shipped suite on `@gate`, `gate.run` and an episode, around the OpenAI client."""

import openai
import pytest

from rubricgate import current_attempt, reply_text

from .subsets import ONE_TURN, cases

CLIENT = openai.OpenAI(api_key="none", max_retries=0)
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def request(prompt):
    messages, attempt = [{"role": "user", "content": prompt}], current_attempt()
    if attempt.feedback:
        messages.append({"role": "assistant", "content": attempt.previous.result.response})
        messages.append({"role": "user", "content": attempt.feedback})
    return {"model": "m", "messages": messages}


def ask(prompt, url, **options):
    return CLIENT.with_options(base_url=url).chat.completions.create(**request(prompt), **options)


async def aask(prompt, url):
    return ask(prompt, url)


def gate_of(trial):
    return trial.hooks[0]["gate"]


def text_of(chunks):
    return "".join(
        chunk if isinstance(chunk, str) else "".join(c.delta.content or "" for c in chunk.choices)
        for chunk in chunks
    )


def function(trial):
    return reply_text(trial.show(gate_of(trial)(ask)(trial.prompt, trial.base_url)))


async def coroutine(trial):
    return reply_text(trial.show(await gate_of(trial)(aask)(trial.prompt, trial.base_url)))


def generator(trial):
    @gate_of(trial)
    def reply(prompt):
        yield from ask(prompt, trial.base_url, **STREAM)

    return text_of(map(trial.show, reply(trial.prompt)))


async def async_generator(trial):
    @gate_of(trial)
    async def reply(prompt):
        for chunk in ask(prompt, trial.base_url, **STREAM):
            yield chunk

    return text_of([trial.show(chunk) async for chunk in reply(trial.prompt)])


def run(trial):
    return reply_text(trial.show(gate_of(trial).run(ask, trial.prompt, trial.base_url)).unwrap())


async def arun(trial):
    decision = await gate_of(trial).arun(aask, trial.prompt, trial.base_url)
    return reply_text(trial.show(decision).unwrap())


def episode(trial):
    with gate_of(trial).begin({"prompt": trial.prompt}) as call:
        while not call.is_over:
            decision = call.submit(ask(trial.prompt, trial.base_url))
    return reply_text(trial.show(decision).unwrap())


DRIVERS = [function, coroutine, generator, async_generator, run, arun, episode]


@pytest.mark.parametrize(
    "case", [case for driver in DRIVERS for case in cases(driver, ONE_TURN, typed=False)], ids=str
)
def test_the_entry_point_conforms(case):
    case.run()
