"""Maintenance of stored calls: backfill, prune and migrate."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    case,
    delete,
    exists,
    func,
    or_,
    select,
    update,
)

from .._base.values import to_type
from .._gating.decision import Attempt
from .._scoring.criterion import Anchored
from .._scoring.result import criterion_results
from .._scoring.rubric import Rubric, scorer_of
from . import _migrations
from ._backend import StoreBackend
from ._database import (
    MAX_IDS,
    Database,
    Locked,
    Row,
    insert,
    let_others_write,
    locate,
    waiting_briefly,
)
from ._queries.series import keep_baselines
from ._reader import PAGE, Decisions, StoredDecision
from ._rows import RevisionRow, add_revision, score_columns, statuses_of
from ._schema import DAY, backfills, decisions, escape, now, pruned_days, texts, tickets, to_micros
from ._search import compact_index, remove_text_from_index
from ._texts import delete_lists, private_reasons, scrubbed_reasons
from ._writer import delete_details

Progress: TypeAlias = Callable[[int, int], object]
Rescored: TypeAlias = tuple[StoredDecision, list[Attempt] | str]
_Scored: TypeAlias = tuple[Row, Row | None]  # A row of `backfills`, and any row of `texts`.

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
    """Scores stored calls with another rubric, and saves the results as they come."""

    def __init__(self, backend: StoreBackend, rubric: Rubric) -> None:
        self._backend, self._reader = backend, backend.reader
        self._rubric, self._revision = rubric, RevisionRow(rubric)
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
        rows: list[_Scored] = []
        saved_at = time.monotonic()
        try:
            for decision, attempts in results:
                if isinstance(attempts, str):
                    why = tally.first_error or attempts
                    tally = replace(tally, errors=tally.errors + 1, first_error=why)
                else:
                    rows.append(self._rows(decision, attempts))
                    tally = replace(tally, scored=tally.scored + 1)
                if progress is not None:
                    progress(tally.scored + tally.errors, total)
                if len(rows) >= 5 * PAGE or time.monotonic() - saved_at > _SAVE_EVERY:
                    self._save(rows)
                    rows, saved_at = [], time.monotonic()
        finally:  # Judge calls cost money, so their results are saved on Ctrl-C too.
            self._save(rows)
        return tally

    def _rows(self, decision: StoredDecision, attempts: list[Attempt]) -> _Scored:
        key = (decision.id, self._revision.id, to_micros(decision.created_at))
        scores = score_columns(attempts, decision.attempt.number, self._revision)
        chosen = attempts[decision.attempt.number - 1]
        scores += (statuses_of(chosen, self._revision), int(chosen.result.vetoed))
        reasons = private_reasons(attempts) if self._backend.keep_text != "none" else None
        reasons = scrubbed_reasons(reasons, self._backend.scrubber, decision.id)
        return (*key, escape(decision.gate), now(), *scores), (*key, reasons) if reasons else None

    def _save(self, rows: list[_Scored]) -> None:
        if rows:
            with self._reader.database.write() as connection:
                add_revision(connection, self._revision, now())
                insert(connection, backfills, [scores for scores, _ in rows])
                insert(connection, texts, [reasons for _, reasons in rows if reasons])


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


_FIRST_BATCH = 20
_TRANSACTION_SECONDS = 0.1
# Without its digest, a repeat of the call cannot be given a review whose edit is gone.
_REVIEW_TEXT = (
    "note",
    "message",
    "edit",
    "reopenings",
    "meanwhile",
    "output_digest",
    "output_schema",
    "unscrubbed",
)


def prune(database: Database, before: int, *, text_only: bool, dry_run: bool) -> int:
    """Returns how many calls lost their text, or were deleted."""
    source = texts if text_only else decisions
    if dry_run:
        with database.read() as connection:
            count = select(func.count(source.c.id.distinct())).where(*_is_old(source, before))
            return connection.scalar(count) or 0
    if not text_only:
        with database.write() as connection:
            keep_baselines(connection, before)
    old = select(source.c.id).where(*_is_old(source, before))
    drop = _drop_text if text_only else partial(_drop_calls, before)
    pruned = _in_batches(database, old, source.c.at, drop)
    has_text = or_(*(tickets.c[name].is_not(None) for name in _REVIEW_TEXT))
    reviews = select(tickets.c.id)
    reviews = reviews.where(tickets.c.resolution > 0, tickets.c.resolved_at < before, has_text)
    _in_batches(database, reviews, tickets.c.resolution, _drop_review_text)
    if database.is_sqlite:
        if pruned:
            _erase_indexed_words(database)
        _empty_write_ahead_log(database)
    return pruned


def _is_old(source: Table, before: int) -> list[ColumnElement[bool]]:
    """A ticket ages from its review, so that its answer can still be delivered."""
    is_needed = or_(tickets.c.resolved_at.is_(None), tickets.c.resolved_at >= before)
    return [source.c.at < before, ~exists().where(tickets.c.id == source.c.id, is_needed)]


def _in_batches(
    database: Database,
    query: Select[Any],
    order: ColumnElement[int],
    drop: Callable[[Connection, Sequence[str]], None],
) -> int:
    """Apply `drop` to the ids that `query` finds, in batches sized by how long they take."""
    rest, size, total = query, _FIRST_BATCH, 0
    while True:
        batch = rest.add_columns(order.label("place")).order_by(order).limit(size)
        with database.read() as connection:
            rows = connection.execute(batch).all()
        if not rows:
            return total
        ids = list({row.id for row in rows})
        with database.write() as connection:
            began = time.monotonic()
            drop(connection, ids)
        is_quick = time.monotonic() - began < _TRANSACTION_SECONDS
        size = min(2 * size, MAX_IDS) if is_quick else max(size // 2, 1)
        total += len(ids)
        rest = query.where(order >= rows[-1].place)
        if database.is_sqlite:
            let_others_write()


def _drop_text(connection: Connection, ids: Sequence[str]) -> None:
    connection.execute(delete(texts).where(texts.c.id.in_(ids)))
    delete_lists(connection, ids)
    remove_text_from_index(connection, ids)


def _drop_review_text(connection: Connection, ids: Sequence[str]) -> None:
    reviews = update(tickets).where(tickets.c.id.in_(ids))
    connection.execute(reviews.values(dict.fromkeys(_REVIEW_TEXT)))


def _drop_calls(before: int, connection: Connection, ids: Sequence[str]) -> None:
    delete_details(connection, ids)
    chosen = decisions.c.id.in_(ids)
    calls = connection.execute(select(decisions.c.gate, decisions.c.at).where(chosen))
    days = Counter((gate, at - at % DAY) for gate, at in calls)
    connection.execute(delete(decisions).where(chosen))
    column = pruned_days.c
    latest = case((column.pruned_before < before, before), else_=column.pruned_before)
    for (gate, day), count in sorted(days.items()):
        insert(connection, pruned_days, [(escape(gate), day, 0, before)])
        same_day = update(pruned_days).where(column.gate == gate, column.day == day)
        connection.execute(same_day.values(calls=column.calls + count, pruned_before=latest))


def _erase_indexed_words(database: Database) -> None:
    for step in itertools.count():
        with database.write() as connection:
            if not compact_index(connection, first=step == 0):
                return
        let_others_write()


def _empty_write_ahead_log(database: Database) -> None:
    """The log still has copies of the text. Emptying it blocks writers, so each try is brief."""
    for _ in range(5):
        with suppress(Locked), database.read() as connection, waiting_briefly(connection):
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            if not is_blocked:
                return
        let_others_write()


class Migrated(NamedTuple):
    """`found` is `None` if the location held no store."""

    name: str
    found: str | None
    now: str


def migrate_store(location: str) -> Migrated:
    with closing(Database(locate(location), create=True)) as database:
        return Migrated(database.name, database.migrate(), _migrations.HEAD)
