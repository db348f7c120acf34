"""The context that checks read, and the standard keys that a growing conversation gives it."""

import json
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from .._base.concurrency import ForkSafeLock, load_once
from .._base.errors import MissingContext
from .formats import is_answer, is_framework_call, join_replies, read_message, read_messages
from .message import Message, ToolCall, ToolResult
from .tool_results import parse_json, texts_in


# Each standard value has its own type, which distinguishes it from a user's key of the same name.
class Sources(list[str]):
    """The standard `sources`."""


class Entries(list[Any]):
    """The standard `user_messages`, `tool_history` or `pending_calls`."""


class Instructions(str):
    """The standard `instructions`."""

    __slots__ = ()


class Results(dict[str, list[Any]]):
    """The standard `results`, in which a tool that has not run has none."""

    def __missing__(self, name: str) -> list[Any]:
        return []


class FinishReason(str):
    """The standard `finish_reason`."""

    __slots__ = ()


class StageName(str):
    """The standard `stage`."""

    __slots__ = ()


_TYPES: dict[str, type[Any]] = {
    "sources": Sources,
    "instructions": Instructions,
    "results": Results,
    **dict.fromkeys(("user_messages", "tool_history", "pending_calls"), Entries),
}


def is_standard(value: object) -> bool:
    """Whether it is one of the standard values that a judge gets only if `share=` names it."""
    return isinstance(value, Sources | Entries | Instructions | Results | FinishReason | StageName)


def restore_standard(context: dict[str, Any]) -> dict[str, Any]:
    """A standard context that was read back from JSON, with its values' own types again."""
    standard = [key for key, kind in _TYPES.items() if issubclass(kind, type(context.get(key)))]
    return context | {key: _TYPES[key](context[key]) for key in standard}


class Context(dict[str, Any]):
    """A call's context. A missing key says so, which a bare `KeyError` does not."""

    __slots__ = ()

    def __missing__(self, key: str) -> NoReturn:
        raise MissingContext(key)


class StageContext(Context):
    """The context at a stage other than `output`.

    The stage and the tool are attributes too, since a tool's own argument may have either name.
    """

    __slots__ = ("stage", "tool")

    def __init__(self, context: Mapping[str, Any], stage: str, tool: str | None) -> None:
        super().__init__(context)
        self.setdefault("stage", StageName(stage))
        self.stage, self.tool = stage, tool


def tool_of(context: Mapping[str, Any]) -> str | None:
    """The name of the tool whose call or result is being scored."""
    tool = context.tool if isinstance(context, StageContext) else context.get("tool")
    return None if tool is None else str(tool)


def stage_of(context: Mapping[str, Any]) -> str:
    """The stage being scored. A data row that names a `tool` and no stage is a tool call."""
    if isinstance(context, StageContext):
        return context.stage
    if (stage := context.get("stage")) in ("output", "input", "tool_call", "tool_result"):
        return str(stage)
    return "output" if context.get("tool") is None else "tool_call"


def as_context(context: Mapping[str, Any] | None) -> Context:
    """A copy of a user's or a ticket's context. Raises `TypeError` unless it is a mapping."""
    if context is None:
        return Context()
    if not isinstance(context, Mapping):
        raise TypeError(
            f"context must be a mapping of names to values, not {type(context).__name__}; "
            'write {"name": value}'
        )
    copy = Context(context)
    if "tool_history" in copy and "results" not in copy:
        with suppress(KeyError, TypeError):  # The key is the user's own, and has another shape.
            copy.update(_derived_keys(copy) | copy)
    return copy


DERIVED_KEYS = ("instructions", "user_messages", "results")
"""The standard keys that a ticket leaves out, since `messages` and `tool_history` hold them."""


def _derived_keys(context: Mapping[str, Any]) -> dict[str, Any]:
    results = Results()
    for call in context["tool_history"]:
        if call["status"] == "ran":
            results.setdefault(call["name"], []).append(call["result"])
    messages = [(message["role"], message["content"]) for message in context["messages"]]
    return {
        "instructions": Instructions(
            "\n\n".join(text for role, text in messages if role == "system")
        ),
        "user_messages": Entries(text for role, text in messages if role == "user"),
        "results": results,
    }


