"""The behaviour that every framework's adapter must share, as cases to run against a driver."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from ..._gating.decision import Stage
from . import answer_cases, tool_cases  # noqa: F401 (they fill SCENARIOS)
from .harness import SCENARIOS, Answer, Harness, Paused, Scenario, Trial

__all__ = ["ConformanceCase", "Paused", "Trial", "conformance_cases"]


@dataclass(frozen=True)
class ConformanceCase:
    """One scenario for one driver. Its `str` is its name, which suits a test's id.

    Attributes:
        name: The driver, the stage and the behaviour under test.
    """

    name: str
    _scenario: Scenario = field(repr=False)
    _driver: Callable[[Trial], Any] = field(repr=False)
    _output_type: type = field(repr=False)

    def run(self) -> None:
        """Run the scenario. Call it from sync code, whichever kind the driver is.

        Raises:
            AssertionError: The adapter does not behave as the others do.
        """
        with Harness(self._driver, self._output_type, self._scenario.stage) as harness:
            self._scenario.check(harness)

    def __str__(self) -> str:
        return self.name


def conformance_cases(
    driver: Callable[[Trial], Any],
    *,
    stages: Iterable[Stage] = get_args(Stage),
    typed: bool = True,
    pauses: bool = True,
) -> list[ConformanceCase]:
    """List the cases that an adapter must pass.

    Args:
        driver: A sync or async function of a `Trial`. It builds an agent as the trial says, sends
            it `trial.prompt`, and returns its answer. It lets the gate's exceptions through.
        stages: The stages to test. Their cases may attach gates of other stages too.
        typed: The adapter supports structured outputs.
        pauses: At the two tool stages, an escalation pauses the run, and the driver then returns
            `Paused`.

    Returns:
        The cases. Those about cancellation are included only for an async driver.
    """
    wanted, is_async = set(stages), inspect.iscoroutinefunction(driver)
    return [
        ConformanceCase(
            f"{getattr(driver, '__name__', 'driver')}-{each.stage}-{each.check.__name__}"
            + "-typed" * (kind is Answer),
            each,
            driver,
            kind,
        )
        for each in SCENARIOS
        for kind in each.output_types
        if each.stage in wanted
        and (typed or kind is str)
        and (pauses or not each.pauses)
        and (is_async or not each.cancels)
    ]
