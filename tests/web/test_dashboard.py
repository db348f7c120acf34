import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from rubricgate import Accept, Criterion, Fallback, Retry, Review, Rubric, analysis, checks
from rubricgate.store import Store
from rubricgate.testing import ScriptedAgent
from rubricgate.web import _app, _dashboard
from tests.web.helpers import (
    NOON,
    audit,
    escalate,
    figures,
    gate_on,
    links,
    listed,
    on_both_databases,
    record,
    rubric,
    spells,
    traces,
    words,
)


@pytest.mark.parametrize("path", ["/", "/dashboard", "/decisions", "/calibration"])
def test_an_empty_store_says_what_to_do(client, path):
    assert "Nothing has been recorded yet" in words(client.get(path))


@on_both_databases
def test_revisions_are_marked_and_backfills_are_their_own_series(store, client):
    record(store, 9, ["good", "bad"])
    record(store, 8, ["good"])
    record(store, 3, ["good"], rubric(2, level=5))
    store.backfill(rubric(2, level=5))
    scores = figures(client.get("/dashboard"))[0]
    assert spells(traces(scores)["First attempt"]) == [[0.45, 0.85], [1]]
    assert spells(traces(scores)["Backfilled with v2"]) == [[0.6, 1]]
    starts = [f"{NOON - timedelta(days=days):%Y-%m-%d %H:%M:%S}.000" for days in (9, 3)]
    assert [(line["x0"], line["x1"]) for line in scores["layout"]["shapes"]] == [
        (start, start) for start in starts
    ]
    assert [label["text"] for label in scores["layout"]["annotations"]] == ["v1", "v2"]


def test_revisions_within_one_second_are_told_apart(store, client):
    for version in (1, 2):
        store.clock = NOON - timedelta(days=1, milliseconds=-300 * version)
        gate_on(store, rubric(version)).decide("good")
    first, second = figures(client.get("/dashboard"))[0]["layout"]["shapes"]
    assert first["x0"] < second["x0"]


def test_a_line_does_not_cross_the_time_before_a_rollback(store, client):
    for days_ago, revision in [(9, rubric()), (6, rubric(2, level=5)), (3, rubric())]:
        record(store, days_ago, ["good"], revision)
    scores = figures(client.get("/dashboard"))[0]
    assert spells(traces(scores)["First attempt"]) == [[0.85], [0.85], [1]]


@on_both_databases
def test_unscored_calls_are_apart_from_every_mean_and_rate(store, client):
    measured = Rubric([("b", 0.5, lambda n, _: 1 / n), ("a", 0.5, lambda n, _: n < 3)])
    *_, unscored = record(store, 1, [1, 1, 2, 4, 0], measured, policy={0.75: Accept()})
    response = client.get("/dashboard")
    scores, actions, distribution = map(traces, figures(response))
    assert spells(scores["First attempt"]) == [[round((1 + 1 + 0.75 + 0.125) / 4, 3)]]
    assert scores["Not fully scored"]["y"] == [1]
    assert {name: bars["y"] for name, bars in actions.items()} == {"Accept": [0.6], "Reject": [0.4]}
    assert {name: dict(zip(t["x"], t["y"], strict=True)) for name, t in distribution.items()} == {
        "Reject from 0": {0.1: 0.25},
        "Accept from 0.75": {0.75: 0.25, 1: 0.5},
    }
    shown = words(response)
    assert "Accepted 60% 3 calls" in shown
    assert "Not fully scored 20% 1 call" in shown
    assert "b 50% 1 0 a 80% 0 0" in shown
    assert listed(client.get("/decisions?only=unscored"), "decisions") == [unscored]


def test_the_gate_the_period_and_the_revision_can_be_chosen(store, client):
    record(store, 50, ["good"] * 2, rubric(level=5))
    record(store, 10, ["good"], rubric(2))
    record(store, 10, ["good"] * 4, name="triage")
    assert "Calls 1 " in words(client.get("/dashboard"))
    assert "Calls 4 " in words(client.get("/dashboard?gate=triage"))
    assert "No calls in this period" in words(client.get("/dashboard?days=7"))
    response = client.get("/dashboard?days=all")
    assert "Calls 3 " in words(response)
    assert "Mean 0.85" in words(response)
    assert "Mean 1.00" in words(client.get(links(response, "#revision")[0]))
    assert client.get("/dashboard?days=2").status_code == 400
    assert "'triage'" in words(client.get("/dashboard?gate=triag"))


@on_both_databases
def test_a_drop_raises_an_alarm_for_its_own_revision(store, client):
    def version(number):
        criteria = [("filled", 0.5, checks.not_blank()), ("polite", 0.5, checks.contains("please"))]
        return Rubric(criteria, version=number)

    policy = {0: Accept()}
    record(store, 3, ["please"] * 200, version(1), policy=policy)
    assert "No drift alarm" in words(client.get("/dashboard"))
    record(store, 2, ["no"] * 60, version(1), policy=policy)
    shown = words(client.get("/dashboard"))
    assert "polite from 1.00 to 0.00" in shown
    assert "filled from" not in shown
    record(store, 1, ["please"], version(2), policy=policy)
    assert "No drift alarm" in words(client.get("/dashboard"))