class Conversation:
    """A conversation so far. Each message is read once, when it is added.

    A reply that calls tools counts from its first result, and each call from its own result, so
    that a pending call is never part of its own context.
    """

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._instructions: list[str] = []
        self._latest_instructions = ""
        self._user_messages: list[str] = []
        self._messages: list[dict[str, Any]] = []
        self._history: list[dict[str, Any]] = []
        self._results: dict[str, list[Any]] = {}
        self._sources: dict[str, None] = {}
        self._turn_calls: list[dict[str, Any]] = []
        self._turn_results: list[dict[str, Any]] = []
        self._open_calls: list[ToolCall] = []
        self._pending_text = ""
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> list[tuple[ToolCall, ToolResult]]:
        """Add the next message. Returns each tool result in it, with the call that it answers."""
        if message.instructions:
            self._latest_instructions = message.instructions
        if message.role == "system":
            self._instructions.append(message.text)
        elif message.role != "tool":
            self._close_open_calls()
        if message.role == "user":
            self._user_messages.append(message.text)
            self._turn_calls, self._turn_results = [], []
        self._open_calls += (call for call in message.calls if not is_framework_call(call.name))
        results = (result for result in message.results if not is_framework_call(result.name))
        answered = [_with_call_status(self._take_call(result), result) for result in results]
        answered = [pair for pair in answered if self._add_result(*pair)]
        if message.role == "assistant" and self._open_calls:
            self._pending_text = message.text
        elif message.text or message.role == "user":
            self._messages.append({"role": message.role, "content": message.text})
        self._sources.update(dict.fromkeys(text for text in message.documents if text.strip()))
        return answered

    def context(self) -> dict[str, Any]:
        """The standard keys. Messages that are added later do not change them."""
        instructions = dict.fromkeys(filter(None, (self._latest_instructions, *self._instructions)))
        return {
            "prompt": self._user_messages[-1] if self._user_messages else "",
            "messages": self._messages.copy(),
            "tool_calls": self._turn_calls.copy(),
            "tool_results": self._turn_results.copy(),
            "sources": Sources(self._sources),
            "instructions": Instructions("\n\n".join(instructions)),
            "user_messages": Entries(self._user_messages),
            "tool_history": Entries(self._history),
            "results": Results({name: found.copy() for name, found in self._results.items()}),
        }

    def input_context(self, message: Message) -> dict[str, Any]:
        """The keys for scoring a user's message that has not been added. It is the `prompt`."""
        messages = [*self._messages, {"role": "user", "content": message.text}]
        new_turn = {
            "prompt": message.text,
            "messages": messages,
            "tool_calls": [],
            "tool_results": [],
        }
        return self.context() | new_turn

    def _take_call(self, result: ToolResult) -> ToolCall:
        """The call that a result answers. Some providers repeat ids, and some give none."""
        calls = self._open_calls
        same_id = [at for at, call in enumerate(calls) if call.id == result.id or not result.id]
        same_name = [at for at in same_id if calls[at].name == result.name]
        if matches := same_name or same_id:
            return calls.pop(matches[0])
        return ToolCall(result.name or "", {}, result.id)

    def _add_result(self, call: ToolCall, result: ToolResult) -> bool:
        """Returns `False` if the call was the agent's structured answer, and not a real tool."""
        self._flush_pending_text()
        if is_answer(result):
            self._messages.append({"role": "assistant", "content": _message_content(call.args)})
            return False
        args = call.args if result.args is None else result.args
        parsed = parse_json(result.value) if isinstance(result.value, str) else result.value
        self._add_call(call, args, parsed, result.status)
        mark = {} if result.status == "ran" else {"status": result.status}
        self._turn_results.append(
            {"name": call.name, "content": result.value, "id": call.id, **mark}
        )
        self._messages.append({"role": "tool", "content": _message_content(result.value)})
        if result.texts is not None:
            self._results.setdefault(call.name, []).append(parsed)
            self._sources.update(dict.fromkeys(result.texts))
        return True

    def _add_call(self, call: ToolCall, args: dict[str, Any], result: Any, status: str) -> None:
        made = {"name": call.name, "args": args, "id": call.id}
        self._turn_calls.append(made if status == "ran" else {**made, "status": status})
        turn = len(self._user_messages)
        self._history.append({**made, "turn": turn, "result": result, "status": status})

    def _close_open_calls(self) -> None:
        """The conversation has moved on, so nothing shows that these calls ran."""
        self._flush_pending_text()
        for call in self._open_calls:
            self._add_call(call, call.args, None, "failed")
        self._open_calls = []

    def _flush_pending_text(self) -> None:
        if self._pending_text:
            self._messages.append({"role": "assistant", "content": self._pending_text})
            self._pending_text = ""


def _with_call_status(call: ToolCall, result: ToolResult) -> tuple[ToolCall, ToolResult]:
    return call, result if call.status is None else replace(result, status=call.status, texts=None)


def result_context(context: dict[str, Any], call: ToolCall) -> dict[str, Any]:
    """The keys for scoring a call's result: those of the call, with it last in `tool_calls`."""
    made = {"name": call.name, "args": call.args, "id": call.id}
    return context | {"tool_calls": [*context["tool_calls"], made]}


