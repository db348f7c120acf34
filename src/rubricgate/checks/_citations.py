"""Checks of what an output cites: where its links lead, and whether it quotes its sources truly."""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from .._base.errors import RubricError, Unscorable, counted
from .._scoring.criterion import Check, Outcome
from ._factory import Texts, as_keys, as_texts, factory, failure, look_up, quoted
from ._numbers_and_ids import ungrounded
from ._text.markdown import blank, blank_code, blank_inline_code
from ._text.outputs import Excerpt, excerpts_in, source_texts, strings_in, text_of, unescaped
from ._text.words import FOLDED, PLAIN, UNSPACED, WORD, Span, lazy

_NAME = lazy(r"[a-z0-9-]++(?>(?:\.[a-z0-9-]++)*)")
_DOMAIN = lazy(r"(?:https?://)?(?:\*?\.)?([\w-]+(?:\.[\w-]+)*)\.?/?")


@factory
def links_within(domains: Texts) -> Check:
    """Every link leads to one of these domains or a subdomain; an empty list allows no link.

    Args:
        domains: Domains such as `"example.com"`, without paths.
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
            spans=_spans_of(foreign, output),
        )

    return check


def _as_domain(written: str) -> str:
    if found := _DOMAIN.fullmatch(unicodedata.normalize("NFC", written).strip().lower()):
        return found[1]
    raise RubricError(f'{written!r} is not a domain; write it as "example.com", with no path')


def _spans_of(hosts: list[str], output: object) -> list[Span]:
    if not isinstance(output, str):
        return []
    excerpt = Excerpt(output, 0)
    text, wanted = FOLDED.of(excerpt.text), set(map(FOLDED.of, hosts))
    names = (name.span() for name in _NAME.finditer(text) if name[0] in wanted)
    return excerpt.locate(list(names), FOLDED)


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


# Each quotation is sought in the whole of the sources.
_MAX_COMPARISONS = 2 * 10**9

_WRAPPED_LINE = r"\n(?![^\S\n]*+\n)"
_IN_MARKS = lazy(
    r"“([^“”]++)”|„([^„“”]++)[“”]|«([^«»]++)»|»(?!\s)([^«»]++)«|‹([^‹›]++)›|「([^「」]++)」"
    r"|『([^『』]++)』"
    # A straight quote right after a digit is an inch mark.
    r'|"(?<![0-9]")([^"\n]*+)"'
    rf'|"(?<!\w")(?=\w)((?>(?:[^"\n]++|{_WRAPPED_LINE})+))(?<!\s)"(?!\w)'
    rf"|‘(?<!\w‘)((?>(?:[^‘’\n]|’(?=\w)|{_WRAPPED_LINE})+))’|‚([^‚‘\n]++)‘"
    r"|”(?<!\S”)(?=\w)([^“”\n]++)”"
)
_BLOCK = lazy(r"(?m)(?>(?:^ {0,3}>.*+\n?)+)")
# A line that ends in the middle of a word takes the next one with it.
_BLOCK_LINE = lazy(r"(?m)^[ >]++(?:[-*+] |\d\d?\. )?((?>(?:.*\w[-\u00ad]\r?\n)*).*+)")
_ATTRIBUTION_LINE = lazy(r"(?i)[*_(]{0,3}(?:[—–―~]|--|(?:source|from|quelle|fuente)[*_]{0,2}:)")
_ATTRIBUTION_AFTER = lazy(
    r"(?<=[.!?。*_])\s{1,3}(?:(?:[—–―]|--?) ?[*_\[]{0,2}[A-Z][^.!?\n]{0,80}"
    r"|\([^()\n]{1,80}\))\s{0,3}\Z"
)
_SIGNED_LINE = lazy(r"- [*_\[]{0,2}[A-Z][^.!?\n]{0,60}\s*\Z")
_ALERT = lazy(r"[ >]*+\[![A-Za-z]+\]")
_OMISSION = lazy(r"\.\.\.|…|\[[^\[\]]{0,80}\](?:\([^()\s]{0,300}\))?|【[^【】]{0,80}】")
_HYPHEN = lazy(r"[-‐‑\u00ad](?<=[^\W\d_].)(?:[ \t\r]{0,3}\n[ \t>]{0,40}| )?(?=[^\W\d_])")


@factory
def quotes_grounded(key: str | Sequence[str]) -> Check:
    """Every quotation in the text is, word for word, under this context key or one of these.

    Args:
        key: A context key, a path such as `"order.total"`, or a list of them.
    """
    keys = as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        values = [look_up(context, key) for key in keys]
        found = [
            (excerpt, quoted_spans)
            for excerpt in excerpts_in(text_of(output))
            if (quoted_spans := _quotations_in(excerpt.text))
        ]
        if not found:
            return True
        quotations = dict.fromkeys(
            p.text[start:end] for p, quoted_spans in found for start, end in quoted_spans
        )
        sources = _QuotedSources(source_texts(values))
        if len(quotations) * len(sources) > _MAX_COMPARISONS:
            raise Unscorable("there are too many quotations to look up in sources of this size")
        if not (missing := dict.fromkeys(each for each in quotations if each not in sources)):
            return True
        spans: list[Span] = []
        for excerpt, quoted_spans in found:
            spans += excerpt.locate(
                [(a, b) for a, b in quoted_spans if excerpt.text[a:b] in missing]
            )
        return ungrounded(list(missing), "quotation", keys, spans)

    return check


def _quotations_in(text: str) -> list[Span]:
    """Where the text between quotation marks and the lines of block quotes are, outside code."""
    text = blank_code(text)
    lines = (
        [line for block in _BLOCK.finditer(text) for line in _quoted_lines(block)]
        if ">" in text
        else []
    )
    marked = _IN_MARKS.finditer(blank(text, lines) if lines else text)
    return sorted([*lines, *(found.span(found.lastindex or 0) for found in marked)])


class _QuotedSources:
    """Texts in which to look up quotations, word for word."""

    def __init__(self, sources: list[str]) -> None:
        self._sources = sources
        self._words = "\0".join(map(_words, sources))

    def __len__(self) -> int:
        return len(self._words)

    def __contains__(self, quotation: str) -> bool:
        # A hyphen at the end of a line may be part of the word or not, so both are tried.
        return _is_in(quotation, self._words) or _is_in(
            _HYPHEN.sub("", quotation), self._joined_words
        )

    @cached_property
    def _joined_words(self) -> str:
        return "\0".join(_words(_HYPHEN.sub("", source)) for source in self._sources)


def _quoted_lines(block: re.Match[str]) -> Iterator[Span]:
    """The lines of a block quote, less attributions and lines with quotation marks of their own."""
    text = block.string
    if _ALERT.match(block[0]):
        return
    lines = list(_BLOCK_LINE.finditer(text, *block.span()))
    if (
        len(lines) > 1
        and _SIGNED_LINE.match(lines[-1][0].lstrip("> "))
        and "- " not in lines[0][0][:5]
    ):
        lines.pop()
    marked = (found.span() for found in _IN_MARKS.finditer(block[0]))
    unmarked = blank(block[0], marked)
    for line in lines:
        start, end = line.span(1)
        outside = unmarked[start - block.start() : end - block.start()]
        is_attribution = line is not lines[0] and _ATTRIBUTION_LINE.match(line[1])
        if not is_attribution and not _has_own_marks(line[1], outside):
            after = _ATTRIBUTION_AFTER.search(text, max(start, end - 100), end)
            yield start, after.start() if after else end


def _has_own_marks(line: str, outside: str) -> bool:
    """Whether the marks hold the quotation and the rest only introduces or attributes it."""
    if line == outside:
        return False
    first = next(index for index, char in enumerate(line) if char != outside[index])
    lead = line[:first].strip(" *_")
    return not lead or lead.endswith((":", ",")) or len(outside.split()) * 2 <= len(line.split())


def _words(text: str) -> str:
    return f" {' '.join(WORD.findall(FOLDED.of(text).replace('ı', 'i')))} "


def _is_in(quotation: str, source: str) -> bool:
    """Whether its parts, around any omissions and [insertions], are in the source in order."""
    position = 0
    for part in map(_words, _OMISSION.split(quotation)):
        if not part.isspace():
            if (position := source.find(part, position)) < 0:
                return False
            position += len(part) - 1
    return True
