"""Runs a rubric's checks and its judge over one output."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, TypeAlias

from .context import Context, shared
from .criterion import Anchored, Criterion
from .errors import RubricError
from .grading import Grader
from .judging import JudgeFunction, JudgeRequest, ask
from .modes import Mode
from .result import CriterionResult, JudgeUsage, RubricResult, Stamp, Status
from .values import leaves, pick

Checked: TypeAlias = tuple[list[CriterionResult], dict[int, Awaitable[Any]]]
"""A result for each criterion, and by position the async checks still to be awaited."""

_NOT_ASKED = "the judge was not asked, since no verdict could change the outcome"


class Scorer:
    def __init__(
        self,
        criteria: Iterable[Criterion],
        stamp: Stamp,
        judge: JudgeFunction | None,
        share: Collection[str] | None,
        max_chars: int,
    ) -> None:
        self._graders = [Grader(criterion) for criterion in criteria]
        self._scales = {
            index: grader.criterion.check
            for index, grader in enumerate(self._graders)
            if isinstance(grader.criterion.check, Anchored)
        }
        self._plan = [(g, self._check_of(g), g.criterion.field) for g in self._graders]
        self.stamp = stamp
        self.flawless = tuple(grader.true for grader in self._graders)
        self._judge = judge
        self._share = share
        self._max_chars = max_chars

    @staticmethod
    def _check_of(grader: Grader) -> Any:
        """The function to call, or else the result that stands without calling one."""
        check = grader.criterion.check
        if isinstance(check, Anchored):
            return grader.unknown("skipped", _NOT_ASKED)
        return grader.marked(check) if isinstance(check, bool) else check

    def require_judge(self) -> JudgeFunction:
        if self._judge is None:
            raise RubricError(
                f"rubric {self.stamp.name!r} has anchored criteria and no judge; "
                'pass judge=Judge("provider:model"), or name one under `judge` in its file'
            )
        return self._judge

    async def score(
        self,
        output: Any,
        context: Context,
        mode: Mode,
        skip_judge: Callable[[RubricResult], bool] | None = None,
        checked: Checked | None = None,
    ) -> RubricResult:
        """`skip_judge` is shown the checks' results, and says whether they settle the matter.

        `checked` is what `run_checks` gave, if the caller has run them already.
        """
        if (len(output) if isinstance(output, str) else _size(output)) > self._max_chars:
            limit = f"the output is over {self._max_chars:,} characters; raise Rubric(max_chars=)"
            return self.unscored(output, "error", limit)
        results, pending = checked or self.run_checks(output, context)
        if pending:
            await mode.wait(self._await_checks(results, pending))
        result = RubricResult(output, tuple(results), self.stamp)
        if not self._scales or (skip_judge is not None and skip_judge(result)):
            return result
        usage = await self._run_judge(output, context, results, mode)
        return RubricResult(output, tuple(results), self.stamp, usage)

    def unscored(self, output: Any, status: Status, reason: str) -> RubricResult:
        results = tuple(grader.unknown(status, reason) for grader in self._graders)
        return RubricResult(output, results, self.stamp)

    def broken(self, error: Exception, who: str) -> RubricResult:
        return RubricResult(None, tuple(g.raised(error, who) for g in self._graders), self.stamp)

    def run_checks(self, output: Any, context: Context) -> Checked:
        results: list[CriterionResult] = []
        pending: dict[int, Awaitable[Any]] = {}
        for grader, check, field in self._plan:
            try:
                part = output if field is None else _field(output, field)
                if part is _ABSENT:
                    result = grader.lacking_field(output)
                elif type(check) is CriterionResult:
                    result = check
                elif (returned := check(part, context)) is True:
                    result = grader.true
                elif returned is False:
                    result = grader.false
                elif inspect.isawaitable(returned):
                    pending[len(results)] = returned
                    result = grader.false  # Holds the place until it is awaited.
                else:
                    result = grader.marked(returned)
            except Exception as error:
                result = grader.raised(error)
            results.append(result)
        return results, pending

    async def _await_checks(
        self, results: list[CriterionResult], pending: dict[int, Awaitable[Any]]
    ) -> None:
        async def settle(index: int) -> None:
            grader = self._graders[index]
            try:
                results[index] = grader.marked(await pending[index])
            except Exception as error:
                results[index] = grader.raised(error)

        if len(pending) == 1:
            await settle(*pending)
        else:
            await asyncio.gather(*map(settle, pending))

    async def _run_judge(
        self, output: Any, context: Context, results: list[CriterionResult], mode: Mode
    ) -> JudgeUsage | None:
        judge = self.require_judge()
        asked = {i: self._graders[i] for i in self._scales if results[i].status == "skipped"}
        if not asked:
            return None
        try:
            criteria = tuple(grader.criterion for grader in asked.values())
            request = JudgeRequest(output, shared(context, self._share), criteria)
            verdicts = await ask(judge, request, mode)
        except Exception as error:
            for index, grader in asked.items():
                results[index] = grader.raised(error, "the judge")
            return None
        for index, grader in asked.items():
            name = grader.criterion.name
            scale = self._scales[index]
            results[index] = grader.judged(scale, verdicts.get(name), verdicts.spread.get(name))
        return verdicts.usage


_ABSENT = object()


def _field(output: Any, path: str) -> Any:
    try:
        return pick(output, path)
    except LookupError:
        return _ABSENT


def _size(output: object) -> int:
    return sum(len(leaf) for leaf in leaves(output) if isinstance(leaf, str))