def _message_content(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def chat_context(messages: Iterable[Any]) -> dict[str, Any]:
    """The standard context keys of a conversation, for an agent loop of your own.

    Args:
        messages: OpenAI's (Chat Completions or Responses), Anthropic's, Gemini's, Bedrock's,
            LangChain's or pydantic-ai's messages, as objects or as their JSON. A tool call that
            has no result yet is left out.

    Returns:
        `prompt`, `messages`, `tool_calls`, `tool_results`, `sources`, `instructions`,
        `user_messages`, `tool_history` and `results`.

    Raises:
        ValueError: A message is in no known format.
    """
    return Conversation(read_messages(messages)).context()


def sources_in(messages: Iterable[Any], documents: Iterable[Any] = ()) -> Sources:
    """The text of every tool result and retrieved document, each once, in order.

    Ids and metadata are left out. So are errors and refusals, which may quote the model.

    Args:
        messages: A conversation, as for `chat_context`.
        documents: Documents or texts that were retrieved outside the messages.
    """
    retrieved = tuple(text for document in documents for text in texts_in(document))
    conversation = Conversation([*read_messages(messages), Message("tool", documents=retrieved)])
    sources: Sources = conversation.context()["sources"]
    return sources


_MIN_CACHED_LENGTH = 40
_MAX_CACHED_MESSAGES = 20_000
_CACHE_SECONDS = 600


@dataclass
class _Converted:
    """A framework's own messages, their converted form, and the conversation built from those.

    Attributes:
        shapes: A copy of each message's fields, to notice one that is changed between two runs.
        added: The messages that are in `conversation`.
    """

    natives: list[Any] = field(default_factory=list)
    shapes: list[Any] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    added: list[Message] = field(default_factory=list)
    conversation: Conversation = field(default_factory=Conversation)


_lock = ForkSafeLock()


@load_once
def _cache() -> MutableMapping[Hashable, _Converted]:
    """Long conversations wait here for their next turn, which then reads only what is new."""
    from cachetools import TTLCache

    return TTLCache(_MAX_CACHED_MESSAGES, _CACHE_SECONDS, getsizeof=lambda each: len(each.natives))


class History:
    """Follows a framework's list of messages as it grows, and converts only what is new.

    Attributes:
        replaced: Maps a user message's text to what the model is to read in its place.
    """

    def __init__(self, conversation: Hashable) -> None:
        self.replaced: dict[str, str] = {}
        self._key = conversation
        self._converted = _Converted()
        self._own_lock = threading.Lock()

    def read(self, natives: Iterable[Any]) -> list[Message]:
        natives = list(natives)
        with self._own_lock:
            if not self._converted.natives and len(natives) >= _MIN_CACHED_LENGTH:
                cache = _cache()
                with _lock:
                    self._converted = cache.pop(self._key_of(natives), self._converted)
                same = _common_start(self._converted.shapes, list(map(_shape, natives)))
            else:
                same = _common_start(self._converted.natives, natives)
            converted = self._converted
            # The last one is read again, since a framework may still have been adding to it.
            same = max(min(same, len(converted.natives) - 1), 0)
            messages = converted.messages.copy()
            while messages and (messages[-1].position >= same or messages[-1].role == "assistant"):
                same = min(same, messages.pop().position)  # A reply may go on in the next message.
            new = list(enumerate(natives[same:], same))
            messages += join_replies(m for at, each in new for m in read_message(each, at))
            converted.shapes[same:] = [_shape(each, dict) for _, each in new]
            converted.natives, converted.messages = natives, messages
        return messages

    def keep(self) -> None:
        """Cache what has been read, for the conversation's next run."""
        with self._own_lock:
            converted, self._converted = self._converted, _Converted()
        if _MIN_CACHED_LENGTH <= len(converted.natives) <= _MAX_CACHED_MESSAGES:
            cache = _cache()
            with _lock:
                cache[self._key_of(converted.natives)] = converted

    def _key_of(self, natives: list[Any]) -> Hashable:
        """Two conversations may share a key, at the cost of reading one of them again."""
        return self._key or tuple(m.text for each in natives[:6] for m in read_message(each, 0))

    def context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        """The standard keys after these messages."""
        messages = list(map(self._with_replacement, messages) if self.replaced else messages)
        with self._own_lock:
            converted = self._converted
            added, converted.added = converted.added, []  # It stays empty if adding fails.
            if not added or messages[: len(added)] != added:
                added, converted.conversation = [], Conversation()
            for message in messages[len(added) :]:
                converted.conversation.add(message)
            converted.added = messages
            return keys(converted.conversation)

    def _with_replacement(self, message: Message) -> Message:
        if message.role != "user" or (text := self.replaced.get(message.full_text)) is None:
            return message
        return replace(message, text=text, documents=())


def _common_start(old: list[Any], new: list[Any]) -> int:
    length = min(len(old), len(new))
    try:
        if old[:length] == new[:length]:
            return length
        return next(at for at in range(length) if old[at] is not new[at] and old[at] != new[at])
    except Exception:  # A tool's result may be an array, which has no single truth value.
        return 0


def _shape(native: Any, copy: Callable[[Any], Any] | None = None) -> Any:
    """The fields of a message and of its parts."""
    fields = native if type(native) is dict else getattr(native, "__dict__", None)
    if fields is None:
        return native
    parts = fields.get("parts") or fields.get("content")
    shapes = [_shape(part, copy) for part in parts] if type(parts) is list else None
    return fields if copy is None else copy(fields), shapes


def split_at_reply(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    """Split the messages before the reply whose tools are running.

    Some frameworks add a reply to the history only after its tools have run.
    """
    for at in reversed(range(len(messages))):
        if messages[at].role in ("assistant", "user"):
            results = sum(len(message.results) for message in messages[at:])
            if results < len(messages[at].calls):
                return messages[:at], messages[at:]
            break
    return messages, ()
