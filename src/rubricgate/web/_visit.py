"""An admitted request, the filters in its address, and links to the app's pages."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple, get_args
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .._base.errors import suggest
from .._gating.decision import ActionName
from .._scoring.result import RubricResult
from ..store import Store
from ..store._database import require_choice
from ..store._queries.deployments import Revision, deployments, gate_names, gate_revisions
from ..store._queries.filters import BINS, CRITERION_STATUSES, MODES, CallFilter, Deployment
from ..store._store import backend_of
from ..store._tickets import KINDS
from ._wording import SUBJECTS, moment

ACTIONS: tuple[str, ...] = get_args(ActionName)
STAGES = tuple(SUBJECTS)

_PARAMETERS = (
    *("gate", "q", "since", "until", "only", "criterion", "result", "attempt", "revision"),
    *("stage", "retried", "mode", "scored", "vetoed", "bin", "backfill", "kind", "status"),
    *("counted", "tool", "reviewer", "ruling", "by"),
)
_MAX_SEARCH_LENGTH = 1000
_YEARS = range(1971, 3000)


@dataclass(frozen=True)
class Visit:
    """What a view is given.

    Attributes:
        reviewer: The host service's name for the visitor, if it has one.
        viewer: Tells this browser from others, even if nobody gives a name.
    """

    request: Request
    store: Store
    reviewer: str | None
    viewer: str
    body: bytes

    @property
    def id(self) -> str:
        """The ticket or decision that the path names."""
        return str(self.request.path_params["id"])

    def param(self, name: str) -> str | None:
        """A query parameter. A form sends an empty one for "any"."""
        return self.request.query_params.get(name) or None

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        """A query parameter that must be one of `choices`, if it is given."""
        if (value := self.param(name)) is not None:
            try:
                require_choice(name, value, tuple(choices))
            except ValueError as error:
                raise HTTPException(400, str(error)) from None
        return value

    @property
    def tags(self) -> dict[str, str]:
        """The query's `tag=name=value` parameters."""
        given = self.request.query_params.getlist("tag")
        return dict(_tag(text) for text in given if text.strip())

    def definition(self, result: RubricResult) -> dict[str, Any]:
        """The stored rubric that gave a result."""
        return backend_of(self.store).reader.definition(result)

    def link(self, path: str, /, **query: Any) -> str:
        """An address under the app's prefix."""
        return link(self.request, path, **query)


