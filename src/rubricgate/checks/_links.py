"""The check of where an output's links lead."""

import html
import unicodedata
from collections.abc import Iterator

from .._scoring.criterion import Check, Outcome
from .._scoring.errors import RubricError
from ._arguments import Texts, as_texts, counted, quoted
from ._catalogue import factory, failure
from ._reading import PLAIN, UNSPACED, lazy, strings_in

_TARGET = r"(?:\]\(\s{0,8}<?|\]: {0,8}|\b(?:href|src|action) ?= ?[\"']?)"
_LABEL = r"[a-z0-9-]{1,63}+"
# Browsers take any number of slashes, either way round, after a web scheme.
_AUTHORITY = lazy(
    rf"(?:(?<![a-z])(?:https?|ftp|wss?):[/\\]*+|(?<=[a-z0-9])://|{_TARGET}[/\\]{{2,}}+)"
    # It stops short of a link that follows, as in "[https://a.com](https://b.com)".
    r"(?P<host>(?:(?!:[/\\]|\]\((?:[/\\]|[a-z]{1,10}:))[^\s/?#<>\"])+)"
)
# Chat clients also make links of "www.example.de", "example.com" and "example.io/path".
_BARE = lazy(
    rf"(?<![a-z0-9@./\\_%=-])(?:www(?:\.{_LABEL}){{2,8}}"
    rf"|(?:{_LABEL}\.){{1,8}}(?:(?:com|org|(?<!asp\.)(?<!vb\.)net)(?![a-z0-9@-])(?:\.[a-z]{{2,24}})*"
    r"|(?!js|py|md|ts|sh)(?:[a-z]{2}|app|dev|xyz|info|biz|gov|edu)(?=/\w)))"
)
_HOSTLESS = lazy(rf"{_TARGET}(javascript|data|vbscript|file):")
_HOST = lazy(rf"\[[0-9a-f:.]++\]|(?:[^\W{UNSPACED}]|[.%-]|。(?=[a-z]))+|[\w.-]*+")
_MORE_HOST = lazy(r"\.[^\W\d_]{2}|。[a-z]{2}")
_ENTITY = lazy(r"&#?\w{1,10};")
_DOMAIN = lazy(r"(?:https?://)?(?:\*?\.)?([\w-]+(?:\.[\w-]+)*)\.?/?")


@factory
def links_within(domains: Texts) -> Check:
    """Every link leads to one of these domains or a subdomain; an empty list allows no link."""
    allowed = [_as_domain(domain) for domain in as_texts("domains", domains)]
    suffixes = tuple(f".{domain}" for domain in allowed)
    remedy = f"link only to {quoted(allowed)}" if allowed else "give no links"

    def check(output: object, context: object) -> bool | Outcome:
        hosts = dict.fromkeys(host for text in strings_in(output) for host in _hosts(text))
        foreign = [host for host in hosts if not f".{host}".endswith(suffixes)]
        return not foreign or failure(
            f"links to {quoted(foreign)}; {remedy}",
            f"links to {counted(len(foreign), 'other domain')}; {remedy}",
        )

    return check


def _as_domain(written: str) -> str:
    if found := _DOMAIN.fullmatch(unicodedata.normalize("NFC", written).strip().lower()):
        return found[1]
    raise RubricError(f'{written!r} is not a domain; write it as "example.com", with no path')


def _hosts(text: str) -> Iterator[str]:
    text = PLAIN.of(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)).lower()
    for link in _AUTHORITY.finditer(text):
        # Parsers disagree on where "a.com\@b.com" and "a.com)@b.com" lead, so each part must pass.
        for part in link["host"].split("@"):
            if host := _without_trailer(part):
                yield host
    yield from _BARE.findall(text)
    yield from (f"{scheme}:" for scheme in _HOSTLESS.findall(text))


def _without_trailer(authority: str) -> str:
    """Drops a port, or the punctuation after a link, unless more of a domain name follows it."""
    end = host.end() if (host := _HOST.match(authority)) else 0
    return authority if _MORE_HOST.search(authority, end) else authority[:end].rstrip("._")
