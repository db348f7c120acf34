import json
import logging
import subprocess
import sys
from uuid import UUID

import pytest
import structlog

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Gate,
    Rejected,
    Retry,
    Rubric,
    capture,
    checks,
)
from rubricgate.testing import ScriptedAgent, ScriptedJudge

from .helpers import RUBRIC, SAYS_GOOD, scoring


def test_one_event_an_attempt_with_the_documented_fields(logs):
    gate = Gate(RUBRIC, {0.8: Accept(), 0: Retry()}, name="replies")
    decision = gate.run(ScriptedAgent(scoring(0.5), {"minor": False}))
    assert [(event["attempt"], event["action"]) for event in logs] == [(1, "retry"), (2, "accept")]
    assert logs[1].pop("seconds") >= 0
    assert logs[1] == {
        "event": "rubricgate.decision",
        "log_level": "info",
        "id": decision.id,
        "gate": "replies",
        "attempt": 2,
        "action": "accept",
        "score": 0.8,
        "complete": True,
        "rubric": "dictated",
        "rubric_version": 3,
        "fingerprint": RUBRIC.fingerprint,
        "criteria": {
            "main": {"status": "passed", "value": True, "weight": 0.8},
            "minor": {"status": "failed", "value": False, "weight": 0.2},
            "safe": {"status": "passed", "value": True, "weight": 0},
            "watched": {"status": "passed", "value": True, "weight": 0},
        },
    }


def test_further_fields_appear_where_they_apply(logs):
    policy = {0.8: Accept(), 0: Escalate(lambda ticket: None)}
    with capture(tags={UUID(int=1): b"x"}):
        ticket = Gate(RUBRIC, policy).decide({"minor": "boom", "safe": False}).ticket
    Gate(RUBRIC, policy, shadow=True).decide({})
    first, second = json.loads(json.dumps(logs))
    assert (first["vetoed"], first["ceiling"], first["ticket"]) == (True, 1, ticket.id)
    assert list(first["tags"]) == [str(UUID(int=1))]
    assert second["shadow"] is True


@pytest.mark.parametrize("log_text", [False, True])
def test_text_is_logged_only_on_request(logs, log_text):
    rubric = Rubric(
        [
            Criterion("private", 0.4, checks.no_pii()),
            Criterion("quotes_it", 0.3, lambda output, context: int(output)),
            Criterion("judged", 0.3, Anchored({1: "Bad.", 5: "Good."})),
        ],
        judge=ScriptedJudge({"judged": (1, "RATIONALE")}),
    )
    gate = Gate(rubric, {1: Accept()}, log_text=log_text)
    with pytest.raises(Rejected) as caught:
        gate(lambda prompt, api_key: "reach kim@example.org")("PROMPT", "KEY")
    for text in ("kim@example.org", "PROMPT", "RATIONALE"):
        assert (text in str(logs)) == log_text
        assert text not in f"{caught.value} {caught.value!r} {caught.value.decision}"
    assert "KEY" not in str(logs)


def test_hooks_get_each_final_decision_and_a_broken_one_changes_nothing(logs):
    seen = []

    async def later(decision):
        seen.append(decision.action)

    gate = Gate(SAYS_GOOD, {1: Accept(), 0: Retry()}, hooks=[lambda d: int(d.output), later])
    assert gate(ScriptedAgent("bad", "good"))() == "good"
    assert seen == ["accept"]
    assert (logs[-1]["event"], logs[-1]["error"]) == ("rubricgate.hook_failed", "ValueError")


def test_a_broken_logger_never_fails_the_call(logs):
    structlog.configure(processors=[lambda *event: 1 / 0])
    assert Gate(SAYS_GOOD, {1: Accept()}).decide("good").output == "good"


def test_without_structlog_events_go_to_the_standard_logger(caplog):
    with caplog.at_level(logging.INFO, "rubricgate"):
        Gate(SAYS_GOOD, {1: Accept()}).decide("good")
    (record,) = caplog.records
    assert (record.name, record.action) == ("rubricgate", "accept")
    assert json.loads(record.getMessage().removeprefix("rubricgate.decision"))["score"] == 1


GUEST = """
import logging, sys, threading
sys.addaudithook(lambda event, args: event.startswith("socket.") and sys.exit(event))
import structlog
from rubricgate import *
gate = Gate(Rubric([("private", 1, checks.no_pii())]), {1: Accept()})
assert gate.decide("hello").output == "hello"
assert not structlog.is_configured() and not logging.getLogger().handlers
assert threading.active_count() == 1
heavy = {"pydantic", "pydantic_ai", "langchain_core", "sqlalchemy", "scipy", "tenacity"}
assert not heavy & sys.modules.keys()
"""


def test_it_is_a_quiet_guest(tmp_path):
    done = subprocess.run([sys.executable, "-c", GUEST], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert list(tmp_path.iterdir()) == []
