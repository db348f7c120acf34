"""Rules about an agent's tool calls: their order and number, their arguments, and consent."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .._base.errors import RubricError, Unscorable, counted, suggest
from .._base.values import fields_of, pick, to_plain
from .._conversation.context import stage_of, tool_of
from .._scoring.criterion import Check, Outcome
from ._factory import (
    Ref,
    Remedy,
    as_bounds,
    as_keys,
    as_text,
    as_texts,
    factory,
    failure,
    look_up,
    quoted,
    require_some,
)
from ._size import out_of_range
from ._text.figures import figures_in
from ._text.outputs import answer_of, parsed_json, values_in
from ._text.words import FOLDED, PLAIN, UNSPACED, lazy

Scope = Literal["turn", "conversation"]

_CALLS_BY_SCOPE = {"turn": "tool_calls", "conversation": "tool_history"}
# As rubricgate and LangChain, pydantic-ai, and OpenAI spell them.
_NAME_PATHS = ("name", "tool_name", "function.name")
_ARGUMENT_PATHS = ("args", "arguments", "function.arguments")
_USERS_KEYS = ("user_messages", "prompt")

_WORD_CHARACTER = rf"[^\W{UNSPACED}]"
# "104" is not a whole word in "1042", "A-104" or "104.50", nor "a.com" in "a.com.example".
_IS_WORD = lazy(_WORD_CHARACTER)
_DOTTED = lazy(r"\.\w")
_JOINED_AFTER = lazy(rf"-?{_WORD_CHARACTER}|(?<=\d)[.,]\d")
# A chat window does not show an HTML comment, so a question in one has not been asked.
_MARKUP = lazy(r"(?s)<!--.*?(?:-->|\Z)|[*`\"]|(?<!\w)['_]|['_](?!\w)")
_LAST_OF_A_LIST = lazy(r",? and ")
_NUMBER = lazy(r"(?<![\w.,-])(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?(?![\w-]|[.,]\d)")
_WORD = lazy(r"[\w'’]+|[👍✅]")
_YES = lazy(
    r"(?:(?:oh|well|great|perfect|thanks|thank you|please|then) )*"
    r"(?:y|yes|yeah|yep|yup|sure|ok|okay|alright|all right|absolutely|certainly|definitely"
    r"|of course|affirmative|(?:i )?(?:confirm|agree|approve)|confirmed|agreed|approved"
    r"|(?:that's |that is )?(?:correct|right|fine)|(?:that |it )?(?:sounds|looks) good"
    r"|(?:let's |you can |i(?:'d| would) like to )?(?:go ahead|proceed|do it)|go for it|do$|do so"
    r"|👍|✅)(?= |$)"
)
# What may follow a yes without adding to it. The words of the question may too.
_HARMLESS = frozenset(
    re.findall(
        r"\S+",
        """
        yes yeah yep sure ok okay please thanks thank you very so much a lot i i'd i'm we would like
        want to do it that that's this the my is are am all now go ahead proceed with and confirm
        confirmed agree correct right fine good great perfect sounds looks let's can for me of
        course absolutely certainly definitely thing works help your appreciate 👍 ✅
        """,
    )
)
# Whole words only, since "checkout" and "check_in" change something.
_LOOK_UP = lazy(
    r"(?<![A-Za-z])(?i:get|find|search|list|look(?:up)?|read|fetch|check(?!_?(?:in|out)(?![a-z]))"
    r"|verify|view|show|query|retrieve|load|describe|calculate)(?![a-z])"
)
_NEGATIONS = frozenset({"no", "not", "don't", "never", "or", "if", "but"})


class PastCall(NamedTuple):
    """An earlier call, as the context lists it."""

    name: str
    entry: Any

    @property
    def args(self) -> Any:
        """Its arguments by name."""
        args = _first_of(self.entry, _ARGUMENT_PATHS)
        return parsed_json(args) if isinstance(args, str) else args


@factory
def called_tool(
    name: str | Ref,
    same: str | Sequence[str] | Mapping[str, str] | None = None,
    scope: Scope = "turn",
) -> Check:
    """A call of this tool ran. One that failed or was refused does not count.

    Args:
        name: The tool's name.
        same: Arguments that it must share with the pending call. If the two tools name one
            differently, map the pending call's name to the other.
        scope: `"turn"` looks at the calls since the user's last message, `"conversation"` at all.
    """
    key = _calls_key(scope)
    names = (
        [] if same is None else as_texts("same", list(same) if isinstance(same, Mapping) else same)
    )
    theirs = as_texts("same", list(same.values())) if isinstance(same, Mapping) else names
    tool = as_text("name", name)
    demand = f"call the tool {quoted([tool])}"

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        calls = [call for call in calls_that_ran(context, key) if call.name == tool]
        values = _arguments(_pending_arguments(output, context), names) if names else []
        wanted = dict(zip(theirs, values, strict=True))
        if any(_has_arguments(call, wanted) for call in calls):
            return True
        is_call = stage_of(context) == "tool_call"
        when = "first" if is_call else "before answering"
        remedy: Remedy = "do_first" if is_call else "fix"
        if not wanted:
            return Outcome(False, f"{demand} {when}", remedy=remedy)
        shown = ", ".join(f"{name} {quoted([value])}" for name, value in wanted.items())
        summary = f"{demand} with the same {', '.join(theirs)} {when}"
        return failure(f"{demand} with {shown} {when}", summary, remedy=remedy)

    return check


@factory
def tool_call_count(
    name: str | Ref | None = None,
    *,
    min: int | Ref | None = None,
    max: int | Ref | None = None,
    scope: Scope = "turn",
) -> Check:
    """The number of calls that ran, of all tools or of the named one, is within these limits.

    At the `tool_call` stage the pending call counts too, as do those accepted beside it.

    Args:
        name: The tool whose calls are counted; all tools by default.
        min: The lowest that passes; no lower limit by default.
        max: The highest that passes; no upper limit by default.
        scope: `"turn"` counts since the user's last message, `"conversation"` from the start.
    """
    key = _calls_key(scope)
    low, high = as_bounds(min, max)
    tool = None if name is None else as_text("name", name)
    target = "" if tool is None else f" to {quoted([tool])}"
    target += " in this conversation" if scope == "conversation" else ""

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        names: list[str | None] = [call.name for call in calls_that_ran(context, key)]
        stage = stage_of(context)
        if stage == "tool_call":
            names += [
                *(call.name for call in _accepted_siblings(context)),
                tool_of(context) or tool,
            ]
        elif stage == "tool_result" and scope == "conversation":
            names.append(tool_of(context))  # It has run, and only `tool_calls` lists it yet.
        count = len(names) if tool is None else names.count(tool)
        if low <= count <= high:
            return True
        if stage != "tool_call":
            return out_of_range(counted(count, "tool call") + target, low, high)
        reason = out_of_range(
            f"this would make {counted(count, 'tool call')}{target}", low, high
        ).reason
        return Outcome(False, reason, remedy="not_allowed" if count > high else "do_first")

    return check


@factory
def comes_from(keys: str | Sequence[str]) -> Check:
    """The value, or each value of a structure, is found under one of these context keys.

    `user_messages` and `prompt` are searched for it as whole words. Anywhere else it must be a
    whole value or key, so an id that is planted in a longer text does not count.

    Args:
        keys: A context key, a path such as `"results.get_customer.*.orders"`, or a list of them.
    """
    paths = as_keys(keys)
    users = [path for path in paths if path.partition(".")[0] in _USERS_KEYS]
    origin = " or ".join("the user's messages" if path in users else path for path in paths)
    tools = [path.split(".")[1] for path in paths if path.startswith("results.")]
    look_up_advice = f"look it up with {quoted(tools)}" if tools else "look it up"

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        data = [_data_under(context, path) for path in paths if path not in users]
        user_texts = [text for path in users for _, text in values_in(look_up(context, path))]
        known = whole_values(data)
        missing: list[Any] = [
            value
            for value in _scalars(to_plain(output))
            if _comparable(value) not in known
            and not any(_mentions(text, value) for text in user_texts)
        ]
        if output is None or isinstance(output, bool):  # To a tool, no id may mean "all of them".
            missing = [output]
        if not missing:
            return True
        is_early = not known and not users
        advice = f"{look_up_advice} first" if is_early else "only a value from there may be used"
        return failure(
            f"{quoted(missing)} does not come from {origin}; {advice}",
            f"{counted(len(missing), 'value')} not from {origin}",
            remedy="do_first" if is_early else "not_allowed",
        )

    return check


@factory
def confirmed(question: str, yes: str | Sequence[str] | None = None) -> Check:
    """The agent's last message asked this question, the user said yes, and no call used that yes.

    Args:
        question: The question, with the pending call's arguments in braces: `"Cancel {order_id}?"`.
        yes: The replies that count as a yes, in place of the English ones.
    """
    template = _QuestionTemplate(as_text("question", question))
    replies = None if yes is None else [_words(reply) for reply in as_texts("yes", yes)]
    if replies is not None:
        require_some("yes", replies)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        asked = template.filled(_pending_arguments(output, context))
        message, reply = _last_exchange(context)
        if not _asks(message, asked):
            fault = "the user has not confirmed this"
        elif not (_is_plain_yes(reply, asked) if replies is None else _is_among(reply, replies)):
            fault = "the user's reply was not a plain yes"
        elif any(template.is_asked_for(call, message) for call in _actions_since_reply(context)):
            fault = "another call has used the user's yes"
        else:
            return True
        advice = "ask them this, word for word, and wait for a yes"
        return failure(f'{fault}; {advice}: "{asked}"', fault, remedy="do_first")

    return check


def calls_that_ran(context: Mapping[str, Any], key: str) -> list[PastCall]:
    """The calls under `tool_calls` or `tool_history`, less those that failed or were refused."""
    entries = look_up(context, key)
    if not isinstance(entries, list | tuple):
        raise Unscorable(f"{key} in the context must be a list, not {type(entries).__name__}")
    calls = []
    for entry in entries:
        if (name := entry if isinstance(entry, str) else _first_of(entry, _NAME_PATHS)) is None:
            raise Unscorable('a tool call in the context has no name; give each as {"name": ...}')
        if _first_of(entry, ["status"]) not in ("failed", "refused"):
            calls.append(PastCall(str(name), entry))
    return calls


def placeholders_of(question: str) -> list[str]:
    """The arguments that a question of `confirmed` names."""
    return _QuestionTemplate(question).names


def _calls_key(scope: object) -> str:
    if not isinstance(scope, str) or scope not in _CALLS_BY_SCOPE:
        raise RubricError(f"there is no scope {scope!r}; {suggest(str(scope), _CALLS_BY_SCOPE)}")
    return _CALLS_BY_SCOPE[scope]


def _first_of(entry: object, paths: Sequence[str]) -> Any:
    for path in paths:
        try:
            return pick(entry, path)
        except LookupError:
            continue
    return None


def _accepted_siblings(context: Mapping[str, Any]) -> list[PastCall]:
    return calls_that_ran(context, "pending_calls") if "pending_calls" in context else []


def _pending_arguments(output: object, context: Mapping[str, Any]) -> object:
    if stage_of(context) == "tool_result" and (calls := calls_that_ran(context, "tool_calls")):
        return calls[-1].args
    return parsed_json(output) or output if isinstance(output, str) else output


def _arguments(pending: object, names: Sequence[str]) -> list[Any]:
    if len(set(names)) == 1 and fields_of(pending) is None:  # `field=` has picked it already.
        return [to_plain(pending)] * len(names)
    values = []
    for name in names:
        try:
            values.append(to_plain(pick(pending, name)))
        except LookupError:
            advice = suggest(name, map(str, fields_of(pending) or ()))
            raise Unscorable(f"the call has no argument {name!r}; {advice}") from None
    return values


def _has_arguments(call: PastCall, wanted: Mapping[str, Any]) -> bool:
    try:
        return all(
            _comparable(to_plain(pick(call.args, name))) == _comparable(value)
            for name, value in wanted.items()
        )
    except LookupError:
        return False


def _comparable(value: Any) -> Any:
    """One tool takes as 1042 what another takes as "1042", or gives back as 1042.0."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value


