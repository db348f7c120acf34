"""The pytest plugin.

pytest loads it into every suite, so it lives outside the package and imports nothing from it
until a test asks for its fixture.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from rubricgate.analysis import CheckResult

_PROPERTY = "rubricgate"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--rubricgate-save-baselines`."""
    parser.getgroup("rubricgate").addoption(
        "--rubricgate-save-baselines",
        action="store_true",
        help="write the baseline files that assert_quality names, instead of comparing with them",
    )


@pytest.fixture
def assert_quality(request: pytest.FixtureRequest) -> "Callable[..., CheckResult]":
    """`rubricgate.testing.assert_quality`, with its result in the summary and the JUnit report."""
    from rubricgate.analysis import _check

    def run(rubric: Any, data: Any, **options: Any) -> "CheckResult":
        __tracebackhide__ = True
        if request.config.getoption("--rubricgate-save-baselines") and options.get("baseline"):
            result = _check.save_baseline(rubric, data, **options)
        else:
            result = _check.assert_quality(rubric, data, **options)
        request.node.user_properties.append((_PROPERTY, result.advice))
        return result

    return run


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """List the result of each `assert_quality` that passed."""
    lines = [
        f"{report.nodeid}: {value}"
        for report in terminalreporter.stats.get("passed", ())
        for name, value in getattr(report, "user_properties", ())
        if name == _PROPERTY
    ]
    if lines:
        terminalreporter.section("rubricgate")
        terminalreporter.write_line("\n".join(lines))
