"""An admitted request, and the addresses of the app's pages."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .._gating import Ticket
from ..store import Store
from ..store._internal import require_choice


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

    def link(self, path: str, /, **query: Any) -> str:
        """An address under the app's prefix."""
        return link(self.request, path, **query)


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
    """Whether the request wants JSON, and not a page."""
    return str(request.scope["path"]).removeprefix(_prefix(request)).startswith("/api/")


def _prefix(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")