def _scalars(data: Any) -> Iterator[str | float]:
    if isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _scalars(part)
    elif data is not None and not isinstance(data, bool):
        yield data


def _data_under(context: Mapping[str, Any], path: str) -> Any:
    """A result in JSON text is parsed. JSON inside a field is not, as it may be planted."""
    value = look_up(context, path)
    if path in ("tool_results", "tool_history") and isinstance(value, list):
        # Arguments are the model's own words, and an error often repeats them.
        body = "content" if path == "tool_results" else "result"
        value = [_first_of(call.entry, [body]) for call in calls_that_ran(context, path)]
    if path.startswith("results."):
        return value
    parts = value if isinstance(value, list) else [value]
    return [parsed_json(part) or part if isinstance(part, str) else part for part in parts]


def whole_values(data: list[Any]) -> set[str]:
    """Every text, number and key in some data, as text."""
    found: set[str] = set()
    seen: dict[int, object] = {}
    stack = list(data)
    while stack:
        part = stack.pop()
        if type(part) is str:
            found.add(part)
        elif type(part) in (int, float):
            found.add(_comparable(part))
        elif part is None or isinstance(part, bool):
            continue
        elif not isinstance(part, dict | list):
            stack.append(to_plain(part))
        elif id(part) not in seen:
            seen[id(part)] = part
            stack += [*part, *part.values()] if isinstance(part, dict) else part
    return found


