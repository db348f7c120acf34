from enum import Enum

import pytest

from rubricgate import checks
from tests.checks.helpers import passes, result

GeminiReason = Enum("GeminiReason", ["STOP", "MAX_TOKENS"])


@pytest.mark.parametrize("reason", ["length", "max_tokens", GeminiReason.MAX_TOKENS])
def test_a_reply_that_hit_the_token_limit_fails(reason):
    found = result(checks.not_truncated(), "The lamp costs", finish_reason=reason)
    assert found.status == "failed"
    assert "shorter" in found.reason


@pytest.mark.parametrize("reason", ["stop", "tool_call", None, GeminiReason.STOP])
def test_any_other_finish_reason_passes(reason):
    assert passes(checks.not_truncated(), {"price": 40}, finish_reason=reason)


def test_a_reply_with_no_finish_reason_passes():
    assert passes(checks.not_truncated(), "The lamp costs $40.")
