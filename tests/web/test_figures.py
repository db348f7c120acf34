"""Every figure means what it says, and opens the calls that it counts."""

import random
import re
from datetime import UTC, datetime, timedelta
from html import unescape

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Reject,
    Retry,
    Review,
    Rubric,
    analysis,
    checks,
)
from rubricgate.store._queries.filters import CallFilter
from rubricgate.store._queries.summaries import totals
from rubricgate.store._schema import to_micros
from rubricgate.store._store import read
from rubricgate.testing import ScriptedAgent, ScriptedJudge
from tests.web import sample
from tests.web.helpers import (
    NOON,
    Backdated,
    audit,
    captions,
    completion,
    figures,
    gate_on,
    is_good,
    links,
    listed,
    on_both_databases,
    record,
    rubric,
    spells,
    total,
    traces,
    words,
)

RULE = Rubric([("good", 1, is_good)], name="reply")
STRICT = {0.8: Accept(), 0: Reject()}


def days_ago(days):
    return f"{NOON - timedelta(days=days):%Y-%m-%d %H:%M:%S}.000"


def mixed(bad, calls):
    """Answers of which `bad` are bad, spread evenly."""
    return ["bad" if n * bad % calls < bad else "good" for n in range(calls)]


def counts_in_links(response):
    """Each link to a list whose text gives a number of calls, with that number."""
    for href, inner in re.findall(r'<a href="(/decisions\?[^"]*)">(.*?)</a>', response.text, re.S):
        text = " ".join(re.sub("<.*?>", " ", inner).split())
        if count := re.search(r"^(?:Calls )?(\d+)(?: of| in|$)|(\d+) calls?$", text):
            yield unescape(href), int(count[1] or count[2])


def counts_in_charts(response):
    """The first and last point of each trace, with the number of calls in its tooltip."""
    for trace in (trace for figure in figures(response) for trace in figure["data"]):
        sizes = trace.get("text") or trace.get("hovertext") or trace["y"]
        points = [pair for pair in zip(trace["customdata"], sizes, strict=True) if pair[0]]
        for query, size in (points[0], points[-1]):
            yield f"{trace['meta']}&{query}", int(str(size).split()[0])


@on_both_databases
def test_every_figure_opens_exactly_its_calls(store, client):
    sample.fill(store, calls=200)
    response = client.get("/dashboard?days=30")
    week = client.get("/dashboard?days=7")
    counted = dict(
        [*counts_in_links(response), *counts_in_links(week), *counts_in_charts(response)]
    )
    assert len(counted) > 30
    for address, calls in counted.items():
        page = client.get(address)
        hidden = re.search(r"(\d+) of them cannot", page.text)
        assert total(page) == calls, address
        assert page.text.count(" data-row") == min(calls - int(hidden[1] if hidden else 0), 50)


@on_both_databases
def test_sums_agree_with_the_calls_in_any_period(store):
    chance, gate = random.Random(0), gate_on(store, RULE)
    for _ in range(120):
        store.clock = NOON - timedelta(minutes=chance.choice([30, 120, 6000]) * chance.random())
        gate.decide(chance.choice(["good", "good", "bad"]))
    store.prune(NOON - timedelta(days=3), text_only=False)
    calls = [(to_micros(call.created_at), call.score) for call in store.decisions()]
    edges = [at + shift for at, _ in calls for shift in (0, 1, -at % 3_600_000_000)]
    with read(store) as connection:
        for _ in range(60):
            since, until = sorted(chance.sample(edges, 2))
            wanted = CallFilter(gate="reply").clipped(since, until)
            [(_, *sums)] = totals(connection, wanted, "gate", "calls", "score") or [("", 0, 0)]
            scores = [score for at, score in calls if since <= at < until]
            assert sums == [len(scores), sum(scores)]


@on_both_databases
def test_any_date_range_is_shown_beside_the_period_before(store, client):
    for age, bad in [(14, 9), (13, 5), (12, 5), (11, 1), (10, 1), (9, 9)]:
        record(store, age, mixed(bad, 10), RULE, policy=STRICT)
    since, until = (f"{NOON - timedelta(days=age):%Y-%m-%d}" for age in (11, 10))
    response = client.get(f"/dashboard?since={since}&until={until}")
    shown = words(response)
    assert "Rejected 10% 2 calls was 50%" in shown
    assert "Mean 0.90, was 0.50" in shown
    assert "good 90% 0 0 50%" in shown
    assert [total(client.get(link)) for link in links(response, "only=reject")] == [2, 10]


