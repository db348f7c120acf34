import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from rubricgate import Accept, Anchored, Criterion, Gate, Retry, Review, Rubric, checks
from rubricgate.analysis import drift, report
from rubricgate.store import Store
from tests.postgres import Postgres
from tests.store.helpers import record_at

from .support import TWO, strict_json

START = datetime(2026, 1, 1, tzinfo=UTC)
GATE = Gate(TWO, {0.6: Accept()})
REWEIGHTED = Gate(
    Rubric(
        [replace(c, weight=w) for c, w in zip(TWO.criteria, (0.4, 0.6), strict=True)], version=2
    ),
    {0: Accept()},
)
GOOD, BAD = (1, 1), (0, 0)


@pytest.fixture
def store():
    with Store("gate.db") as store:
        yield store


@pytest.fixture(scope="module")
def server():
    with Postgres.running() as server:
        yield server


def record(store, marks, *, gate=GATE, minute=0):
    ids = []
    for offset, (tone, facts) in enumerate(marks, minute):
        decision = gate.decide("text", {"tone": tone, "facts": facts})
        record_at(store, decision, gate, START + timedelta(minutes=offset))
        ids.append(decision.id)
    store.flush()
    return ids


def calls(count, tone=0.8, facts=0.8):
    rng = random.Random(count)
    return [[mean + rng.uniform(-0.2, 0.2) for mean in (tone, facts)] for _ in range(count)]


def test_a_stable_stream_raises_no_alarm(store, run):
    record(store, calls(600))
    result = run("drift --store gate.db --json")
    assert (result.exit_code, strict_json(result.stdout)["alarm"]) == (0, False)


def test_an_alarm_names_the_criterion_that_slipped_first_and_when(store, run):
    record(store, calls(400) + calls(150, tone=0.6) + calls(150, tone=0.6, facts=0.6))
    alarms = [alarm for alarm in drift(store).revisions[0].alarms if alarm.criterion]
    assert [alarm.criterion for alarm in alarms] == ["tone", "facts"]
    assert abs(alarms[0].began - (START + timedelta(minutes=400))) < timedelta(minutes=10)
    low, high = alarms[0].interval
    assert -0.25 < low < alarms[0].after - alarms[0].before < high < -0.15
    assert report(store).revisions[0].slipped_first == "tone"
    result = run("drift --store gate.db")
    assert result.exit_code == 1
    assert "tone slipped first" in result.stdout


def test_a_lasting_drop_alarms_after_leaving_the_window_until_since_moves_on(store):
    record(store, calls(300) + calls(500, tone=0.5))
    assert drift(store, window=200).alarm
    assert not drift(store, since=START + timedelta(minutes=300)).alarm


def test_a_floor_catches_a_gate_that_was_never_good(store):
    record(store, calls(200, 0.6, 0.6))
    assert not drift(store).alarm
    (alarm,) = drift(store, floor=0.8).revisions[0].alarms
    assert (alarm.criterion, alarm.before) == (None, 0.8)


def test_a_new_definition_starts_afresh(store):
    record(store, calls(200) + calls(100, 0.3, 0.3))
    record(store, calls(200, 0.3, 0.3), gate=REWEIGHTED, minute=300)
    found = drift(store)
    assert [(r.version, r.current, bool(r.alarms)) for r in found.revisions] == [
        (1, False, True),
        (2, True, False),
    ]
    assert drift(store, revision=found.revisions[0].revision).revisions == found.revisions[:1]
    assert not found.alarm


def test_a_new_version_of_one_definition_is_held_against_the_old(store):
    record(store, [GOOD] * 300)
    same = Gate(Rubric(TWO.criteria, version=2), {0.6: Accept()})
    ids = record(store, [BAD] * 300, gate=same, minute=300)
    found = drift(store)
    alarm = found.revisions[1].alarms[0]
    assert found.alarm
    assert (alarm.began_id, alarm.before, alarm.after, alarm.before_window) == (ids[0], 1, 0, False)


def test_a_revision_that_was_rolled_back_stops_alarming(store):
    record(store, [GOOD] * 10)
    record(store, [GOOD] * 50 + [BAD] * 20, gate=REWEIGHTED, minute=10)
    record(store, [GOOD] * 10, minute=80)
    assert drift(store).alarm
    record(store, [GOOD] * 500, minute=90)
    assert not drift(store).alarm


