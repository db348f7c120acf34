"""An admitted request, and the addresses of the app's pages."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .._gating.review import Ticket
from ..store import Store
from ..store._queue import KINDS, require_choice


@dataclass(frozen=True)
class Visit:
    """What a view is given. `reviewer` is the host's name for the visitor, if it has one."""

    request: Request
    store: Store
    reviewer: str | None
    body: bytes

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    def param(self, name: str) -> str | None:
        """A query parameter. A form sends an empty one for "any"."""
        return self.request.query_params.get(name) or None

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        if (value := self.param(name)) is not None:
            try:
                require_choice(name, value, tuple(choices))
            except ValueError as error:
                raise HTTPException(400, str(error)) from None
        return value

    @property
    def filters(self) -> dict[str, Any]:
        """The ticket filters as the query spells them, to carry from page to page."""
        tags = [tag for tag in self.request.query_params.getlist("tag") if tag.strip()]
        return {"gate": self.param("gate"), "kind": self.choice("kind", KINDS), "tag": tags}

    def tickets(self, **paging: Any) -> list[Ticket]:
        """The tickets that pass the query's filters."""
        filters = self.filters
        tags = dict(map(_tag, filters.pop("tag")))
        try:
            return self.store.tickets(tags=tags, **filters, **paging)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None


def _tag(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise HTTPException(400, f"write a tag as name=value, such as tenant=acme, not {text!r}")
    return name.strip(), value.strip()


def is_blind(ticket: Ticket | None) -> bool:
    """Whether to hide what the machine thought, which would sway the auditor's own scores."""
    return ticket is not None and ticket.kind == "audit" and ticket.review is None


def link(request: Request, path: str, /, **query: Any) -> str:
    """An address under the app's prefix. It names no host, which a proxy may have changed."""
    given = {name: value for name, value in query.items() if value is not None}
    encoded = urlencode(given, doseq=True, errors="replace")
    return quote(_prefix(request) + path) + (f"?{encoded}" if encoded else "")


def is_api(request: Request) -> bool:
    return str(request.scope["path"]).removeprefix(_prefix(request)).startswith("/api/")


def _prefix(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")
