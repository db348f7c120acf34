"""Pages, JSON answers and error messages."""

import json
import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from .._base import counted
from ..store import StoreError
from ..store._internal import as_text, tag_text
from . import _call_view, _wording
from ._access import TokenNeeded
from ._assets import plotly_style_ids
from ._visit import is_api, is_blind, link

_log = logging.getLogger("rubricgate.web")

_UNSHOWABLE = re.compile("[\0\ud800-\udfff]")
_DATABASE_DOWN = (
    "the database is not answering; try again in a moment, and if it lasts, tell whoever runs "
    "this server, whose log has the cause"
)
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


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    is_blind=is_blind, percent=_wording.percent, plotly_style_ids=plotly_style_ids
)
_templates.tests.update(
    conversation=_call_view.is_conversation,
    scored=_call_view.is_scored,
)
_templates.filters.update(
    age=lambda moment: _wording.duration(datetime.now(UTC) - moment),
    as_text=as_text,
    at_most=_wording.at_most,
    counted=counted,
    direction=_call_view.direction,
    documents=_call_view.documents,
    dollars=_wording.dollars,
    duration=_wording.duration,
    faults=_call_view.faults,
    figure=lambda value: "–" if value is None else f"{value:.2f}",
    input_line=_call_view.input_line,
    input_of=_call_view.input_of,
    marked_field=_call_view.marked_field,
    marked_output=_call_view.marked_output,
    moment=_wording.moment,
    number="{:,}".format,
    one_line=_call_view.one_line,
    plain="{:g}".format,
    sentence=_wording.sentence,
    tag_text=tag_text,
)


def compile_templates() -> None:
    """Do at start-up what would otherwise slow the first visit to each page."""
    for name in _templates.list_templates():
        _templates.get_template(name)
    plotly_style_ids()


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    """Render a template with these values."""
    html = _templates.get_template(f"{template}.html").render(values, link=partial(link, request))
    return HTMLResponse(showable(html), status)


def as_json(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, unlike Starlette's JSONResponse, which fails on half of a surrogate pair."""
    return Response(json.dumps(data), status, headers, "application/json")


def failure(request: Request, error: Exception, typed: Mapping[str, str] | None = None) -> Response:
    """What went wrong, as JSON or as a page. `typed` is a form to hand back to its sender."""
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, str(error.detail), error.headers
    elif isinstance(error, StoreError):
        _log.error("%s", error)  # It names the database, which is not for reviewers to see.
        status, message, headers = 503, _DATABASE_DOWN, None
    else:
        status, message, headers = 404, str(error), None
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
        typed=typed or {},
        ticket_id=request.path_params.get("id") if "/tickets/" in request.url.path else None,
        was_posted=request.method == "POST",
        status=status,
    )
    response.headers.update(headers or {})
    return response
