"""The part of a call that may quote it: context, outputs and rationales.

Every call of a conversation has all the earlier messages in its context. So a long list is stored
as a chain of items, each named by a hash of the list up to it, and calls share their common start.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, delete, exists, func, select

from .._base.concurrency import ForkSafeLock
from .._base.values import to_plain
from .._conversation.context import FinishReason, Sources
from .._gating.decision import Attempt, Decision
from .._gating.publishing import warn
from .._gating.settings import GateSettings
from .._replies.dispatch import read_reply
from .._replies.turn import TOOL_TURN, HeldStream
from .._scoring.result import criterion_results, safe_reason
from ._database import in_chunks, insert
from ._schema import dump, key_of, list_items, list_uses, load
from ._search import words_of_content

_STANDARD = (Sources, FinishReason)
_SHARED_FROM = 500
"""A list with this many characters of JSON is worth rows of its own."""
_RECENT_ITEMS = 8
_REMEMBERED_CHARACTERS = 4_000_000
_LIST_LOCK = key_of("rubricgate lists")


class Scrubber:
    """The user's `scrub`. It may be slow, so a text that comes again is not given to it again."""

    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._lock = ForkSafeLock()
        self._known: LRUCache[bytes, str] = LRUCache(
            _REMEMBERED_CHARACTERS, getsizeof=lambda text: len(text) + 200
        )

    def apply(self, plain: Any, id: str) -> Any:
        """`plain` with its strings scrubbed; `None` if that fails."""
        try:
            return self._values(plain)
        except BaseException as error:  # Even SystemExit must not end the writer's thread.
            warn("rubricgate.scrub_failed", id=id, error=type(error).__name__)
            return None

    def _values(self, plain: Any) -> Any:
        if isinstance(plain, dict):
            clean: dict[str, Any] = {}
            for key, value in plain.items():
                # A key that is not a field's name may be data, such as an email address.
                name = key if key.isidentifier() else self._text(key)
                clean[f"{name} ({len(clean)})" if name in clean else name] = self._values(value)
            return clean
        if isinstance(plain, list):
            return [self._values(item) for item in plain]
        return self._text(plain) if isinstance(plain, str) else plain

    def _text(self, text: str) -> str:
        key = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        with self._lock:
            clean = self._known.get(key)
        if clean is None:
            if not isinstance(clean := self._scrub(text), str):
                raise TypeError("scrub must return text")
            if len(clean) < _REMEMBERED_CHARACTERS // 2:
                with self._lock:
                    self._known[key] = clean
        return clean


class Item(NamedTuple):
    """A row of `list_items`."""

    node: str
    parent: str | None
    item: str


