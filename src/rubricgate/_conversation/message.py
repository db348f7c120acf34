"""What a conversation is made of, whichever framework or provider wrote it down."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
Status: TypeAlias = Literal["ran", "failed", "refused"]

# A gate's message to a model about a tool call starts with one of these. A saved history or a
# provider's log may keep only the text, so the text itself must show the call's status.
DID_NOT_RUN = "The tool did not run"
RAN_BUT = "The tool ran, but its result"
RAN_WITH = "The tool ran with these arguments, which a reviewer or a rule set: "

STATUS_KEY = "rubricgate_status"
"""A key in a result, or in its metadata, by which an adapter states the call's status."""

NOTE_KEY = "rubricgate_note"
"""A key in a result's metadata, for a note about edited arguments that is not part of its text."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model made.

    Attributes:
        name: The tool's name.
        args: The arguments, as the model wrote them.
        id: The provider's id for the call, which may repeat.
        status: What became of it, if an adapter noted that on the call and not on its result.
    """

    name: str
    args: dict[str, Any] = field(default_factory=dict, repr=False)
    id: str | None = None
    status: Status | None = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model was told of a call.

    Attributes:
        name: The tool's name, if the format gives it.
        id: The id of the call.
        value: The result, as text or plain data.
        texts: The text in it that can support an answer. `None` if it is not the tool's own
            result, but an error, a gate's notice or an echo of the model's words.
        status: `ran`, `failed` or `refused`.
        args: The arguments that it ran with, if a reviewer changed them.
    """

    name: str | None = None
    id: str | None = None
    value: Any = field(default=None, repr=False)
    texts: tuple[str, ...] | None = field(default=(), repr=False)
    status: Status = "ran"
    args: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation.

    Attributes:
        role: `system`, `user`, `assistant` or `tool`.
        text: What was said.
        calls: The tool calls of a model's reply.
        results: The results in a `tool` message, or those of a provider's own tools in a reply.
        documents: The text of attached files and retrieved documents.
        position: The index of the framework's message that it was read from.
        origin: That message, or the part of it that holds a pydantic-ai prompt. In a long
            conversation it may be an equal object from an earlier run, so do not change it.
        instructions: Instructions that were sent with it, apart from the messages. They replace
            those of earlier messages.
    """

    role: Role
    text: str = field(default="", repr=False)
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    documents: tuple[str, ...] = field(default=(), repr=False)
    position: int = field(default=0, compare=False)
    origin: Any = field(default=None, compare=False, repr=False)
    instructions: str = field(default="", repr=False)

    @property
    def full_text(self) -> str:
        """All that the model reads of it: its text, and then its documents."""
        if not self.documents:
            return self.text
        return "\n\n".join(filter(None, (self.text, *self.documents)))
