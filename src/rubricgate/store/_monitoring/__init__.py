"""Read-only queries for `report`, `drift`, `risk` and `calibrate`."""

from .audits import Audits, audits, counted_by_risk, latest_deployment
from .series import (
    FirstAttempt,
    Group,
    History,
    Stream,
    calls_after,
    gate_names,
    groups,
    is_scored,
    latest,
    streams,
)
from .spending import Spending, Timing, spending_between, spending_of, timing_of

__all__ = [
    "Audits",
    "FirstAttempt",
    "Group",
    "History",
    "Spending",
    "Stream",
    "Timing",
    "audits",
    "calls_after",
    "counted_by_risk",
    "gate_names",
    "groups",
    "is_scored",
    "latest",
    "latest_deployment",
    "spending_between",
    "spending_of",
    "streams",
    "timing_of",
]
