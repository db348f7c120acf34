import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import pytest

from rubricgate import AlreadyResolved, Escalate, Review
from rubricgate.store import Store

from .helpers import PROCESSES, escalate, gate_on, run_all


def start_and_escalate(url, barrier):
    barrier.wait()
    assert escalate(Store(url)) is not None


def test_processes_that_start_at_once_share_an_empty_database(url):
    run_all(start_and_escalate, [(url, PROCESSES.Barrier(6))] * 6)
    with Store(url) as store:
        assert len(store.tickets()) == 6


def escalate_for_ever(url, told):
    gate = gate_on(Store(url))
    with told.open("ab", buffering=0) as file:
        while True:
            if ticket := gate.decide("bad", {"q": "why"}).ticket:
                file.write(f"{ticket.id}\n".encode())


def test_every_ticket_a_caller_was_told_of_survives_random_kills(store, url, tmp_path):
    told, chance, kills = tmp_path / "told", random.Random(1), 0
    told.touch()

    def start():
        worker = PROCESSES.Process(target=escalate_for_ever, args=(url, told), daemon=True)
        worker.start()
        return worker

    workers, deadline = [start() for _ in range(8)], time.monotonic() + 60
    try:
        while kills < 16:
            # Only while tickets are being written, however slow the machine.
            size = told.stat().st_size
            while told.stat().st_size < size + 300:
                assert time.monotonic() < deadline
                time.sleep(chance.uniform(0, 0.05))
            victim = chance.randrange(8)
            workers[victim].kill()
            workers[victim], kills = start(), kills + 1
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    stored = {ticket.id: ticket.output for ticket in store.tickets()}
    assert {stored.get(id) for id in told.read_text().split()} == {"bad"}


def review_all(url, name, ids, barrier, wins):
    store, won = Store(url), []
    random.Random(name).shuffle(ids)
    barrier.wait()
    for id in ids:
        with suppress(AlreadyResolved):
            won.append((store.resolve(id, Review.approve(reviewer=name)).id, name))
    wins.put(won)


def test_one_review_wins_and_a_follower_of_the_cursor_sees_each(store, url):
    ids = [escalate(store).id for _ in range(60)]
    barrier, wins = PROCESSES.Barrier(4), PROCESSES.Queue()
    arguments = [(url, name, ids, barrier, wins) for name in "abcd"]
    reviewers = threading.Thread(target=run_all, args=(review_all, arguments))
    reviewers.start()
    seen, is_running = [], True
    while is_running:
        is_running = reviewers.is_alive()
        seen += store.tickets("resolved", after=seen[-1].cursor if seen else None)
    won = sorted(pair for _ in range(4) for pair in wins.get(timeout=5))
    assert [id for id, _ in won] == sorted(ids)
    assert sorted((ticket.id, ticket.review.reviewer) for ticket in seen) == won


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_write_their_own_records_and_not_their_parents(store):
    gate = gate_on(store)

    def work():
        for _ in range(50):
            gate.decide("good")
        assert gate.decide("bad").ticket

    work()
    run_all(work, [()] * 3, get_context("fork"))
    work()
    assert (len(store.decisions()), len(store.tickets())) == (5 * 51, 5)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_in_the_middle_of_other_threads_work_leaves_the_child_working(store):
    gate, is_over = gate_on(store, policy={0: Escalate(timeout=0.01)}), threading.Event()

    def work():
        store.resolve(gate.decide({"amount": 1}).ticket.id, Review.edit({"amount": 2}))
        assert next(store.follow("any", timeout=0))

    def work_on():
        while not is_over.is_set():
            work()

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(work_on) for _ in range(2)]
        try:
            run_all(lambda: (work(), store.close(), os._exit(0)), [()] * 6, get_context("fork"))
        finally:
            is_over.set()
    assert [each.result() for each in busy] == [None, None]


def test_records_are_flushed_when_a_program_ends(url):
    program = (
        "import sys; from rubricgate import *; from rubricgate.store import Store\n"
        "rubric = Rubric([('any', 1, lambda output, context: True)])\n"
        "gate = Gate(rubric, {0: Accept()}, store=Store(sys.argv[1]))\n"
        "for _ in range(100): gate.decide('x')"
    )
    done = subprocess.run([sys.executable, "-c", program, url], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")
    with Store(url) as store:
        assert len(store.decisions()) == 100
