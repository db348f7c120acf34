"""What we lean on in pydantic-ai beyond its documented API, shown with no gate in the way.

Each name starts with the module that needs another look if the test fails after an upgrade.
"""

from contextlib import asynccontextmanager

import pytest
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ToolCallPart,
    _output,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.wrapper import WrapperModel

from .models import Script
from .support import BAD, GOOD, Answer, Handover, events_of

pytestmark = pytest.mark.anyio


class Spy(AbstractCapability):
    """Notes what its hooks are given. `during` runs inside the model request."""

    def __init__(self, during=None):
        self.validated, self.is_holding, self._during = [], False, during

    async def wrap_model_request(self, ctx, *, request_context, handler):
        self.ctx, self.output_tools = ctx, ctx.output_tools
        return await handler(request_context)

    def get_wrapper_model(self, model):
        spy = self

        class Wrapper(WrapperModel):
            async def request(self, messages, settings, parameters):
                if spy._during:
                    await spy._during(spy)
                return await super().request(messages, settings, parameters)

        return Wrapper(model)

    async def wrap_output_validate(self, ctx, *, output_context, output, handler):
        self.validated.append(output)
        return await handler(output)

    async def wrap_output_process(self, ctx, *, output_context, output, handler):
        value = await handler(output)
        if self.is_holding:
            raise ModelRetry("held")
        return value


async def spied(*replies, during=None, **options):
    spy = Spy(during)
    result = await Agent(Script(*replies).model, capabilities=[spy], **options).run("Well?")
    return spy, result


@pytest.mark.parametrize("output_type", [Answer, NativeOutput(Answer)])
async def test_dry_run_a_held_submission_leaves_no_trace_and_can_be_repeated(output_type):
    async def rehearse(spy):
        spy.is_holding = True
        for _ in range(3):
            with pytest.raises(ModelRetry, match="held"):
                await spy.ctx.submit_output("final_result", {"text": BAD})
        spy.is_holding = False

    _, result = await spied(Answer(text=GOOD), during=rehearse, output_type=output_type, retries=0)

    assert result.output == Answer(text=GOOD)
    assert BAD not in repr(result.all_messages())


async def test_dry_run_a_private_flag_is_set_while_an_output_is_processed():
    def flag(text: str) -> bool:
        return _output._IN_OUTPUT_PIPELINE.get()

    _, result = await spied(Answer(text=GOOD), output_type=flag)

    assert result.output is True


@pytest.mark.parametrize(
    ("output_type", "part", "raw"),
    [
        (Answer, ToolCallPart("final_result", '{"text": "a"}'), '{"text": "a"}'),
        (Answer, ToolCallPart("final_result", {"text": "a"}), {"text": "a"}),
        (NativeOutput(Answer), TextPart('```\n{"text": "a"}\n```'), '```\n{"text": "a"}\n```'),
    ],
)
async def test_outputs_the_validate_hook_is_given_what_the_model_wrote(output_type, part, raw):
    spy, _ = await spied([part], output_type=output_type)

    assert spy.validated == [raw]


async def test_outputs_plain_text_is_the_last_output_tool():
    spy, _ = await spied(GOOD, output_type=[str, Answer])

    assert list(spy.output_tools) == ["final_result", "final_result_text"]


async def test_outputs_a_union_has_an_envelope_and_a_tool_named_after_each_kind():
    reply = '{"result": {"kind": "Handover", "data": {"text": "a"}}}'

    spy, result = await spied(reply, output_type=NativeOutput([Answer, Handover]))

    assert list(spy.output_tools) == ["final_result_Answer", "final_result_Handover"]
    assert result.output == Handover(text="a")


@pytest.mark.parametrize(("after", "output"), [([TextPart("b"), TextPart("c")], "bc"), ([], "a")])
async def test_responses_text_before_a_providers_tool_counts_only_if_none_follows(after, output):
    search = [
        NativeToolCallPart("web_search", {}, tool_call_id="1"),
        NativeToolReturnPart("web_search", "", tool_call_id="1"),
    ]

    _, result = await spied([TextPart("a"), *search, *after])

    assert result.output == output


async def test_responses_the_first_output_call_wins():
    calls = [ToolCallPart("final_result", {"text": text}) for text in (GOOD, BAD)]

    _, result = await spied(calls, output_type=Answer)

    assert result.output == Answer(text=GOOD)


async def test_output_stage_an_empty_text_is_no_answer():
    _, result = await spied(ModelResponse([TextPart("")]), GOOD)

    assert result.output == GOOD


async def test_output_stage_a_stream_skips_a_partial_output_that_asks_for_a_retry():
    class NoPartials(AbstractCapability):
        async def wrap_output_process(self, ctx, *, output_context, output, handler):
            if ctx.partial_output:
                raise ModelRetry("held")
            return await handler(output)

    async with Agent(Script(GOOD).model, capabilities=[NoPartials()]).run_stream("?") as result:
        assert [text async for text in result.stream_output(debounce_by=None)] == [GOOD]


async def test_model_a_wrappers_own_requests_reach_no_stream_and_no_usage():
    class AsksTwice(WrapperModel):
        def request_stream(self, *args):
            return twice(self.wrapped, *args)

    @asynccontextmanager
    async def twice(model, *args):
        async with model.request_stream(*args) as first:
            async for _ in first:
                pass
        async with model.request_stream(*args) as second:
            yield second

    class Wrapping(AbstractCapability):
        def get_wrapper_model(self, model):
            return AsksTwice(model)

    events = await events_of(Agent(Script(BAD, GOOD).model, capabilities=[Wrapping()]))

    assert "DRAFT" not in repr(events)
    assert (events[-1].result.output, events[-1].result.usage.requests) == (GOOD, 1)


@pytest.mark.parametrize("pauses", [False, True])
async def test_internals_a_run_knows_whether_its_output_type_lets_it_pause(pauses):
    async def note(spy):
        spy.pauses = spy.ctx._output_submitter.ctx.deps.output_schema.allows_deferred_tools

    output_type = [str, DeferredToolRequests] if pauses else str
    spy, _ = await spied(GOOD, during=note, output_type=output_type)

    assert spy.pauses is pauses
