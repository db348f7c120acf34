"""Analyses of data sets and stores. Each function here is the command of the same name."""

from ..files._saving import init
from ._agreement import Agreement
from ._baselines import ScoredRow
from ._calibrate import Calibration, calibrate
from ._check import CheckResult, check, score
from ._compare import Comparison, compare
from ._drift import Drift, drift
from ._fit import Fit, fit
from ._lint import Flaw, lint
from ._replay import Replay, replay
from ._report import Report, report
from ._risk import Risk, risk
from ._run import RunResult, run
from ._stops import PassMark, Stops
from ._tune import Tuning, tune

__all__ = [
    "Agreement",
    "Calibration",
    "CheckResult",
    "Comparison",
    "Drift",
    "Fit",
    "Flaw",
    "PassMark",
    "Replay",
    "Report",
    "Risk",
    "RunResult",
    "ScoredRow",
    "Stops",
    "Tuning",
    "calibrate",
    "check",
    "compare",
    "drift",
    "fit",
    "init",
    "lint",
    "replay",
    "report",
    "risk",
    "run",
    "score",
    "tune",
]
