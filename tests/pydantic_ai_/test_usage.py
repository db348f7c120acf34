"""Discarded attempts count in a run's usage, and obey its limits."""

from decimal import Decimal

import pytest
from pydantic_ai import (
    ModelResponse,
    RequestUsage,
    RunUsage,
    TextPart,
    UsageLimitExceeded,
    UsageLimits,
)

from rubricgate import Accept, Fallback, Rejected, Retry

from .models import USAGE, Script
from .support import BAD, GOOD, agent_of

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("then", [Accept(), Fallback("n/a"), Retry().then])
async def test_discarded_attempts_count_in_usage(then):
    usage = RunUsage()

    try:
        await agent_of(Script(BAD), Retry(2, then=then)).run("Well?", usage=usage)
    except Rejected:
        assert then == Retry().then

    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (3, 30, 15)


async def test_discarded_attempts_count_in_a_streamed_runs_usage():
    async with agent_of(Script(GOOD)).run_stream("Well?") as once:
        await once.get_output()
    async with agent_of(Script(BAD, BAD, GOOD), Retry()).run_stream("Well?") as thrice:
        await thrice.get_output()

    assert (once.usage.requests, thrice.usage.requests) == (1, 3)
    assert thrice.usage.input_tokens == 3 * once.usage.input_tokens


async def test_discarded_attempts_count_in_cost():
    def priced(text):
        usage = RequestUsage(**USAGE, cost=Decimal("0.01"))
        return ModelResponse([TextPart(text)], usage=usage)

    result = await agent_of(Script(priced(BAD), priced(GOOD)), Retry()).run("Well?")

    assert result.usage.cost == Decimal("0.02")


async def test_an_attempt_whose_provider_reported_no_usage_is_still_counted():
    unmeasured = ModelResponse([TextPart(BAD)], usage=RequestUsage(unmeasured_requests=1))

    result = await agent_of(Script(unmeasured, GOOD), Retry()).run("Well?")

    assert (result.usage.requests, result.usage.unmeasured_requests) == (2, 1)


@pytest.mark.parametrize("limit", [{"request_limit": 2}, {"total_tokens_limit": 20}])
async def test_retries_obey_usage_limits(limit):
    script = Script(BAD)

    with pytest.raises(UsageLimitExceeded):
        await agent_of(script, Retry(9, on=Exception)).run("?", usage_limits=UsageLimits(**limit))
    assert len(script.requests) == 2