def test_a_blip_recovers_and_does_not_mask_a_new_fault(store, run):
    ids = record(store, [GOOD] * 300 + [BAD] * 10 + [GOOD] * 1690)
    quiet = run("drift --store gate.db")
    assert (quiet.exit_code, "recovered" in quiet.stdout) == (0, True)
    ids += record(store, [BAD] * 300, minute=2000)
    found = drift(store)
    (revision,) = found.revisions
    assert {(a.began_id, a.before, a.after) for a in revision.alarms} == {(ids[2000], 1, 0)}
    assert {(a.began_id, a.ended_id) for a in revision.recovered} == {(ids[300], ids[310])}
    assert (
        f"from 1.00 to 0.00; find what changed around 2026-01-02 09:20 UTC (call {ids[2000]})"
        in (found.advice)
    )


def test_a_small_lasting_drop_does_not_mask_a_deep_one(store):
    ids = record(store, calls(300) + calls(600, 0.6, 0.6) + [BAD] * 50)
    alarms = drift(store).revisions[0].alarms
    assert {(a.began_id, round(a.before, 1), a.after) for a in alarms} == {(ids[900], 0.6, 0)}


@pytest.mark.parametrize("good", [100, 700, 1790])
def test_an_onset_before_the_window_is_traced(store, good):
    ids = record(store, calls(good) + calls(2000 - good, 0.3, 0.3))
    found = drift(store, window=200)
    assert {(a.began_id, a.before_window) for a in found.revisions[0].alarms} == {(ids[good], True)}
    assert all(a.before == pytest.approx(0.8, abs=0.03) for a in found.revisions[0].alarms)
    assert "before the window of 200 calls" in found.advice


def test_an_outage_alarms_on_the_unscored_share_and_is_no_drop_in_the_score(store, run):
    ids = record(store, calls(400) + [(None, 0.8)] * 200)
    (revision,) = drift(store).revisions
    (alarm,) = revision.alarms
    assert (alarm.kind, alarm.began_id, alarm.before, alarm.after) == ("unscored", ids[400], 0, 1)
    result = run("drift --store gate.db")
    assert (result.exit_code, revision.unscored) == (1, 200)
    assert "100% of the calls could not be scored" in result.stdout
    record(store, calls(50), minute=600)
    assert not drift(store).alarm


def test_a_gate_that_never_could_score_alarms_beside_a_healthy_one(store):
    record(store, calls(100))
    record(store, [(None, 1), GOOD] * 50, gate=Gate(TWO, {0.6: Accept()}, name="broken"))
    assert "Alarm on broken: 50% of the calls could not be scored" in drift(store).advice


def test_a_judge_that_was_skipped_is_a_failure_and_no_outage(store):
    rule = Criterion("tone", 0.5, checks.from_context("tone"), required=True)
    judged = Criterion("helpful", 0.5, Anchored({1: "No.", 5: "Yes."}))
    rubric = Rubric([rule, judged], judge=lambda request: {"helpful": (5, "")})
    record(store, [GOOD] * 200 + [BAD] * 300, gate=Gate(rubric, {1: Accept()}, lazy_judge=True))
    (revision,) = report(store).revisions
    assert (revision.mean, revision.unscored) == (0.4, 0)
    assert {alarm.kind for alarm in drift(store).revisions[0].alarms} == {"criterion", "score"}


def test_retries_do_not_hide_decay(store):
    rubric = Rubric([("right", 1, checks.equals("right"))])
    gate = Gate(rubric, {1: Accept(), 0: Retry(1, feedback=False)}, store=store)
    for first in ["right"] * 200 + ["wrong"] * 50:
        assert gate.run(next, iter([first, "right"])).action == "accept"
    (revision,) = report(store).revisions
    assert (revision.mean, revision.retried, revision.actions) == (0.8, 50, {"accept": 1})
    assert drift(store).alarm


def assert_sums_up(store):
    record(store, [(1, 1), (0.7, 0.7), (0.2, 0), (0, 0), (None, 1)])
    record(store, [(0, 0)], gate=Gate(TWO, {0.6: Accept()}, name="trial", shadow=True))
    live, trial = report(store).revisions
    assert (live.calls, live.unscored, live.mean) == (5, 1, 0.45)
    assert live.histogram == (1, 1, 0, 0, 0, 0, 0, 1, 0, 1)
    assert (live.actions, trial.actions) == ({"reject": 0.6, "accept": 0.4}, {"shadow reject": 1})
    assert [(name, c.mean, c.failed, c.errors) for name, c in live.criteria.items()] == [
        ("tone", 0.475, 3, 1),
        ("facts", 0.54, 3, 0),
    ]
    assert drift(store, gate="rubric", window=2).revisions[0].calls == 2


