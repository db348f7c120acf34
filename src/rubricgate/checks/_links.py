"""The check of where an output's links lead."""

import unicodedata

from .._base import RubricError, counted
from .._scoring import Check, Outcome
from ._arguments import Texts, as_texts, quoted
from ._catalogue import factory, failure
from ._detectors.links import hosts_in
from ._text import FOLDED, Passage, Place, lazy, strings_in, unescaped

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
