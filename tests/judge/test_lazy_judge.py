from hypothesis import given, settings
from hypothesis import strategies as st

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Retry,
    Review,
    Rubric,
    checks,
)
from rubricgate.testing import ScriptedAgent, ScriptedJudge

from .conftest import SCALE

CHECKED, JUDGED = ["a", "b"], ["x", "y"]


def approve(ticket):
    return Review.approve()


def reuse_draft(decision):
    return decision.result.response


def mark(name):
    return lambda output, context: output[name]


CHECKS = {name: mark(name) for name in CHECKED}


def judge(request):
    """Each output carries its own verdict, so skipping one call does not shift the others."""
    if request.output["judge_is_down"]:
        raise ConnectionError
    return {c.name: (request.output[c.name], "") for c in request.criteria}


refusals = st.sampled_from(
    [
        Reject(),
        Fallback("first"),
        Fallback("second"),
        Fallback(using=reuse_draft),
        Escalate(approve),
    ]
)
finals = st.just(Accept()) | refusals


def with_retries(ends):
    return ends | st.builds(Retry, st.integers(0, 3), then=ends)


@st.composite
def policies(draw):
    # Few actions over many floors: equal neighbours and non-monotone orders are both common.
    actions = st.sampled_from(draw(st.lists(with_retries(finals), min_size=1, max_size=3)))
    floors = st.sampled_from([0, 0.2, 0.4, 0.5, 0.6, 0.8, 1])
    return draw(st.dictionaries(floors, actions, min_size=1))


@st.composite
def rubrics(draw):
    required = draw(st.sets(st.sampled_from(CHECKED + JUDGED), max_size=1))
    criteria = [
        Criterion(n, draw(st.integers(1, 5)), CHECKS[n], required=n in required) for n in CHECKED
    ]
    criteria += [
        Criterion(n, draw(st.integers(0, 2)), SCALE, required=n in required, pass_at=3)
        for n in JUDGED
    ]
    return Rubric(criteria, normalize=True, judge=judge)


outputs = st.fixed_dictionaries(
    dict.fromkeys(CHECKED, st.sampled_from([0, 0.5, 1, 1, 0, "broken"]))
    | dict.fromkeys(JUDGED, st.sampled_from([1, 2, 3, 4, 5, 7]))
    | {"judge_is_down": st.sampled_from([False, False, False, True])}
)


@settings(max_examples=300)
@given(
    rubric=rubrics(),
    policy=policies(),
    on_fail=st.dictionaries(st.sampled_from(CHECKED + JUDGED), with_retries(refusals), max_size=2),
    on_error=with_retries(finals),
    drafts=st.lists(outputs, min_size=4, max_size=4),
)
def test_lazy_judge_never_changes_what_the_caller_gets(rubric, policy, on_fail, on_error, drafts):
    def outcome(lazy):
        agent = ScriptedAgent(*drafts)
        gate = Gate(rubric, policy, on_fail=on_fail, on_error=on_error, lazy_judge=lazy)
        decision = gate.run(agent)
        return decision.action, decision.output, agent.calls

    assert outcome(lazy=True) == outcome(lazy=False)


def test_the_judge_is_asked_only_while_its_verdict_matters():
    scripted = ScriptedJudge(5)
    rubric = Rubric(
        [("brief", 0.5, checks.word_count(max=2)), ("tone", 0.5, SCALE)], judge=scripted
    )
    gate = Gate(rubric, {0.8: Accept()}, lazy_judge=True)
    hopeless = gate.decide("far too many words").result
    assert (hopeless.criteria["tone"].status, hopeless.complete) == ("skipped", False)
    assert scripted.requests == []
    assert gate.decide("short enough").action == "accept"
    assert len(scripted.requests) == 1