def test_a_report_keeps_incomplete_scores_apart(store, run):
    assert_sums_up(store)
    assert len(strict_json(run("report --store gate.db --json").stdout)["revisions"]) == 2
    assert "shadow reject 100%" in run("report --store gate.db --gate trial").stdout


def test_postgres_gives_the_same_report(server):
    with Store(server.new_database()) as store:
        assert_sums_up(store)


@pytest.mark.parametrize("command", ["report", "drift"])
def test_no_calls_and_no_store_are_not_fine(store, run, command):
    record(store, calls(3))
    assert run(f"{command} --store gate.db --gate typo").exit_code == 2
    assert run(f"{command} --store typo.db").exit_code == 2


def test_a_shadow_gate_hides_no_alarm_of_the_live_one(store):
    record(store, [GOOD] * 100 + [BAD] * 30)
    record(store, [GOOD], gate=replace(REWEIGHTED, shadow=True), minute=130)
    found = drift(store)
    assert [(r.mode, r.current, bool(r.alarms)) for r in found.revisions] == [
        ("live", True, True),
        ("shadow", True, False),
    ]
    assert not drift(store, mode="shadow").alarm


def test_a_veto_scores_0(store):
    required = Criterion("facts", 0, checks.from_context("facts"), required=True)
    gate = Gate(Rubric([replace(TWO.criteria[0], weight=1), required]), {1: Accept()})
    record(store, [GOOD] * 50 + [(1, 0)] * 50, gate=gate)
    (revision,) = report(store).revisions
    assert (revision.mean, revision.histogram[0]) == (0.5, 50)
    assert {alarm.kind for alarm in drift(store).revisions[0].alarms} == {"criterion", "score"}


def assert_outlasts_prunes(store):
    ids = record(store, [GOOD] * 200 + [BAD, GOOD] * 150)
    for minutes in (100, 300):
        store.prune(before=START + timedelta(minutes=minutes), text_only=False)
    alarm = drift(store).revisions[0].alarms[0]
    assert (alarm.before, alarm.began) == (1, START + timedelta(minutes=200))
    assert (alarm.began_id, len(store.decisions())) == ("pruned", len(ids) - 300)
    assert not drift(store, since=START + timedelta(minutes=200)).alarm


def test_a_lasting_alarm_outlasts_prunes(store):
    assert_outlasts_prunes(store)


def assert_remembers_a_bad_day(store):
    ids = record(store, [GOOD] * 240 + [BAD, GOOD] * 90 + [GOOD] * 400)
    (revision,) = drift(store, window=100).revisions
    (fault,) = revision.recovered
    assert (fault.began_id, fault.ended_id) == (ids[240], ids[420])
    assert fault.after == pytest.approx(0.5, abs=0.02)
    assert (revision.alarms, fault.before_window) == ((), True)


def test_a_bad_day_is_remembered_after_it_left_the_window(store):
    assert_remembers_a_bad_day(store)


@pytest.mark.parametrize("check", [assert_outlasts_prunes, assert_remembers_a_bad_day])
def test_postgres_gives_the_same_alarms(server, check):
    with Store(server.new_database()) as store:
        check(store)


def test_reviewers_rulings_raise_an_alarm_that_the_scores_do_not(store):
    gate = Gate(TWO, {0.6: Accept()}, store=store, audit=1)
    for is_good in [True] * 100 + [False, True, True] * 10:
        id = gate.decide("text", {"tone": 1, "facts": 1}).id
        store.resolve(id, Review.approve() if is_good else Review.reject())
    found = drift(store)
    assert [(alarm.kind, alarm.before) for alarm in found.revisions[0].alarms] == [("reviews", 1)]
    assert "reviewers approve 66.7% of its audited answers, down from 100%" in found.advice


def test_a_criterion_about_other_tools_is_out_of_its_rates(store):
    small = Criterion("small", 1, checks.in_range(max=9), field="amount", tools=["refund"])
    gate = Gate(Rubric([small]), {1: Accept()}, stage="tool_call", store=store)
    for tool, amount in [("refund", 5), ("refund", 50), ("lookup", 0)]:
        gate.decide({"amount": amount}, {"tool": tool})
    (revision,) = report(store).revisions
    assert (revision.unscored, revision.criteria["small"].mean) == (0, 0.5)
