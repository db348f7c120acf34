"""The JSON API, for bots and tools."""

import json
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .._gating.decision import AlreadyResolved, Review, Ticket
from ..store._export import as_data
from ..store._queries.listings import fetch_calls
from ..store._tickets import KINDS, STATUSES
from ._rendering import as_json
from ._visit import Visit

_PAGE, _LARGEST_PAGE = 100, 1000
_PARAMETERS = ("status", "gate", "kind", "tag", "limit", "after")

# Left out while they have these values, so that a plain ticket's JSON is what clients have had.
_OPTIONAL: dict[str, Any] = {
    "stage": "output",
    "tool": None,
    "key": None,
    "outcome": None,
    "about": "draft",
    "expires_at": None,
    "reopened": None,
    "usage": None,
    "from_fallback": False,
    "spans": [],
}


def tickets(visit: Visit) -> Response:
    """A page of tickets, with a `Link` header to the next."""
    for name in visit.request.query_params.keys() - _PARAMETERS:
        raise HTTPException(400, f"there is no parameter {name!r}; use {', '.join(_PARAMETERS)}")
    status, limit = visit.choice("status", STATUSES) or "open", _limit(visit)
    filters: dict[str, Any] = {"gate": visit.param("gate"), "kind": visit.choice("kind", KINDS)}
    filters["status"] = status
    try:
        after = visit.param("after")
        found = visit.store.tickets(tags=visit.tags, after=after, limit=limit + 1, **filters)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    headers = {}
    if len(found) > limit:
        tags = [f"{name}={value}" for name, value in visit.tags.items()]
        paging = {"limit": limit, "after": found[limit - 1].id}
        following = visit.link("/api/tickets", **filters, tag=tags, **paging)
        headers["Link"] = f'<{following}>; rel="next"'
    return as_json(_described(visit, found[:limit]), headers=headers)


def ticket(visit: Visit) -> Response:
    """One ticket."""
    return as_json(_described(visit, [visit.store.ticket(visit.id)])[0])


def review(visit: Visit) -> Response:
    """Resolve a ticket with the review in the body."""
    try:
        data = json.loads(visit.body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    try:
        given = Review.from_dict(data)
        # Reviews that are already stored may have these, so `Review` itself must allow them.
        if isinstance(given.scores.get("overall"), bool):
            raise ValueError("the overall score must be a number from 0 to 1")
        if isinstance(given.output, str) and not given.output.strip():
            raise ValueError("the edit is empty; to give no answer, reject the ticket")
        signed = replace(given, reviewer=visit.reviewer or given.reviewer)
        return as_json(_described(visit, [visit.store.resolve(visit.id, signed)])[0])
    except AlreadyResolved as lost:
        return as_json({"error": str(lost), "ticket": _described(visit, [lost.ticket])[0]}, 409)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, str(error)) from None


def _limit(visit: Visit) -> int:
    text = visit.param("limit") or str(_PAGE)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _LARGEST_PAGE):
        raise HTTPException(400, f"limit must be a whole number from 1 to {_LARGEST_PAGE}")
    return int(text)


def _described(visit: Visit, found: list[Ticket]) -> list[dict[str, Any]]:
    closed = [each.id for each in found if each.kind == "escalation" and each.status != "open"]
    outcomes = {call.id: call.outcome for call in fetch_calls(visit.store, closed)}
    return [_data(each, outcomes.get(each.id)) for each in found]


def _data(ticket: Ticket, outcome: str | None) -> dict[str, Any]:
    data = as_data(ticket)
    data["outcome"] = outcome
    attempts = data["attempts"]
    for part in (data, *attempts, *(c for each in attempts for c in each["criteria"].values())):
        for name, usual in _OPTIONAL.items():
            if name in part and part[name] == usual:
                del part[name]
    return data
