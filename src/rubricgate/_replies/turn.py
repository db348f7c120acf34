"""What a model said in one reply or stream, in a form that is the same for every SDK."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import Unscorable
from .._base.values import get

ERROR, OTHER = "error", "other"

_MOST_SERIOUS_FIRST = ("refusal", "content_filter", "length", "tool_call", "stop")

# One table, since frameworks and proxies pass on any provider's finish reason.
_WORDS = {
    "stop": "stop end_turn stop_sequence completed complete eos eos_token",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded"
    " continuation incomplete budget_exceeded requires_continuation",
    "content_filter": "content_filter content_filtered guardrail_intervened safety recitation"
    " blocklist prohibited_content spii image_safety image_prohibited_content image_recitation"
    " model_armor language escalation pup_limited_disabled",
    "refusal": "refusal",
    "tool_call": "tool_call tool_calls tool_use function_call pause_turn compaction"
    " requires_action interrupt",
    ERROR: "error abort failed cancelled queued in_progress server_timeout"
    " schema_enforcement_failed malformed_function_call malformed_response malformed_model_output"
    " malformed_tool_use unexpected_tool_call too_many_tool_calls missing_thought_signature",
}
_STANDARD = {word: standard for standard, words in _WORDS.items() for word in words.split()}

PAUSES = ("pause_turn", "compaction")
"""The provider stopped in the middle of its own work, and expects to be asked to go on."""


def _word_for(reason: Any) -> str:
    """A provider's reason, which may be an enum or in capitals, as a lower-case word."""
    return str(getattr(reason, "name", reason)).lower()


def standard_finish_reason(reason: Any) -> str:
    """Any provider's `reason` as one of the five that checks see, or `error`, or `other`."""
    if getattr(reason, "name", reason) == "OTHER":
        return ERROR  # Gemini's word for an abnormal stop. In lower case it only means "unknown".
    return _STANDARD.get(_word_for(reason), OTHER)


TOOL_TURN = object()
"""The answer of a turn that only calls tools, and so has nothing to score."""

_PRINTED = "printed"

INVALID_CALL = "the arguments of a tool call are not valid JSON"


@dataclass(frozen=True)
class Usage:
    """The tokens of one answer, as its provider reported them.

    Attributes:
        input_tokens: Tokens sent, including those read from or written to a prompt cache.
        output_tokens: Tokens generated, including those of reasoning.
        model: The model's name, where the reply gives it.
        cache_read_tokens: The part of `input_tokens` that was read from a prompt cache.
        cache_write_tokens: The part of `input_tokens` that was written to one.
        local: The model ran on the user's own machine, and so has no price.
    """

    input_tokens: int
    output_tokens: int
    model: str | None = None
    cache_read_tokens: int = field(default=0, repr=False)
    cache_write_tokens: int = field(default=0, repr=False)
    local: bool = field(default=False, repr=False)


@dataclass
class CallArguments:
    """A call's arguments: a value, or text that may have come in pieces."""

    value: Any = None
    pieces: list[str] = field(default_factory=list)
    is_json: bool = True

    def parsed(self) -> Any:
        """The arguments, parsed. Raises `Unscorable` if they do not parse."""
        text = "".join(self.pieces)
        if not self.is_json:
            return text
        if not text.strip():
            return {} if self.value is None else self.value
        try:
            return json.loads(text, strict=False)
        except (ValueError, RecursionError):
            raise Unscorable(INVALID_CALL) from None


