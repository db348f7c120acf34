"""The commonest call, at a third of the cost: a first answer that passes every check.

The router rules on that case once, when a function is decorated. If nothing would look at the
`Decision`, a call then only has to run the checks, log and record. All else is an episode.
"""

import operator
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from .._scoring.criterion import Anchored
from .._scoring.result import CriterionResult, RubricResult
from .actions import Accept
from .decision import Attempt
from .episode import new_id
from .escalation import Recorder
from .log import EVENT, attempt_fields, info_sink, log_failed

if TYPE_CHECKING:
    from .gate import Gate


class Shortcut:
    def __init__(self, gate: "Gate", flawless: Attempt, record: Recorder | None) -> None:
        self._flawless = flawless.result._results
        self._fields = attempt_fields("", gate.name, "accept", flawless, with_text=False)
        self._record = record

    def accepts(self, results: list[CriterionResult]) -> bool:
        """Whether every check returned `True`."""
        return all(map(operator.is_, results, self._flawless))

    def publish(self, began: float) -> Awaitable[None] | None:
        """Log and record what an episode would. A store that is behind gives a wait."""
        id = None if self._record is None else new_id()
        seconds = time.monotonic() - began
        try:
            if (info := info_sink()) is not None:
                fields: dict[str, Any] = self._fields.copy()
                fields["id"] = id or new_id()
                fields["seconds"] = int(seconds * 1e6) / 1e6
                # Log processors may edit an event in place.
                fields["criteria"] = {name: c.copy() for name, c in fields["criteria"].items()}
                info(EVENT, **fields)
        except Exception as error:
            log_failed(error)
        return self._record(id, seconds) if self._record and id else None


def shortcut_for(gate: "Gate") -> Shortcut | None:
    rubric, router = gate.rubric, gate._router
    is_watched = gate.audit or gate.hooks or gate.log_text
    is_judged = any(isinstance(criterion.check, Anchored) for criterion in rubric.criteria)
    catches = any(retry.on for retry in router.retries)
    if is_watched or is_judged or catches or gate.shadow or gate.extract is not None:
        return None
    flawless = Attempt(1, None, RubricResult(None, rubric._scorer.flawless, rubric._scorer.stamp))
    action, _, reason = router.route([flawless])
    if not isinstance(action, Accept):
        return None
    if gate.store is None:
        return Shortcut(gate, flawless, None)
    record = gate.store._recorder(gate, reason)
    return record and Shortcut(gate, flawless, record)
