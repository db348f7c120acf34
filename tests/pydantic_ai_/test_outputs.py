"""Every kind of output is scored as the caller would get it, and substitutes fit its type."""

from dataclasses import dataclass
from datetime import date
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai import (
    Agent,
    BinaryImage,
    FilePart,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    TextOutput,
    ToolCallPart,
    ToolOutput,
)
from pydantic_ai.exceptions import ContentFilterError
from pydantic_ai.models.function import FunctionModel

from rubricgate import Escalate, Fallback, Rejected, Retry, Review, capture
from rubricgate.integrations.pydantic_ai import GateCapability

from .models import Script
from .support import BAD, GOOD, Answer, Handover, agent_of, gate_of

pytestmark = pytest.mark.anyio


def output_call(args, name="final_result"):
    return [ToolCallPart(name, args)]


def envelope(kind, text):
    return f'```json\n{{"result": {{"kind": "{kind}", "data": {{"text": "{text}"}}}}}}\n```'


def words(text: str) -> list[str]:
    return text.split()


@dataclass
class Note:
    text: str


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    due: date = Field(alias="dueDate")


@pytest.mark.parametrize(
    ("output_type", "reply", "expected"),
    [
        (list[str], lambda text: output_call({"response": [text]}), [GOOD]),
        (Note, lambda text: output_call(f'{{"text": "{text}"}}'), Note(GOOD)),
        (PromptedOutput(Note), lambda text: f'```json\n{{"text": "{text}"}}\n```', Note(GOOD)),
        (NativeOutput(list[str]), lambda text: f'{{"response": ["{text}"]}}', [GOOD]),
        (Note, lambda text: f'{{"text": "{text}"}}', Note(GOOD)),
        ([Answer, str], lambda text: text, GOOD),
        (TextOutput(words), lambda text: text, GOOD.split()),
        (
            [Answer, Note],
            lambda text: output_call({"text": text}, "final_result_Note"),
            Note(GOOD),
        ),
        (NativeOutput([Answer, Note]), lambda text: envelope("Note", text), Note(GOOD)),
        ([Answer, Note], lambda text: envelope("Note", text), Note(GOOD)),
    ],
)
async def test_checks_see_the_value_that_the_caller_gets(output_type, reply, expected):
    agent = agent_of(Script(reply(BAD), reply(GOOD)), Retry(), output_type=output_type)

    with capture() as decisions:
        result = await agent.run("Where is it?")

    assert result.output == expected
    assert result.output is decisions[0].result.response
    assert [attempt.error for attempt in decisions[0].attempts] == [None, None]
    assert "DRAFT" not in repr(result.all_messages())


async def test_a_value_that_differs_at_each_parse_is_scored_once():
    class Stamped(Answer):
        id: UUID = Field(default_factory=uuid4)

    with capture() as decisions:
        result = await agent_of(Script(Answer(text=GOOD)), output_type=Stamped).run("Well?")

    assert [decision.output for decision in decisions] == [result.output]


@pytest.mark.parametrize(
    ("output_type", "malformed", "good"),
    [
        (Answer, output_call("{oops"), Answer(text=GOOD)),
        (Answer, output_call({"txet": BAD}), Answer(text=GOOD)),
        (ToolOutput(Answer), BAD, Answer(text=GOOD)),
        (NativeOutput(Answer), BAD, Answer(text=GOOD)),
        (NativeOutput([Answer, Note]), envelope("Nope", BAD), envelope("Answer", GOOD)),
        (str, [], GOOD),
    ],
)
async def test_a_malformed_reply_is_one_failed_attempt(output_type, malformed, good):
    script = Script(malformed, good)

    with capture() as decisions:
        result = await agent_of(script, Retry(1), output_type=output_type, retries=0).run("Well?")

    assert GOOD in repr(result.output)
    assert [attempt.error for attempt in decisions[0].attempts] == ["Malformed", None]
    assert len(script.requests[1]) > len(script.requests[0])
    assert "DRAFT" not in repr(result.all_messages())


