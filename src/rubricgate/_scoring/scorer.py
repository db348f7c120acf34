"""Scores one output: cheap checks first, then checks that run a model, then the judge."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent import futures
from decimal import Decimal
from typing import Any

from .._base.concurrency import ASYNC, Mode, discard, in_thread, seconds_until
from .._base.errors import RubricError, Unscorable
from .._base.values import leaves, select
from .._conversation.context import Context, is_standard, stage_of, tool_of
from .criterion import Anchored, Criterion, verdict_fault
from .grading import Step
from .judging import AskJudge, JudgeFunction, JudgeRequest, NoVerdict, Verdicts, ask
from .result import CriterionResult, JudgeUsage, RubricResult, Stamp, Status, total_usage
from .sharing import judge_context, without_credentials

MAX_SOURCE_CHARS = 10_000_000
"""The most text that a grounding check searches: over twice the largest context windows."""

_TOO_MANY_SOURCES = (
    f"the sources are over {MAX_SOURCE_CHARS:,} characters; pass only what the model was given"
)
# An answer that comes late can still be accepted if instant checks pass it.
_MIN_SECONDS_FOR_CHECKS = 0.1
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
        self.stamp, self._judge, self._share, self._max_chars = stamp, judge, share, max_chars
        self._steps = steps = [Step(index, criterion) for index, criterion in enumerate(criteria)]
        self._not_run = [step.not_run for step in steps]
        self._cheap_steps = [step for step in steps if not step.uses_model]
        self._model_steps = [step for step in steps if step.uses_model]
        self._judged_steps = [step for step in steps if isinstance(step.criterion.check, Anchored)]
        self._conditional_steps = [s for s in steps if s.source_keys or s.criterion.tools]
        # Checks run in the rubric's order, since one may leave a value in the context for the
        # next. So the first and last that may block, and all between, share one thread.
        blocking = [at for at, step in enumerate(self._cheap_steps) if step.may_block]
        self._blocking = slice(blocking[0], blocking[-1] + 1) if blocking else None
        self.reads_conversation = any(step.reads_conversation for step in steps)
        self.has_own_checks = any(step.is_own for step in steps)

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
            is_settled: Gets the results so far, and says whether to skip models and the judge.
            deadline: On `time.monotonic()`. A check or judge still running then is an error.
        """
        size = len(output) if isinstance(output, str) else _size(output, self._max_chars)
        if size > self._max_chars:
            limit = f"the output is over {self._max_chars:,} characters; raise Rubric(max_chars=)"
            return self.unscored(output, "error", limit)
        scoring = _Scoring(output, context, self._not_run.copy(), mode, deadline)
        if self._conditional_steps:
            size += scoring.skip_inapplicable(self._conditional_steps)
        steps = self._cheap_steps
        until = deadline and max(deadline, time.monotonic() + _MIN_SECONDS_FOR_CHECKS)
        try:
            is_large = size > _LARGE_INPUT
            slow = slice(0, None) if is_large and steps else self._blocking
            if slow is not None and mode.needs_thread(until):
                scoring.run_checks(steps[: slow.start])
                await scoring.run_on_thread(steps[slow], until, is_large)
            scoring.run_checks(steps)
        except BaseException:
            for awaitable in scoring.pending.values():
                discard(awaitable)
            raise
        if scoring.pending:
            await scoring.await_checks(until)
        result = RubricResult(output, tuple(scoring.results), self.stamp)
        if self._model_steps and not (is_settled and is_settled(result)):
            for step, mark in (await scoring.run_model_checks(self._model_steps)).items():
                await scoring.conclude(step, mark, self.require_judge)
            result = scoring.result(self.stamp)
        if self._judged_steps and not (is_settled and is_settled(result)):
            await scoring.run_judge(self._judged_steps, self.require_judge(), self._share)
            result = scoring.result(self.stamp)
        return result

    def with_criteria(self, criteria: Iterable[Criterion]) -> "Scorer":
        """A scorer with the same rubric's judge and limits, for other criteria."""
        return Scorer(criteria, self.stamp, self._judge, self._share, self._max_chars)

    def unscored(self, output: Any, status: Status, reason: str) -> RubricResult:
        """A result in which every criterion is an error, or is skipped, for one reason."""
        return RubricResult(
            output, tuple(s.unknown(status, reason) for s in self._steps), self.stamp
        )

    def broken(self, error: Exception, who: str) -> RubricResult:
        """A result in which every criterion is an error, because `who` raised `error`."""
        return RubricResult(None, tuple(s.raised(error, who) for s in self._steps), self.stamp)


