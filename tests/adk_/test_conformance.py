import pytest

pytest.importorskip("litellm")

from rubricgate.testing import conformance_cases

from .drivers import adk, adk_streamed

# Streaming changes only how the model is read.
CASES = conformance_cases(adk) + conformance_cases(adk_streamed, stages=["output"], typed=False)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_adapter_conforms(case):
    case.run()