class Turn:
    """Readers fill one in from a whole reply, or from each chunk of a stream in order.

    Attributes:
        pieces: Each piece of text with its track. A track is one choice's text, the transcript of
            its audio, or what its code printed. In a stream, tracks may alternate.
        values: Parsed outputs.
        id: The provider's id of the reply.
        has_deltas: The provider's own events are in the stream, so a helper's events repeat them.
        is_local: The model ran on the user's own machine.
        awaits_ending: Text has come from a provider that always says why it stopped.
        ends_in_call: No text has followed the latest tool call, as it would in an agent's stream.
        is_paused: The provider or the framework will go on with the turn when asked to.
        needs_valid_calls: A tool call that does not parse makes the turn unscorable.
        request: Counts the requests of a stream that spans several.
        snapshot: The text so far, as a helper's latest event gave it.
    """

    is_stream = awaits_ending = has_deltas = needs_valid_calls = False
    has_audio = has_transcript = is_refusal = is_paused = is_local = ends_in_call = False
    failure: str | None = None
    id: str | None = None
    request = 0
    snapshot = ""
    _has_open_call = False
    _model: str | None = None

    def __init__(self) -> None:
        self.pieces: list[tuple[tuple[int, str], str]] = []
        self.values: list[Any] = []
        self.calls: dict[Hashable, CallArguments] = {}
        self._endings: dict[int, str] = {}
        self._tokens: dict[Hashable, tuple[int, ...]] = {}

    def add_text(self, text: str | None, choice: int = 0, track: str = "") -> None:
        """Add to the text of a choice."""
        if text:
            self.pieces.append(((choice, track), text))
            self.ends_in_call = False

    def add_unless_seen(self, text: str | None) -> None:
        """Add the text of an event that sums up earlier ones, which the stream may have lacked."""
        if text and text not in self.text():
            self.add_text(text)

    def add_refusal(self, text: str | None, choice: int = 0) -> None:
        """Add text from the field that an SDK keeps for refusals."""
        if text:
            self.is_refusal = True
            self.add_text(text, choice)

    def add_audio(self, transcript: str | None, choice: int = 0) -> None:
        """Note audio, and add what has come of its transcript."""
        self.has_audio = True
        self.has_transcript |= bool(transcript)
        self.add_text(transcript, choice, "audio")

    def add_printed(self, text: str | None, choice: int = 0) -> None:
        """Add the output of code that the provider ran, which the caller gets with the answer."""
        self.add_text(text, choice, _PRINTED)

    def add_output(self, output: Any) -> None:
        """Add a finished output, which is text or a parsed value."""
        if type(output) is str:
            self.add_text(output)
        else:
            self.values.append(output)

    def add_call(self, arguments: Any, key: Hashable = None, *, is_json: bool = True) -> None:
        """Add a tool call, or more text to the arguments of the call that has this key."""
        self._has_open_call = self.ends_in_call = True
        call = self.calls.setdefault(len(self.calls) if key is None else key, CallArguments())
        call.is_json &= is_json
        if isinstance(arguments, str):
            call.pieces.append(arguments)
        elif arguments is not None:
            call.value = arguments

    def close_call(self, key: Hashable) -> None:
        """Free a key for another call. The call that had it is kept."""
        if key in self.calls:
            closed = self.calls.pop(key)
            self.calls["closed", len(self.calls)] = closed

    def begin(self, choice: int = 0) -> None:
        """Note that a streamed choice is under way. It counts as cut off until `end` is called."""
        if self.is_stream:
            self._endings[choice] = "length"

    def end(self, reason: Any, choice: int = 0) -> None:
        """Note why a choice ended, in any provider's words."""
        if not reason:
            return
        word, ending = _word_for(reason), standard_finish_reason(reason)
        if ending == ERROR:
            self.failure = f"the provider gave no finished reply (it reports {word!r})"
        elif ending == "stop" and self._has_open_call:
            ending = "tool_call"  # Some providers have no word for it, or none for a forced call.
        self.is_refusal |= ending == "refusal"
        self.is_paused = word in PAUSES
        self._endings[choice], self._has_open_call = ending, False

    def identify(self, id: Any, model: Any = None) -> None:
        """Note the reply's id and its model's name, where they are given."""
        if id and isinstance(id, str):
            self.id = id
        if model and isinstance(model, str):
            self._model = model

    def count(
        self,
        sent: Any,
        generated: Any,
        cache_read: Any = None,
        cache_write: Any = None,
        *,
        key: Hashable = None,
    ) -> None:
        """Add tokens. Counts with the same key are running totals, so the latest one counts."""
        if isinstance(sent, int) or isinstance(generated, int):
            key = len(self._tokens) if key is None else key
            counts = (sent, generated, cache_read, cache_write)
            before = self._tokens.get(key, (0, 0, 0, 0))
            self._tokens[key] = tuple(
                new if isinstance(new, int) and new else old
                for new, old in zip(counts, before, strict=True)
            )

    def text(self, *, with_printed: bool = True) -> str:
        """The text of all choices, one after another, since the caller gets them all."""
        tracks: dict[tuple[int, str], list[str]] = {}
        for track, text in self.pieces:
            if with_printed or track[1] != _PRINTED:
                tracks.setdefault(track, []).append(text)
        return "\n\n".join("".join(tracks[track]) for track in sorted(tracks))

    def answer(self, *, with_calls: bool = False) -> Any:
        """What to score: the text or parsed output, a list if there are several, or `TOOL_TURN`."""
        text = self.text(with_printed=not self.values)
        values = self.values
        if with_calls:
            values = [*values, *(call.parsed() for call in self.calls.values())]
        if values:
            values = [*values, text] if text.strip() else values
            return values[0] if len(values) == 1 else values
        only_calls = (self.calls or self.is_paused) and not (text.strip() or self.is_refusal)
        return TOOL_TURN if only_calls else text

    def require_answer(self) -> None:
        """Raise `Unscorable` if the provider failed, or left nothing that can be read."""
        if self.failure:
            raise Unscorable(self.failure)
        if self.has_audio and not self.has_transcript:
            raise Unscorable("the reply is audio with no transcript")
        if self.needs_valid_calls:
            for call in self.calls.values():
                call.parsed()
        if self.is_refusal or self.values or any(text.strip() for _, text in self.pieces):
            return
        if "content_filter" in self._endings.values():
            raise Unscorable("the provider's content filter left no text")
        if OTHER in self._endings.values() and not self.calls:
            raise Unscorable("the provider stopped before it gave any text")

    def finish_reason(self) -> str | None:
        """Why the turn ended; of several choices' reasons, the most serious."""
        if self.is_refusal:
            return "refusal"
        endings = self._endings.values()
        return next((reason for reason in _MOST_SERIOUS_FIRST if reason in endings), None)

    def is_truncated(self) -> bool:
        """Whether a choice was stopped by a limit, a filter or the end of its stream."""
        endings = self._endings.values()
        # As a finish reason, `refusal` is Anthropic's filter stopping a reply that has begun.
        is_stopped = "refusal" in endings and bool(self.pieces)
        return is_stopped or "length" in endings or "content_filter" in endings

    def usage(self) -> Usage | None:
        """The tokens of all the turn's requests, if any were reported."""
        if not self._tokens:
            return None
        sent, generated, read, written = map(sum, zip(*self._tokens.values(), strict=True))
        usage = Usage(sent, generated, self._model, read, written, self.is_local)
        return usage if sent or generated else None


class HeldStream(str):
    """A stream's whole text, which remembers its chunks.

    Attributes:
        turn: What the chunks said besides text.
        is_plain: Every chunk was a string.
        is_cut: It was too long to hold.
        is_partial: The gate or the reader stopped it, so the provider did not end it early.
    """

    chunks: list[Any]
    turn: Turn
    is_plain: bool
    is_async: bool
    is_cut: bool
    is_partial: bool


def text_in(content: Any) -> str:
    """The text of a message's content: a string, or a list of blocks of which some are text."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(
        block if isinstance(block, str) else get(block, "text") or ""
        for block in content or ()
        if isinstance(block, str) or get(block, "type") in ("text", "output_text")
    )
