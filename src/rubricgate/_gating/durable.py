"""Workflow code is run again on recovery, so a gate inside it would score and escalate twice."""

import sys
import warnings

from .._base import RubricError
from .settings import GateSettings


def check_not_replayed(settings: GateSettings) -> None:
    """Warn of a gate in workflow code, or refuse it where it would hang."""
    if "temporalio" in sys.modules and _in_temporal_workflow():
        remedy = "call gate.decide(output, context, id=...) inside an activity"
        if settings.recorder is not None:
            raise RubricError(
                f"gate {settings.name!r} has a store, which a Temporal workflow cannot wait for; "
                + remedy
            )
        _warn(settings, "Temporal", remedy)
    if "dbos" in sys.modules and _in_dbos_workflow():
        _warn(settings, "DBOS", "call gate.decide(output, context, id=...) inside a @DBOS.step")


def _in_temporal_workflow() -> bool:
    workflow = sys.modules.get("temporalio.workflow")
    return workflow is not None and bool(workflow.in_workflow())


def _in_dbos_workflow() -> bool:
    dbos = getattr(sys.modules["dbos"], "DBOS", None)
    return dbos is not None and dbos.workflow_id is not None and dbos.step_id is None


def _warn(settings: GateSettings, engine: str, remedy: str) -> None:
    warnings.warn(
        f"gate {settings.name!r} runs in {engine} workflow code, so a recovery scores the call "
        f"again and may open a second ticket; {remedy}",
        stacklevel=1,
    )