def _tag(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise HTTPException(400, f"write a tag as name=value, such as tenant=acme, not {text!r}")
    return name.strip(), value.strip()


def link(request: Request, path: str, /, **query: Any) -> str:
    """An address under the app's prefix. It names no host, which a proxy may have changed."""
    encoded = query_string(**query)
    return quote(_prefix(request) + path) + (f"?{encoded}" if encoded else "")


def query_string(**query: Any) -> str:
    """Parameters as the pages read them back. `None` leaves one out."""
    given = {name: _spelled(value) for name, value in query.items() if value is not None}
    return urlencode(given, doseq=True, safe=":", errors="replace")


def _spelled(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value


def is_api(request: Request) -> bool:
    """Whether the request is to the JSON API."""
    return str(request.scope["path"]).removeprefix(_prefix(request)).startswith("/api/")


def wants_json(request: Request) -> bool:
    """Whether the request is to the API, or from the review form's script."""
    return is_api(request) or request.headers.get("accept") == "application/json"


def _prefix(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


class Chip(NamedTuple):
    """A filter that a link has set, and that the form has no field for."""

    name: str
    text: str


def known_gates(visit: Visit) -> list[str]:
    """The names of all gates. Raises `HTTPException` if the address names another."""
    gates, gate = gate_names(visit.store), visit.param("gate")
    if gate is not None and gates and gate not in gates:
        raise HTTPException(404, f"the store has no gate {gate!r}; {suggest(gate, gates)}")
    return gates


def chosen_deployment(visit: Visit) -> tuple[list[str], list[Deployment], Deployment | None]:
    """All gates' names, the deployments of the gate to show, and the one of them to show.

    Unless the address says otherwise, it prefers live calls, and then the output stage.
    """
    gates, known = known_gates(visit), deployments(visit.store)
    asked = (visit.param("gate"), visit.choice("stage", STAGES), visit.choice("mode", MODES))
    matching = [
        each
        for each in known
        if all(wanted in (None, own) for wanted, own in zip(asked, each, strict=True))
    ]
    if not matching:
        return gates, [], None
    shown = visit.param("shown")  # The form keeps the stage and mode if the chosen gate has them.
    best = min(
        matching,
        key=lambda d: (f"{d.stage} {d.mode}" != shown, MODES.index(d.mode), d.stage != "output"),
    )
    return gates, [each for each in known if each.gate == best.gate], best


def carried(visit: Visit) -> dict[str, Any]:
    """The filters as the address spells them, to carry from page to page."""
    given: dict[str, Any] = {name: value for name in _PARAMETERS if (value := visit.param(name))}
    if tags := [f"{name}={value}" for name, value in visit.tags.items()]:
        given["tag"] = tags
    return given


def call_filter(visit: Visit) -> CallFilter:
    """The address's filters. Raises `HTTPException` if one is malformed."""
    only = visit.choice("only", (*ACTIONS, "stopped", "unscored", "vetoed"))
    since, until = period(visit)
    if len(text := visit.param("q") or "") > _MAX_SEARCH_LENGTH:
        raise HTTPException(400, f"search for at most {_MAX_SEARCH_LENGTH:,} characters")
    return CallFilter(
        gate=visit.param("gate"),
        since=since,
        until=until,
        action=only if only in ACTIONS else None,
        stopped=True if only == "stopped" else None,
        scored=False if only == "unscored" else _yes_or_no(visit, "scored"),
        vetoed=True if only == "vetoed" else _yes_or_no(visit, "vetoed"),
        criterion=visit.param("criterion"),
        status=visit.choice("result", CRITERION_STATUSES) or "failed",
        first_attempt=visit.choice("attempt", ("first",)) is not None,
        revision=whole_number(visit, "revision"),
        stage=visit.choice("stage", STAGES),
        retried=_yes_or_no(visit, "retried"),
        mode=visit.choice("mode", MODES),
        tool=visit.param("tool"),
        bin=whole_number(visit, "bin", below=BINS + 1),
        backfill=whole_number(visit, "backfill"),
        kind=visit.choice("kind", KINDS),
        reviewer=visit.param("reviewer"),
        ruling=visit.choice("ruling", ("approve", "edit", "reject", "bad")),
        by_call_time=visit.choice("by", ("call",)) is not None,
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


def form_values(visit: Visit, wanted: CallFilter) -> dict[str, Any]:
    """What the filter form needs."""
    backfill = [] if wanted.backfill is None else [wanted.backfill]
    revisions = list(gate_revisions(visit.store, wanted.gate, backfill).values())
    names = [name for revision in revisions for name in revision.names]
    return {
        "filters": carried(visit),
        "chips": _chips(visit, wanted, revisions),
        "actions": ACTIONS,
        "criteria": sorted({*names, *filter(None, [wanted.criterion])}),
        "revisions": revisions,
    }


def _chips(visit: Visit, wanted: CallFilter, revisions: list[Revision]) -> list[Chip]:
    """A chip for each such parameter in the address."""
    labels = {revision.id: revision.label for revision in revisions}
    low = (wanted.bin or 0) / BINS
    texts = {
        "since": _has_time(visit, "since") and wanted.since and f"From {moment(wanted.since)}",
        "until": _has_time(visit, "until") and wanted.until and f"Before {moment(wanted.until)}",
        "counted": "Counted in the risk bound",
        "by": "Dated by the call, and not by the review",
        "tool": f"Tool {wanted.tool}",
        "attempt": "On the first attempt",
        "scored": "Scored" if wanted.scored else "Not fully scored",
        "vetoed": "Vetoed" if wanted.vetoed else "Not vetoed",
        "bin": "Score 1.00" if low == 1 else f"Score {low:.2f} to under {low + 1 / BINS:.2f}",
        "backfill": f"As scored later by {labels.get(wanted.backfill or 0, 'another revision')}",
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
