import pytest

from rubricgate.testing import conformance_cases

from .drivers import plain, streamed, sync

# `run_sync` wraps `run`. Its driver differs in keeping the history on the client's side.
CASES = [
    *conformance_cases(plain),
    *conformance_cases(streamed),
    *conformance_cases(sync, stages=["input", "tool_call"]),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_adapter_conforms(case):
    case.run()
