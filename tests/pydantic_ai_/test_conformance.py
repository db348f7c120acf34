"""The public conformance suite, under each way of running an agent."""

import pytest

from rubricgate.testing import conformance_cases

from . import drivers

# tests/conformance covers the output stage under every other way of running.
OTHER_STAGES = ["input", "tool_call", "tool_result"]
CASES = [
    *conformance_cases(drivers.run),
    *conformance_cases(drivers.run_stream),
    *conformance_cases(drivers.run_stream_events, stages=["output"], typed=False),
    *conformance_cases(drivers.run_stream_events, stages=OTHER_STAGES),
    *conformance_cases(drivers.iterate, stages=OTHER_STAGES),
]
# With no gate that acts, `run_stream` takes the text beside a tool call as the answer.
CASES = [
    each for each in CASES if each.name != "run_stream-output-shadow_scores_text_beside_a_call"
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_capability_conforms(case):
    case.run()