def test_vetoed_calls_are_drawn_apart_and_the_criterion_is_named(store, client):
    criteria = [("filled", 1, checks.not_blank()), Criterion("safe", 0, is_good, required=True)]
    record(store, 1, mixed(3, 10), Rubric(criteria), policy=STRICT)
    response = client.get("/dashboard")
    scores, _, distribution = map(traces, figures(response))
    shares = {name: bars["y"] for name, bars in distribution.items()}
    assert shares == {"Vetoed by safe": [0.3], "Accept from 0.8": [0.7]}
    assert scores["Vetoed"]["y"] == [3]
    assert "Vetoed 30% 3 calls" in words(response)
    assert "safe 3 30% filled 0 0%" in words(response)
    assert "Mean 0.70" in words(response)


@on_both_databases
def test_shadow_calls_are_apart_from_what_customers_got(store, client):
    record(store, 6, mixed(8, 20), RULE, policy=STRICT, shadow=True)
    record(store, 3, mixed(2, 20), RULE, policy=STRICT)
    record(store, 2, mixed(8, 20), Rubric(RULE.criteria, name="reply", version=2), shadow=True)
    live = client.get("/dashboard")
    assert "Rejected 10% 2 calls" in words(live)
    assert "would have stopped 40% of 40 shadow calls" in words(live)
    assert [captions(figure) for figure in figures(live)[:2]] == [
        {"v1": days_ago(3), "Went live": days_ago(3)},
        {"Went live": days_ago(3)},
    ]
    shadow = client.get(links(live, "mode=shadow")[0])
    assert "Would reject 20% 8 calls" in words(shadow)
    assert captions(figures(shadow)[1]) == {"New policy": days_ago(2)}


def test_the_stages_of_one_gate_are_apart(store, client):
    record(store, 1, ["good"] * 3, RULE)
    record(store, 1, ["good"] * 2, RULE, stage="input")
    answers = client.get("/dashboard")
    assert re.search("Live answers: .* Calls 3 ", words(answers))
    inputs = client.get(links(answers, "stage=input")[0])
    assert re.search("Live user messages: .* Calls 2 ", words(inputs))


@on_both_databases
def test_reviewers_rulings_are_shown_by_period(store, client):
    for age, rejected in [(13, 0), (10, 0), (2, 3)]:
        for number, id in enumerate(record(store, age, ["good"] * 10, RULE, audit=1.0)):
            store.resolve(id, Review.reject() if number < rejected else Review.approve())
    response = client.get("/dashboard?days=7")
    assert "Accepted calls, at random 3 of 10 (30%) 0 of 20 (0%)" in words(response)
    assert [total(client.get(link)) for link in links(response, "ruling=bad")] == [3, 0]
    assert spells(traces(figures(response)[0])["Audits that reviewers approved"]) == [[0.7]]


def test_a_new_version_is_compared_with_all_calls_of_the_period_before(store, client):
    record(store, 10, mixed(1, 20), RULE, policy=STRICT)
    second = Rubric(RULE.criteria, name="reply", version=2)
    record(store, 8, ["good"], second, policy=STRICT)
    record(store, 2, mixed(3, 10), second, policy=STRICT)
    shown = words(client.get("/dashboard?days=7"))
    assert "Mean 0.70, was 0.95 under v1 and v2" in shown
    assert "good 70% 0 0 95.2%" in shown


@on_both_databases
def test_a_backfill_shows_its_vetoes_and_opens_its_own_scores(store, client):
    record(store, 9, ["good", "good, says ana@shop.example"] * 5, RULE)
    private = Criterion("private", 0, checks.no_pii(), required=True)
    second = Rubric([*RULE.criteria, private], name="reply", version=2)
    record(store, 2, ["good", "good, says ana@shop.example"], second)
    record(store, 3, ["good"] * 8, RULE)
    store.backfill(second, until=NOON - timedelta(days=5))
    response = client.get("/dashboard")
    assert "It would have vetoed 5 calls" in words(response)
    assert "Vetoed 50% 1 call of the 2 that it could veto" in words(response)
    line = traces(figures(response)[0])["Backfilled with v2"]
    assert spells(line) == [[0.5]]
    address = f"{line['meta']}&{line['customdata'][0]}"
    failures = client.get(f"{address}&criterion=private")
    assert (total(client.get(address)), total(failures)) == (10, 5)
    timeline = words(client.get(f"/decisions/{listed(failures, 'decisions')[0]}"))
    assert re.search("under version 2 Vetoed.* Failed private", timeline)


