"""Gathers labelled scores for `calibrate` and `fit`: from a data set, or from a store's reviews."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from ..._base import counted
from ..._datasets import Data, Row
from ..._gating import Gate, Ticket
from ..._scoring import Rubric, Stamp, definition_of, scorer_of
from .._batches import Batch, Definition, Options, SavedRow, Summary, rubric_of, saved_records
from .labels import OVERALL, Rated
from .replay import FirstLook

if TYPE_CHECKING:
    from ...store import Store


@dataclass
class Evidence:
    """Labelled rows under one revision of a rubric.

    Attributes:
        policy: What the gate does with a result, if there is a policy to judge.
        before: Earlier scores by criterion (`None` for the whole score), and then by id.
        fault: Why no conclusion may be drawn, if some rows could not be scored.
    """

    stamp: Stamp
    definition: Definition
    policy: FirstLook | None = None
    rows: list[Rated] = field(default_factory=list)
    before: defaultdict[str | None, dict[str, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    errors: int = 0
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def for_subject(cls, subject: Rubric | Gate) -> Self:
        """With no rows yet."""
        rubric = rubric_of(subject)
        policy = FirstLook.of(subject) if isinstance(subject, Gate) else None
        return cls(scorer_of(rubric).stamp, definition_of(rubric), policy)

    @classmethod
    def as_recorded(cls, store: "Store", gate: str | None, fingerprint: str | None) -> Self:
        """The reviews of one revision, by default the one in use, with their recorded scores."""
        from ...store._monitoring import latest_deployment

        tickets = _reviewed(store, gate)
        if fingerprint is not None:
            tickets = _made_under(fingerprint, tickets)
        live = latest_deployment(store, tickets[-1].gate, fingerprint)
        if live is None:
            raise ValueError("the reviewed calls were pruned just now; try again")
        evidence = cls(live.stamp, live.definition, FirstLook.stored(live.definition, live.policy))
        evidence.rows = list(map(_rated, _made_under(live.stamp.fingerprint, tickets)))
        return evidence

    def score(self, rubric: Rubric, data: Data, options: Options) -> None:
        """Add the labelled rows of a data set. The others would cost a judge call for nothing."""
        summary = Summary(rubric)
        for row, result in Batch(rubric, options, labelled=True).run(data, _has_label):
            summary.add(row, result)
            self.rows.append(Rated.of(row.id, result, row.human, row.good, not row.is_escalation))
        if summary.errors:
            self.errors, self.fault = summary.errors, summary.fault()

    def take_reviews(self, store: "Store", gate: str | None) -> list[dict[str, Any]]:
        """Add the reviews made under this revision, and return the others as rows to score."""
        from ...store._internal import calibration_row
        from ...store._monitoring import latest_deployment

        again, textless, last_gate = [], 0, None
        for ticket in _reviewed(store, gate):
            result = ticket.attempt.result
            if result.fingerprint == self.stamp.fingerprint:
                self.rows.append(_rated(ticket))
                last_gate = ticket.gate
            elif gate is None and result.rubric_name != self.stamp.name:
                continue
            elif ticket.output is None:
                textless += 1
            else:
                again.append(calibration_row(ticket))
                if ticket.id not in self.before[None]:
                    self._remember(ticket.id, _rated(ticket).score, result.per_criterion)
        if not again and last_gate is None:
            raise ValueError(
                f"the store has no review of rubric {self.stamp.name!r} with its text; "
                "to use another rubric's reviews, name its gate (--gate)"
            )
        if textless:
            self.warnings.append(f"left out {counted(textless, 'older review')} with no text kept.")
        if self.policy is None and last_gate is not None:
            live = latest_deployment(store, last_gate, self.stamp.fingerprint)
            self.policy = live and FirstLook.stored(live.definition, live.policy)
        return again

    def take_baseline(self, baseline: Any) -> None:
        """Remember the scores in the saved output of `score` or of `calibrate`."""
        for where, fields, _ in saved_records(baseline):
            if not (isinstance(fields, Mapping) and OVERALL in fields):
                row = SavedRow(where, fields)
                self._remember(row.id, row.score, row.criteria)
                continue
            try:
                for name, saved in [(None, fields[OVERALL]), *fields["criteria"].items()]:
                    low, high = saved["scale"]
                    marks = {p["id"]: (p["machine"] - low) / (high - low) for p in saved["points"]}
                    self.before[name] |= {str(id): mark for id, mark in marks.items()}
            except (LookupError, TypeError, AttributeError):
                raise ValueError(f"{where} is not the output of `calibrate --json`") from None

    def _remember(self, row_id: str, score: float | None, values: Mapping[str, Any]) -> None:
        for name, value in [(None, score), *values.items()]:
            if value is not None:
                self.before[name][row_id] = float(value)


def _has_label(row: Row) -> bool:
    return bool(row.human) or row.good is not None


def _reviewed(store: "Store", gate: str | None) -> list[Ticket]:
    from ...store._internal import reviewed_tickets

    if tickets := [t for t in reviewed_tickets(store, gate=gate) if t.attempt.error is None]:
        return tickets
    raise ValueError("the store has no reviews yet; draw audits with Gate(audit=), and review them")


def _made_under(fingerprint: str, tickets: list[Ticket]) -> list[Ticket]:
    if found := [ticket for ticket in tickets if ticket.attempt.result.fingerprint == fingerprint]:
        return found
    raise ValueError(f"no review was made under the revision {fingerprint}; review its audits")


def _rated(ticket: Ticket) -> Rated:
    review = ticket.review
    assert review is not None
    good = review.action == "approve"
    return Rated.of(ticket.id, ticket.attempt.result, review.scores, good, ticket.audited)
