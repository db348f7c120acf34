"""The `input` stage: the user's new messages, and earlier ones that a client sends back."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from ..._base.process import ForkSafeLock
from ..._base.values import to_type
from ..._conversation.context import Conversation
from ..._conversation.message import Message
from ..._gating.gate import Gate
from ._gates import MAX_RULINGS, Around, Hooks, Progress, RunGates
from ._history import WITHHELD, unanswered
from ._hook import GateHook
from ._run import Conform, GatherContext
from ._step import Verdict

_REMEMBERED_INPUTS = 100_000
_as_input = partial(to_type, kind=str)
_lock = ForkSafeLock()


class _Memory:
    """The hashes of a gate's recent inputs, so that a history is not scored again on each turn."""

    def __init__(self) -> None:
        self.passed: FIFOCache[int, None] = FIFOCache(_REMEMBERED_INPUTS)
        self.refused: FIFOCache[int, None] = FIFOCache(_REMEMBERED_INPUTS)


_memories: WeakKeyDictionary[Gate, _Memory] = WeakKeyDictionary()


class InputGates(RunGates):
    async def input(
        self,
        *,
        conform: Conform = None,
        key: str | None = None,
        is_cleared: Callable[[Message], bool] | None = None,
        hooks: Hooks = None,
        around: Around | None = None,
    ) -> Verdict:
        """Rule on the users' messages that the model has yet to answer. Call it before any request.

        Earlier messages that this process has not seen pass are checked again, since a client
        that keeps the history sends refused ones back. Afterwards, even after an exception, apply
        `replacements` to the request and to the history.

        Args:
            conform: Fits a fallback to the agent's output type, or raises.
            key: Names this input in every process, if a run can pause on it.
            is_cleared: Whether the adapter's own record says that the gates have passed a message.
            hooks: The gates to ask. By default, all.
            around: Wraps each gate's ruling.

        Returns:
            `proceed`, or else what the run ends with: `unwrap` gives the answer or raises.
        """
        if not (hooks := self._at("input", hooks)):
            return Verdict("proceed")
        messages, acting = self._messages(), self._acting(hooks)
        new, replaced = unanswered(messages), self._history.replaced
        passed = [self._memory(hook).passed for hook in acting]
        read = self._inputs_read.get(tuple(hooks), [])
        start = len(read) if messages[: len(read)] == read else 0
        todo = [
            (at, message)
            for at, message in enumerate(messages[start:], start)
            if message.role == "user" and message.full_text != WITHHELD
            if not (is_cleared and is_cleared(message))
            if at in new or not all(hash(message.full_text) in each for each in passed)
            if any((hook, message.full_text) not in self._inputs_done for hook in hooks)
        ]
        # The new ones stay withheld if the run ends before the gates have ruled.
        replaced |= {m.full_text: WITHHELD for at, m in todo if at in new and acting}
        for count, (at, message) in enumerate(todo, 1):
            text, context = message.full_text, partial(self._input_context, messages, at)
            is_resent = count < len(todo) and any(
                hash(text) in self._memory(h).refused for h in acting
            )
            if at in new and not is_resent:
                named = key if key is None or count == len(todo) else f"{key}/{at}"
                verdict = await self._rule_on_input(text, hooks, context, named, conform, around)
                if verdict.action != "proceed":
                    return verdict
                ruled = verdict.value
            else:
                ruled = await self._recheck(text, acting, context)
            if ruled == text:
                replaced.pop(text, None)
            else:
                replaced[text] = ruled
            self._inputs_done |= {(hook, each) for hook in hooks for each in (text, ruled)}
        self._inputs_read[tuple(hooks)] = messages
        return Verdict("proceed")

    def replacements(self) -> list[tuple[Message, str]]:
        """The users' messages that the model must not read as they are, each with its new text.

        The new text stands for the message's text and its attached text files together.
        """
        replaced = self._history.replaced
        said = (each for each in (self._messages() if replaced else ()) if each.role == "user")
        return [(each, replaced[each.full_text]) for each in said if each.full_text in replaced]

    def _input_context(self, messages: Sequence[Message], at: int) -> dict[str, Any]:
        keys = partial(Conversation.input_context, message=messages[at])
        return self._context(messages[:at], keys) | {"prompt": messages[at].text}

    async def _rule_on_input(
        self,
        text: str,
        hooks: Sequence[GateHook],
        context: GatherContext,
        key: str | None,
        conform: Conform,
        around: Around | None,
    ) -> Verdict:
        progress = Progress(text, self._history.replaced.get(text, text))
        progress.value = text if progress.value == WITHHELD else progress.value

        async def rule(hook: GateHook, key: str | None) -> Verdict:
            value = progress.value
            gather = context if value == text else partial(_with_prompt, context, value)
            verdict = await self._rule(
                hook, value, gather, around, [], key=key, conform=conform, conform_edit=_as_input
            )
            if self.run_of(hook).is_enforcing:
                self._remember(hook, value, False)
                if verdict.action == "proceed":
                    self._remember(hook, verdict.value, True)
            return verdict

        return await self._clear(progress, hooks, key, rule)

    async def _recheck(self, text: str, hooks: Sequence[GateHook], context: GatherContext) -> str:
        """What the model may read of an earlier input."""
        for _ in range(MAX_RULINGS):
            hook = next(
                (hook for hook in hooks if hash(text) not in self._memory(hook).passed), None
            )
            if hook is None:
                return text
            passed = await self.run_of(hook).recheck(text, partial(_with_prompt, context, text))
            if passed is None:
                break
            self._remember(hook, text := passed, True)
        return WITHHELD

    def _memory(self, hook: GateHook) -> _Memory:
        gate = self.run_of(hook).gate
        with _lock:
            return _memories.get(gate) or _memories.setdefault(gate, _Memory())

    def _remember(self, hook: GateHook, text: str, has_passed: bool) -> None:
        memory = self._memory(hook)
        with _lock:
            (memory.refused if has_passed else memory.passed).pop(hash(text), None)
            (memory.passed if has_passed else memory.refused)[hash(text)] = None


def _with_prompt(context: GatherContext, text: str) -> Mapping[str, Any]:
    """An input's context with the text as it is now, after an edit or a mask."""
    keys = context()
    if text.startswith(keys["prompt"]):
        return keys
    said = [*keys["messages"][:-1], {"role": "user", "content": text}]
    return {**keys, "prompt": text, "messages": said}