@on_both_databases
def test_pruned_days_are_marked_and_in_no_rate(store, client):
    for age in (20, 16, 10, 2):
        record(store, age, mixed(1, 20), RULE)
    store.prune(NOON - timedelta(days=14), text_only=False)
    response = client.get("/dashboard")
    assert "Escalated 5% 2 calls" in words(response)
    assert "have been pruned" in words(response)
    scores, actions, _ = figures(response)
    assert traces(actions)["Escalate"]["y"] == [0.05, 0.05]
    assert "Pruned" in captions(scores)
    shown = words(client.get(f"/dashboard?since={NOON - timedelta(days=9):%Y-%m-%d}"))
    assert "before, which is all that the store has (20 calls) " in shown
    assert "Calls 20 in all Retried" in shown


def test_a_backfill_is_set_against_the_same_calls(url, client):
    with Backdated(url) as store:
        record(store, 2, mixed(2, 20), RULE)
        for version in (2, 3):
            store.backfill(Rubric(RULE.criteria, name="reply", version=version))
    response = client.get("/dashboard")
    lines = traces(figures(response)[0])
    assert spells(lines["First attempt"]) == [[0.9]]
    assert spells(lines["Backfilled with v2"]) == spells(lines["The same calls before v2"]) == [[0]]
    assert lines["Backfilled with v2"]["text"][0] == "2 calls"
    assert lines["Backfilled with v2"]["line"] != lines["Backfilled with v3"]["line"]
    assert "The backfill with v2 covers 2 of 20 calls" in words(response)


def test_a_raised_threshold_leaves_the_past_as_it_was(store, client):
    graded = Rubric([("mark", 1, lambda output, _: output)])
    record(store, 4, [0.7] * 3, graded, policy={0.5: Accept()})
    record(store, 2, [0.7], graded, policy={0.9: Accept()})
    scores, _, distribution = figures(client.get("/dashboard"))
    assert {name: t["y"] for name, t in traces(distribution).items()} == {
        "Accept": [0.75],
        "Reject": [0.25],
    }
    assert captions(distribution) == {"was 0.5": 0.5, "now 0.9": 0.9}
    assert captions(scores)["New policy"] == days_ago(2)


def test_an_alarm_does_not_depend_on_the_period_and_opens_its_calls(store, client):
    record(store, 12, ["good"] * 300, RULE, policy=STRICT)
    for age in (8, 2):
        record(store, age, mixed(30, 60), RULE, policy=STRICT)
    for days in (1, 7, 30):
        response = client.get(f"/dashboard?days={days}")
        onset = NOON - timedelta(days=8)
        assert f"began to fall around {onset.day} {onset:%b %Y}, 12:00" in words(response)
    assert total(client.get(links(response, "criterion=good")[0])) == 60


def test_a_busy_gate_shows_the_true_onset_and_an_earlier_recovery(url, client):
    with Backdated(url) as store:
        for age, bad in [(15, 0), (14, 0), (13, 0), (12, 150), (11, 0), (10, 0), (7, 0)]:
            record(store, age, mixed(bad, 300), RULE, policy=STRICT)
        store.flush()
        shown = words(client.get("/dashboard"))
        assert "Recovered." in shown
        assert "Drift alarm" not in shown
        assert captions(figures(client.get("/dashboard"))[0])["Recovered"] >= days_ago(12)
        for age in range(6, 0, -1):
            record(store, age, mixed(400, 1000), RULE, policy=STRICT)
    response = client.get("/dashboard")
    assert "Drift alarm" in words(response)
    assert captions(figures(response)[0])["Drop"] == days_ago(6)


def test_an_unlucky_hour_does_not_date_a_later_drop(url, client):
    hours = [3] * 10 + [9] + [3] * 10 + [60] * 4 + [3] * 50  # Bad answers in 100.
    with Backdated(url) as store:
        for hour, bad in enumerate(hours):
            record(store, 5 - hour / 24, mixed(bad, 100), RULE, policy=STRICT)
    marks = captions(figures(client.get("/dashboard"))[0])
    assert (marks["Drop"], marks["Recovered"]) == (days_ago(5 - 21 / 24), days_ago(5 - 25 / 24))


