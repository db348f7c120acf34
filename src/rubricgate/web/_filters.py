"""Reads the filters in a page's address, and describes them for its form."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple, get_args

from starlette.exceptions import HTTPException

from .._base import suggest
from .._gating import ActionName, Stage
from ..store._browsing import BINS, STATUSES, CallFilter, Revision, gate_names
from ._visit import Visit
from ._wording import moment

ACTIONS: tuple[str, ...] = get_args(ActionName)
STAGES: tuple[str, ...] = get_args(Stage)

_PARAMETERS = (
    *("gate", "q", "since", "until", "only", "criterion", "result", "attempt", "revision"),
    *("stage", "retried", "shadow", "scored", "vetoed", "bin", "backfill", "kind", "status"),
    "counted",
)
_LONGEST_SEARCH = 1000
_YEARS = range(1971, 3000)


class Chip(NamedTuple):
    """A filter that a link has set, and that the form has no field for."""

    name: str
    text: str


def chosen_gate(visit: Visit) -> tuple[list[str], str | None]:
    """All the gates' names, and the one to show."""
    gates, gate = gate_names(visit.store), visit.param("gate")
    if gate is not None and gates and gate not in gates:
        raise HTTPException(404, f"the store has no gate {gate!r}; {suggest(gate, gates)}")
    return gates, (gate or gates[0]) if gates else None


def carried(visit: Visit) -> dict[str, Any]:
    """The filters as the address spells them, to carry from page to page."""
    given: dict[str, Any] = {name: value for name in _PARAMETERS if (value := visit.param(name))}
    if tags := [f"{name}={value}" for name, value in visit.tags.items()]:
        given["tag"] = tags
    return given


def call_filter(visit: Visit, gate: str | None) -> CallFilter:
    """The address's filters. Raises `HTTPException` if one is malformed."""
    only = visit.choice("only", (*ACTIONS, "unscored", "vetoed"))
    since, until = period(visit)
    if len(text := visit.param("q") or "") > _LONGEST_SEARCH:
        raise HTTPException(400, f"search for at most {_LONGEST_SEARCH:,} characters")
    return CallFilter(
        gate=gate,
        since=since,
        until=until,
        action=only if only in ACTIONS else None,
        scored=False if only == "unscored" else _yes_or_no(visit, "scored"),
        vetoed=True if only == "vetoed" else _yes_or_no(visit, "vetoed"),
        criterion=visit.param("criterion"),
        status=visit.choice("result", STATUSES) or "failed",
        first_attempt=visit.choice("attempt", ("first",)) is not None,
        revision=whole_number(visit, "revision"),
        stage=visit.choice("stage", STAGES),
        retried=_yes_or_no(visit, "retried"),
        shadow=_yes_or_no(visit, "shadow"),
        bin=whole_number(visit, "bin", below=BINS + 1),
        backfill=whole_number(visit, "backfill"),
        counted_by_risk=visit.choice("counted", ("risk",)) is not None,
        tags=visit.tags,
        text=text.strip() or None,
    )


def period(visit: Visit) -> tuple[datetime | None, datetime | None]:
    """`since` and `until`, in UTC. A date with no time stands for its whole day."""
    since, until = _time(visit, "since", timedelta()), _time(visit, "until", timedelta(days=1))
    if since and until and since >= until:
        raise HTTPException(400, "the period ends before it starts; swap its two dates")
    return since, until


def form_values(visit: Visit, wanted: CallFilter, revisions: list[Revision]) -> dict[str, Any]:
    """What the filter form needs."""
    names = [name for revision in revisions for name in revision.places]
    return {
        "filters": carried(visit),
        "chips": _chips(visit, wanted, revisions),
        "actions": ACTIONS,
        "stages": STAGES,
        "criteria": sorted({*names, *filter(None, [wanted.criterion])}),
        "revisions": revisions,
    }


def _chips(visit: Visit, wanted: CallFilter, revisions: list[Revision]) -> list[Chip]:
    """Only a parameter that the address has gets one, which rules out `only=unscored`."""
    labels = {revision.id: revision.label for revision in revisions}
    low = (wanted.bin or 0) / BINS
    texts = {
        "since": _has_time(visit, "since") and wanted.since and f"From {moment(wanted.since)}",
        "until": _has_time(visit, "until") and wanted.until and f"Before {moment(wanted.until)}",
        "counted": "Counted in the risk bound",
        "attempt": "On the first attempt",
        "scored": "Scored" if wanted.scored else "Not fully scored",
        "vetoed": "Vetoed" if wanted.vetoed else "Not vetoed",
        "bin": "Score 1.00" if low == 1 else f"Score {low:.2f} to under {low + 1 / BINS:.2f}",
        "backfill": f"Backfilled with {labels.get(wanted.backfill or 0, 'another revision')}",
    }
    return [Chip(name, text) for name, text in texts.items() if text and visit.param(name)]


def _has_time(visit: Visit, name: str) -> bool:
    return len(visit.param(name) or "") > len("2026-01-31")


def _time(visit: Visit, name: str, past_midnight: timedelta) -> datetime | None:
    if (text := visit.param(name)) is None:
        return None
    try:
        if _has_time(visit, name):
            given = datetime.fromisoformat(text)
        else:
            given = datetime.combine(date.fromisoformat(text), time()) + past_midnight
    except (ValueError, OverflowError):
        given = None
    if given is None or given.year not in _YEARS:
        examples = "2026-01-31 or 2026-01-31T14:30Z"
        raise HTTPException(
            400, f"write {name} as a date after 1970, like {examples}, not {text!r}"
        )
    return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)


def _yes_or_no(visit: Visit, name: str) -> bool | None:
    answer = visit.choice(name, ("yes", "no"))
    return None if answer is None else answer == "yes"


def whole_number(visit: Visit, name: str, below: int = 2**63) -> int | None:
    """A parameter that a link has set. Raises `HTTPException` if it is malformed."""
    if (text := visit.param(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 20 and int(text) < below):
        raise HTTPException(400, f"{name} cannot be {text!r}; follow a link from the dashboard")
    return int(text)
