"""The JSON API, for bots and tools."""

import json
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .._gating import AlreadyResolved, Review, Ticket
from ..store._internal import KINDS, as_data
from ._rendering import as_json
from ._visit import Visit, is_blind

_PAGE, _LARGEST_PAGE = 100, 1000

# Left out while they have these values, so that a plain ticket's JSON is what clients have had.
_OPTIONAL: dict[str, Any] = {
    "stage": "output",
    "tool": None,
    "key": None,
    "usage": None,
    "from_fallback": False,
    "spans": [],
}


def tickets(visit: Visit) -> Response:
    """A page of tickets, with a `Link` header to the next."""
    status, limit = visit.choice("status", ("open", "resolved")) or "open", _limit(visit)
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
    return as_json([_described(ticket) for ticket in found[:limit]], headers=headers)


def ticket(visit: Visit) -> Response:
    """One ticket."""
    return as_json(_described(visit.store.ticket(visit.id)))


def review(visit: Visit) -> Response:
    """Resolve a ticket with the review in the body."""
    try:
        data = json.loads(visit.body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    try:
        given = Review.from_dict(data)
        signed = replace(given, reviewer=visit.reviewer or given.reviewer)
        return as_json(_described(visit.store.resolve(visit.id, signed)))
    except AlreadyResolved as lost:
        return as_json({"error": str(lost), "ticket": _described(lost.ticket)}, 409)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, str(error)) from None


def _limit(visit: Visit) -> int:
    text = visit.param("limit") or str(_PAGE)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _LARGEST_PAGE):
        raise HTTPException(400, f"limit must be a whole number from 1 to {_LARGEST_PAGE}")
    return int(text)


def _described(ticket: Ticket) -> dict[str, Any]:
    hidden: dict[str, Any] = {"reason": None, "score": None, "attempt": None, "attempts": []}
    data = as_data(ticket) | (hidden if is_blind(ticket) else {})
    attempts = data["attempts"]
    for part in (data, *attempts, *(c for each in attempts for c in each["criteria"].values())):
        for name, usual in _OPTIONAL.items():
            if name in part and part[name] == usual:
                del part[name]
    return data
