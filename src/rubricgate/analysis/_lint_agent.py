"""Finds rules that cannot work at their stage, and misspelt tools, arguments and context keys."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from .._base.errors import suggest
from .._conversation.context import Conversation
from .._datasets import Data
from .._gating.gate import Gate
from .._scoring.criterion import Criterion
from .._scoring.rubric import Rubric, definition_of
from ..checks._agent import placeholders_of
from ..checks._catalogue import look_up
from ._batches import leaf_checks
from ._replay import Logs

InnerChecks = list[tuple[str | None, Mapping[str, Any]]]

_ALIKE = 0.85
_RESULTS_KEPT = 50  # Of each tool, to try paths on.
_STANDARD_KEYS = tuple(Conversation().context())
_MODELS_OWN_WORDS = ("messages", "tool_calls")
# At `tool_call` the arguments are a mapping, which these checks cannot read.
_NEED_A_FIELD = (
    *("not_blank", "contains", "starts_with", "ends_with", "matches", "fuzzy_contains", "length"),
    *("word_count", "sentence_count", "paragraph_count", "bullet_count", "occurrences", "in_range"),
    "quotes_grounded",
)
_ONLY_AT = {
    "confirmed": ("tool_call",),
    "actions_grounded": ("output", "tool_call"),
    "not_truncated": ("output",),
}


class _Rule(NamedTuple):
    """One check of a criterion. A composed check has several."""

    criterion: Criterion
    check: str | None
    arguments: Mapping[str, Any]

    @property
    def keys(self) -> list[str]:
        """The context keys and paths that it reads."""
        keys = self.arguments.get("key") or self.arguments.get("keys") or []
        return [key for key in (keys if isinstance(keys, list) else [keys]) if isinstance(key, str)]

    @property
    def tool(self) -> str | None:
        """The tool whose calls it looks for."""
        name = self.arguments.get("name")
        return name if isinstance(name, str) else None

    @property
    def same(self) -> Mapping[str, str]:
        """The pending call's arguments that it compares, each with the earlier call's."""
        same = self.arguments.get("same") or []
        if isinstance(same, Mapping):
            return same
        return {name: name for name in (same if isinstance(same, list) else [same])}


@dataclass
class SeenTools:
    """The tools that an agent's logs show: the names of their arguments, and some results."""

    arguments: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    results: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))


def tools_seen_in(logs: Data) -> SeenTools:
    """Reads the conversations that `replay` reads. Raises `ValueError` if one cannot be read."""
    seen, rows = SeenTools(), Logs(logs, "id", "utf-8", needs_digest=False)
    for row in rows:
        for call in (call for message in row.messages for call in message.calls):
            seen.arguments[call.name].update(call.args if isinstance(call.args, Mapping) else ())
        for name, results in Conversation(row.messages).context()["results"].items():
            seen.results[name] += results[: _RESULTS_KEPT - len(seen.results[name])]
    if rows.problems or not rows.count:
        raise ValueError(rows.problems[0] if rows.problems else "the logs hold no conversation")
    return seen


def likely_stage(rubric: Rubric, gate: Gate | None) -> str:
    """The gate's stage. Where none is stated, rules about tool calls imply that one."""
    if gate is not None and gate.stage:
        return gate.stage
    is_about_calls = any(r.criterion.tools or r.check == "confirmed" for r in _rules(rubric))
    return "tool_call" if is_about_calls or (gate and gate.tools) else "output"


def agent_flaws(rubric: Rubric, gate: Gate | None, seen: SeenTools | None) -> list[tuple[str, str]]:
    """The code and the message of each flaw."""
    rules, stage = _rules(rubric), likely_stage(rubric, gate)
    covered = tuple(gate.tools) if gate and gate.tools else None
    found = {
        "wrong-stage": _wrong_stage(rules, stage),
        "unknown-tool": _unknown_tools(rules, covered, seen),
        "unknown-argument": _unknown_arguments(rules, stage, covered, rubric, seen),
        "unknown-key": _unknown_keys(rules, seen),
        "never-runs": _deadlocks(rules, covered) if stage == "tool_call" else (),
        "vouches-for-itself": _self_vouching(rules),
    }
    return [(code, text) for code, texts in found.items() for text in dict.fromkeys(texts)]


def checks_by_criterion(rubric: Rubric) -> list[tuple[Criterion, InnerChecks]]:
    """Each criterion, with the name and arguments of every check that it is composed of."""
    definitions = zip(rubric.criteria, definition_of(rubric)["criteria"], strict=True)
    return [(each, list(leaf_checks(written.get("check")))) for each, written in definitions]


def _rules(rubric: Rubric) -> list[_Rule]:
    return [_Rule(each, *check) for each, inner in checks_by_criterion(rubric) for check in inner]


def _wrong_stage(rules: list[_Rule], stage: str) -> Iterator[str]:
    is_about_tools = stage.startswith("tool")
    for rule in rules:
        name, has_field = rule.criterion.name, rule.criterion.field is not None
        if rule.criterion.tools and not is_about_tools:
            yield f"{name!r} has `tools`, which mean nothing at {stage}; write `stage: tool_call`"
        elif stage not in (stages := _ONLY_AT.get(rule.check or "", (stage,))):
            yield f"{name!r} uses {rule.check}, which is for the stage {stages[0]}, not {stage}"
        elif stage == "tool_call" and rule.check in _NEED_A_FIELD and not has_field:
            yield f"{name!r} uses {rule.check} on all of a call's arguments; name one with `field`"