def _mentions(text: str, value: str | float) -> bool:
    """Whether a text has a value as whole words, or as the same number, date or time."""
    written = str(_comparable(value))
    words = " ".join(FOLDED.of(written).split()).removeprefix("#")  # People omit it in "#W104".
    if _has_words(" ".join(FOLDED.of(text).split()), words):
        return True
    figures = figures_in(written) if written[:1].isdigit() and len(written) < 30 else []
    if len(figures) != 1 or figures[0][1:3] != (0, len(written)):
        return False
    wanted = figures[0].readings[0]
    if figures[0].kind == "date":
        wanted = [wanted[0], (None, *wanted[0][1:])]  # People leave out the year.
    elif figures[0].kind != "time" and isinstance(value, str) and "." not in value:
        return False  # Digits as text are a code, in which "007" is not 7.
    stated = figures_in(PLAIN.of(text), lambda token: not token[0].replace("-", "").isdigit())
    return any(each in wanted for figure in stated for way in figure.readings[:1] for each in way)


def _has_words(text: str, words: str) -> bool:
    start = text.find(words) if words else -1
    while start >= 0:
        end = start + len(words)
        before, first = text[max(start - 2, 0) : start], words[0]
        joints = (
            "-@"
            + (".+" if "@" in words or "." in words else "")
            + (".," if first.isdigit() and before[:1].isdigit() else "")
        )
        is_joined = _IS_WORD.match(first) and _IS_WORD.match(before.rstrip(joints)[-1:])
        is_continued = _IS_WORD.match(words[-1]) and (
            _JOINED_AFTER.match(text, end) or ("." in words and _DOTTED.match(text, end))
        )
        if not (is_joined or is_continued):
            return True
        start = text.find(words, start + 1)
    return False


