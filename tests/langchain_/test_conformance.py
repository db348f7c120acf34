"""The public suite, on GateMiddleware."""

import pytest

from rubricgate.testing import conformance_cases

from .drivers import invoked, streamed


@pytest.mark.parametrize("case", conformance_cases(invoked) + conformance_cases(streamed), ids=str)
def test_the_middleware_conforms(case):
    case.run()
