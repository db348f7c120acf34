"""Authentication, and protection against cross-site POSTs."""

import hmac
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import parse_qsl, quote, unquote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ._visit import is_api, link

Authenticate: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]

_IN_LINK = "rubricgate.token"
_LOOPBACK = re.compile(r"((.*\.)?localhost|127\.[\d.]+|\[::1\])(:\d+)?", re.IGNORECASE)
_PASTED_LINK = re.compile(r"https?://\S*[?&]token=([^&#\s]+)")


class TokenNeeded(HTTPException):
    """The request has no token, or a wrong one."""

    def __init__(self, request: Request, problem: str) -> None:
        remedy = (
            "send it as `Authorization: Bearer TOKEN`"
            if is_api(request)
            else "paste it or the sign-in link below, or ask whoever runs this server for them"
        )
        super().__init__(401, f"{problem}; {remedy}", {"WWW-Authenticate": "Bearer"})


class TokenAccess:
    """One shared secret. It names nobody, so reviewers give their own names."""

    def __init__(self, token: str) -> None:
        if not isinstance(token, str) or not re.fullmatch("[!-~]+", token):
            raise ValueError(
                "a token is ASCII text with no spaces; secrets.token_urlsafe() makes a good one"
            )
        self._token = token
        # Every port of a host is sent its cookies, so ours does not hold the token itself.
        self._session = hmac.new(token.encode(), b"rubricgate session", "sha256").hexdigest()
        self.middleware = [Middleware(self._with_links)]

    async def admit(self, request: Request) -> None:
        """Raise `HTTPException` unless the request has the token, or the cookie it gives."""
        # A link with an old token does not sign out a browser that has the cookie.
        if _bearer(request) is None and self._is_signed_in(request):
            _require_same_origin(request)
        elif (presented := _bearer(request) or request.scope.get(_IN_LINK)) is None:
            raise TokenNeeded(request, "a token is needed")
        elif not _same(presented, self._token):
            raise TokenNeeded(request, "that is not this server's token")

    def _is_signed_in(self, request: Request) -> bool:
        return _same(request.cookies.get(_cookie_name(request), ""), self._session)

    def _with_links(self, app: ASGIApp) -> ASGIApp:
        async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
            answer = app
            if scope["type"] == "http" and _same(_take_token(scope), self._token):
                request = Request(scope)
                if request.method == "GET" and not is_api(request):
                    answer = self._sign_in(request)
            await answer(scope, receive, send)

        return wrapped

    def _sign_in(self, request: Request) -> Response:
        path = quote("/" + request.scope["path"].lstrip("/"))
        query = request.scope["query_string"].decode()
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        set_cookie(response, request, _cookie_name(request), self._session)
        return response


class HostAccess:
    """The sign-in of the service that the app is mounted in."""

    def __init__(self, authenticate: Authenticate) -> None:
        self._authenticate = authenticate
        self.middleware: list[Middleware] = []

    async def admit(self, request: Request) -> str:
        """Return the reviewer's name, or raise `HTTPException`."""
        answer = await run_in_threadpool(self._authenticate, request)
        name = await answer if inspect.isawaitable(answer) else answer
        if not name:
            raise HTTPException(401, "you are not signed in; sign in to this service and come back")
        if not isinstance(name, str):
            raise TypeError(
                f"authenticate must return the reviewer's name or None, not {type(name).__name__}"
            )
        _require_same_origin(request)
        return name


def set_cookie(response: Response, request: Request, name: str, value: str) -> None:
    """Set a cookie that only the app's own addresses are sent, and no script can read."""
    response.set_cookie(
        name,
        value,
        path=link(request, "") or "/",
        secure=_is_https(request),
        httponly=True,
        samesite="lax",  # With "strict", a link to a ticket from a chat would not open it.
    )


def _is_https(request: Request) -> bool:
    """Servers trust these headers only from listed proxies. A false one only tightens a cookie."""
    headers = request.headers
    return (
        request.scope["scheme"] == "https"
        or headers.get("x-forwarded-proto", "").lower().startswith("https")
        or re.search(r'proto="?https', headers.get("forwarded", ""), re.IGNORECASE) is not None
        # Browsers send this only over HTTPS, or to their own machine.
        or ("sec-fetch-site" in headers and not _LOOPBACK.fullmatch(headers.get("host", "")))
    )


def _take_token(scope: Scope) -> str:
    """Move `?token=` out of the query, in place: servers write their access log from the scope."""
    pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    if (token := dict(pairs).get("token")) is None:
        return ""
    scope["query_string"] = urlencode([pair for pair in pairs if pair[0] != "token"]).encode()
    pasted = _PASTED_LINK.search(token)  # People paste the whole link where the token is asked.
    scope[_IN_LINK] = unquote(pasted[1]) if pasted else token.strip()
    return str(scope[_IN_LINK])


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _bearer(request: Request) -> str | None:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else None


def _cookie_name(request: Request) -> str:
    """With the port in it, so that two servers on one machine do not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"rubricgate-{port}" if port.isdecimal() else "rubricgate"


def _require_same_origin(request: Request) -> None:
    if request.method == "POST" and not _is_same_origin(request):
        raise HTTPException(
            403,
            "the request does not seem to come from this site, so nothing was changed; use the "
            "ticket's own page or the JSON API, and have any proxy pass the Host header on",
        )


def _is_same_origin(request: Request) -> bool:
    """Browsers say where a POST comes from, in headers that no page can set."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    if "origin" in headers:  # Over plain HTTP, browsers send only this.
        return headers["origin"].partition("://")[2] == headers.get("host")
    # Otherwise it must be a request that no other site's form could have made.
    return bool(_bearer(request)) or headers.get("content-type", "").startswith("application/json")
