"""Cost, stages, tools and pruning in `report`."""

import sys
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from openai.types.chat import ChatCompletion

import rubricgate
from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Retry,
    Review,
    Rubric,
    checks,
)
from rubricgate._scoring.result import RubricResult, criterion_results, stamp_of
from rubricgate.analysis import drift, report, risk
from rubricgate.analysis._report import _dollars, _Use, cost_of
from rubricgate.judge import Judge
from rubricgate.store import Store
from rubricgate.store._queries.deployments import choose_deployment
from tests.postgres import Postgres
from tests.store.helpers import record_at

from .support import strict_json

RIGHT = Rubric([("right", 1, checks.equals("right"))])
RETRY = {1: Accept(), 0: Retry(1, feedback=False)}


@pytest.fixture
def store():
    with Store("gate.db") as store:
        yield store


def reply(text, model="gpt-4o", tokens=(1000, 100)):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    usage = {
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
        "total_tokens": sum(tokens),
    }
    return ChatCompletion(
        id="1", created=0, object="chat.completion", model=model, choices=[choice], usage=usage
    )


def price(model, tokens=(1000, 100)):
    usage = Usage(input_tokens=tokens[0], output_tokens=tokens[1])
    return float(calc_price(usage, model).total_price)


def cost(store):
    (revision,) = report(store).revisions
    return revision.cost


def assert_splits_the_cost(store):
    gate = Gate(RIGHT, RETRY, store=store)
    for texts in (["right"], ["wrong", "right"], ["wrong", "wrong"]):
        gate.run(next, iter(map(reply, texts)))
    found = cost(store)
    assert (found.delivered, found.unmetered, found.unpriced) == (2, 0, ())
    assert (found.first_attempts.input_tokens, found.retries.output_tokens) == (1500, 100)
    assert (found.judge.dollars, found.total.dollars) == (0, pytest.approx(2.5 * price("gpt-4o")))
    parts = found.first_attempts.seconds + found.retries.seconds
    assert 0 < found.total.seconds == pytest.approx(parts, abs=1e-5)
    assert cost_of(store, choose_deployment(store)).total.dollars == found.total.dollars


def test_refused_calls_are_paid_for_by_the_delivered_ones(store):
    assert_splits_the_cost(store)


def test_postgres_gives_the_same_cost():
    with Postgres.running() as server, Store(server.new_database()) as store:
        assert_splits_the_cost(store)


def test_a_fallback_is_priced_by_its_own_model_and_counts_as_let_through(store):
    strong = Fallback(using=lambda decision: reply("right"), then=Escalate())
    gate = Gate(RIGHT, {1: Accept(), 0: strong}, store=store, audit=1)
    store.resolve(gate.decide(reply("wrong", "gpt-4o-mini")).id, Review.reject())
    found = cost(store)
    assert found.first_attempts.dollars == pytest.approx(price("gpt-4o-mini"))
    assert found.retries.dollars == pytest.approx(price("gpt-4o"))
    assert risk(store).bad == 1


@pytest.mark.parametrize(
    ("fallback", "counted"),
    [
        (Fallback(using=lambda decision: "other"), 1),
        (Fallback(using=lambda decision: "wrong", then=Fallback("Sorry.")), 0),
    ],
)
def test_risk_counts_a_fallbacks_answer_if_the_caller_got_it(store, fallback, counted):
    gate = Gate(RIGHT, {1: Accept(), 0: fallback}, store=store, audit=1)
    store.resolve(gate.decide("wrong").id, Review.reject())
    found = risk(store)
    assert (found.reviewed, found.bad, found.fallbacks) == (counted,) * 3


@pytest.mark.parametrize(
    ("models", "reviewed", "in_use"),
    [
        ("A" * 30 + "b" * 3, 0, ("a", "b")),
        ("A" * 30 + "b" * 90, 0, ("b",)),
        ("AB" * 15, 29, ("a", "b")),
        ("A" * 10 + "B" * 40 + "a" * 90, 10, ("a",)),
    ],
    ids=["just changed", "changed", "mixed", "changed back"],
)
def test_a_new_model_starts_a_new_count(store, models, reviewed, in_use):
    gate = Gate(RIGHT, RETRY, store=store, audit=1)
    for model in models:  # The calls in capitals are reviewed.
        id = gate.decide(reply("right", model.lower())).id
        if model.isupper():
            store.resolve(id, Review.approve())
    assert (risk(store).reviewed, risk(store).models) == (reviewed, in_use)


def cost_with(store, usage):
    gate = Gate(RIGHT, RETRY)
    decision = gate.decide("right")
    attempt = replace(decision.attempt, usage=usage)
    record_at(
        store, replace(decision, attempt=attempt, attempts=(attempt,)), gate, datetime.now(UTC)
    )
    return cost(store).total


def test_cached_tokens_are_priced_as_cached(store):
    cache = {"cache_read_tokens": 50_000, "cache_write_tokens": 2000}
    total = cost_with(store, rubricgate.Usage(52_100, 100, "claude-sonnet-4-5", **cache))
    listed = calc_price(Usage(input_tokens=52_100, output_tokens=100, **cache), "claude-sonnet-4-5")
    assert (total.cached_tokens, total.dollars) == (
        50_000,
        pytest.approx(float(listed.total_price)),
    )


def test_a_local_model_has_no_hosted_price(store):
    total = cost_with(store, rubricgate.Usage(1000, 100, "deepseek-r1", local=True))
    assert (total.input_tokens, total.dollars) == (1000, None)


