"""Scores one output: cheap checks first, then checks that run a model, then the judge."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from concurrent import futures
from decimal import Decimal
from typing import Any

from .._base import ASYNC, Mode, RubricError, discard, leaves, seconds_until
from .._conversation import is_standard
from .context import Context, Unscorable, shared, stage_of, tool_of, without_credentials
from .criterion import Anchored, Criterion, is_on_scale
from .grading import Grader, Step, select
from .judging import AskJudge, JudgeFunction, JudgeRequest, NoVerdict, ask
from .result import CriterionResult, JudgeUsage, RubricResult, Stamp, Status

MAX_SOURCE_CHARS = 10_000_000
"""The most text that a grounding check searches: over twice the largest context windows."""

_MODEL_NOT_RUN = "the model was not run, since no mark could change the outcome"
_TOO_MANY_SOURCES = (
    f"the sources are over {MAX_SOURCE_CHARS:,} characters; pass only what the model was given"
)
# An answer that comes late can still be accepted on the word of instant checks.
_LEAST_SECONDS_FOR_CHECKS = 0.1
# On less text than this, built-in checks take a few milliseconds at most, and run inline.
_LARGE_INPUT = 20_000
_RECORD_CHARS = 100
_DIGITS_PER_BIT = math.log10(2)


class Scorer:
    """Runs a rubric's criteria.

    Attributes:
        stamp: The rubric's name, version and fingerprint.
        reads_conversation: Whether a built-in check needs the standard context keys.
        has_own_checks: Whether any check is a user's own.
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
        # They run in the rubric's order, since a check may leave a value in the context for the
        # next. So all from the first that may block to the last go to a thread together.
        blocking = [at for at, step in enumerate(self._cheap_steps) if step.may_block]
        self._blocking = slice(blocking[0], blocking[-1] + 1) if blocking else None
        self._grounding_steps = [step for step in steps if step.source_keys]
        self._model_steps = [step for step in steps if step.uses_model]
        self._scales = {
            index: grader.criterion.check
            for index, grader in enumerate(self._graders)
            if isinstance(grader.criterion.check, Anchored)
        }
        self._not_run = [grader.unknown("skipped", _MODEL_NOT_RUN) for grader in self._graders]
        self._is_by_tool = any(grader.criterion.tools for grader in self._graders)
        self.reads_conversation = any(step.reads_conversation for step in steps)
        self.has_own_checks = any(step.is_own for step in steps)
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
    ) -> RubricResult:
        """Score one output.

        Args:
            output: What the checks and the judge read.
            context: What they compare it with.
            mode: How to wait.
            is_settled: Is shown the results so far, and says whether to skip models and the judge.
            deadline: On `time.monotonic()`. A check or judge still running then is an error.
        """
        size = len(output) if isinstance(output, str) else _size(output, self._max_chars)
        if size > self._max_chars:
            limit = f"the output is over {self._max_chars:,} characters; raise Rubric(max_chars=)"
            return self.unscored(output, "error", limit)
        results = self._not_run.copy()
        if self._is_by_tool or self._grounding_steps:
            size += self._leave_out(context, results)
        until = deadline and max(deadline, time.monotonic() + _LEAST_SECONDS_FOR_CHECKS)
        pending: dict[Step, Awaitable[Any]] = {}
        try:
            steps = self._cheap_steps
            slow = slice(0, None) if size > _LARGE_INPUT and steps else self._blocking
            if slow is not None and mode.needs_thread(until):
                self._run_checks(steps[: slow.start], output, context, results, pending)
                is_large = size > _LARGE_INPUT
                await self._run_on_thread(
                    steps[slow], output, context, results, pending, mode, until, is_large
                )
            self._run_checks(steps, output, context, results, pending)
        except BaseException:
            for awaitable in pending.values():
                discard(awaitable)
            raise
        costs: list[JudgeUsage] = []
        if pending:
            await _await_checks(pending, results, mode, until)
        result = RubricResult(output, tuple(results), self.stamp)
        if self._model_steps and not (is_settled and is_settled(result)):
            marks = await self._run_model_checks(output, context, results, mode, deadline)
            for step, mark in marks.items():
                results[step.index] = await self._conclude(step, mark, costs, mode, deadline)
            result = RubricResult(output, tuple(results), self.stamp, _total(costs))
        if self._scales and not (is_settled and is_settled(result)):
            usage = await self._run_judge(output, context, results, mode, deadline)
            costs += [usage] if usage else []
            result = RubricResult(output, tuple(results), self.stamp, _total(costs))
        return result

    def with_criteria(self, criteria: Iterable[Criterion]) -> "Scorer":
        """A scorer with the same rubric's judge and limits, for other criteria."""
        return Scorer(criteria, self.stamp, self._judge, self._share, self._max_chars)

    def unscored(self, output: Any, status: Status, reason: str) -> RubricResult:
        """A result in which every criterion is an error, or is skipped, for one reason."""
        results = tuple(grader.unknown(status, reason) for grader in self._graders)
        return RubricResult(output, results, self.stamp)

    def broken(self, error: Exception, who: str) -> RubricResult:
        """A result in which every criterion is an error, because `who` raised `error`."""
        return RubricResult(None, tuple(g.raised(error, who) for g in self._graders), self.stamp)

    def _leave_out(self, context: Context, results: list[CriterionResult]) -> int:
        """Mark the criteria that are not to be run. Gives the size of the largest sources."""
        largest = 0
        for step in self._grounding_steps:
            size = sum(_source_size(context, key) for key in step.source_keys)
            if size > MAX_SOURCE_CHARS:
                results[step.index] = step.grader.unknown("error", _TOO_MANY_SOURCES)
            largest = max(largest, size)
        tool = tool_of(context)
        for index, grader in enumerate(self._graders):
            if (tools := grader.criterion.tools) is not None and tool not in tools:
                results[index] = grader.not_applicable
        return largest

    def _run_checks(
        self,
        steps: Iterable[Step],
        output: Any,
        context: Context,
        results: list[CriterionResult],
        pending: dict[Step, Awaitable[Any]],
    ) -> None:
        """Fills in `results`, and in `pending` what async checks return."""
        for step in steps:
            index, grader = step.index, step.grader
            if results[index] is not self._not_run[index] or step in pending:
                continue
            try:
                returned = step.run(output, context)
                if returned is True:
                    results[index] = grader.true
                elif returned is False:
                    results[index] = grader.false
                elif inspect.isawaitable(returned):
                    pending[step] = returned
                else:
                    results[index] = grader.marked(returned)
            except (Exception, asyncio.CancelledError) as error:
                results[index] = grader.raised(error)

    async def _run_on_thread(
        self,
        steps: list[Step],
        output: Any,
        context: Context,
        results: list[CriterionResult],
        pending: dict[Step, Awaitable[Any]],
        mode: Mode,
        deadline: float | None,
        is_large: bool,
    ) -> None:
        """`_run_checks` on a thread. If time runs out, quick checks are left for the caller."""
        # The thread has its own copies, since it may go on after the caller has left.
        found, awaitables, queued = results.copy(), dict[Step, Awaitable[Any]](), steps.copy()
        try:
            await mode.in_thread(
                self._run_checks,
                queued,
                output,
                context,
                found,
                awaitables,
                timeout=_time_left(deadline),
                pool_of=next((step for step in steps if step.may_block), steps[0]).check,
            )
        except Exception as error:
            for step in steps:
                is_left = found[step.index] is self._not_run[step.index] and step not in awaitables
                if is_left and (step.may_block or is_large):
                    results[step.index] = _errored(step.grader, error, deadline)
        finally:
            queued.clear()
            pending.update(awaitables.copy())
        for step in steps:
            if results[step.index] is self._not_run[step.index]:
                results[step.index] = found[step.index]

    async def _run_model_checks(
        self,
        output: Any,
        context: Context,
        results: list[CriterionResult],
        mode: Mode,
        deadline: float | None,
    ) -> dict[Step, object]:
        """Gives what the checks returned. All that can be are submitted before any is awaited."""
        steps = [s for s in self._model_steps if results[s.index] is self._not_run[s.index]]
        marks: dict[Step, object] = {}
        submitted: dict[Step, futures.Future[Any]] = {}
        try:
            for step in sorted(steps, key=lambda step: step.submit is None):
                try:
                    timeout = _time_left(deadline)
                    if step.submit is not None:
                        submitted[step] = step.submit(output, context)
                    else:
                        marks[step] = await mode.call(step.run, output, context, timeout=timeout)
                except Exception as error:
                    results[step.index] = _errored(step.grader, error, deadline)
            for step, future in submitted.items():
                try:
                    marks[step] = await mode.result(future, seconds_until(deadline))
                except Exception as error:
                    results[step.index] = _errored(step.grader, error, deadline)
        finally:
            for future in submitted.values():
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
            if stage_of(context) == "tool_call":
                output = without_credentials(output, self._share)
            request = JudgeRequest(output, shared(context, self._share), criteria)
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
        verdict, scale = verdicts.get(criterion.name, ()), criterion.check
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
    # A timer may fire a little before its time.
    if isinstance(error, TimeoutError) and deadline and time.monotonic() > deadline - 0.02:
        error = Unscorable(f"{who} had not finished by the gate's deadline")
    return grader.raised(error, who)


def _size(output: object, limit: int) -> int:
    """The characters in the text and the numbers of a value, counted until they pass `limit`."""
    size = 0
    for leaf in leaves(output):
        if isinstance(leaf, str | bytes):
            size += len(leaf)
        elif isinstance(leaf, int):
            size += int(leaf.bit_length() * _DIGITS_PER_BIT) + 1  # `str` refuses a vast integer.
        elif isinstance(leaf, float | Decimal):
            size += len(str(leaf))
        if size > limit:
            break
    return size


def _source_size(context: Context, key: str) -> int:
    """The characters under a context key or path, counted until they pass the limit."""
    root = key if key in context else key.partition(".")[0]
    if is_standard(root, standard := context.get(root)) and not isinstance(standard, str):
        # A model has read these, so they are bounded, and a long conversation is not walked again.
        return sum(len(part) if isinstance(part, str) else _RECORD_CHARS for part in standard)
    try:
        parts = [context[key]] if key in context else [part for _, part in select(context, key)]
    except LookupError:
        return 0  # The check reports it.
    return _size(parts, MAX_SOURCE_CHARS)