def test_days_with_no_calls_are_gaps_and_the_axis_runs_to_now(store, client):
    for age in (20, 19, 8, 7, 6):
        record(store, age, ["good"])
    began = datetime.now(UTC)
    scores = figures(client.get("/dashboard"))[0]
    assert spells(traces(scores)["First attempt"]) == [[0.85] * 2, [0.85] * 3]
    assert scores["layout"]["xaxis"]["range"][1] >= f"{began:%Y-%m-%d %H:%M:%S}"
    assert traces(scores)["First attempt"]["text"][0] == "1 call, by v1"


def test_answers_that_a_rule_failed_before_the_judge_ran_are_failures(store, client):
    record(store, 1, mixed(6, 10), rubric(level=5), policy=STRICT, lazy_judge=True)
    response = client.get("/dashboard")
    scores = traces(figures(response)[0])
    assert spells(scores["First attempt"])[0][0] <= 0.4
    assert "Not fully scored" not in scores
    assert "Not fully scored 0% 0 calls" in words(response)
    assert "Unscored" not in words(client.get("/decisions")).partition("Shadow Any")[2]


def test_calibration_opens_on_the_live_revision(store, client):
    retired = audit(store)
    store.clock += timedelta(seconds=1)
    gate_on(store, rubric(2, level=5)).decide("good")
    store.resolve(retired, Review.approve(scores={"overall": 1}))
    response = client.get("/calibration")
    assert "under rubric v2." in words(response)
    assert "No reviews under this revision yet" in words(response)
    assert "which these calls no longer use" in words(client.get(links(response, "#revision")[0]))


def rule_on_all(store, gate, answers):
    for answer in answers:
        id = gate.decide(answer).id
        store.resolve(id, Review.approve() if "good" in answer else Review.reject())


def test_calibration_trusts_a_gate_that_catches_all_and_no_random_judge(store, client):
    policy, chance = {0.6: Accept(), 0: Escalate()}, random.Random(0)
    rule_on_all(store, gate_on(store, RULE, policy, audit=1.0, name="ruled"), mixed(15, 75))
    shown = words(client.get("/calibration?gate=ruled"))
    assert "Trusted." in shown
    assert "Bad ones that today’s policy stops 100%" in shown

    judge = ScriptedJudge(*({"tone": chance.randint(1, 5)} for _ in range(100)))
    criteria = [("good", 0.7, is_good), ("tone", 0.3, Anchored({1: "Rude.", 5: "Kind."}))]
    guessing = gate_on(store, Rubric(criteria, judge=judge), policy, audit=1.0, name="guessing")
    rule_on_all(store, guessing, mixed(50, 100))
    shown = words(client.get("/calibration?gate=guessing"))
    assert "Trusted." not in shown
    assert re.search(r"tone ?0\.\d\d ?1\.00 ?Untrusted", shown)


@on_both_databases
def test_the_headline_is_the_risk_bound_and_opens_its_audits(store, client):
    rule_on_all(store, gate_on(store, rubric(), audit=1.0), ["good"] * 3)
    gate = gate_on(store, RULE, audit=1.0)
    gate.decide("good")
    assert "Bad share unknown" in words(client.get("/dashboard"))
    store.resolve(store.tickets()[0].id, Review.reject())
    rule_on_all(store, gate, ["good"] * 29 + ["bad"] * 2)
    response, upper = client.get("/dashboard"), analysis.risk(store, "reply").upper
    shown = float(re.search(r"At most ([\d.]+)% of the answers", words(response))[1]) / 100
    assert upper <= shown < upper + 0.001
    assert "1 bad in 30 random audits" in words(response)
    assert total(client.get(links(response, "counted=risk")[0])) == 30


@on_both_databases
def test_cost_is_per_delivered_answer(store, client):
    gate = gate_on(store, RULE, {1: Accept(), 0: Retry(1)})
    gate.decide("good")
    assert "The cost is unknown" in words(client.get("/dashboard"))
    gate = gate_on(store, RULE, {1: Accept(), 0: Retry(1)}, name="metered")
    for texts in (["good"], ["bad", "good"], ["bad", "bad"]):
        gate.run(ScriptedAgent(*map(completion, texts)))
    shown = words(client.get("/dashboard?gate=metered"))
    assert "divided by 2" in shown
    assert re.search(r"First attempts 1,500 150 \$0\.000\d+ Retries and fallbacks 1,000 100", shown)
