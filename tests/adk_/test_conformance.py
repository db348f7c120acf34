import pytest

pytest.importorskip("litellm")

from rubricgate.testing import conformance_cases

from .drivers import adk, adk_streamed


@pytest.mark.parametrize("case", conformance_cases(adk) + conformance_cases(adk_streamed), ids=str)
def test_the_adapter_conforms(case):
    case.run()
