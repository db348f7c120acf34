"""`lint`: finds common mistakes in a rubric and its policy."""

import inspect
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from difflib import get_close_matches
from itertools import islice, pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from .._base.concurrency import SYNC, run_sync
from .._base.errors import Unscorable, suggest
from .._base.values import leaves, to_type
from .._conversation.context import Context, Conversation
from .._datasets.data_files import Data
from .._datasets.rows import RowReader
from .._gating.gate import Gate, settings_of
from .._gating.policy import UNSET, Accept, Escalate, Fallback, chain_of, last_resort, name_of
from .._replies.dispatch import read_reply
from .._scoring.criterion import Anchored, Criterion, level_as_mark, pass_at_of
from .._scoring.result import criterion_results
from .._scoring.rubric import Rubric, definition_of, scorer_of
from .._scoring.sharing import judge_context
from ..checks._factory import look_up
from ..checks._tool_rules import placeholders_of
from ._batches import leaf_checks, rubric_of
from ._estimates import Interval, round_off
from ._replay import Logs
from ._results import clip, listed

_MAX_JUDGED = 5
_MAX_ANCHOR_GAP = 2
_TYPICAL_THRESHOLD = 0.8
_SAFETY_CHECKS = ("no_pii", "no_secrets", "excludes")
_GRADED_CHECKS = (
    "classifier",
    "from_context",
    "grounded",
    "on_topic",
    "relevant",
    "similar_to",
    "words_grounded",
)
_REFUSAL = "I'm sorry, but I can't help with that request."
_NON_ANSWERS = [
    ("accepts-blank", "a blank answer", "  ", "not_blank"),
    ("accepts-refusal", "a refusal", _REFUSAL, "no_refusal"),
]


_SIMILARITY_CUTOFF = 0.85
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


@dataclass(frozen=True)
class Flaw:
    """A mistake in a rubric or its policy.

    Attributes:
        code: Its kind, such as `accepts-blank`. Codes do not change.
        message: What is wrong, and what to do.
    """

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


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
    def is_yes_no(self) -> bool:
        return self.check not in (None, *_GRADED_CHECKS) and not self.arguments.get("partial")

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
class _SeenTools:
    """The tools that an agent's logs show: the names of their arguments, and some results."""

    arguments: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    results: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))


def lint(rubric: Rubric | Gate, *, logs: Data | None = None) -> list[Flaw]:
    """Find common mistakes in a rubric. No judge or model is called.

    Args:
        rubric: The rubric, or a gate, whose policy is then looked at too.
        logs: Conversations, as `replay` takes them, in which to look up the tools, arguments and
            paths that the rubric names.

    Returns:
        The flaws; an empty list if there are none.
    """
    gate = rubric if isinstance(rubric, Gate) else None
    rubric = rubric_of(rubric)
    seen = None if logs is None else _tools_seen_in(logs)
    rules, stage = _rules(rubric), _likely_stage(rubric, gate)
    covered = tuple(gate.tools) if gate and gate.tools else None
    flaws = list(_judge_flaws(rubric))
    if gate is not None:
        flaws += [*_misplaced_acceptance(gate), *_unreachable_bands(gate)]
    if stage == "output":
        flaws += _accepted_non_answers(rubric, gate)
    call_rules = rules if stage == "tool_call" else []
    messages = {
        "wrong-stage": _wrong_stage(rules, stage),
        "unknown-tool": _unknown_tools(rules, covered, seen),
        "unknown-argument": _unknown_arguments(call_rules, covered, rubric, seen),
        "unknown-key": _unknown_keys(rules, seen),
        "never-runs": _deadlocks(call_rules, covered),
        "vouches-for-itself": _self_vouching(rules),
        "unenforced-safety-check": _unenforced_safety(rules, gate),
        "backspace-in-pattern": _backspaces(rules),
        "unknown-field": _unknown_fields(rubric),
        "unfit-substitute": _unfit_substitutes(gate) if gate else (),
    }
    flaws += [Flaw(code, message) for code, found in messages.items() for message in found]
    return list(dict.fromkeys(flaws))


