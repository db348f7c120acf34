"""Scores stored outputs with another rubric, into rows of their own."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeAlias

from sqlalchemy import ColumnElement, Table, exists, or_

from ..._base import to_type
from ..._gating import Attempt
from ..._scoring import Anchored, Rubric, criterion_results, scorer_of
from .._encoding import escape, now, to_micros
from .._reading.history import PAGE, Decisions, Reader
from .._reading.records import StoredDecision
from .._schema import backfills, decisions, texts
from .._writing.inserts import Row, insert_each
from .._writing.policies import Revision, add_revision
from .._writing.scores import score_cells
from .._writing.texts import Scrub, private_reasons, scrubbed_reasons

Progress: TypeAlias = Callable[[int, int], object]
Rescored: TypeAlias = tuple[StoredDecision, list[Attempt] | str]

_SAVE_EVERY = 1.0


@dataclass(frozen=True)
class Backfill:
    """What became of the decisions that a backfill looked at.

    Attributes:
        scored: Were scored by this run.
        without_text: Have no stored output to score.
        already_scored: Had a score from this very rubric, live or from an earlier backfill.
        errors: Could not be scored in full. Nothing is kept of these, so a rerun tries them again.
        first_error: Why the first of those could not.
    """

    scored: int = 0
    already_scored: int = 0
    without_text: int = 0
    errors: int = 0
    first_error: str | None = None


class Backfiller:
    def __init__(
        self, reader: Reader, rubric: Rubric, *, keep_rationales: bool, scrub: Scrub | None
    ) -> None:
        self._reader = reader
        self._rubric = rubric
        self._revision = Revision(rubric)
        self._keep_rationales = keep_rationales
        self._scrub = scrub
        self._is_judged = any(isinstance(c.check, Anchored) for c in rubric.criteria)
        if self._is_judged:
            scorer_of(rubric).require_judge()

    def run(
        self, wanted: list[ColumnElement[bool]], concurrency: int, progress: Progress | None
    ) -> Backfill:
        done, kept, revision = backfills.alias(), texts.alias(), self._revision.id
        is_scored = or_(
            decisions.c.revision == revision,
            exists().where(done.c.id == decisions.c.id, done.c.revision == revision),
        )
        has_text = exists().where(kept.c.id == decisions.c.id, kept.c.content.is_not(None))
        tally = Backfill(
            already_scored=len(Decisions(self._reader, [*wanted, is_scored])),
            without_text=len(Decisions(self._reader, [*wanted, ~is_scored, ~has_text])),
        )
        left = Decisions(self._reader, [*wanted, ~is_scored, has_text])
        return self._save_all(self._rescore_all(left, concurrency), tally, len(left), progress)

    def _rescore_all(self, left: Decisions, concurrency: int) -> Iterator[Rescored]:
        rescore, stream = partial(_rescore, self._rubric), iter(left)
        with ThreadPoolExecutor(concurrency) as pool:
            while page := list(islice(stream, PAGE)):
                yield from pool.map(rescore, page) if self._is_judged else map(rescore, page)

    def _save_all(
        self, results: Iterable[Rescored], tally: Backfill, total: int, progress: Progress | None
    ) -> Backfill:
        rows: list[tuple[Table, Row]] = []
        saved_at = time.monotonic()
        try:
            for decision, attempts in results:
                if isinstance(attempts, str):
                    why = tally.first_error or attempts
                    tally = replace(tally, errors=tally.errors + 1, first_error=why)
                else:
                    rows += self._rows(decision, attempts)
                    tally = replace(tally, scored=tally.scored + 1)
                if progress is not None:
                    progress(tally.scored + tally.errors, total)
                if len(rows) >= 5 * PAGE or time.monotonic() - saved_at > _SAVE_EVERY:
                    self._save(rows)
                    rows, saved_at = [], time.monotonic()
        finally:  # What a judge was paid for is kept, also on Ctrl-C.
            self._save(rows)
        return tally

    def _rows(self, decision: StoredDecision, attempts: list[Attempt]) -> list[tuple[Table, Row]]:
        key = (decision.id, self._revision.id, to_micros(decision.created_at))
        cells = score_cells(attempts, decision.attempt.number, self._revision)
        rows = [(backfills, (*key, escape(decision.gate), now(), *cells))]
        reasons = private_reasons(attempts) if self._keep_rationales else None
        if reasons := scrubbed_reasons(reasons, self._scrub, decision.id):
            rows.append((texts, (*key, reasons)))
        return rows

    def _save(self, rows: list[tuple[Table, Row]]) -> None:
        if rows:
            with self._reader.database.write() as connection:
                add_revision(connection, self._revision, now())
                insert_each(connection, rows)


def _rescore(rubric: Rubric, decision: StoredDecision) -> Rescored:
    """The decision with its attempts scored anew, or with why that failed."""
    attempts = []
    for attempt in decision.attempts:
        if attempt.output is None and not attempt.result.complete:
            result = scorer_of(rubric).unscored(None, "error", "the attempt gave no output")
        else:
            try:
                output = to_type(attempt.output, rubric.output_type)
            except ValueError:
                return decision, "the stored output does not fit the rubric's output_type"
            result = rubric.score(output, decision.context)
            for part in criterion_results(result):
                if part.status == "error":
                    return decision, f"{part.name}: {part.reason}"
        attempts.append(replace(attempt, result=result))
    return decision, attempts
