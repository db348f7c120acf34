"""The public conformance suite, under each way of running an agent."""

import pytest
from pydantic_ai import NativeOutput, PromptedOutput

from rubricgate.testing import conformance_cases
from tests.conformance.subsets import FEW, cases

from . import drivers

OTHER_STAGES = ["input", "tool_call", "tool_result"]
CASES = [
    *conformance_cases(drivers.run),
    *conformance_cases(drivers.run_stream),
    *conformance_cases(drivers.run_stream_events, stages=["output"], typed=False),
    *conformance_cases(drivers.run_stream_events, stages=OTHER_STAGES),
    *conformance_cases(drivers.iterate, stages=OTHER_STAGES),
    *cases(drivers.run_stream_events, FEW, text=False),
    *cases(drivers.iterate, FEW),
    *cases(drivers.iterate_outputs, FEW),
    *cases(drivers.event_stream_handler, FEW),
    *cases(drivers.stream_deltas, FEW, typed=False),
    *cases(drivers.stream_response, FEW),
    *cases(drivers.run_sync, FEW),
    *cases(drivers.run_stream_sync, FEW),
    *cases(drivers.with_output(NativeOutput, drivers.run), FEW, text=False),
    *cases(drivers.with_output(NativeOutput, drivers.run_stream), FEW, text=False),
    *cases(drivers.with_output(PromptedOutput, drivers.run_stream_events), FEW, text=False),
]
# With no gate that acts, `run_stream` takes the text beside a tool call as the answer.
CASES = [
    each for each in CASES if each.name != "run_stream-output-shadow_scores_text_beside_a_call"
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_capability_conforms(case):
    case.run()
