"""Scores one output: cheap checks first, then checks that run a model, then the judge."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from concurrent import futures
from typing import Any

from .._base import ASYNC, Mode, RubricError, discard, leaves, seconds_until
from .context import Context, Unscorable, tool_of
from .criterion import Anchored, Criterion, is_on_scale
from .grading import Grader, Step
from .judging import AskJudge, JudgeFunction, JudgeRequest, NoVerdict, ask
from .result import CriterionResult, JudgeUsage, RubricResult, Stamp, Status
from .sharing import shared

_MODEL_NOT_RUN = "the model was not run, since no mark could change the outcome"
# An answer that comes late can still be accepted on the word of instant checks.
_LEAST_SECONDS_FOR_CHECKS = 0.1


class Scorer:
    """Runs a rubric's criteria.

    Attributes:
        stamp: The rubric's name, version and fingerprint.
    """

    def __init__(
        self,
        criteria: Iterable[Criterion],
        stamp: Stamp,
        judge: JudgeFunction | None,
        share: Collection[str] | None,
        max_chars: int,
    ) -> None:
        steps = [Step(index, criterion) for index, criterion in enumerate(criteria)]
        self._graders = [step.grader for step in steps]
        self._cheap_steps = [step for step in steps if not step.uses_model]
        self._model_steps = [step for step in steps if step.uses_model]
        self._scales = {
            index: grader.criterion.check
            for index, grader in enumerate(self._graders)
            if isinstance(grader.criterion.check, Anchored)
        }
        self._not_run = [grader.unknown("skipped", _MODEL_NOT_RUN) for grader in self._graders]
        self._is_by_tool = any(grader.criterion.tools for grader in self._graders)
        self.stamp = stamp
        self._judge = judge
        self._share = share
        self._max_chars = max_chars

    def require_judge(self) -> JudgeFunction:
        """The rubric's judge. Raises `RubricError` if it has none."""
        if self._judge is None:
            raise RubricError(
                f"rubric {self.stamp.name!r} has criteria for a judge, and no judge; "
                'pass judge=Judge("provider:model"), or name one under `judge` in its file'
            )
        return self._judge

    async def score(
        self,
        output: Any,
        context: Context,
        mode: Mode,
        is_settled: Callable[[RubricResult], bool] | None = None,
        *,
        deadline: float | None = None,
        raw: Any = None,
    ) -> RubricResult:
        """Score one output.

        Args:
            output: What built-in checks and the judge read.
            context: What checks and the judge compare it with.
            mode: How to wait.
            is_settled: Is shown the results so far, and says whether to skip models and the judge.
            deadline: On `time.monotonic()`. A check or judge still running then is an error.
            raw: The SDK's reply that `output` came from, for users' checks and for `field=`.
        """
        if (len(output) if isinstance(output, str) else _size(output)) > self._max_chars:
            limit = f"the output is over {self._max_chars:,} characters; raise Rubric(max_chars=)"
            return self.unscored(output, "error", limit)
        if raw is None:
            raw = output
        until = deadline and max(deadline, time.monotonic() + _LEAST_SECONDS_FOR_CHECKS)
        results = self._not_run.copy()
        if self._is_by_tool:
            tool = tool_of(context)
            for index, grader in enumerate(self._graders):
                if (tools := grader.criterion.tools) is not None and tool not in tools:
                    results[index] = grader.not_applicable
        pending = await self._run_cheap_checks(output, raw, context, results, mode, until)
        costs: list[JudgeUsage] = []
        if pending:
            await _await_checks(pending, results, mode, until)
        result = RubricResult(output, tuple(results), self.stamp)
        if self._model_steps and not (is_settled and is_settled(result)):
            marks = await self._run_model_checks(output, raw, context, results, mode, deadline)
            for step, mark in marks.items():
                results[step.index] = await self._conclude(step, mark, costs, mode, deadline)
            result = RubricResult(output, tuple(results), self.stamp, _total(costs))
        if self._scales and not (is_settled and is_settled(result)):
            usage = await self._run_judge(output, raw, context, results, mode, deadline)
            costs += [usage] if usage else []
            result = RubricResult(output, tuple(results), self.stamp, _total(costs))
        return result

    def unscored(self, output: Any, status: Status, reason: str) -> RubricResult:
        """A result in which every criterion is an error, or is skipped, for one reason."""
        results = tuple(grader.unknown(status, reason) for grader in self._graders)
        return RubricResult(output, results, self.stamp)

    def broken(self, error: Exception, who: str) -> RubricResult:
        """A result in which every criterion is an error, because `who` raised `error`."""
        return RubricResult(None, tuple(g.raised(error, who) for g in self._graders), self.stamp)

    async def _run_cheap_checks(
        self,
        output: Any,
        raw: Any,
        context: Context,
        results: list[CriterionResult],
        mode: Mode,
        deadline: float | None,
    ) -> dict[Step, Awaitable[Any]]:
        """Fills in `results`, and gives the async checks still to be awaited.

        Sync checks run one after another, since one may leave a value for the next.
        """
        pending: dict[Step, Awaitable[Any]] = {}
        try:
            for step in self._cheap_steps:
                subject, grader = raw if step.reads_raw else output, step.grader
                if results[step.index] is grader.not_applicable:
                    continue
                try:
                    if step.adaptive.runs_inline(mode, deadline):
                        returned = step.adaptive.timed(subject, context)
                    else:
                        timeout = _time_left(deadline)
                        returned = await step.adaptive.in_thread(
                            mode, subject, context, timeout=timeout
                        )
                    if returned is True:
                        results[step.index] = grader.true
                    elif returned is False:
                        results[step.index] = grader.false
                    elif inspect.isawaitable(returned):
                        pending[step] = returned
                    else:
                        results[step.index] = grader.marked(returned)
                except (Exception, asyncio.CancelledError) as error:
                    results[step.index] = _errored(grader, error, deadline)
        except BaseException:
            for awaitable in pending.values():
                discard(awaitable)
            raise
        return pending

    async def _run_model_checks(
        self,
        output: Any,
        raw: Any,
        context: Context,
        results: list[CriterionResult],
        mode: Mode,
        deadline: float | None,
    ) -> dict[Step, object]:
        """Gives what the checks returned. All that can be are submitted before any is awaited."""
        marks: dict[Step, object] = {}
        submitted: dict[Step, futures.Future[Any]] = {}
        for step in sorted(self._model_steps, key=lambda step: step.submit is None):
            if results[step.index] is step.grader.not_applicable:
                continue
            subject = raw if step.reads_raw else output
            try:
                timeout = _time_left(deadline)
                if step.submit is not None:
                    submitted[step] = step.submit(subject, context)
                else:
                    marks[step] = await mode.call(step.run, subject, context, timeout=timeout)
            except Exception as error:
                results[step.index] = _errored(step.grader, error, deadline)
        for step, future in submitted.items():
            try:
                marks[step] = await mode.result(future, seconds_until(deadline))
            except Exception as error:
                results[step.index] = _errored(step.grader, error, deadline)
            finally:
                future.cancel()  # Work that nobody waits for must not hold up later calls.
        return marks

    async def _conclude(
        self, step: Step, mark: object, costs: list[JudgeUsage], mode: Mode, deadline: float | None
    ) -> CriterionResult:
        """The result of a model check, once the judge has answered any questions that it has."""
        try:
            while isinstance(mark, AskJudge):
                try:
                    verdicts = await ask(
                        self.require_judge(), mark.request, mode, _time_left(deadline)
                    )
                except Exception as error:
                    costs += [error.usage] if isinstance(error, NoVerdict) and error.usage else []
                    return _errored(step.grader, error, deadline, "the judge")
                costs.append(verdicts.usage)
                _require_levels(mark.request, verdicts)
                mark = mark.conclude(verdicts)
            return step.grader.marked(mark)
        except Exception as error:
            return _errored(step.grader, error, deadline)

    async def _run_judge(
        self,
        output: Any,
        raw: Any,
        context: Context,
        results: list[CriterionResult],
        mode: Mode,
        deadline: float | None,
    ) -> JudgeUsage | None:
        judge = self.require_judge()
        asked = {i: self._graders[i] for i in self._scales if results[i].status == "skipped"}
        if not asked:
            return None
        try:
            criteria = tuple(grader.criterion for grader in asked.values())
            # A field is a part of the reply object, and cannot be found in its text.
            subject = raw if any(criterion.field for criterion in criteria) else output
            request = JudgeRequest(subject, shared(context, self._share), criteria)
            verdicts = await ask(judge, request, mode, _time_left(deadline))
        except Exception as error:
            for index, grader in asked.items():
                results[index] = _errored(grader, error, deadline, "the judge")
            return error.usage if isinstance(error, NoVerdict) else None
        for index, grader in asked.items():
            name = grader.criterion.name
            scale = self._scales[index]
            results[index] = grader.judged(scale, verdicts.get(name), verdicts.spread.get(name))
        return verdicts.usage


