"""A store that release 0.2 wrote opens whole."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from rubricgate import Review, Usage
from rubricgate._gating.ids import id_for_key
from rubricgate.cli import main
from rubricgate.store import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def frozen(url):
    if url.startswith("postgresql"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute((FIXTURES / "store_format_2.sql").read_bytes())
    else:
        shutil.copy(FIXTURES / "store_format_2.sqlite", url)
    assert CliRunner().invoke(main, ["migrate", "--store", url]).exit_code == 0
    with Store(url, create=False) as store:
        yield store


def test_its_calls_read_back(frozen):
    keyed, cascaded, waiting, interrupted, refund, _ = frozen.decisions()
    assert (keyed.key, keyed.id) == ("order-1", id_for_key("reply", "output", "order-1"))
    assert keyed.attempts[0].usage == Usage(model="gpt-4o-mini", input_tokens=11, output_tokens=7)
    assert [attempt.from_fallback for attempt in cascaded.attempts] == [False, True]
    assert (waiting.meanwhile, waiting.ticket.output) == ("soon", "bad \0\ud800 é")
    assert waiting.ticket.context["sources"] == ["a passage"]
    assert waiting.ticket.attempt.result.criteria["good"].spans == ((0, 3),)
    assert (interrupted.action, interrupted.interrupted) == ("reject", True)
    assert (refund.stage, refund.tool) == ("tool_call", "refund")


def test_a_spent_approval_stays_spent(frozen):
    claims = {t.output["amount"]: frozen.claim(t.id) for t in frozen.tickets("resolved")}
    assert claims == {900: False, 800: True}


def test_a_consumer_goes_on_where_it_stopped(frozen):
    [waiting] = frozen.tickets()
    frozen.resolve(waiting.id, Review.reject())
    kinds = [event.kind for event in frozen.follow("pager", timeout=0)]
    assert kinds == ["resolved", "opened", "resolved", "resolved"]
