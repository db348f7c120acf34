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
from .grading import Grader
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
        self._graders = graders = [
            Grader(index, criterion) for index, criterion in enumerate(criteria)
        ]
        self._not_run = [grader.not_run for grader in graders]
        self._cheap = [grader for grader in graders if not grader.uses_model]
        self._model_based = [grader for grader in graders if grader.uses_model]
        self._judged = [
            grader for grader in graders if isinstance(grader.criterion.check, Anchored)
        ]
        self._conditional = [s for s in graders if s.source_keys or s.criterion.tools]
        # Checks run in the rubric's order, since one may leave a value in the context for the
        # next. So the first and last that may block, and all between, share one thread.
        blocking = [at for at, grader in enumerate(self._cheap) if grader.may_block]
        self._blocking = slice(blocking[0], blocking[-1] + 1) if blocking else None
        self.reads_conversation = any(grader.reads_conversation for grader in graders)
        self.has_own_checks = any(grader.is_own for grader in graders)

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
        if self._conditional:
            size += scoring.skip_inapplicable(self._conditional)
        graders = self._cheap
        until = deadline and max(deadline, time.monotonic() + _MIN_SECONDS_FOR_CHECKS)
        try:
            is_large = size > _LARGE_INPUT
            slow = slice(0, None) if is_large and graders else self._blocking
            if slow is not None and mode.needs_thread(until):
                scoring.run_checks(graders[: slow.start])
                await scoring.run_on_thread(graders[slow], until, is_large)
            scoring.run_checks(graders)
        except BaseException:
            for awaitable in scoring.pending.values():
                discard(awaitable)
            raise
        if scoring.pending:
            await scoring.await_checks(until)
        result = RubricResult(output, tuple(scoring.results), self.stamp)
        if self._model_based and not (is_settled and is_settled(result)):
            for grader, mark in (await scoring.run_model_checks(self._model_based)).items():
                await scoring.conclude(grader, mark, self.require_judge)
            result = scoring.result(self.stamp)
        if self._judged and not (is_settled and is_settled(result)):
            await scoring.run_judge(self._judged, self.require_judge(), self._share)
            result = scoring.result(self.stamp)
        return result

    def with_criteria(self, criteria: Iterable[Criterion]) -> "Scorer":
        """A scorer with the same rubric's judge and limits, for other criteria."""
        return Scorer(criteria, self.stamp, self._judge, self._share, self._max_chars)

    def unscored(self, output: Any, status: Status, reason: str) -> RubricResult:
        """A result in which every criterion is an error, or is skipped, for one reason."""
        return RubricResult(
            output, tuple(s.unknown(status, reason) for s in self._graders), self.stamp
        )

    def broken(self, error: Exception, who: str) -> RubricResult:
        """A result in which every criterion is an error, because `who` raised `error`."""
        return RubricResult(None, tuple(s.raised(error, who) for s in self._graders), self.stamp)


