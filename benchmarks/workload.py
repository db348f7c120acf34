"""The checks, the instant model and the timer that every overhead benchmark shares.

It imports only the standard library, so that peers can use it from their own environments.
"""

import time

QUESTION = "What is a cache?"
ANSWER = (
    "A cache is a small, fast store that keeps copies of recently used data "
    "so that later requests for it are served sooner."
)


def is_short(output, context):
    return 5 <= len(output.split()) <= 40


def ends_with_period(output, context):
    return output.rstrip().endswith(".")


def names_the_term(output, context):
    return "cache" in output.lower().split()


def is_one_sentence(output, context):
    return sum(output.count(mark) for mark in ".!?") == 1


CHECKS = [is_short, ends_with_period, names_the_term, is_one_sentence]


def model(question):
    return ANSWER


def side_by_side(calls, rounds=30, seconds=0.02):
    """The least CPU time a call, in microseconds, over rounds that take turns."""
    sizes = {name: max(1, int(seconds / _time(call, 20))) for name, call in calls.items()}
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            best[name] = min(best[name], _time(call, sizes[name]) * 1e6)
    return best


def _time(call, times):
    call(QUESTION)
    started = time.process_time()
    for _ in range(times):
        call(QUESTION)
    return (time.process_time() - started) / times