def _unknown_tools(
    rules: list[_Rule], covered: Collection[str] | None, seen: SeenTools | None
) -> Iterator[str]:
    named = [("the gate", tool) for tool in covered or ()]
    for rule in rules:
        owner = repr(rule.criterion.name)
        for tool in rule.criterion.tools or ():
            if covered is None or tool in covered:
                named.append((owner, tool))
            else:
                advice = suggest(tool, covered)
                yield f"{owner} is for {tool!r}, which the gate's `tools` leave out; {advice}"
        in_paths = [key.split(".")[1] for key in rule.keys if key.startswith("results.")]
        tools = [rule.tool, *rule.arguments.get("actions", ()), *in_paths]
        named += [(owner, tool.removesuffix("?")) for tool in tools if tool and tool != "*"]
    first_owners = {tool: owner for owner, tool in reversed(named)}
    for tool, owner in sorted(first_owners.items()):
        if seen is not None and tool not in seen.arguments:
            advice = suggest(tool, seen.arguments)
            yield f"{owner} names the tool {tool!r}, which the logs never call; {advice}"
        elif seen is None and (other := _misspelling_of(tool, [name for _, name in named])):
            yield f"{owner} names the tool {tool!r}, and others name {other!r}; is it misspelt?"


def _unknown_arguments(
    rules: list[_Rule],
    stage: str,
    covered: Collection[str] | None,
    rubric: Rubric,
    seen: SeenTools | None,
) -> Iterator[str]:
    named: list[tuple[_Rule, Collection[str], str]] = []
    for rule in rules if stage == "tool_call" else ():
        paths = [*rule.same, *filter(None, [rule.criterion.field])]
        if rule.check == "confirmed":
            paths += placeholders_of(rule.arguments["question"])
        named += [(rule, rule.criterion.tools or covered or (), p.split(".")[0]) for p in paths]
        named += [(rule, [rule.tool], p.split(".")[0]) for p in rule.same.values() if rule.tool]
    names = [name.removesuffix("?") for *_, name in named]
    declared = getattr(rubric.output_type, "model_fields", None)
    for (rule, tools, step), name in zip(named, names, strict=True):
        subject = f"{rule.criterion.name!r} reads the argument {name!r}"
        if name == "*":
            continue
        if seen is not None:
            by_tool = {t: seen.arguments[t] for t in tools or seen.arguments if t in seen.arguments}
            lacking = [tool for tool, arguments in by_tool.items() if name not in arguments]
            # An optional step may be absent from some of the tools, but not from all.
            if lacking and (step == name or len(lacking) == len(by_tool)):
                advice = suggest(name, sorted(by_tool[lacking[0]]))
                yield f"{subject}, which no call of {lacking[0]!r} in the logs has; {advice}"
        elif declared and name in rule.arguments.get("question", "") and name not in declared:
            yield f"{subject}, which the output type lacks; {suggest(name, declared)}"
        elif other := _misspelling_of(name, names):
            yield f"{subject}, and others read {other!r}; is it misspelt?"


def _unknown_keys(rules: list[_Rule], seen: SeenTools | None) -> Iterator[str]:
    for rule in rules:
        for key in rule.keys:
            first, *steps = key.split(".")
            subject = f"{rule.criterion.name!r} reads {key!r}"
            close = get_close_matches(first, _STANDARD_KEYS, 1, _ALIKE)
            # Outside an agent, "source" or "result" may well be a key of the user's own.
            is_agents = seen or rule.criterion.tools or rule.check == "comes_from"
            if is_agents and close and first not in _STANDARD_KEYS:
                yield f"{subject}, which hooks do not fill; did you mean {close[0]!r}?"
            elif first == "results" and steps[1:] and not _is_item(steps[1]):
                fixed = ".".join([first, steps[0], "*", *steps[1:]])
                yield f"{subject}, but a tool's results are a list; write {fixed!r}"
            elif first == "results" and steps[1:] and seen and _leads_nowhere(key, seen):
                yield f"{subject}, which no result of {steps[0]!r} in the logs has"


def _deadlocks(rules: list[_Rule], covered: Collection[str] | None) -> Iterator[str]:
    for rule in rules:
        tools = rule.criterion.tools or covered
        is_alone = getattr(rule.criterion.check, "name", None) == "called_tool"
        if is_alone and rule.tool and (tools is None or rule.tool in tools):
            yield (
                f"{rule.criterion.name!r} wants {rule.tool!r} to have run, and applies to that "
                "tool too; list the other tools under its `tools`"
            )


def _self_vouching(rules: list[_Rule]) -> Iterator[str]:
    for rule in rules:
        for key in rule.keys if rule.check in ("comes_from", "ids_grounded") else ():
            if key in _MODELS_OWN_WORDS:
                yield (
                    f"{rule.criterion.name!r} reads {key!r}, which holds the model's own words; "
                    "use user_messages, sources or a path under results"
                )


def _misspelling_of(name: str, names: list[str]) -> str | None:
    """A name that differs by one typo, and that the file uses at least as often."""
    from rapidfuzz.distance import OSA

    for other in names:
        is_slip = OSA.distance(name, other) == 1 and len(name) > 4
        # These may both exist: "get_order" and "get_orders", or "set_seat" and "get_seat".
        is_sibling = name[0] != other[0] or name.rstrip("s0123456789") == other.rstrip(
            "s0123456789"
        )
        if (
            is_slip
            and not is_sibling
            and (names.count(other), names.index(name)) > (names.count(name), names.index(other))
        ):
            return other
    return None


def _is_item(step: str) -> bool:
    return step.removesuffix("?") == "*" or step.strip("-?").isdecimal()


def _leads_nowhere(path: str, seen: SeenTools) -> bool:
    if not seen.results.get(path.split(".")[1]):
        return False  # The logs cannot tell.
    try:
        return bool(look_up({"results": seen.results}, path) == [])
    except LookupError:
        return True
