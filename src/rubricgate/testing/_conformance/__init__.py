"""The behaviour that every framework's adapter must share, as cases to run against a driver."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from ..._gating import Stage
from . import inputs, outputs, tool_calls, tool_results
from .scenario import SCENARIOS, Answer, Scenario, Session
from .trial import Paused, Trial

__all__ = ["ConformanceCase", "Paused", "Trial", "conformance_cases"]

_STAGES = {module.__name__: module.STAGE for module in (outputs, inputs, tool_calls, tool_results)}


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
        with Session(self._driver, self._output_type, _stage_of(self._scenario)) as session:
            self._scenario.check(session)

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
        stages: The stages that the adapter supports.
        typed: The adapter supports structured outputs.
        pauses: At the two tool stages, an escalation pauses the run, and the driver then returns
            `Paused`.

    Returns:
        The cases. Those about cancellation are included only for an async driver.
    """
    wanted, is_async = set(stages), inspect.iscoroutinefunction(driver)
    return [
        ConformanceCase(
            f"{getattr(driver, '__name__', 'driver')}-{_stage_of(each)}-{each.check.__name__}"
            + "-typed" * (kind is Answer),
            each,
            driver,
            kind,
        )
        for each in SCENARIOS
        for kind in each.output_types
        if _stage_of(each) in wanted
        and (typed or kind is str)
        and (pauses or not each.pauses)
        and (is_async or not each.cancels)
    ]


def _stage_of(scenario: Scenario) -> Stage:
    stage: Stage = _STAGES[scenario.check.__module__]
    return stage
