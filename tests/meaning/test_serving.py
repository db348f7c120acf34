"""A model on a request path: shared, batched, bounded, off the event loop and safe to fork."""

import asyncio
import multiprocessing
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from rubricgate import Accept, Criterion, Gate, Reject, Rubric, checks
from tests.checks.helpers import passes, status


class Spy:
    """Watches the real model's batches, and can hold it inside one."""

    def __init__(self):
        self.batches, self.models = [], set()
        self.is_running, self.may_finish = threading.Event(), threading.Event()
        self.may_finish.set()


@pytest.fixture
def spy(local, monkeypatch):
    from rubricgate.checks._meaning.models import Model

    spy, forward = Spy(), Model._forward

    def watched(model, encodings):
        spy.batches.append(len(encodings))
        spy.models.add(model)
        spy.is_running.set()
        assert spy.may_finish.wait(60)
        return forward(model, encodings)

    monkeypatch.setattr(Model, "_forward", watched)
    yield spy
    spy.may_finish.set()


@pytest.fixture
def check(save_model):
    return checks.classifier(save_model(), ["rude"])


def hold(spy, check):
    spy.may_finish.clear()
    first = check.submit("first", {})
    assert spy.is_running.wait(60)
    return first


def test_checks_share_one_copy_of_a_model_and_repeat_no_input(spy, save_model):
    folder = save_model()
    assert passes(checks.classifier(folder, ["rude"]), "the lamp")
    assert not passes(checks.classifier(folder, ["fine"]), "the lamp is")
    assert not passes(checks.classifier(folder, ["fine"]), "the lamp")
    assert (len(spy.models), spy.batches) == (1, [1, 1])


def test_a_burst_is_batched_while_the_event_loop_runs_on(spy, check):
    rubric = Rubric([Criterion("it", 1, check)])

    async def burst():
        tasks = [asyncio.create_task(rubric.ascore(f"lamp {n}")) for n in range(33)]
        await asyncio.sleep(0)
        tasks.pop().cancel()
        spy.may_finish.set()  # Only a loop that is not blocked gets here.
        return await asyncio.gather(*tasks)

    hold(spy, check)
    assert {each.criteria["it"].status for each in asyncio.run(burst())} == {"passed"}
    assert max(spy.batches) == 16


def test_a_full_queue_is_an_error_and_then_recovers(spy, check, monkeypatch):
    monkeypatch.setattr("rubricgate.checks._meaning.worker.MAX_WAITING", 2)
    futures = [hold(spy, check), check.submit("a", {}), check.submit("b", {})]
    assert status(check, "c") == "error"
    spy.may_finish.set()
    assert all(future.result().value > 0.5 for future in futures)
    assert passes(check, "c")


def test_calls_that_nobody_waits_for_neither_run_nor_fill_the_queue(spy, check, monkeypatch):
    monkeypatch.setattr("rubricgate.checks._meaning.worker.MAX_WAITING", 2)
    hold(spy, check)
    hurried = Gate(Rubric([("it", 1, check)]), {0.5: Accept()}, deadline=0.05)
    assert [hurried.decide(f"lamp {n}").action for n in range(2)] == ["reject"] * 2
    patient = check.submit("the lamp", {})
    spy.may_finish.set()
    assert patient.result().value > 0.5
    assert spy.batches == [1, 1]


LONG_TEXT = " ".join(f"{n} the lamp is fine" for n in range(5000))


def test_a_long_text_takes_turns_with_a_short_one_and_stops_when_cancelled(spy, check):
    hold(spy, check)
    long, short = check.submit(LONG_TEXT, {}), check.submit("the lamp", {})
    short.add_done_callback(lambda _: long.cancel())
    spy.may_finish.set()
    short.result()
    assert passes(check, "the lamp is")
    assert long.cancelled()
    assert sum(spy.batches) < 30


EXITING = """
import sys
from rubricgate import checks
from rubricgate.checks._meaning import worker
worker._SECONDS_TO_FINISH_AT_EXIT = 0
check = checks.classifier(sys.argv[1], ["rude"])
check.warm_up()
futures = [check.submit(f"{n} lamp " * 500, {}) for n in range(1000)]
futures[0].result()
"""


def test_a_process_exits_cleanly_with_calls_still_waiting(save_model):
    done = subprocess.run([sys.executable, "-c", EXITING, save_model()], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_models_load_one_at_a_time(save_model, monkeypatch):
    from rubricgate.checks._meaning import models

    both_loading, load, overlaps = threading.Barrier(2), models._load, []

    def watched(key):
        with suppress(threading.BrokenBarrierError):
            overlaps.append(both_loading.wait(0.3))
        return load(key)

    monkeypatch.setattr(models, "_load", watched)
    two = [checks.classifier(save_model(), ["rude"]) for _ in range(2)]
    assert all(future.result().value > 0.5 for future in [c.submit("lamp", {}) for c in two])
    assert overlaps == []


def test_an_unreadable_output_fails_alone(spy, check):
    futures = [hold(spy, check), check.submit(object(), {}), check.submit("b", {})]
    spy.may_finish.set()
    assert [future.exception() is None for future in futures] == [True, False, True]


def test_the_model_is_not_run_once_a_cheap_check_has_settled_the_action(spy, check):
    rubric = Rubric([("kind", 1, check), Criterion("there", 0, checks.not_blank(), required=True)])
    policy = {0.5: Accept(), 0: Reject()}
    assert Gate(rubric, policy, lazy_judge=True).decide(" ").action == "reject"
    assert spy.batches == []
    Gate(rubric, policy).decide(" ")
    assert spy.batches == [1]


def test_a_check_made_of_others_applies_their_pass_marks(check):
    assert checks.all_of(checks.not_(check)).uses_model
    assert passes(checks.all_of(check, checks.not_blank()), "the lamp")
    assert not passes(checks.not_(check), "the lamp")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_scores_with_the_parents_copy(save_model):
    folder = save_model()
    check = checks.classifier(folder, ["rude"])
    check.warm_up()
    (folder / "config.json").unlink()

    def score():
        assert passes(check, "the lamp is fine " * 100)

    child = multiprocessing.get_context("fork").Process(target=score, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
