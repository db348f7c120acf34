"""Finds credentials: those with a known prefix, and values that are labelled as one."""

from collections.abc import Iterator

from .._reading import lazy
from .._window import Span

# A bounded start decides each match, so that a stream can be cut in time. The rest is swept up.
_PREFIXED = {
    "API key": (
        r"sk-(?=[\w-]{0,60}[\dA-Z])(?:(?:proj|ant|or|svcacct|admin)-[\w-]{20}|[\w-]{0,20}[^\W_]{20})"
        r"|[sr]k_(?:live|test)_\w{16}|whsec_\w{24}|AIza[\w-]{35}|SG\.[\w-]{22}\.[\w-]{20}"
        r"|(?:gsk_|xai-|pplx-|r8_)[^\W_]{32}|lsv2_(?:pt|sk)_\w{32}|GOCSPX-[\w-]{24}"
    ),
    "AWS access key": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Za-z0-9])",
    "access token": (
        r"gh[pousr]_[^\W_]{30}|github_pat_\w{22}|glpat-[\w-]{20}|xox[abeprs]-\d[\w-]{9}|xapp-\d-\w{8}"
        r"|(?:hf|npm)_[^\W_]{30}|pypi-AgE[\w-]{30}|ya29\.[\w-]{20}|shp(?:at|ss|ca)_[a-f0-9]{32}"
        r"|do[por]_v1_[a-f0-9]{40}|dapi[a-f0-9]{32}|\d{8,10}:AA[\w-]{33}"
        r"|hooks\.slack\.com/services/T\w{8,12}/B\w{8,12}/\w{20}"
    ),
    "JSON web token": r"(?<![_-])eyJ[\w-]{8,400}+\.ey[\w-]{8}[\w-]*+\.?",
}
_TOKEN = lazy(
    r"(?a)(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:"
    + "|".join(f"({pattern})" for pattern in _PREFIXED.values())
    + r")[\w-]*+"
)
_PRIVATE_KEY = lazy(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^-]++|-(?!----))*(?:-----END [A-Z0-9 ]{0,40}-----)?"
)
_IN_URL = lazy(r"(?a)://[\w.%+-]{0,64}+:(?P<value>[!-.0-?A-~]{3,128}+)@")
_LABELLED = lazy(
    r"(?ai)(?:(?P<password>pass(?:word|wd|phrase)|pwd)|secret(?:[ _-]?access)?(?:[ _-]?key)?|token"
    r"|(?:api|access|account|private)[ _-]?key)"
    r"[\"'*`]{0,3}(?: {0,3}[:=]| is:?)[ *]{0,6}[\"'`]?(?=(?P<value>[!#-&(-+\--:<-_a-~]{6,200}))"
    r"|(?:bearer|authorization: basic) (?=(?P<credential>[\w.~+/=-]{16,200}))"
)
_STAND_IN = lazy(
    r"(?i)^[$<{\[%/]|[(\[]|://|x{4}|\*{3}|\.{3}|your|example|placeholder|redacted|_here"
    r"|^[a-z_]+\.[a-z_]+|^(?:pass(?:word)?|pwd|secret)$"
)
_REST = lazy(r"[!#-&(-+\--:<-_a-~]*")
_SHORTEST_TOKEN = 16
# Quick signs that a slower search may find something.
_LONG_WORD = lazy(r"[A-Za-z0-9_.-]{15}")
_LABELS = ("pass", "pwd", "secret", "token", "key", "bearer", "basic")


def secrets(text: str) -> Iterator[Span]:
    kinds = list(_PREFIXED)
    for found in _TOKEN.finditer(text) if _LONG_WORD.search(text) else ():
        if "xxxxxxxx" not in found[0][:40].lower():
            yield Span(*found.span(), kinds[(found.lastindex or 1) - 1])
    for found in _PRIVATE_KEY.finditer(text):
        yield Span(*found.span(), "private key")
    for found in _IN_URL.finditer(text):
        if not _STAND_IN.search(found["value"]):
            yield Span(*found.span("value"), "password")
    if any(map(text.lower().__contains__, _LABELS)):
        yield from _labelled(text)


def _labelled(text: str) -> Iterator[Span]:
    end = 0
    for found in _LABELLED.finditer(text):
        group = "value" if found["value"] else "credential"
        value, start = found[group].rstrip(".*"), found.start(group)
        is_password = found["password"] is not None
        if start < end or _STAND_IN.search(value) or not _looks_random(value, is_password):
            continue
        end = rest.end() if (rest := _REST.match(text, start)) else start
        yield Span(start, end, "password" if is_password else "access token")


def _looks_random(value: str, is_password: bool) -> bool:
    """Unlike the words in "the password is incorrect" and "token: expired"."""
    has_digit = any(map(str.isdigit, value))
    if is_password:
        has_symbol = any(char in "!@#$%^&*" for char in value.rstrip("!"))
        return len(value) > 5 and (has_symbol or (has_digit and "-char" not in value))
    return len(value) >= _SHORTEST_TOKEN and has_digit and not value.isdigit()