class CallText:
    """A call's text as JSON. It is copied when the call ends, and prepared before it is written.

    Attributes:
        lists: The items of each long list that `prepare` took out of the context.
        words: What `prepare` found to index.
        unscrubbed: An escalation's output, if `scrub` changed it, for an approval to deliver.
    """

    def __init__(
        self,
        decision: Decision,
        settings: GateSettings,
        scrubber: Scrubber | None,
        *,
        is_escalation: bool,
        transcript: Mapping[str, Any] | None = None,
    ) -> None:
        self.content = _content(decision, settings, transcript)
        self.reasons = private_reasons(decision.attempts)
        self.size = len(self.content or "") + len(self.reasons or "")
        self.lists: list[list[Item]] = []
        self.words: list[str] = []
        self.unscrubbed: str | None = None
        self._id, self._scrubber = decision.id, scrubber
        self._under_review = decision.attempt.number if is_escalation else None
        self._has_ticket = is_escalation or decision.audited
        self._is_prepared = False

    def prepare(self) -> None:
        """Scrub, split and index the text, once. This is slow, so a writer's thread does it."""
        if self._is_prepared:
            return
        self.reasons = scrubbed_reasons(self.reasons, self._scrubber, self._id)
        try:
            if self.content is not None:
                self._prepare_content(load(self.content))
        except Exception as error:  # It is nested too deeply, say. The writer must go on.
            warn("rubricgate.text_not_kept", id=self._id, error=type(error).__name__)
            self.content, self.lists, self.words = None, [], []
        self._is_prepared = True

    def _prepare_content(self, content: dict[str, Any]) -> None:
        if self._scrubber is not None:
            self._scrub(content, self._scrubber)
        self.words = words_of_content(content, with_history=self._has_ticket)
        if self.size >= _SHARED_FROM:
            self._take_out_lists(content)
        if self._scrubber is not None or self.lists:
            self.content = dump(content)

    def _scrub(self, content: dict[str, Any], scrubber: Scrubber) -> None:
        for part in content.keys() & ("context", "transcript"):
            content[part] = scrubber.apply(content[part], self._id) or {}
        for part in content.keys() & ("fallback", "fallback_scored"):
            content[part] = scrubber.apply(content[part], self._id)
        for number, output in enumerate(content["outputs"], 1):
            clean = content["outputs"][number - 1] = scrubber.apply(output, self._id)
            if clean != output:
                content.setdefault("scrubbed", []).append(number)
                if number == self._under_review:
                    self.unscrubbed = dump(output)

    def _take_out_lists(self, content: dict[str, Any]) -> None:
        for part in content.keys() & ("context", "transcript"):
            for key, value in content[part].items():
                items = list(map(dump, value)) if isinstance(value, list) else []
                if sum(map(len, items)) >= _SHARED_FROM:
                    self.lists.append(chain := _chain(items))
                    content[part][key] = None
                    content.setdefault("lists", []).append([part, key, chain[-1].node])


def _chain(items: list[str]) -> list[Item]:
    chain, parent = [], None
    for item in items:
        node = hashlib.sha256(f"{parent}{item}".encode()).hexdigest()[:32]
        chain.append(Item(node, parent, item))
        parent = node
    return chain


def scrubbed_reasons(reasons: str | None, scrubber: Scrubber | None, id: str) -> str | None:
    """Rationales are scrubbed too, because they quote the context."""
    if reasons is None or scrubber is None:
        return reasons
    clean = scrubber.apply(load(reasons), id)
    return None if clean is None else dump(clean)


def private_reasons(attempts: Sequence[Attempt]) -> str | None:
    """The reasons that may quote the output, such as rationales and exceptions' messages."""
    found: dict[int, dict[str, str]] = {}
    for attempt in attempts:
        for part in criterion_results(attempt.result):
            if part.reason != safe_reason(part):
                found.setdefault(attempt.number, {})[part.name] = part.reason
    return dump([found.get(attempt.number, {}) for attempt in attempts]) if found else None


def _content(
    decision: Decision, settings: GateSettings, transcript: Mapping[str, Any] | None
) -> str | None:
    try:
        context = decision.context
        content = {
            "context": context,
            "outputs": [to_plain(attempt.result.response) for attempt in decision.attempts],
        }
        if decision.action == "fallback" and not decision.shadow:
            content["fallback"] = plain_substitute(decision, settings)
        if decision.fallback_result is not None:
            content["fallback_scored"] = to_plain(decision.fallback_result.response)
        if standard := [key for key, value in context.items() if type(value) in _STANDARD]:
            content["standard_keys"] = standard
        if transcript:
            content["transcript"] = to_plain(transcript)
        return dump(content)
    except Exception as error:  # An output that contains itself, say. Its scores still count.
        warn("rubricgate.text_not_kept", id=decision.id, error=type(error).__name__)
        return None


def is_fallback_attempt_delivered(decision: Decision) -> bool:
    """Whether the caller got a fallback's scored attempt, and not a fixed value after it failed."""
    attempt = decision.attempt
    is_fallback = attempt.from_fallback and decision.action == "fallback"
    return is_fallback and decision.delivered and decision.output is attempt.output