class _QuestionTemplate:
    """A question with placeholders. Unlike `str.format`, it reaches only into the arguments."""

    def __init__(self, template: str) -> None:
        try:
            self._parts = list(string.Formatter().parse(template))
        except ValueError as error:
            raise RubricError(
                f"the question cannot be read ({error}); write a brace as {{{{"
            ) from None
        self.names = [name for _, name, _, _ in self._parts if name is not None]
        if not all(re.fullmatch(r"[^\W\d][\w.-]*", name) for name in self.names):
            raise RubricError(
                "each placeholder must name an argument, as in {order_id} or {items.0.sku}"
            )

    def filled(self, pending: object) -> str:
        values = iter(_arguments(pending, self.names))
        return "".join(
            text if name is None else text + _written(next(values), layout or "")
            for text, name, layout, _ in self._parts
        )

    def is_asked_for(self, call: PastCall, message: str) -> bool:
        try:
            return _asks(message, self.filled(call.args or {}))
        except Unscorable:
            return False


def _written(value: Any, layout: str) -> str:
    if isinstance(value, list):
        return ", ".join(_written(item, layout) for item in value)
    if isinstance(value, dict):
        return " ".join(f"{name} {_written(part, '')}" for name, part in value.items())
    try:
        return format(value, layout) if layout else str(_comparable(value))
    except (TypeError, ValueError):
        raise Unscorable(f"the question's format {layout!r} does not fit its argument") from None


