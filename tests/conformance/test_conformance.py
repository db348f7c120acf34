"""The entry points that the shipped suite cannot drive decide alike, and let no draft out."""

import asyncio
import inspect
from importlib import import_module
from pathlib import Path

import pytest

from rubricgate import NotAccepted, Reject, Retry, capture
from rubricgate.testing import gates_off
from tests.conftest import captured_logs

from .driver import PROMPT, Call
from .scenarios import ADVICE, BAD, GOOD, SCENARIOS, SCORES, Scenario

DRIVERS = [
    driver
    for path in sorted(Path(__file__).parent.glob("*_drivers.py"))
    for driver in import_module(f".{path.stem}", __package__).DRIVERS
]
FIELDS = {"id", "gate", "attempt", "action", "score", "complete", "rubric", "rubric_version"}
FIELDS |= {"fingerprint", "seconds", "criteria", "tags"}


def cases(**scenarios):
    return pytest.mark.parametrize(
        ("driver", "output_type", "scenario"),
        [
            pytest.param(driver, kind, scenario, id=f"{driver.name}-{kind.__name__}-{name}")
            for driver in DRIVERS
            for kind in driver.output_types
            for name, scenario in scenarios.items()
            if driver.changes_answers or not scenario.changes_answer
            if driver.scenarios is None or name in driver.scenarios
        ],
    )


def outcome_of(driver, gate, call):
    """The answer, or the gate's exception."""
    try:
        returned = driver.run(gate, call)
        return asyncio.run(returned) if inspect.iscoroutine(returned) else returned
    except NotAccepted as error:
        return error


@cases(**SCENARIOS)
def test_decides_logs_and_withholds_alike(driver, output_type, scenario, logs):
    call, hooked = Call(output_type, scenario.drafts), []
    gate = scenario.gate(call.typed, hooks=[hooked.append])

    with capture(tags={"request": 7}) as decisions:
        outcome = outcome_of(driver, gate, call)

    if isinstance(scenario.ends_in, str):
        assert outcome == call.typed(scenario.ends_in)
    else:
        assert type(outcome) is scenario.ends_in
    assert len(call.requests) == len(scenario.drafts)
    assert hooked == decisions
    assert_decided(decisions, scenario, call)
    assert_logged(logs, scenario, decisions[0])
    assert_withheld(scenario, {**call.shown, "outcome": [outcome]})
    assert comparable(logs) == comparable(logs_of_a_bare_episode(scenario, call))


def logs_of_a_bare_episode(scenario, call):
    with captured_logs() as logs, capture(tags={"request": 7}):
        episode = scenario.gate(call.typed).begin({"prompt": PROMPT})
        for draft in scenario.drafts:
            episode.submit(call.typed(draft)) if isinstance(draft, str) else episode.fail(draft)
    return logs


def comparable(logs):
    """Whole events, without the values that differ between any two calls."""
    return [
        event | dict.fromkeys(event.keys() & {"id", "seconds", "tags", "ticket"}) for event in logs
    ]


def assert_decided(decisions, scenario, call):
    [decision] = decisions
    assert decision.action == scenario.actions[-1]
    assert [attempt.result.response for attempt in decision.attempts] == [
        call.typed(draft) if isinstance(draft, str) else None for draft in scenario.drafts
    ]


def assert_logged(logs, scenario, decision):
    events = [event for event in logs if event["event"] == "rubricgate.decision"]
    assert [(event["attempt"], event["action"], event["score"]) for event in events] == [
        (number, action, SCORES.get(draft, 0))
        for number, (action, draft) in enumerate(
            zip(scenario.actions, scenario.drafts, strict=True), 1
        )
    ]
    for event in events:
        assert event.keys() >= FIELDS
        assert (event["id"], event["tags"]["request"]) == (decision.id, 7)
    assert "DRAFT" not in repr(logs)


def assert_withheld(scenario, shown):
    markers = [draft.split()[0] for draft in SCORES if draft != scenario.ends_in]
    leaked = {
        (channel, marker)
        for channel, things in shown.items()
        for marker in markers
        if marker in repr(things)
    }
    assert not leaked


@cases(
    feedback=Scenario([BAD, GOOD], lambda _: Retry(), ["retry", "accept"], GOOD),
    blind=Scenario([BAD, GOOD], lambda _: Retry(feedback=False), ["retry", "accept"], GOOD),
)
def test_feedback_reaches_the_model_unless_switched_off(driver, output_type, scenario):
    call = Call(output_type, scenario.drafts)
    gate = scenario.gate(call.typed)

    assert outcome_of(driver, gate, call) == call.typed(GOOD)
    assert [ADVICE in request for request in call.requests] == [False, gate.policy[0].feedback]
    assert ADVICE not in repr(call.shown["history"])


@cases(reject=SCENARIOS["reject"])
def test_gates_off_returns_the_first_draft_unscored(driver, output_type, scenario, logs):
    call = Call(output_type, scenario.drafts)

    with gates_off(), capture() as decisions:
        assert outcome_of(driver, scenario.gate(call.typed), call) == call.typed(BAD)
    assert decisions == logs == []


@cases(
    reject=Scenario([LookupError("down")], lambda _: Reject(), [], LookupError, False),
    retry=Scenario([BAD, LookupError("down")], lambda _: Retry(), ["retry"], LookupError),
)
def test_an_exception_of_the_model_propagates(driver, output_type, scenario):
    call = Call(output_type, scenario.drafts)

    with pytest.raises(LookupError, match="down"):
        outcome_of(driver, scenario.gate(call.typed), call)
    assert len(call.requests) == len(scenario.drafts)
    assert_withheld(scenario, call.shown)