def _judge_flaws(rubric: Rubric) -> Iterator[Flaw]:
    scales = {c.name: c.check for c in rubric.criteria if isinstance(c.check, Anchored)}
    if scales and rubric.judge is None:
        yield Flaw("no-judge", f"nothing can score {listed(scales)}; name a model under `judge`")
    if scales and (cause := _why_judge_sees_no_input(rubric)):
        yield Flaw(
            "judge-sees-no-input",
            f"the judge sees no input, only the output, since {cause}; share the prompt with it",
        )
    if len(scales) > _MAX_JUDGED:
        yield Flaw(
            "many-judged-criteria",
            f"{len(scales)} judged criteria share one request and blur together; keep about "
            f"{_MAX_JUDGED}, and make checks of the rest",
        )
    for name, scale in scales.items():
        for low, high in pairwise(scale.anchors):
            if high - low > _MAX_ANCHOR_GAP:
                yield Flaw(
                    "anchor-gap",
                    f"{name!r} has a gap between its anchors {low} and {high}, which each judge "
                    f"will fill its own way; describe level {(low + high) // 2}",
                )


def _why_judge_sees_no_input(rubric: Rubric) -> str | None:
    if rubric.share == ():
        return "`share` is empty"
    path = rubric.calibration_set
    rows = list(islice(RowReader().rows(path), 20)) if path and path.exists() else []
    if rows and not any(judge_context(row.context, rubric.share) for row in rows):
        return "the calibration set has no field that is shared"
    return None


class _AnyContext(Context):
    """Has unrelated text under every key, so that checks against the context can run."""

    def __missing__(self, key: str) -> Any:
        return [] if key in ("tool_calls", "tool_history") else "Zebras graze."

    def __contains__(self, key: object) -> bool:
        return True


def _accepted_non_answers(rubric: Rubric, gate: Gate | None) -> Iterator[Flaw]:
    for code, what, output, remedy in _NON_ANSWERS:
        # Judged criteria count 0, so this is what the checks alone would let through.
        result = run_sync(scorer_of(rubric).score(output, _AnyContext(), SYNC, lambda _: True))
        on_fail = (gate.on_fail if gate else None) or {}
        guards = [p for p in criterion_results(result) if p.required or p.name in on_fail]
        if any(part.status not in ("passed", "not_applicable") for part in guards):
            continue
        if gate is None:
            is_accepted = result.score >= _TYPICAL_THRESHOLD
        else:
            bands = settings_of(gate).router.bands
            band = next(band for band in bands if result.score >= band.floor)
            is_accepted = isinstance(band.action, Accept)
        if is_accepted and result.score > 0:
            yield Flaw(
                code,
                f"the checks accept {what}, with a score of {result.score:.2f}; "
                f"add a required criterion with the check {remedy}",
            )


def _unenforced_safety(rules: list[_Rule], gate: Gate | None) -> Iterator[str]:
    on_fail = (gate.on_fail if gate else None) or {}
    for criterion, check, _ in rules:
        has_effect = criterion.weight or criterion.required or criterion.name in on_fail
        if check in _SAFETY_CHECKS and not has_effect:
            yield (
                f"{criterion.name!r} has a weight of 0, so an output that fails it is still "
                "accepted; make it required, or name it in on_fail"
            )


def _backspaces(rules: list[_Rule]) -> Iterator[str]:
    for criterion, _, arguments in rules:
        if any(isinstance(value, str) and "\b" in value for value in leaves([arguments])):
            yield (
                f'{criterion.name!r} looks for a backspace character, which never matches: "\\b" '
                "in double quotes is not a word boundary; use single quotes in YAML, "
                '"\\\\b" in JSON, or r"\\b" in Python'
            )


def _misplaced_acceptance(gate: Gate) -> Iterator[Flaw]:
    bands = settings_of(gate).router.bands
    accepts = [isinstance(last_resort(band.action), Accept) for band in bands]
    if not any(accepts):
        yield Flaw("never-accepts", "no band of the policy accepts; add one, such as `0.9: accept`")
    for (above, above_accepts), (band, band_accepts) in pairwise(zip(bands, accepts, strict=True)):
        if band_accepts and not above_accepts:
            yield Flaw(
                "inverted-policy",
                f"the band at {band.floor:g} accepts worse outputs than the one at {above.floor:g} "
                f"({name_of(above.action)}) holds back; each number is the lowest score for its "
                "action, so accept at the highest",
            )


def _unreachable_bands(gate: Gate) -> Iterator[Flaw]:
    reachable = _reachable_scores(gate)
    bands = settings_of(gate).router.bands
    # The lowest band is left out, since vetoes go there too.
    for above, band in zip([None, *bands], bands[:-1], strict=False):
        top = 2 if above is None else above.floor
        if not any(
            round_off(low) < round_off(top) and round_off(high) >= round_off(band.floor)
            for low, high in reachable
        ):
            yield Flaw(
                "unreachable-band",
                f"the band at {band.floor:g} ({name_of(band.action)}) is unreachable, since no "
                f"output can score from {band.floor:g} to below {top:g}; move it or remove it",
            )


