"""Ruling on recorded conversations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._base import SYNC, run_sync
from .._scoring import RubricResult, as_context, tool_of
from .actions import name_of
from .attempt import Stage
from .call import Call
from .decision import Decision
from .gate import Gate, settings_of
from .publishing import publish
from .recording import DecisionStore
from .scoring import score


class Replayer:
    """Says what a gate would have done, as in shadow mode, with no hook, log event or deadline.

    Args:
        gate: The gate. Its own store is not used.
        store: Where to record the calls, marked as replayed.

    Attributes:
        stage: The gate's stage, or `output` if it names none.
    """

    def __init__(self, gate: Gate, store: DecisionStore | None = None) -> None:
        settings = replace(
            settings_of(gate),
            shadow=True,
            replayed=True,
            background=False,
            deadline=None,
            audit=0.0,
            hooks=(),
            recorder=None,
        )
        if store is not None:
            settings = replace(settings, recorder=store._recorder_for(settings))  # noqa: SLF001
        self._settings = settings
        self.stage: Stage = settings.stage or "output"

    def covers(self, tool: str | None) -> bool:
        """Whether the gate's `tools=` takes in this tool."""
        return tool is None or self._settings.tools is None or tool in self._settings.tools

    def score(self, value: Any, context: Mapping[str, Any]) -> RubricResult | None:
        """Score a value without recording it; `None` for a reply that only calls tools."""
        call = self._call(context, None)
        return run_sync(score(call, value, SYNC, self._settings.scorer))

    def rule(
        self,
        value: Any,
        context: Mapping[str, Any],
        *,
        key: str | None = None,
        result: RubricResult | None = None,
        beside_tool_call: bool = False,
    ) -> Decision | None:
        """Rule on one value, and record the decision.

        Args:
            value: The user's text, a tool's arguments, its result or the answer.
            context: What the checks may read, with `tool` at the two tool stages.
            key: Names the call, so that replaying it again stores no second row.
            result: What `score` gave, if that ran elsewhere or was cached.
            beside_tool_call: The value is text beside a tool call, and so is accepted or rejected.

        Returns:
            The decision; `None` if the gate does not cover the tool, or there is nothing to score.
        """
        call = self._call(context, key)
        if not self.covers(call.tool):
            return None
        if (result := result or run_sync(score(call, value, SYNC, call.settings.scorer))) is None:
            return None
        call.state.add(call.new_attempt(value, result))
        call.state.accepts_or_rejects = beside_tool_call
        action, attempt, reason = call.state.rule()
        decision = call.decision(name_of(action), attempt, reason)
        run_sync(publish(call, decision, SYNC))
        return decision

    def _call(self, context: Mapping[str, Any], key: str | None) -> Call:
        tool = tool_of(context) if self.stage.startswith("tool") else None
        return Call(self._settings, as_context(context), self.stage, tool, key)