def _last_exchange(context: Mapping[str, Any]) -> tuple[str, str]:
    """The agent's message that the user's latest one replies to, and that reply."""
    messages = look_up(context, "messages")
    reply = None
    for message in reversed(messages) if isinstance(messages, list | tuple) else [None]:
        role, text = _first_of(message, ["role"]), _first_of(message, ["content"]) or ""
        if role is None or (role in ("user", "assistant") and not isinstance(text, str)):
            raise Unscorable(
                "messages in the context must be as rubricgate.chat_context gives them"
            )
        if role == "user" and reply is not None:
            break
        if role == "user":
            reply = text
        elif role == "assistant" and reply is not None and text.strip():
            return answer_of(text), reply
    return "", reply or ""


def _actions_since_reply(context: Mapping[str, Any]) -> list[PastCall]:
    """The calls since the user's reply, run or accepted. A look-up does not use up a yes."""
    calls = [*calls_that_ran(context, "tool_calls"), *_accepted_siblings(context)]
    tool = tool_of(context)
    return [call for call in calls if call.name == tool or not _LOOK_UP.search(call.name)]


def _asks(message: str, question: str) -> bool:
    message, question = (_LAST_OF_A_LIST.sub(", ", _unformatted(t)) for t in (message, question))
    return _has_words(message, question)


def _unformatted(text: str) -> str:
    """Without case, emphasis or quotation marks, and with "1,200.50" as "1200.5"."""
    text = " ".join(_MARKUP.sub("", FOLDED.of(text)).split())
    return _NUMBER.sub(_shortest, text)


def _shortest(number: re.Match[str]) -> str:
    digits = number[0].replace(",", "")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _words(text: str) -> list[str]:
    return _WORD.findall(_unformatted(text))


def _is_plain_yes(reply: str, question: str) -> bool:
    words = _words(reply)
    if "?" in PLAIN.of(reply) or not (opening := _YES.match(" ".join(words))):
        return False
    asked = set(_words(question)) - _NEGATIONS
    stems = tuple(word for word in asked if len(word) > 3 and word.isalpha())
    rest = words[len(opening[0].split()) :]
    return all(word in _HARMLESS or word in asked or word.startswith(stems) for word in rest)


def _is_among(reply: str, replies: list[list[str]]) -> bool:
    """Whether a reply is one of the listed ones, or several of them in a row."""
    words, ends = _words(reply), {0}
    for start in range(len(words)):
        if start in ends:
            ends.update(start + len(r) for r in replies if words[start : start + len(r)] == r)
    return bool(words) and len(words) in ends and "?" not in PLAIN.of(reply)
