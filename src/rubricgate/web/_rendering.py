"""Pages, JSON answers and error messages."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ..store import StoreError
from ..store._encoding import tag_text
from ..store._ticket_data import as_text
from ._access import TokenNeeded
from ._assets import plotly_style_ids
from ._visit import is_api, is_blind, link

_UNSHOWABLE = re.compile("[\0\ud800-\udfff]")
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_TITLES = {
    401: "Sign in",
    403: "That was refused",
    404: "Not found",
    413: "That is too large",
    503: "The database is not answering",
}


def showable(text: str) -> str:
    """Neither HTML nor UTF-8 can carry NUL or half of a surrogate pair."""
    return _UNSHOWABLE.sub("\ufffd", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _duration(span: timedelta) -> str:
    if (seconds := int(span.total_seconds())) < 1:
        return "less than a second"
    return next(counted(seconds // size, unit) for unit, size in _UNITS.items() if seconds >= size)


def _percent(part: int, whole: int) -> str:
    """Rounding never hides that something happened, or that something did not."""
    if not whole:
        return "–"
    share = part / whole
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, dict) and item.keys() >= {"role", "content"} for item in value
    )


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(is_blind=is_blind, percent=_percent, plotly_style_ids=plotly_style_ids)
_templates.tests.update(conversation=_is_conversation)
_templates.filters.update(
    age=lambda moment: _duration(datetime.now(UTC) - moment),
    as_text=as_text,
    counted=counted,
    duration=_duration,
    figure=lambda value: "–" if value is None else f"{value:.2f}",
    number="{:,}".format,
    plain="{:g}".format,
    sentence=_sentence,
    tag_text=tag_text,
)


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    html = _templates.get_template(f"{template}.html").render(values, link=partial(link, request))
    return HTMLResponse(showable(html), status)


def as_json(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # In ASCII, unlike Starlette's JSONResponse, which fails on half of a surrogate pair.
    return Response(json.dumps(data), status, headers, "application/json")


def failure(request: Request, error: Exception, typed: Mapping[str, str] | None = None) -> Response:
    """What went wrong, as JSON or as a page. `typed` is a form to hand back to its sender."""
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, str(error.detail), error.headers
    else:
        status, message, headers = 503 if isinstance(error, StoreError) else 404, str(error), None
    if is_api(request):
        return as_json({"error": message}, status, headers)
    response = page(
        request,
        "error",
        status,
        title=_TITLES.get(status, "That did not work"),
        message=message,
        asks_token=isinstance(error, TokenNeeded),
        query=request.query_params.multi_items(),
        typed=typed,
    )
    response.headers.update(headers or {})
    return response
