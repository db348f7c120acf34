"""The check of where an output's links lead."""

import html
import re
import unicodedata
from collections.abc import Iterator

from .._base import RubricError, counted
from .._scoring import Check, Outcome
from ._catalogue import Texts, as_texts, factory, failure, quoted
from ._text import (
    FOLDED,
    PLAIN,
    UNSPACED,
    Passage,
    Place,
    blank_code,
    blank_inline_code,
    lazy,
    strings_in,
    unescaped,
)

_NAME = lazy(r"[a-z0-9-]++(?>(?:\.[a-z0-9-]++)*)")
_DOMAIN = lazy(r"(?:https?://)?(?:\*?\.)?([\w-]+(?:\.[\w-]+)*)\.?/?")


@factory
def links_within(domains: Texts) -> Check:
    """Every link leads to one of these domains or a subdomain; an empty list allows no link.

    Args:
        domains: Domains such as `"example.com"`, without paths.

    Raises:
        RubricError: An argument is not valid.
    """
    allowed = [_as_domain(domain) for domain in as_texts("domains", domains)]
    suffixes = tuple(f".{domain}" for domain in allowed)
    remedy = f"link only to {quoted(allowed)}" if allowed else "give no links"

    def check(output: object, context: object) -> bool | Outcome:
        hosts = dict.fromkeys(
            host for text in strings_in(output) for host in hosts_in(unescaped(text))
        )
        foreign = [host for host in hosts if not f".{host}".endswith(suffixes)]
        return not foreign or failure(
            f"links to {quoted(foreign)}; {remedy}",
            f"links to {counted(len(foreign), 'other domain')}; {remedy}",
            spans=_places_of(foreign, output),
        )

    return check


def _as_domain(written: str) -> str:
    if found := _DOMAIN.fullmatch(unicodedata.normalize("NFC", written).strip().lower()):
        return found[1]
    raise RubricError(f'{written!r} is not a domain; write it as "example.com", with no path')


def _places_of(hosts: list[str], output: object) -> list[Place]:
    if not isinstance(output, str):
        return []
    passage = Passage(output, 0)
    text, wanted = FOLDED.of(passage.text), set(map(FOLDED.of, hosts))
    names = (name.span() for name in _NAME.finditer(text) if name[0] in wanted)
    return passage.locate(list(names), FOLDED)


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
    rf"|(?:{_LABEL}\.){{1,8}}(?:(?:com|org"
    r"|(?<!asp\.)(?<!vb\.)net)(?![a-z0-9@-])(?:\.[a-z]{2,24})*"
    r"|(?!js|py|md|ts|sh)(?:[a-z]{2}|app|dev|xyz|info|biz|gov|edu)(?=/\w)))"
)
_HOSTLESS = lazy(rf"{_TARGET}(javascript|data|vbscript|file):")
_HOST = lazy(rf"\[[0-9a-f:.]++\]|(?:[^\W{UNSPACED}]|[.%-]|。(?=[a-z]))+|[\w.-]*+")
_MORE_HOST = lazy(r"\.[^\W\d_]{2}|。[a-z]{2}")
_ENTITY = lazy(r"&#?\w{1,10};")
_IS_TARGET = lazy(rf"(?:{_TARGET}|<)\s{{0,8}}[a-z]{{0,10}}:?[/\\]*+\Z")
# In prose, these end a link. A full stop after one would make it part of a host's name.
_END_IN_PROSE = lazy(rf"(?:[，、,;|(「」『』【】《》〈〉—…]|[!:)。](?=[{UNSPACED}]))(?![.。])")
_NAMESPACE = lazy(
    r"(?:java|javax|android|system|sun|self|this|cls|org|com|io)\.(?:\w+\.)*(?:net|org)\b"
)
_DOTTED_NAME = lazy(r"[\w.-]*+")
_ENDS_AS_A_DOMAIN = lazy(r"\.(?:com|org|net|app|dev|xyz|info|biz|gov|edu|[a-z]{2})\Z")
_CODE_BEFORE = lazy(r"\b(?:import|using|package|from|new|namespace|return) \Z")
_CODE_AFTER = lazy(r"[(\[]| ?[-+*]?=")


def hosts_in(text: str) -> Iterator[str]:
    """The host of each link, in lower case, or the scheme of a link such as `javascript:`."""
    text = PLAIN.of(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)).lower()
    for link in _AUTHORITY.finditer(text):
        is_in_prose = not _IS_TARGET.search(text, max(link.start() - 30, 0), link.start("host"))
        # Parsers disagree on where "a.com\@b.com" and "a.com)@b.com" lead, so each part must pass.
        for part in link["host"].split("@"):
            end = _END_IN_PROSE.search(part, 1) if is_in_prose else None
            if host := _without_trailer(part[: end.start()] if end else part):
                yield host
    if names := list(_BARE.finditer(text)):
        prose = blank_inline_code(blank_code(text))
        yield from (name[0] for name in names if not _is_code_name(name, prose))
    yield from (f"{scheme}:" for scheme in _HOSTLESS.findall(text))


def _is_code_name(name: re.Match[str], prose: str) -> bool:
    """Whether a bare name is a package or an attribute, such as `java.net.URI` or `self.net`."""
    text, start = name.string, name.start()
    rest = _DOTTED_NAME.match(text, name.end(), name.end() + 200)
    end = rest.end() if rest else name.end()
    whole = text[start:end].rstrip(".")
    if text.startswith("/", end) or whole.startswith("www."):
        return False
    is_domain = _ENDS_AS_A_DOMAIN.search(whole)
    if (namespace := _NAMESPACE.match(whole)) and (not is_domain or namespace[0] == whole):
        return whole.count(".") == 1 or not is_domain
    if prose[start] != " ":
        return False
    is_used_as_code = _CODE_BEFORE.search(text, max(start - 12, 0), start) or _CODE_AFTER.match(
        text, end
    )
    return bool(is_used_as_code) or not (is_domain or ".com." in whole)


def _without_trailer(authority: str) -> str:
    """Drops a port, or the punctuation after a link, unless more of a domain name follows it."""
    end = host.end() if (host := _HOST.match(authority)) else 0
    return authority if _MORE_HOST.search(authority, end) else authority[:end].rstrip("._")