async def _await_checks(
    pending: Mapping[Step, Awaitable[Any]],
    results: list[CriterionResult],
    mode: Mode,
    deadline: float | None,
) -> None:
    """Await async checks together. Those that finish by the deadline keep their marks."""
    finished: dict[Step, CriterionResult] = {}
    unstarted = dict(pending)

    async def await_one(step: Step) -> None:
        try:
            finished[step] = step.grader.marked(await ASYNC.wait(unstarted.pop(step)))
        except Exception as error:
            finished[step] = step.grader.raised(error)

    async def await_all() -> None:
        await (
            await_one(*pending) if len(pending) == 1 else asyncio.gather(*map(await_one, pending))
        )

    try:
        await mode.wait(await_all(), seconds_until(deadline))
    except (TimeoutError, futures.CancelledError) as error:
        for step in pending:
            finished.setdefault(step, _errored(step.grader, error, deadline))
    finally:
        for step in pending:
            discard(unstarted.pop(step, None))
    for step in pending:
        results[step.index] = finished[step]


def _require_levels(request: JudgeRequest, verdicts: Mapping[str, Any]) -> None:
    for criterion in request.criteria:
        verdict, scale = verdicts.get(criterion.name), criterion.check
        is_pair = isinstance(verdict, tuple | list) and len(verdict) == 2
        if not (is_pair and isinstance(scale, Anchored) and is_on_scale(scale, verdict[0])):
            raise Unscorable("the judge gave no (level, rationale) for one of the questions")