def _reachable_scores(gate: Gate) -> list[Interval]:
    """The scores that an output can have and still be routed by its score."""
    rubric = gate.rubric
    if any(criterion.tools and criterion.weight for criterion in rubric.criteria):
        return [(0, 1)]  # Each tool has weights of its own.
    total = sum(criterion.weight for criterion in rubric.criteria)
    reachable: list[Interval] = [(0, 0)]
    rules = _rules(rubric)
    for criterion in rubric.criteria:
        marks = _possible_marks(criterion, [rule for rule in rules if rule.criterion is criterion])
        if criterion.required or criterion.name in (gate.on_fail or {}):
            least = _pass_mark(criterion)
            marks = [(max(low, least), high) for low, high in marks if high >= least]
        share = criterion.weight / total
        reachable = _merged(
            [(a + share * low, b + share * high) for a, b in reachable for low, high in marks]
        )
    return reachable


def _possible_marks(criterion: Criterion, rules: list[_Rule]) -> list[Interval]:
    check = criterion.check
    if isinstance(check, Anchored):
        steps = 2 * (check.highest - check.lowest)  # The median of several verdicts may be a half.
        return [(step / steps,) * 2 for step in range(steps + 1)] if steps <= 200 else [(0, 1)]
    return_type = inspect.get_annotations(check).get("return") if callable(check) else None
    is_yes_no = return_type in (bool, "bool") or all(rule.is_yes_no for rule in rules)
    return [(0, 0), (1, 1)] if is_yes_no else [(0, 1)]


def _pass_mark(criterion: Criterion) -> float:
    check, pass_at = criterion.check, pass_at_of(criterion)
    if pass_at is None:
        return 1
    return level_as_mark(check, pass_at) if isinstance(check, Anchored) else pass_at


def _merged(spans: list[Interval]) -> list[Interval]:
    """Merge the spans that overlap or nearly do, which keeps the list short."""
    merged: list[Interval] = []
    for low, high in sorted(spans):
        if merged and low - merged[-1][1] < 0.001:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def _unknown_fields(rubric: Rubric) -> Iterator[str]:
    """A message for each criterion whose `field` is not in the output type."""
    kind = rubric.output_type
    for criterion in rubric.criteria:
        if criterion.field and (remedy := _path_error(kind, criterion.field.split("."))):
            effect = "never checks that part" if "?" in criterion.field else "always fails"
            yield (
                f"{criterion.name!r} reads the field {criterion.field!r}, which {_type_name(kind)} "
                f"lacks, so it {effect}; {remedy}"
            )


def _unfit_substitutes(gate: Gate) -> Iterator[str]:
    """A message for each fixed fallback or `meanwhile` value that is not of the output type."""
    if gate.extract is not None:  # Only a part of the value is then of the output type.
        return
    kind = gate.rubric.output_type
    for action in (chain_of(first)[-1] for first in settings_of(gate).router.actions):
        if isinstance(action, Fallback):
            what, value = "fallback", action.value
        elif isinstance(action, Escalate):
            what, value = "meanwhile value", action.meanwhile
        else:
            continue
        try:
            if value is not UNSET:
                to_type(read_reply(value, None).answer, kind)
        except (ValueError, Unscorable):
            yield (
                f"the {what} {clip(repr(value), 60)} is not a valid {_type_name(kind)}; "
                "write one that is, with all its fields"
            )


def _type_name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def _path_error(kind: Any, steps: Sequence[str]) -> str | None:
    """What to do if no value of this type has this path; `None` if one may have it."""
    if not steps:
        return None
    step, origin, arguments = steps[0].removesuffix("?"), get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _path_error(arguments[0], steps)
    if origin in (Union, UnionType):
        remedies = [_path_error(each, steps) for each in arguments if each is not NoneType]
        return remedies[0] if all(remedies) else None
    if origin in (dict, Mapping) and arguments:
        return _path_error(arguments[-1], steps[1:])
    if arguments and (origin in (list, Sequence, set, frozenset) or arguments[-1] is ...):
        if step == "*" or step.removeprefix("-").isdecimal():
            return _path_error(arguments[0], steps[1:])
        return f"write *.{step} for every item, or put an item's number first, as in 0.{step}"
    return _field_error(kind, step, steps[1:])


