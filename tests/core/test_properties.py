"""What must hold for any rubric, policy and run of attempts."""

import asyncio
import json
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    NotAccepted,
    Reject,
    Retry,
    Rubric,
)
from rubricgate.testing import ScriptedAgent

from ..conftest import captured_logs
from .helpers import dictated

NAMES = "abcd"
refusals = st.sampled_from([Reject(), Fallback("spare"), Escalate(lambda ticket: None)])
endings = st.just(Accept()) | refusals
marks = st.sampled_from([True, True, False, 0.5, 0.9, "boom"])
outputs = st.lists(st.fixed_dictionaries(dict.fromkeys(NAMES, marks)), min_size=5, max_size=5)


def with_retries(ending):
    return ending | st.builds(Retry, st.integers(0, 3), then=ending)


@st.composite
def gates(draw, on_error=refusals):
    names = NAMES[: draw(st.integers(1, 4))]
    criteria = [
        Criterion(n, draw(st.integers(n == "a", 5)), dictated(n), required=draw(st.booleans()))
        for n in names
    ]
    floors = st.sampled_from([0, 0.25, 0.5, 0.8, 1])
    return Gate(
        Rubric(criteria, normalize=True),
        draw(st.dictionaries(floors, with_retries(endings), min_size=1)),
        on_fail=draw(st.dictionaries(st.sampled_from(names), with_retries(refusals), max_size=2)),
        on_error=draw(with_retries(on_error)),
    )


def band(gate, score):
    reached = [floor for floor in gate.policy if score >= floor]
    return gate.policy[max(reached)] if reached else Reject()


@settings(max_examples=300)
@given(gates(on_error=endings), outputs)
def test_nothing_is_accepted_past_a_veto_or_an_on_fail(gate, script):
    decision = gate.run(ScriptedAgent(*script))
    if decision.action != "accept":
        assert decision.output in (None, "spare")
        return
    for criterion in gate.rubric.criteria:
        mark = decision.output[criterion.name]
        assert mark is True or not criterion.required
        assert mark in (True, "boom") or criterion.name not in gate.on_fail


@settings(max_examples=300)
@given(gates(), outputs, st.lists(st.sampled_from([0, 0.5, 1]), min_size=4, max_size=4))
def test_what_is_accepted_is_acceptable_whatever_the_broken_checks_would_have_said(
    gate, script, truths
):
    decision = gate.run(ScriptedAgent(*script))
    if decision.action == "accept":
        mended = {
            name: truth if mark == "boom" else mark
            for (name, mark), truth in zip(decision.output.items(), truths, strict=True)
        }
        action = band(gate, gate.rubric.score(mended).score)
        assert getattr(action, "then", action) == Accept()
        assert gate.decide(mended).action == "accept"


@settings(max_examples=200)
@given(gates(on_error=endings), outputs)
def test_calls_stay_within_budget_and_every_driver_decides_alike(gate, script):
    agent = ScriptedAgent(*script)
    by_run = gate.run(agent)
    actions = [*gate.policy.values(), *gate.on_fail.values(), gate.on_error]
    assert agent.calls <= 1 + max(getattr(action, "retries", 0) for action in actions)

    by_arun = asyncio.run(gate.arun(ScriptedAgent(*script).acall))
    episode = gate.begin()
    by_hand = next(d for d in map(episode.submit, script) if d.action != "retry")
    summaries = [
        (d.action, d.output, d.reason, d.attempt.number, [a.result for a in d.attempts])
        for d in (by_run, by_arun, by_hand)
    ]
    assert summaries[0] == summaries[1] == summaries[2]


@settings(max_examples=300)
@given(gates(on_error=endings), st.lists(st.just({}) | outputs.map(lambda o: o[0]), min_size=1))
def test_the_decorator_returns_and_logs_what_run_does(gate, script):
    def on_text(name):
        return lambda output, context: (
            checked.append(name) or dictated(name)(json.loads(output), {})
        )

    criteria = [replace(c, check=on_text(c.name)) for c in gate.rubric.criteria]
    gate = replace(gate, rubric=Rubric(criteria, normalize=True))
    seen = []
    for call in (lambda agent: gate(agent)(), lambda agent: gate.run(agent).unwrap()):
        agent, checked = ScriptedAgent(*map(json.dumps, script)), []
        with captured_logs() as events:
            try:
                outcome = call(agent)
            except NotAccepted as refusal:
                outcome = type(refusal)
        varying = dict.fromkeys(["id", "seconds", "ticket"])
        seen.append((outcome, agent.feedback, checked, [event | varying for event in events]))
    assert seen[0] == seen[1]
