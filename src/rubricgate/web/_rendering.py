"""Pages, JSON answers and error messages."""

import json
import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from .._base.errors import counted
from ..store import StoreError
from ..store._export import is_blind
from ..store._schema import tag_text
from . import _wording
from ._access import TokenNeeded
from ._review_form import changes_by_review, read_form
from ._transcript import is_stopped
from ._visit import is_api, link, wants_json
from ._wording import showable

_log = logging.getLogger("rubricgate.web")

# Found and not imported: only its JavaScript is used.
_plotly = find_spec("plotly")
if _plotly is None or _plotly.origin is None:
    raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
PLOTLY = Path(_plotly.origin).with_name("package_data")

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


@cache
def plotly_style_ids() -> list[str]:
    """Elements with these ids stop plotly.js adding inline styles, which our policy forbids."""
    bundle = (PLOTLY / "plotly.min.js").read_text("utf-8")
    return ["plotly.js-style-global", *re.findall(r'getElementById\("([0-9a-f]{64})"\)', bundle)]


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    is_blind=is_blind,
    percent=_wording.percent,
    plotly_style_ids=plotly_style_ids,
    subjects=_wording.SUBJECTS,
)
_templates.tests.update(
    blind=is_blind,
    scored=_wording.is_scored,
    stopped=is_stopped,
)
_templates.filters.update(
    age=lambda moment: _wording.duration(datetime.now(UTC) - moment),
    at_most=_wording.at_most,
    changes=changes_by_review,
    counted=counted,
    direction=_wording.direction,
    documents=_wording.documents,
    dollars=_wording.dollars,
    duration=_wording.duration,
    faults=_wording.faults,
    figure=lambda value: "–" if value is None else f"{value:.2f}",
    input_line=_wording.input_line,
    input_of=_wording.input_of,
    label=_wording.label_of,
    marked_field=_wording.marked_field,
    marked_output=_wording.marked_output,
    moment=_wording.moment,
    number="{:,}".format,
    one_line=_wording.one_line,
    other_input=_wording.other_input,
    outline=_wording.outline,
    plain="{:g}".format,
    progress=_wording.progress_of,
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


def fragment(template: str, /, **values: Any) -> str:
    """A part of a page, for a script to put in place."""
    return showable(_templates.get_template(f"{template}.html").render(values))


def as_json(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, unlike Starlette's JSONResponse, which fails on half of a surrogate pair."""
    return Response(json.dumps(data), status, headers, "application/json")


def failure(request: Request, error: Exception, body: bytes = b"") -> Response:
    """What went wrong, as JSON or as a page. `body` is a form to hand back to its sender."""
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, str(error.detail), error.headers
    elif isinstance(error, StoreError):
        _log.error("%s", error)  # It names the database, which is not for reviewers to see.
        status, message, headers = 503, _DATABASE_DOWN, None
    else:
        status, message, headers = 404, str(error), None
    if wants_json(request):
        return as_json(
            {"error": message if is_api(request) else _wording.sentence(message)}, status, headers
        )
    response = page(
        request,
        "error",
        status,
        title=_TITLES.get(status, "That did not work"),
        message=message,
        asks_token=isinstance(error, TokenNeeded),
        query=request.query_params.multi_items(),
        typed=read_form(body),
        was_posted=request.method == "POST",
        status=status,
    )
    response.headers.update(headers or {})
    return response
