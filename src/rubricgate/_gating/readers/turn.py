"""What a model said in one reply or stream, in a form that is the same for every SDK."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ..._scoring import Unscorable
from ..usage import Usage
from .finish_reasons import ERROR, MOST_SERIOUS_FIRST, OTHER, PAUSES, standard_for, word_for

TOOL_TURN = object()
"""Stands for a turn that only calls tools, and so has no answer to score."""

INVALID_CALL = "the arguments of a tool call are not valid JSON"


class Unfinished(Unscorable):
    """A value that will hold an answer only once it is awaited or streamed."""


@dataclass
class ToolCall:
    """A call's arguments: a value, or text that may have come in pieces."""

    value: Any = None
    pieces: list[str] = field(default_factory=list)
    is_json: bool = True

    def arguments(self) -> Any:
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
        pieces: Each piece of text with its track. A track is one choice's text, or the transcript
            of its audio; the pieces of different tracks may alternate in a stream.
        values: Parsed outputs.
        keeps_object: Users' own checks get this type of reply as an object, and not its text.
        has_deltas: The provider's own events are in the stream, so a helper's events repeat them.
        needs_valid_calls: A tool call that does not parse makes the turn unscorable.
        request: Counts the requests of a stream that spans several.
        snapshot: The text so far, as a helper's latest event gave it.
    """

    is_stream = keeps_object = has_deltas = needs_valid_calls = False
    has_audio = has_transcript = is_refusal = is_paused = False
    failure: str | None = None
    request = 0
    snapshot = ""
    _has_open_call = False
    _model: str | None = None

    def __init__(self) -> None:
        self.pieces: list[tuple[tuple[int, str], str]] = []
        self.values: list[Any] = []
        self.calls: dict[Hashable, ToolCall] = {}
        self._endings: dict[int, str] = {}
        self._tokens: dict[Hashable, tuple[int, int]] = {}

    def add_text(self, text: str | None, choice: int = 0, track: str = "") -> None:
        """Add to the text of a choice."""
        if text:
            self.pieces.append(((choice, track), text))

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

    def add_output(self, output: Any) -> None:
        """Add a finished output, be it text or a parsed value."""
        if type(output) is str:
            self.add_text(output)
        else:
            self.values.append(output)

    def add_call(self, arguments: Any, key: Hashable = None, *, is_json: bool = True) -> None:
        """Add a tool call, or more text to the arguments of the call that has this key."""
        self._has_open_call = True
        call = self.calls.setdefault(len(self.calls) if key is None else key, ToolCall())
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

    def end(self, reason: Any, choice: int = 0) -> None:
        """Note why a choice ended, in any provider's words."""
        if not reason:
            return
        word = word_for(reason)
        ending = standard_for(word)
        if ending == ERROR:
            self.failure = f"the provider gave no finished reply (it reports {word!r})"
        elif ending == "stop" and self._has_open_call:
            ending = "tool_call"  # Some providers have no word for it, or none for a forced call.
        self.is_refusal |= ending == "refusal"
        self.is_paused = word in PAUSES
        self._endings[choice], self._has_open_call = ending, False

    def count(self, sent: Any, generated: Any, model: Any = None, key: Hashable = None) -> None:
        """Add tokens. Counts with the same key are running totals, so the latest stands."""
        if model and isinstance(model, str):
            self._model = model
        if isinstance(sent, int) or isinstance(generated, int):
            key = len(self._tokens) if key is None else key
            before = self._tokens.get(key, (0, 0))
            self._tokens[key] = _number(sent) or before[0], _number(generated) or before[1]

    def text(self) -> str:
        """All the text. The caller gets every choice, so each is there, whole and apart."""
        tracks: dict[tuple[int, str], list[str]] = {}
        for track, text in self.pieces:
            tracks.setdefault(track, []).append(text)
        return "\n\n".join("".join(tracks[track]) for track in sorted(tracks))

    def answer(self, *, with_calls: bool = False) -> Any:
        """What to score: the one thing said, a list if there are several, or `TOOL_TURN`."""
        text = self.text()
        values = self.values
        if with_calls:
            values = [*values, *(call.arguments() for call in self.calls.values())]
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
                call.arguments()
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
        return next((reason for reason in MOST_SERIOUS_FIRST if reason in endings), None)

    def usage(self) -> Usage | None:
        """The tokens of all the turn's requests, if any were reported."""
        sent = sum(tokens[0] for tokens in self._tokens.values())
        generated = sum(tokens[1] for tokens in self._tokens.values())
        return Usage(sent, generated, self._model) if sent or generated else None


class StreamText(str):
    """A stream's whole text, with the rest of what its chunks said."""

    turn: Turn
    is_plain: bool
    """Whether every chunk was a string."""


def total(*counts: Any) -> int | None:
    """The sum of the token counts that a provider gave, or `None` if it gave none."""
    given = [count for count in counts if isinstance(count, int)]
    return sum(given) if given else None


def _number(count: Any) -> int:
    return count if isinstance(count, int) else 0