def test_many_short_prompts_are_not_priced_as_one_long_one(store):
    gate, tokens = Gate(RIGHT, RETRY, store=store), (100_000, 100)
    for _ in range(5):
        gate.decide(reply("right", "gemini-2.5-pro", tokens))
    assert cost(store).total.dollars == pytest.approx(price("gemini-2.5-pro", tokens))


def test_an_unknown_price_is_unknown_beside_a_known_one(store, run):
    gate = Gate(RIGHT, RETRY, store=store)
    gate.decide(reply("right"))
    gate.decide(reply("right", "our-own-model"))
    store.flush()
    found = strict_json(run("report --store gate.db --json").stdout)["revisions"][0]["cost"]
    assert (found["total"]["input_tokens"], found["total"]["dollars"]) == (1000, None)
    assert "No price is known for our-own-model" in run("report --store gate.db").stdout


def test_without_the_price_table_tokens_are_still_given(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    Gate(RIGHT, RETRY, store=store).decide(reply("right"))
    assert (cost(store).total.input_tokens, cost(store).total.dollars) == (1000, None)


def test_plain_text_has_no_known_cost_and_makes_the_rest_a_minimum(store):
    gate = Gate(RIGHT, RETRY, store=store)
    gate.decide("right")
    found = cost(store)
    assert (found.total.input_tokens, found.total.dollars, found.retries.dollars) == (None, None, 0)
    gate.decide(reply("right"))
    assert "1 attempt stated no usage" in str(cost(store))


def test_a_judges_tokens_are_apart(store):
    judged = Rubric([Criterion("helpful", 1, Anchored({1: "No.", 5: "Yes."}))], judge=Judge("test"))
    decision = Gate(judged, {0: Accept()}, store=store).decide(reply("right"))
    found = cost(store)
    assert found.judge.input_tokens == decision.result.judge.input_tokens > 0
    assert found.total.input_tokens == 1000 + found.judge.input_tokens
    assert (found.judge.dollars, found.total.dollars, found.unpriced) == (None, None, ("test",))


def test_a_judges_cached_tokens_are_priced_as_cached(store):
    judged = Rubric([Criterion("helpful", 1, Anchored({1: "No.", 5: "Yes."}))], judge=Judge("test"))
    gate = Gate(judged, {0: Accept()})
    decision = gate.decide("right")
    tokens = {"input_tokens": 9000, "output_tokens": 50, "cache_read_tokens": 8000}
    used = replace(decision.result.judge, model="gpt-4o", **tokens)
    result = RubricResult(
        "right", criterion_results(decision.result), stamp_of(decision.result), used
    )
    attempt = replace(decision.attempts[0], result=result)
    record_at(
        store, replace(decision, attempts=(attempt,), attempt=attempt), gate, datetime.now(UTC)
    )
    listed = float(calc_price(Usage(**tokens), "gpt-4o").total_price)
    assert cost(store).judge.dollars == pytest.approx(listed)


def test_no_delivered_answer_has_no_cost(store):
    Gate(RIGHT, {1: Accept()}, store=store).decide(reply("wrong"))
    assert (cost(store).total.dollars, "No answer" in str(cost(store))) == (None, True)


def test_stages_are_apart_and_tools_are_named(store):
    small = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")])
    gate = Gate(small, {1: Accept(), 0: Fallback("refused")}, store=store)

    def refund(amount):
        return "done"

    def credit(amount):
        return "done"

    for tool, amount in [(refund, 5), (refund, 500), (credit, 5)]:
        gate.before(tool)(amount)
    gate.decide({"amount": 5})
    tools, outputs = report(store).revisions
    assert (tools.stage, tools.calls, outputs.stage, outputs.tools) == (
        "tool_call",
        3,
        "output",
        {},
    )
    assert {name: tool.actions for name, tool in tools.tools.items()} == {
        "refund": {"accept": 0.5, "fallback": 0.5},
        "credit": {"accept": 1},
    }
    assert "rubric (tool_call)" in str(tools)
    assert all(revision.current for revision in drift(store).revisions)


def test_a_veto_of_no_weight_is_not_passed_over(store):
    private = Criterion("private", 0, checks.excludes("secret"), required=True)
    gate = Gate(Rubric([("answers", 1, checks.not_blank()), private]), {1: Accept()}, store=store)
    for text in ["fine"] * 7 + ["secret"] * 3:
        gate.decide(text)
    assert "vetoes 30%" in report(store).advice


def test_what_a_prune_spared_is_in_no_figure(store):
    gate = Gate(RIGHT, {1: Accept(), 0: Escalate()}, store=store, audit=1)
    for _ in range(10):
        store.resolve(gate.decide("right").id, Review.approve())
        gate.decide("right")
        gate.decide("wrong")
    store.prune(datetime.now(UTC), text_only=False)
    store.resolve(gate.decide("right").id, Review.approve())
    (revision,) = report(store).revisions
    assert (revision.calls, revision.actions, revision.cost.delivered) == (1, {"accept": 1}, 1)
    assert (drift(store).revisions[0].calls, risk(store).unreviewed) == (1, 0)


@pytest.mark.parametrize(("model", "is_priced"), [("deepseek-r1", True), ("deepseek-r1:7b", False)])
def test_a_model_with_an_ollama_tag_gets_no_hosted_price(model, is_priced):
    pytest.importorskip("genai_prices")
    assert (_dollars(_Use(model, 1000, 100, 0, 0, 1)) is not None) == is_priced