def test_slow_statistics_are_no_outage(store, client, monkeypatch):
    record(store, 1, ["good"])
    risk = analysis.risk
    monkeypatch.setattr(_app, "STORE_TIMEOUT", 1.5)
    monkeypatch.setattr(analysis, "risk", lambda *a, **k: time.sleep(1.6) or risk(*a, **k))
    assert client.get("/dashboard").status_code == 200


def test_shadow_calls_are_called_so(store, client):
    record(store, 1, ["bad"], policy={0.8: Accept(), 0: Retry()}, shadow=True)
    assert "In shadow mode it changes nothing" in words(client.get("/dashboard"))


def test_the_page_does_not_grow_with_the_calls(store, client):
    brief = Rubric([Criterion("brief", 1, checks.length(max=2))])
    sizes = []
    for calls in (10, 300):
        for days_ago in (3, 2, 1):
            record(store, days_ago, ["a", "long"] * calls, brief, policy={1: Accept()})
        sizes.append(
            [len(trace["x"]) for f in figures(client.get("/dashboard")) for trace in f["data"]]
        )
    assert sizes[0] == sizes[1]


@on_both_databases
def test_decisions_of_the_same_instant_are_each_listed_once(store, client):
    made = record(store, 1, ["good"] * 55)
    first = client.get("/decisions")
    second = client.get(links(first, "before=")[0])
    assert listed(first, "decisions") + listed(second, "decisions") == sorted(made, reverse=True)


def test_a_decision_is_a_timeline(store, client):
    gate = gate_on(store, policy={0.8: Accept(), 0: Retry(1, then=Fallback("Sorry."))})
    decision = gate.run(ScriptedAgent("One.", "Two."), question="Well?")
    shown = words(client.get(f"/decisions/{decision.id}"))
    places = [shown.index(text) for text in ("Well?", "One.", "Two.", "got this instead: Sorry.")]
    assert places == sorted(places)
    assert client.get("/decisions/nothing").status_code == 404


@on_both_databases
def test_calibration_plots_reviewers_against_the_machine(store, client):
    first = audit(store)
    assert "No reviews under this revision yet" in words(client.get("/calibration"))
    store.resolve(first, Review.approve(scores={"overall": 1}))
    assert "1 review " in words(client.get("/calibration"))
    for mark in (0, 0, 0.5):
        store.resolve(escalate(store), Review.reject(scores={"overall": mark, "tone": 3}))
    response = client.get("/calibration")
    overall, tone = (figure["data"][0] for figure in figures(response))
    dots = set(zip(overall["x"], overall["y"], overall["text"], strict=True))
    assert dots == {(1, 0.85, 1), (0, 0.05, 2), (0.5, 0.05, 1)}
    assert (tone["x"], tone["y"]) == ([3], [2])
    for trace in (overall, tone):
        opened = [client.get(f"{trace['meta']}&{query}") for query in trace["customdata"]]
        assert [len(listed(page, "decisions")) for page in opened] == trace["text"]
    pearson = analysis.calibrate(store=store).overall.pearson
    assert f"Correlation (Pearson) {pearson:.2f}" in words(response)


def test_calibration_reads_only_the_latest_reviews(store, client, monkeypatch):
    monkeypatch.setattr(_dashboard, "MAX_REVIEWS", 3)
    for age in range(5, 0, -1):
        [id] = record(store, age, ["good"], audit=1.0)
        store.resolve(id, Review.approve() if age < 4 else Review.reject())
    shown = words(client.get("/calibration"))
    assert "the latest 3 reviewed calls" in shown
    assert "3 good, 0 bad" in shown


@on_both_databases
def test_periods_with_no_calls_and_a_gate_that_was_all_pruned_have_a_page(store, client):
    record(store, 5, ["good", "good", "bad"])
    for query in ("since=2990-01-01", "until=1971-01-01", "since=1971-01-01&until=1980-01-01"):
        assert "No calls in this period" in words(client.get(f"/dashboard?{query}")), query
    assert "Calls 3 " in words(client.get("/dashboard?since=1971-01-01&until=2990-01-01"))
    store.prune(NOON - timedelta(days=1), text_only=False)
    assert "have been pruned" in words(client.get("/dashboard"))
    store.resolve(store.tickets()[0].id, Review.reject())
    store.prune(NOON + timedelta(days=2), text_only=False)
    assert "have been pruned" in words(client.get("/dashboard?days=all"))
    assert client.get("/calibration").status_code == client.get("/decisions").status_code == 200


@on_both_databases
def test_calls_written_at_once_by_several_stores_are_each_counted_once(url, client):
    def write(_):
        with Store(url, buffer=0) as own:
            gate = gate_on(own)
            for number in range(10):
                gate.decide("good")
                gate.decide("good", id=f"shared {number}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert "Calls 50 " in words(client.get("/dashboard"))