class _Scoring:
    """One output, while it is being scored.

    Attributes:
        results: Each criterion's result, starting as its grader's `not_run`.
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
        self.pending: dict[Grader, Awaitable[Any]] = {}
        self._costs: tuple[JudgeUsage, ...] = ()

    def result(self, stamp: Stamp) -> RubricResult:
        usage = total_usage(self._costs) if self._costs else None
        return RubricResult(self._output, tuple(self.results), stamp, usage)

    def skip_inapplicable(self, graders: Iterable[Grader]) -> int:
        """Mark the criteria that are not to be run. Returns the size of the largest sources."""
        largest, tool = 0, tool_of(self._context)
        for grader in graders:
            if grader.criterion.tools is not None and tool not in grader.criterion.tools:
                self.results[grader.index] = grader.not_applicable
                continue
            size = sum(_source_size(self._context, key) for key in grader.source_keys)
            if size > MAX_SOURCE_CHARS:
                self.results[grader.index] = grader.unknown("error", _TOO_MANY_SOURCES)
            largest = max(largest, size)
        return largest

    def run_checks(self, graders: Iterable[Grader]) -> None:
        """Call each of these checks that has not been called yet."""
        output, context, results, pending = self._output, self._context, self.results, self.pending
        for grader in graders:
            if results[grader.index] is not grader.not_run or grader in pending:
                continue
            try:
                returned = grader.run(output, context)
                if returned is True:
                    results[grader.index] = grader.true
                elif returned is False:
                    results[grader.index] = grader.false
                elif inspect.isawaitable(returned):
                    pending[grader] = returned
                else:
                    results[grader.index] = grader.marked(returned)
            except (Exception, asyncio.CancelledError) as error:
                results[grader.index] = grader.raised(error)

    async def run_on_thread(
        self, graders: list[Grader], until: float | None, is_large: bool
    ) -> None:
        """`run_checks` on a thread. If time runs out, quick checks are left for the caller."""
        # The thread has its own copies, since it may go on after the caller has left.
        other = _Scoring(self._output, self._context, self.results.copy(), self._mode, until)
        queued, failure = graders.copy(), None
        pool_of = next((grader for grader in graders if grader.may_block), graders[0]).check
        try:
            timeout = _time_left(until)
            running = in_thread(other.run_checks, queued, pool_of=pool_of)
            await self._mode.own_result(running, timeout)
        except Exception as error:
            failure = error
        finally:
            queued.clear()
            self.pending.update(other.pending.copy())
        for grader in graders:
            self.results[grader.index] = found = other.results[grader.index]
            is_left = found is grader.not_run and grader not in self.pending
            if failure is not None and is_left and (grader.may_block or is_large):
                self.results[grader.index] = _errored(grader, failure, until)

    async def await_checks(self, until: float | None) -> None:
        """Await async checks together. Those that finish in time keep their marks."""
        finished: dict[Grader, CriterionResult] = {}
        graders, unstarted = list(self.pending), self.pending

        async def await_one(grader: Grader) -> None:
            try:
                finished[grader] = grader.marked(await ASYNC.wait(unstarted.pop(grader)))
            except Exception as error:
                finished[grader] = grader.raised(error)

        async def await_all() -> None:
            await (
                await_one(*graders)
                if len(graders) == 1
                else asyncio.gather(*map(await_one, graders))
            )

        try:
            await self._mode.wait(await_all(), seconds_until(until))
        except (TimeoutError, futures.CancelledError) as error:
            for grader in graders:
                finished.setdefault(grader, _errored(grader, error, until))
        finally:
            for grader in graders:
                discard(unstarted.pop(grader, None))
        for grader in graders:
            self.results[grader.index] = finished[grader]

    async def run_model_checks(self, graders: Iterable[Grader]) -> dict[Grader, object]:
        """Returns the checks' marks. Work is submitted before any is awaited, so it overlaps."""
        output, context, mode, deadline = self._output, self._context, self._mode, self._deadline
        to_run = [grader for grader in graders if self.results[grader.index] is grader.not_run]
        marks: dict[Grader, object] = {}
        submitted: dict[Grader, futures.Future[Any]] = {}
        try:
            for grader in sorted(to_run, key=lambda grader: grader.submit is None):
                try:
                    timeout = _time_left(deadline)
                    if grader.submit is not None:
                        submitted[grader] = grader.submit(output, context)
                    else:
                        marks[grader] = await mode.call(
                            grader.run, output, context, timeout=timeout
                        )
                except Exception as error:
                    self._fail(grader, error)
            for grader, future in submitted.items():
                try:
                    marks[grader] = await mode.result(future, seconds_until(deadline))
                except Exception as error:
                    self._fail(grader, error)
        finally:
            for future in submitted.values():
                future.cancel()  # Work that nobody waits for must not hold up later calls.
        return marks

    async def conclude(
        self, grader: Grader, mark: object, judge: Callable[[], JudgeFunction]
    ) -> None:
        """Set a model check's result, once the judge has answered any questions that it has."""
        try:
            while isinstance(mark, AskJudge):
                try:
                    verdicts = await self._ask(judge(), mark.request)
                except Exception as error:
                    self._fail(grader, error, "the judge")
                    return
                for asked in mark.request.criteria:
                    if fault := verdict_fault(asked, verdicts.get(asked.name)):
                        raise Unscorable(fault)
                mark = mark.conclude(verdicts)
            self.results[grader.index] = grader.marked(mark)
        except Exception as error:
            self._fail(grader, error)

    async def run_judge(
        self, graders: Iterable[Grader], judge: JudgeFunction, share: Collection[str] | None
    ) -> None:
        if not (
            asked := [
                grader for grader in graders if self.results[grader.index].status == "skipped"
            ]
        ):
            return
        try:
            output, criteria = self._output, tuple(grader.criterion for grader in asked)
            if stage_of(self._context) == "tool_call":
                output = without_credentials(output, share)
            request = JudgeRequest(output, judge_context(self._context, share), criteria)
            verdicts = await self._ask(judge, request)
        except Exception as error:
            for grader in asked:
                self._fail(grader, error, "the judge")
            return
        for grader in asked:
            name = grader.criterion.name
            self.results[grader.index] = grader.judged(
                verdicts.get(name), verdicts.spread.get(name)
            )

    async def _ask(self, judge: JudgeFunction, request: JudgeRequest) -> Verdicts:
        try:
            verdicts = await ask(judge, request, self._mode, _time_left(self._deadline))
        except NoVerdict as error:
            self._costs += (error.usage,) if error.usage else ()
            raise
        self._costs += (verdicts.usage,)
        return verdicts

    def _fail(self, grader: Grader, error: Exception, who: str = "the check") -> None:
        self.results[grader.index] = _errored(grader, error, self._deadline, who)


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
            size += int(leaf.bit_length() * _DIGITS_PER_BIT) + 1  # `str` refuses a huge integer.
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