class _Scoring:
    """One output, while it is being scored.

    Attributes:
        results: Each criterion's result, starting as its step's `not_run`.
        pending: What async checks returned, to be awaited together.
    """

    __slots__ = ("_context", "_costs", "_deadline", "_mode", "_output", "pending", "results")

    def __init__(
        self,
        output: Any,
        context: Context,
        results: list[CriterionResult],
        mode: Mode,
        deadline: float | None,
    ) -> None:
        self._output, self._context, self.results = output, context, results
        self._mode, self._deadline = mode, deadline
        self.pending: dict[Step, Awaitable[Any]] = {}
        self._costs: tuple[JudgeUsage, ...] = ()

    def result(self, stamp: Stamp) -> RubricResult:
        usage = total_usage(self._costs) if self._costs else None
        return RubricResult(self._output, tuple(self.results), stamp, usage)

    def skip_inapplicable(self, steps: Iterable[Step]) -> int:
        """Mark the criteria that are not to be run. Returns the size of the largest sources."""
        largest, tool = 0, tool_of(self._context)
        for step in steps:
            if step.criterion.tools is not None and tool not in step.criterion.tools:
                self.results[step.index] = step.not_applicable
                continue
            size = sum(_source_size(self._context, key) for key in step.source_keys)
            if size > MAX_SOURCE_CHARS:
                self.results[step.index] = step.unknown("error", _TOO_MANY_SOURCES)
            largest = max(largest, size)
        return largest

    def run_checks(self, steps: Iterable[Step]) -> None:
        """Call each of these checks that has not been called yet."""
        output, context, results, pending = self._output, self._context, self.results, self.pending
        for step in steps:
            if results[step.index] is not step.not_run or step in pending:
                continue
            try:
                returned = step.run(output, context)
                if returned is True:
                    results[step.index] = step.true
                elif returned is False:
                    results[step.index] = step.false
                elif inspect.isawaitable(returned):
                    pending[step] = returned
                else:
                    results[step.index] = step.marked(returned)
            except (Exception, asyncio.CancelledError) as error:
                results[step.index] = step.raised(error)

    async def run_on_thread(self, steps: list[Step], until: float | None, is_large: bool) -> None:
        """`run_checks` on a thread. If time runs out, quick checks are left for the caller."""
        # The thread has its own copies, since it may go on after the caller has left.
        other = _Scoring(self._output, self._context, self.results.copy(), self._mode, until)
        queued, failure = steps.copy(), None
        pool_of = next((step for step in steps if step.may_block), steps[0]).check
        try:
            timeout = _time_left(until)
            running = in_thread(other.run_checks, queued, pool_of=pool_of)
            await self._mode.own_result(running, timeout)
        except Exception as error:
            failure = error
        finally:
            queued.clear()
            self.pending.update(other.pending.copy())
        for step in steps:
            self.results[step.index] = found = other.results[step.index]
            is_left = found is step.not_run and step not in self.pending
            if failure is not None and is_left and (step.may_block or is_large):
                self.results[step.index] = _errored(step, failure, until)

    async def await_checks(self, until: float | None) -> None:
        """Await async checks together. Those that finish in time keep their marks."""
        finished: dict[Step, CriterionResult] = {}
        steps, unstarted = list(self.pending), self.pending

        async def await_one(step: Step) -> None:
            try:
                finished[step] = step.marked(await ASYNC.wait(unstarted.pop(step)))
            except Exception as error:
                finished[step] = step.raised(error)

        async def await_all() -> None:
            await (await_one(*steps) if len(steps) == 1 else asyncio.gather(*map(await_one, steps)))

        try:
            await self._mode.wait(await_all(), seconds_until(until))
        except (TimeoutError, futures.CancelledError) as error:
            for step in steps:
                finished.setdefault(step, _errored(step, error, until))
        finally:
            for step in steps:
                discard(unstarted.pop(step, None))
        for step in steps:
            self.results[step.index] = finished[step]

    async def run_model_checks(self, steps: Iterable[Step]) -> dict[Step, object]:
        """Returns the checks' marks. Work is submitted before any is awaited, so it overlaps."""
        output, context, mode, deadline = self._output, self._context, self._mode, self._deadline
        to_run = [step for step in steps if self.results[step.index] is step.not_run]
        marks: dict[Step, object] = {}
        submitted: dict[Step, futures.Future[Any]] = {}
        try:
            for step in sorted(to_run, key=lambda step: step.submit is None):
                try:
                    timeout = _time_left(deadline)
                    if step.submit is not None:
                        submitted[step] = step.submit(output, context)
                    else:
                        marks[step] = await mode.call(step.run, output, context, timeout=timeout)
                except Exception as error:
                    self._fail(step, error)
            for step, future in submitted.items():
                try:
                    marks[step] = await mode.result(future, seconds_until(deadline))
                except Exception as error:
                    self._fail(step, error)
        finally:
            for future in submitted.values():
                future.cancel()  # Work that nobody waits for must not hold up later calls.
        return marks

    async def conclude(self, step: Step, mark: object, judge: Callable[[], JudgeFunction]) -> None:
        """Set a model check's result, once the judge has answered any questions that it has."""
        try:
            while isinstance(mark, AskJudge):
                try:
                    verdicts = await self._ask(judge(), mark.request)
                except Exception as error:
                    self._fail(step, error, "the judge")
                    return
                for asked in mark.request.criteria:
                    if fault := verdict_fault(asked, verdicts.get(asked.name)):
                        raise Unscorable(fault)
                mark = mark.conclude(verdicts)
            self.results[step.index] = step.marked(mark)
        except Exception as error:
            self._fail(step, error)

    async def run_judge(
        self, steps: Iterable[Step], judge: JudgeFunction, share: Collection[str] | None
    ) -> None:
        if not (asked := [step for step in steps if self.results[step.index].status == "skipped"]):
            return
        try:
            output, criteria = self._output, tuple(step.criterion for step in asked)
            if stage_of(self._context) == "tool_call":
                output = without_credentials(output, share)
            request = JudgeRequest(output, judge_context(self._context, share), criteria)
            verdicts = await self._ask(judge, request)
        except Exception as error:
            for step in asked:
                self._fail(step, error, "the judge")
            return
        for step in asked:
            name = step.criterion.name
            self.results[step.index] = step.judged(verdicts.get(name), verdicts.spread.get(name))

    async def _ask(self, judge: JudgeFunction, request: JudgeRequest) -> Verdicts:
        try:
            verdicts = await ask(judge, request, self._mode, _time_left(self._deadline))
        except NoVerdict as error:
            self._costs += (error.usage,) if error.usage else ()
            raise
        self._costs += (verdicts.usage,)
        return verdicts

    def _fail(self, step: Step, error: Exception, who: str = "the check") -> None:
        self.results[step.index] = _errored(step, error, self._deadline, who)


def _time_left(deadline: float | None) -> float | None:
    """Raises `TimeoutError` if there is none, so that nothing is started only to be abandoned."""
    if (seconds := seconds_until(deadline)) == 0:
        raise TimeoutError
    return seconds


def _errored(
    step: Step, error: BaseException, deadline: float | None, who: str = "the check"
) -> CriterionResult:
    # A timer may fire a little before its time.
    if isinstance(error, TimeoutError) and deadline and time.monotonic() > deadline - 0.02:
        error = Unscorable(f"{who} had not finished by the gate's deadline")
    return step.raised(error, who)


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
    standard: Any = context.get(root)
    if is_standard(standard) and not isinstance(standard, str):
        # A model has read these, so they are bounded, and a long conversation is not walked again.
        return sum(len(part) if isinstance(part, str) else _RECORD_CHARS for part in standard)
    try:
        parts = [context[key]] if key in context else [part for _, part in select(context, key)]
    except LookupError:
        return 0  # The check reports it.
    return _size(parts, MAX_SOURCE_CHARS)