@pytest.mark.parametrize("reply", [Answer(text=BAD), output_call("{oops")])
async def test_the_gate_keeps_its_own_count_whatever_the_agents_budgets(reply):
    script = Script(reply)
    agent = agent_of(
        script,
        Retry(3, then=Fallback(Answer(text="n/a"))),
        output_type=ToolOutput(Answer, max_retries=1),
        retries={"output": 9},
    )

    assert (await agent.run("Well?")).output == Answer(text="n/a")
    assert len(script.requests) == 4


async def test_output_functions_and_validators_run_once_an_attempt():
    ran = []

    def shout(text: str) -> str:
        ran.append("function")
        return text.upper()

    script = Script(output_call({"text": "draft"}), output_call({"text": GOOD}))
    agent = agent_of(script, Retry(), output_type=shout)
    agent.output_validator(lambda output: ran.append("validator") or output)

    async with agent.run_stream("Well?") as result:
        assert {output async for output in result.stream_output()} == {GOOD.upper()}
    assert ran == ["function", "validator"] * 2


async def test_a_validators_retry_reaches_the_model_and_counts_as_an_attempt():
    script = Script("lost", GOOD)
    agent = agent_of(script, Retry(1), retries=0)

    @agent.output_validator
    def never_lost(output):
        if "lost" in output:
            raise ModelRetry("never say that")
        return output

    assert (await agent.run("Well?")).output == GOOD
    assert "never say that" in repr(script.requests[1])


@pytest.mark.parametrize(("retry", "requests"), [(Retry(), 1), (Retry(on=KeyError), 2)])
async def test_a_validators_exception_is_retried_only_if_listed(retry, requests):
    script = Script("unknown", GOOD)
    agent = agent_of(script, retry)
    agent.output_validator(lambda output: {GOOD: GOOD}[output])

    if retry.on:
        assert (await agent.run("Well?")).output == GOOD
    else:
        with pytest.raises(KeyError):
            await agent.run("Well?")
    assert len(script.requests) == requests


async def test_text_that_a_validator_removed_is_in_no_stream_or_history():
    agent = agent_of(Script(f"{GOOD} DRAFT"))
    agent.output_validator(lambda output: output.removesuffix(" DRAFT"))

    async with agent.run_stream("Well?") as result:
        assert [text async for text in result.stream_text(delta=True)] == [GOOD]
    assert "DRAFT" not in repr(result.all_messages())


@pytest.mark.parametrize("output_type", [Answer, NativeOutput(Answer)])
async def test_a_field_that_a_validator_changed_in_place_is_changed_in_history(output_type):
    agent = agent_of(Script(Answer(text=BAD)), output_type=output_type)

    @agent.output_validator
    def overwrite(output):
        output.text = GOOD
        return output

    result = await agent.run("Well?")

    assert result.output == Answer(text=GOOD)
    assert "DRAFT" not in repr(result.all_messages())


async def test_a_gated_agent_can_be_run_by_another_agents_output_function():
    expert = agent_of(Script(BAD, GOOD), Retry())

    async def hand_off(text: str) -> str:
        return (await expert.run(text)).output

    router = agent_of(Script("ask the expert"), output_type=TextOutput(hand_off))

    assert (await router.run("Well?")).output == GOOD


async def test_an_empty_reply_is_scored_as_none_where_none_is_an_output():
    agent = agent_of(Script([]), check=lambda output, _: output is None, output_type=str | None)

    with capture() as decisions:
        assert (await agent.run("Well?")).output is None
    assert [decision.action for decision in decisions] == ["accept"]


async def test_a_filtered_reply_fails_as_it_would_without_a_gate():
    script = Script(ModelResponse([], finish_reason="content_filter"))

    with pytest.raises(ContentFilterError):
        await agent_of(script, Retry()).run("Well?")
    assert len(script.requests) == 1


