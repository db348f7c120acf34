import threading
from datetime import UTC, datetime

import pytest

from rubricgate import Accept, Escalate, Gate, Outcome, Retry, Review, Rubric, RubricError, checks
from rubricgate.store import Store, _database

from .helpers import escalate, events, everything_in, gate_on, judged, locked, sql


@pytest.mark.anyio
async def test_with_no_buffer_a_call_is_committed_before_it_returns(store, url):
    with Store(url, buffer=0) as unbuffered:
        gate = gate_on(unbuffered, audit=1)
        assert store.ticket(gate.decide("good").id).kind == "audit"
        assert store.decision((await gate.adecide("good")).id).action == "accept"
        assert unbuffered.pending == 0


def test_with_no_buffer_an_outage_still_costs_no_answer_and_no_record(url, monkeypatch):
    monkeypatch.setattr(_database, "LOCK_TIMEOUT", 0.1)
    with Store(url, buffer=0) as store:
        with locked(url):
            assert (gate_on(store).decide("good").output, store.pending) == ("good", 1)
        assert (len(store.decisions()), store.dropped) == (1, 0)


def test_scrub_covers_all_text_of_the_context_and_rationales(url):
    threads = set()

    def scrub(text):
        threads.add(threading.current_thread())
        return text.replace("private", "***")

    context = {"q": "private", "history": [{"said": "a private thing"}], "count": 2}
    rubric = judged({"tone": (1, "says private")})
    with Store(url, keep_text="all", scrub=scrub) as store:
        ticket = escalate(store, "bad", context, rubric=rubric)
        gate_on(store).decide("good", context)
        store.backfill(judged({"tone": (1, "says private")}, version=2))
        assert ticket.context == context
        scrubbed = {"q": "***", "history": [{"said": "a *** thing"}], "count": 2}
        assert [decision.context for decision in store.decisions()] == [scrubbed] * 2
        assert "private" not in everything_in(store) + str(
            sql(store, "SELECT * FROM rubricgate_search")
        )
        assert threads - {threading.current_thread()}


def test_scrub_covers_every_output_but_the_one_that_waits_for_approval(tmp_path):
    rubric, drafts = Rubric([("pii", 1, checks.no_pii())]), iter(["bob", "ana"])
    with Store(tmp_path / "gate.db", keep_text="all", scrub=checks.redact) as store:
        Gate(rubric, {1: Accept()}, stage="input", audit=1, store=store).decide("eve@acme.com")
        gate = Gate(
            rubric, {1: Accept(), 0: Retry(1, then=Escalate(meanwhile="Wait."))}, store=store
        )
        gate(lambda feedback=None: f"{next(drafts)}@acme.com")()
        refused, escalated = store.decisions()
        assert refused.result.criteria["pii"].spans == ()
        assert escalated.ticket.output == "bob@acme.com"
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"eve@" in stored, b"ana@" in stored) == (False, False)


def test_scrub_covers_keys_that_are_data():
    balances = {"ana@acme.com": 1, "bob@acme.com": 2}
    with Store(":memory:", scrub=checks.redact) as store:
        id = gate_on(store, policy={0: Accept()}, audit=1).decide(balances, {"owed": balances}).id
        assert list(store.ticket(id).context["owed"].values()) == [1, 2]
        assert "acme" not in everything_in(store)


def test_the_reason_of_a_users_own_check_is_text():
    rubric = Rubric([("own", 1, lambda output, context: Outcome(False, f"remove {output}"))])
    for keep_text in ("none", "tickets"):
        with Store(":memory:", keep_text=keep_text) as store:
            Gate(rubric, {1: Accept()}, store=store).decide("private")
            assert "private" not in everything_in(store)


@pytest.mark.parametrize("scrub", [lambda text: 1 / 0, lambda text: None])
def test_a_broken_scrub_stores_no_context_and_loses_no_ticket(scrub, logs):
    with Store(":memory:", scrub=scrub) as store:
        ticket = store.ticket(escalate(store, "bad", {"q": "private"}).id)
        assert (ticket.output, ticket.context) == ("bad", {})
    assert events(logs, "scrub_failed")


def test_options_are_validated():
    async def scrub(text):
        return text

    for options in ({"buffer": -1}, {"buffer": False}, {"scrub": "redact"}, {"scrub": scrub}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Store(":memory:", **options)
    with pytest.raises(RubricError, match="create must be True or False"):
        Store(":memory:", create="false")
    with Store(":memory:") as store:
        store.resolve(escalate(store).id, Review.approve())
        for name in ("text_only", "dry_run"):
            with pytest.raises(RubricError, match=name):
                store.prune(datetime.now(UTC), **{name: "no"})
        with pytest.raises(RubricError, match="backfilled"):
            store.decisions(backfilled="false")
        assert store.decisions()[0].has_text
