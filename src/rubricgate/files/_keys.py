"""The keys of a rubric file. Reading, saving and the editor schema all follow these tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._gating import Stage
from ._nodes import Node


class Key(NamedTuple):
    kind: Any
    help: str


RUBRIC = {
    "name": Key(str, "Names the rubric in results, logs and the store."),
    "version": Key(int | str, "Raise it when the rubric's meaning changes."),
    "normalize": Key(bool, "Use the weights as proportions, whatever their sum."),
    "share": Key(list[str], "The only context keys that judges, stores and reviewers see."),
    "max_chars": Key(int, "A longer output is not scored."),
    "calibration_set": Key(str, "A data file of people's scores, relative to this file."),
}
CRITERION = {
    "weight": Key(float, "This criterion's share of the score; 0 only observes or vetoes."),
    "description": Key(str, "What is wanted. The judge and the retry feedback quote it."),
    "required": Key(bool, "Failing it vetoes the output."),
    "pass_at": Key(float, "The mark from 0 to 1, or the judged level, from which it passes."),
    "field": Key(str, "The part of a structured output to score, such as items.0.sku."),
}
JUDGE = {
    "model": Key(
        str | list[str], "A model such as openai:gpt-6.1-sol, or a list of them for a panel."
    ),
    "samples": Key(int, "How many times each model is asked. The median counts."),
    "timeout": Key(float, "Seconds for the whole verdict, retries included."),
    "retries": Key(int, "Further tries after a passing fault or an unreadable answer."),
    "concurrency": Key(int, "The most requests in flight in one process. Others queue."),
}
GATE = {
    "gate_name": Key(str, "Names the gate in logs and the store; by default, the rubric's name."),
    "audit": Key(float, "The share of all calls to queue for a spot check, from 0 to 1."),
    "shadow": Key(bool, "Score and record, but always return the first output."),
    "background": Key(bool, "With shadow, return the output at once and score it afterwards."),
    "deadline": Key(float, "Seconds after which no retry starts, and unfinished scoring fails."),
    "stage": Key(Stage, "What the gate scores: output, input, tool_call or tool_result."),
    "tools": Key(list[str], "The tools to gate, at the two tool stages. By default, all."),
    "lazy_judge": Key(bool, "Skip the judge and models when they cannot change the outcome."),
    "log_text": Key(bool, "Also log outputs, context and the judge's rationales."),
}
RETRY = {
    "feedback": Key(bool, "Tell the next attempt what failed."),
    "show_draft": Key(bool, "A framework hook shows the model its failed draft."),
    "wait": Key(float, "Seconds between attempts."),
    "within": Key(float, "No retry starts later than this many seconds into the call."),
}
ESCALATE = {
    "timeout": Key(float, "Seconds to wait for a review."),
    "meanwhile": Key(Any, "What the caller gets while there is no review."),
}

ROUTING = ("policy", "on_fail", "on_error")
TOP_LEVEL = ("criteria", "agent", "scale", "judge", *RUBRIC, *ROUTING, *GATE, "$schema")
SCALE = r"^(-?[0-9]{1,9}) *(?:-|–|\.\.|to) *(-?[0-9]{1,9})$"
LEVEL = r"^-?[0-9]{1,9}$"


def read_keys(entries: Mapping[str, Node], table: Mapping[str, Key]) -> dict[str, Any]:
    """The values of those of the table's keys that the file states."""
    return {name: entries[name].read(key.kind) for name, key in table.items() if name in entries}
