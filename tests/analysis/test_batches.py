import itertools
import multiprocessing
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from rubricgate import Anchored, Criterion, Rubric, RubricError, checks
from rubricgate.analysis import check, score
from rubricgate.testing import ScriptedJudge

SCALE = Anchored({1: "Bad.", 3: "Fair.", 5: "Good."})
OUTPUTS = [{"id": n, "output": "word " * (n % 7), "Limit": 3} for n in range(450)]


def judged(judge):
    return Rubric([Criterion("helpful", 1, SCALE)], judge=judge)


def with_a_lambda():
    return Rubric(
        [
            ("short", 0.5, checks.word_count(max=checks.Ref("limit"))),
            ("even", 0.5, lambda output, context: len(output) % 2 == 0),
        ]
    )


def lines(rubric, data, **options):
    return [row.to_dict() for row in score(rubric, data, **options)]


def test_rows_are_read_only_as_they_are_needed():
    endless = ({"output": str(number)} for number in itertools.count())
    rows = score(judged(ScriptedJudge(5)), endless, concurrency=2)
    assert [row.id for row in itertools.islice(rows, 3)] == [1, 2, 3]


def test_check_keeps_no_text(write):
    name = write("big.jsonl", [{"output": "x" * 50_000}] * 200)
    rubric = Rubric([("short", 1, checks.length(max=10))])
    tracemalloc.start()
    result = check(rubric, name, min_mean=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.scored == 200
    assert peak < Path(name).stat().st_size / 10


def test_judge_calls_overlap_up_to_the_bound_and_keep_their_order():
    together, inside, most = threading.Barrier(3, timeout=20), set(), []

    def judge(request):
        inside.add(request.output)
        together.wait()
        most.append(len(inside))
        time.sleep(0.01 * (int(request.output) % 3 == 0))
        inside.remove(request.output)
        return {"helpful": (1 + int(request.output) % 5, "")}

    rows = lines(judged(judge), map(str, range(12)), concurrency=3)
    assert [row["score"] for row in rows] == [n % 5 / 4 for n in range(12)]
    assert max(most) == 3


def test_an_interrupted_run_resumes_without_paying_twice():
    judge, finished = ScriptedJudge(4), itertools.count(1)
    rubric, outputs = judged(judge), [str(number) for number in range(40)]

    def interrupt():
        if next(finished) == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(rubric, outputs, min_mean=0.7, cache="run.cache", progress=interrupt, concurrency=2)
    assert len(judge.requests) < 40
    assert check(rubric, outputs, min_mean=0.7, cache="run.cache").scored == 40
    assert sorted(request.output for request in judge.requests) == sorted(outputs)


def test_the_cache_gives_the_same_results_and_retries_errors():
    judge = ScriptedJudge(ConnectionError(), {"helpful": (3, "so-so")})
    rubric = judged(judge)
    assert not lines(rubric, ["a"], cache="c")[0]["complete"]
    assert lines(rubric, ["a"], cache="c") == lines(rubric, ["a"], cache="c")
    assert len(judge.requests) == 2


def test_cached_scores_are_not_reused_after_the_rubric_or_the_row_changes():
    def mark(pattern, row):
        rubric = Rubric([("has", 1, checks.matches(pattern))], version=1)
        return lines(rubric, [row], cache="c")[0]["score"]

    assert [mark("a+", "aa"), mark("b+", "aa"), mark("a+", "bb")] == [1, 0, 0]


def test_some_other_file_is_not_taken_for_a_cache(write):
    name = write("rows.jsonl", OUTPUTS)
    before = Path(name).read_bytes()
    with pytest.raises(ValueError, match="cannot be the cache"):
        lines(with_a_lambda(), name, cache=name)
    assert Path(name).read_bytes() == before


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_process_pool_gives_the_same_scores_even_with_a_lambda(pool):
    assert lines(with_a_lambda(), OUTPUTS, executor=pool) == lines(with_a_lambda(), OUTPUTS)


def test_a_rubric_that_cannot_travel_says_why(pool):
    lock = threading.Lock()
    rubric = Rubric([("free", 1, lambda output, context: not lock.locked())])
    with pytest.raises(RubricError, match="cannot be sent to another process"):
        lines(rubric, OUTPUTS, executor=pool)


def test_a_dask_cluster_gives_the_same_scores():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        found = lines(with_a_lambda(), OUTPUTS, executor=client.get_executor())
    assert found == lines(with_a_lambda(), OUTPUTS)


@pytest.mark.parametrize(
    ("rubric", "options", "error", "message"),
    [
        (judged(None), {}, RubricError, "no judge"),
        (with_a_lambda(), {"concurrency": 0}, ValueError, "1 or more"),
        (with_a_lambda(), {"output": "x"}, TypeError, "did you mean 'output_field'"),
    ],
)
def test_mistakes_are_refused_before_any_row_is_read(rubric, options, error, message):
    with pytest.raises(error, match=message):
        score(rubric, "missing.jsonl", **options)