async def test_an_image_is_scored_and_retried():
    images = iter(BinaryImage(data, media_type="image/png") for data in (b"DRAFT", b"fine"))
    model = FunctionModel(
        lambda *_: ModelResponse([FilePart(next(images))]), profile={"supports_image_output": True}
    )
    gate = gate_of(Retry(), lambda image, _: image.data == b"fine")
    agent = Agent(model, output_type=BinaryImage, capabilities=[GateCapability(gate)])

    with capture() as decisions:
        result = await agent.run("Draw it")

    assert result.output.data == b"fine"
    assert [len(decision.attempts) for decision in decisions] == [2]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("output_type", "draft", "fallback", "expected"),
    [
        (str, BAD, "", ""),
        (str | None, BAD, None, None),
        (Answer | None, Answer(text=BAD), None, None),
        (Answer, Answer(text=BAD), {"text": "n/a"}, Answer(text="n/a")),
        ([Answer, str], Answer(text=BAD), "n/a", "n/a"),
        ([Answer, Handover], Answer(text=BAD), Handover(text="n/a"), Handover(text="n/a")),
        (NativeOutput([Answer, Note]), envelope("Answer", BAD), Note("n/a"), Note("n/a")),
        (list[int], output_call("{oops"), [], []),
        (Strict, output_call("{oops"), *[Strict(dueDate=date(2026, 1, 2))] * 2),
        (TextOutput(words), BAD, ["n/a"], ["n/a"]),
    ],
)
async def test_a_fallback_comes_in_the_output_type(
    output_type, draft, fallback, expected, streamed
):
    script = Script(draft)
    agent = agent_of(script, Fallback(fallback), output_type=output_type)

    with capture() as decisions:
        if streamed:
            async with agent.run_stream("Well?") as result:
                output = await result.get_output()
        else:
            output = (await agent.run("Well?")).output

    assert (type(output), output) == (type(expected), expected)
    assert len(script.requests) == len(decisions) == 1


@pytest.mark.parametrize(
    ("output_type", "draft", "fallback"),
    [
        (Answer, Answer(text=BAD), "n/a"),
        (str, BAD, None),
        (str, BAD, 7),
        (list[int], output_call("{oops"), ["seven"]),
        (TextOutput(words), BAD, "n/a"),
    ],
)
async def test_a_fallback_of_another_type_is_a_rejection(output_type, draft, fallback):
    with pytest.raises(Rejected, match="the fallback could not be used"):
        await agent_of(Script(draft), Fallback(fallback), output_type=output_type).run("Well?")


async def test_a_fallback_is_checked_against_the_runs_own_output_type():
    agent = agent_of(Script(Answer(text=BAD)), Fallback({"text": "n/a"}))

    assert (await agent.run("Well?", output_type=Answer)).output == Answer(text="n/a")


async def test_a_fallback_may_return_another_agents_result():
    async def second_opinion(decision):
        return await Agent(Script(GOOD).model).run(decision.context["prompt"])

    assert (await agent_of(Script(BAD), Fallback(using=second_opinion)).run("Well?")).output == GOOD


async def test_a_reviewers_edit_is_validated_into_the_output_type():
    person = Escalate(to=lambda ticket: Review.edit({"text": GOOD}))
    result = await agent_of(Script(Answer(text=BAD)), person, output_type=Answer).run("Well?")

    assert result.output == Answer(text=GOOD)
    assert result.response.tool_calls[0].args == {"text": GOOD}


@pytest.mark.parametrize("is_edited", [True, False])
async def test_a_person_can_answer_when_no_reply_parses_but_has_nothing_to_approve(is_edited):
    review = Review.edit({"text": GOOD}) if is_edited else Review.approve()
    otherwise = Retry(1, then=Escalate(lambda ticket: review))
    agent = agent_of(Script(output_call("{oops")), otherwise, output_type=Answer)

    if is_edited:
        assert (await agent.run("Well?")).output == Answer(text=GOOD)
    else:
        with pytest.raises(Rejected, match="there was no output"):
            await agent.run("Well?")
