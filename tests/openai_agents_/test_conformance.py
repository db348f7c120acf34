import pytest

from rubricgate.testing import conformance_cases

from .drivers import plain, streamed, sync

CASES = [case for driver in (plain, streamed, sync) for case in conformance_cases(driver)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_adapter_conforms(case):
    case.run()