def _total(costs: list[JudgeUsage]) -> JudgeUsage | None:
    if len(costs) < 2:
        return costs[0] if costs else None
    return JudgeUsage(
        sum(cost.seconds for cost in costs),
        next((cost.model for cost in costs if cost.model), None),
        sum(cost.input_tokens or 0 for cost in costs) or None,
        sum(cost.output_tokens or 0 for cost in costs) or None,
    )


def _time_left(deadline: float | None) -> float | None:
    """Raises `TimeoutError` if there is none, so that nothing is started only to be abandoned."""
    if (seconds := seconds_until(deadline)) == 0:
        raise TimeoutError
    return seconds


def _errored(
    grader: Grader, error: BaseException, deadline: float | None, who: str = "the check"
) -> CriterionResult:
    if isinstance(error, asyncio.CancelledError) and _is_caller_cancelled():
        raise error
    # A timer may fire a little before its time.
    if isinstance(error, TimeoutError) and deadline and time.monotonic() > deadline - 0.02:
        error = Unscorable(f"{who} had not finished by the gate's deadline")
    return grader.raised(error, who)


def _is_caller_cancelled() -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return False
    return task is not None and task.cancelling() > 0


def _size(output: object) -> int:
    return sum(len(leaf) for leaf in leaves(output) if isinstance(leaf, str))