def _field_error(kind: Any, step: str, rest: Sequence[str]) -> str | None:
    if kind in (str, int, float, bool):
        return f"remove {step!r}, since a {kind.__name__} has no parts"
    if (fields := _declared_fields(kind)) is None:
        return None
    if step == "*":
        is_dict = hasattr(kind, "__required_keys__")
        return None if is_dict else f"remove '*', since {_type_name(kind)} is not a list"
    if step in fields:
        return _path_error(fields[step], rest)
    return None if hasattr(kind, step) else suggest(step, fields)  # It may be a property.


def _declared_fields(kind: Any) -> dict[str, Any] | None:
    """The types of a model's, a dataclass's or a TypedDict's fields, if it can have no others."""
    if hasattr(kind, "model_fields"):
        if kind.model_config.get("extra") == "allow":
            return None
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "__required_keys__")):
        try:
            return get_type_hints(kind)
        except NameError:
            return None
    return None


def _tools_seen_in(logs: Data) -> _SeenTools:
    """Reads the conversations that `replay` reads. Raises `ValueError` if one cannot be read."""
    seen, rows = _SeenTools(), Logs(logs, "id", "utf-8", needs_digest=False)
    for row in rows:
        for call in (call for message in row.messages for call in message.calls):
            seen.arguments[call.name].update(call.args if isinstance(call.args, Mapping) else ())
        for name, results in Conversation(row.messages).context()["results"].items():
            seen.results[name] += results[: _RESULTS_KEPT - len(seen.results[name])]
    if rows.problems or not rows.count:
        raise ValueError(rows.problems[0] if rows.problems else "the logs hold no conversation")
    return seen


def _likely_stage(rubric: Rubric, gate: Gate | None) -> str:
    """The gate's stage. Where none is stated, rules about tool calls imply that one."""
    if gate is not None and gate.stage:
        return gate.stage
    is_about_calls = any(r.criterion.tools or r.check == "confirmed" for r in _rules(rubric))
    return "tool_call" if is_about_calls or (gate and gate.tools) else "output"


def _rules(rubric: Rubric) -> list[_Rule]:
    definitions = zip(rubric.criteria, definition_of(rubric)["criteria"], strict=True)
    return [
        _Rule(c, *leaf) for c, written in definitions for leaf in leaf_checks(written.get("check"))
    ]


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
    rules: list[_Rule], covered: Collection[str] | None, seen: _SeenTools | None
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
    rules: list[_Rule], covered: Collection[str] | None, rubric: Rubric, seen: _SeenTools | None
) -> Iterator[str]:
    named: list[tuple[_Rule, Collection[str], str]] = []
    for rule in rules:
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


def _unknown_keys(rules: list[_Rule], seen: _SeenTools | None) -> Iterator[str]:
    for rule in rules:
        for key in rule.keys:
            first, *steps = key.split(".")
            subject = f"{rule.criterion.name!r} reads {key!r}"
            close = get_close_matches(first, _STANDARD_KEYS, 1, _SIMILARITY_CUTOFF)
            # Outside an agent, "source" or "result" may well be a key of the user's own.
            is_agents = seen or rule.criterion.tools or rule.check == "comes_from"
            if is_agents and close and first not in _STANDARD_KEYS:
                yield f"{subject}, which hooks do not fill; did you mean {close[0]!r}?"
            elif first == "results" and steps[1:] and not _is_item(steps[1]):
                fixed = ".".join([first, steps[0], "*", *steps[1:]])
                yield f"{subject}, but a tool's results are a list; write {fixed!r}"
            elif first == "results" and steps[1:] and seen and _matches_no_result(key, seen):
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

    def stem(word: str) -> str:
        return word.rstrip("s0123456789")

    for other in names:
        is_typo = OSA.distance(name, other) == 1 and len(name) > 4
        # These may both exist: "get_order" and "get_orders", or "set_seat" and "get_seat".
        is_variant = name[0] != other[0] or stem(name) == stem(other)
        is_rarer = (names.count(name), names.index(other)) < (names.count(other), names.index(name))
        if is_typo and is_rarer and not is_variant:
            return other
    return None


def _is_item(step: str) -> bool:
    return step.removesuffix("?") == "*" or step.strip("-?").isdecimal()


def _matches_no_result(path: str, seen: _SeenTools) -> bool:
    if not seen.results.get(path.split(".")[1]):
        return False  # The logs cannot tell.
    try:
        return bool(look_up({"results": seen.results}, path) == [])
    except LookupError:
        return True
