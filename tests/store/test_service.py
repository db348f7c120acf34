"""A short run of benchmarks/service, for its counts."""

from inspect import signature

import pytest
import uvicorn

from benchmarks.service import figures
from benchmarks.service.run import Settings, run


@pytest.mark.skipif(
    "timeout_worker_healthcheck" not in signature(uvicorn.Config).parameters,
    reason="needs a uvicorn that can be told to wait for slow workers",
)
def test_a_service_accounts_for_every_call_through_disconnects_and_a_crash(postgres):
    seen = run(postgres, Settings(rate=20, seconds=6, outage=1, workers=2, judge_limit=5, buffer=3))
    assert {name: count for name, count in figures.faults(seen).items() if count} == {}
    counts = figures.counts(seen)
    assert counts["calls decided"] == counts["decisions stored"] + counts["counted as dropped"]
    for hardship in ("counted as dropped", "rejected", "answered 429", "tickets"):
        assert counts[hardship] > 0, hardship
    assert counts["calls cancelled before a score"] + counts["stored as interrupted"] > 0