def plain_substitute(decision: Decision, settings: GateSettings) -> Any:
    """The fallback or `meanwhile` value that was delivered, as plain data."""
    output = decision.output
    if is_fallback_attempt_delivered(decision):
        return to_plain(decision.result.response)
    if decision.stage != "output":
        return to_plain(output)
    try:
        answer = read_reply(
            output, settings.extract if isinstance(output, HeldStream) else None
        ).answer
    except Exception:  # A substitute need not have the shape of a reply.
        answer = output
    return to_plain(output if answer is TOOL_TURN else answer)


def write_lists(connection: Connection, texts: Mapping[str, CallText]) -> None:
    """Store the items that are new, and which lists each of these calls uses."""
    if not (chains := [chain for text in texts.values() for chain in text.lists]):
        return
    if connection.dialect.name == "postgresql":  # A prune must not delete what is found here.
        connection.execute(select(func.pg_advisory_xact_lock_shared(_LIST_LOCK)))
    recent = list({item.node for chain in chains for item in chain[-_RECENT_ITEMS:]})
    stored = select(list_items.c.node)
    known = {
        node
        for nodes in in_chunks(recent)
        for node in connection.scalars(stored.where(list_items.c.node.in_(nodes)))
    }
    new = []
    for chain in chains:
        for item in reversed(chain):
            if item.node in known:  # Then so are all the items before it.
                break
            known.add(item.node)
            new.append(item)
    insert(connection, list_items, sorted(new))  # Sorted, so that two writers cannot deadlock.
    uses = {(id, chain[-1].node) for id, text in texts.items() for chain in text.lists}
    insert(connection, list_uses, sorted(uses))


class Lists:
    """The stored lists that end at some nodes. Each item is read and parsed once."""

    def __init__(self, connection: Connection, ends: Collection[str]) -> None:
        self._rows = _items_up_to(connection, ends)
        self._built: dict[str, tuple[list[Any], int]] = {}

    def ending_at(self, end: str) -> list[Any]:
        """Raises `KeyError` if an item is missing."""
        node: str | None = end
        unread = []
        while node is not None and node not in self._built:
            unread.append(self._rows[node])
            node = unread[-1].parent
        start, length = ([], 0) if node is None else self._built[node]
        items = start[:length]
        for row in reversed(unread):
            items.append(load(row.item))
            self._built[row.node] = items, len(items)
        return items.copy()


def _items_up_to(connection: Connection, ends: Collection[str]) -> dict[str, Item]:
    found: dict[str, Item] = {}
    item = list_items.c
    for nodes in in_chunks(list(ends)):
        if not (wanted := [node for node in nodes if node not in found]):
            continue
        chain = select(item.node, item.parent).where(item.node.in_(wanted)).cte(recursive=True)
        # As a subquery, each step is an index look-up whatever the planner expects of the chain.
        grandparent = select(item.parent).where(item.node == chain.c.parent).scalar_subquery()
        chain = chain.union(select(chain.c.parent, grandparent).where(chain.c.parent.is_not(None)))
        text = select(item.item).where(item.node == chain.c.node).scalar_subquery()
        rows = connection.execute(select(chain.c.node, chain.c.parent, text))
        found |= {row.node: Item(*row) for row in rows if row[2] is not None}
    return found


def delete_lists(connection: Connection, ids: Iterable[str]) -> None:
    """Delete the items that only these calls use."""
    of_calls = list_uses.c.id.in_(ids)
    if not (ends := set(connection.scalars(select(list_uses.c.node).where(of_calls)))):
        return
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LIST_LOCK)))
    connection.execute(delete(list_uses).where(of_calls))
    items, oldest_first = _items_up_to(connection, ends), dict[str, None]()
    for end in ends:
        node: str | None = end
        path = []
        while node is not None and node in items and node not in oldest_first:
            path.append(node)
            node = items[node].parent
        oldest_first |= dict.fromkeys(reversed(path))
    later, this = list_items.alias(), bindparam("this", type_=list_items.c.node.type)
    unused = delete(list_items).where(
        list_items.c.node == this,
        ~exists().where(list_uses.c.node == this),
        ~exists().where(later.c.parent == this),
    )
    if oldest_first:
        connection.execute(unused, [{"this": node} for node in reversed(oldest_first)])
