"""The routes, which all share the same authentication, limits and headers."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..store import Store, StoreError
from ..store._database import NotFound
from ..store._queries.deployments import gate_names
from . import _api, _call_pages, _dashboard
from ._access import Authenticate, HostAccess, TokenAccess, set_cookie
from ._rendering import PLOTLY, compile_templates, failure
from ._visit import Visit, is_api

MAX_BODY_SIZE = 2 * 1024 * 1024
STORE_TIMEOUT = 8
"""Seconds after which a visitor is told that the database is not answering."""

_VIEWER_COOKIE = "rubricgate-viewer"
_VIEWER = re.compile("[0-9a-f]{16}")

_VIEWS: list[tuple[str, str, Callable[[Visit], Response]]] = [
    ("GET", "/", _dashboard.overview),
    ("GET", "/inbox", _call_pages.inbox),
    ("GET", "/tickets/{id}", _call_pages.ticket),
    ("POST", "/tickets/{id}", _call_pages.review),
    ("POST", "/tickets/{id}/check", _call_pages.check),
    ("GET", "/tickets/{id}/next", _call_pages.next_ticket),
    ("GET", "/dashboard", _dashboard.dashboard),
    ("GET", "/decisions", _call_pages.decisions),
    ("GET", "/decisions/{id}", _call_pages.decision),
    ("GET", "/conversation", _call_pages.conversation),
    ("GET", "/calibration", _dashboard.calibration),
    ("GET", "/api/tickets", _api.tickets),
    ("GET", "/api/tickets/{id}", _api.ticket),
    ("POST", "/api/tickets/{id}/review", _api.review),
]

# Statistics on a busy machine, or a search on a cold disk, can be slow while the database is up.
_MAY_BE_SLOW = (_dashboard.dashboard, _dashboard.calibration, _call_pages.decisions)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(
    store: Store,
    *,
    token: str | None = None,
    authenticate: Authenticate | None = None,
    max_body_size: int = MAX_BODY_SIZE,
) -> Starlette:
    """An app to serve, or to mount under any prefix. Give `token` or `authenticate`.

    Args:
        store: Where the gates record. The app does not close it.
        token: A secret that visitors present as `Authorization: Bearer`, or once as `?token=`.
        authenticate: Your service's own sign-in: a sync or async function from the Starlette
            request to the reviewer's name, or to `None` to refuse it.
        max_body_size: The largest request body, in bytes.

    Returns:
        A Starlette app.

    Raises:
        TypeError: If `store` is not a `Store`.
        ValueError: Unless exactly one of `token` and `authenticate` is given, or if `token` or
            `max_body_size` is malformed.
    """
    if not isinstance(store, Store):
        raise TypeError('create_app takes a Store, as in create_app(Store("gate.db"), ...)')
    if type(max_body_size) is not int or max_body_size < 1:
        raise ValueError(f"max_body_size must be a number of bytes, not {max_body_size!r}")
    access = _access_for(token, authenticate)
    compile_templates()

    def route(method: str, path: str, view: Callable[[Visit], Response]) -> Route:
        async def endpoint(request: Request) -> Response:
            reviewer = await access.admit(request)
            body = await _read_body(request, max_body_size)
            known = _VIEWER.fullmatch(request.cookies.get(_VIEWER_COOKIE, ""))
            viewer = known[0] if known else secrets.token_hex(8)
            response = await _answer(view, Visit(request, store, reviewer, viewer, body))
            if not known and not is_api(request):
                set_cookie(response, request, _VIEWER_COOKIE, viewer)
            return response

        return Route(path, endpoint, methods=[method], name=view.__name__)

    folder = Path(__file__).with_name("static")
    files = StaticFiles(directory=folder, packages=[("plotly", PLOTLY.name)])
    compressed = [Middleware(GZipMiddleware, compresslevel=5)]
    return Starlette(
        routes=[*(route(*view) for view in _VIEWS), Mount("/static", files, middleware=compressed)],
        middleware=[Middleware(_with_headers), *access.middleware],
        exception_handlers={HTTPException: failure},
    )


async def _answer(view: Callable[[Visit], Response], visit: Visit) -> Response:
    """No driver's timeout covers a database that has frozen, so its thread is left behind."""
    answer: Response | Exception = StoreError(
        f"the store did not answer in {STORE_TIMEOUT} seconds"
    )
    async with anyio.create_task_group() as group:
        group.cancel_scope.deadline = anyio.current_time() + STORE_TIMEOUT
        if view in _MAY_BE_SLOW:
            group.start_soon(_extend_while_answering, group.cancel_scope, visit.store)
        try:
            answer = await anyio.to_thread.run_sync(view, visit, abandon_on_cancel=True)
        except Exception as error:  # The task group would wrap it in an ExceptionGroup.
            answer = error
        group.cancel_scope.cancel()
    if isinstance(answer, NotFound | StoreError):
        return failure(visit.request, answer, visit.body)
    if isinstance(answer, Exception):
        raise answer
    return answer


async def _extend_while_answering(scope: anyio.CancelScope, store: Store) -> None:
    with suppress(StoreError):
        while True:
            await anyio.sleep(STORE_TIMEOUT / 4)
            await anyio.to_thread.run_sync(gate_names, store, abandon_on_cancel=True)
            scope.deadline = anyio.current_time() + STORE_TIMEOUT


def _access_for(token: str | None, authenticate: Authenticate | None) -> TokenAccess | HostAccess:
    if token is not None and authenticate is None:
        return TokenAccess(token)
    if token is None and callable(authenticate):
        return HostAccess(authenticate)
    raise ValueError(
        "tickets hold people's text, so create_app needs exactly one of token= (a secret) and "
        "authenticate= (a function from the request to the reviewer's name, or None)"
    )


async def _read_body(request: Request, limit: int) -> bytes:
    # Starlette's own limit answers in plain text, with neither the limit nor a remedy.
    too_large = HTTPException(
        413,
        f"the request is larger than {limit:,} bytes; go back and shorten it, or start the app "
        "with a higher max_body_size",
    )
    stated = request.headers.get("content-length", "")
    if stated.isdecimal() and int(stated) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut off; send it again") from None
    return bytes(body)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    # Files have a tag to revalidate by, and hold nobody's text.
                    is_file = name == "Cache-Control" and "etag" in headers
                    headers[name] = "no-cache" if is_file else value
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped
