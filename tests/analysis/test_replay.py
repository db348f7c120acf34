import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from rubricgate import Accept, Criterion, Gate, Reject, Retry, Rubric, RubricError, checks
from rubricgate.analysis import replay, score
from rubricgate.store import Store

from .support import strict_json


def called(*calls, text=None):
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    return {"role": "assistant", "content": text, "tool_calls": made}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Refund my orders."},
    called(("a", "lookup", {"user": "al"}), text="Write to al@example.com meanwhile."),
    result("a", '{"orders": [1, 2, 3]}'),
    called(*[(f"r{n}", "refund", {"amount": n}) for n in (500, 20, 30)]),
    *[result(f"r{n}", "done") for n in (500, 20, 30)],
    {"role": "assistant", "content": "All refunded."},
    {"role": "user", "content": "Thanks, I am al@example.com"},
    {"role": "assistant", "content": "Bye, al@example.com"},
]
LOGS = [{"id": "c1", "messages": MESSAGES}]
PRIVATE = Rubric([Criterion("private", 1, checks.no_pii(), required=True)], name="answers")
ANSWERS = Gate(PRIVATE, {1: Accept(), 0: Retry(1)})
SMALL = Criterion("small", 1, checks.in_range(max=100), field="amount", tools=["refund"])
WRITES = Gate(Rubric([SMALL], name="writes"), {1: Accept(), 0: Reject()}, stage="tool_call")
ANSWERS_FILE = (
    "name: answers\ncriteria:\n  private: {weight: 1, check: no_pii}\n"
    "policy: {1: accept, 0: reject}\n"
)


def rows_of(gates, logs=LOGS, **options):
    replay(gates, logs, output="rows.jsonl", **options)
    return [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]


def at(stage, **options):
    return Gate(PRIVATE, {1: Accept(), 0: Reject()}, stage=stage, **options)


def test_each_gate_gets_the_things_of_its_stage():
    found = replay([ANSWERS, WRITES, at("input"), at("tool_result", tools=["lookup"])], LOGS)
    assert {name: +gate.actions for name, gate in found.gates.items()} == {
        "answers (output)": {"reject": 1, "accept": 1, "retry": 1},  # No retry beside a call.
        "writes": {"accept": 3, "reject": 1},
        "answers (input)": {"accept": 1, "reject": 1},
        "answers (tool_result)": {"accept": 1},
    }
    writes = found.gates["writes"]
    assert (writes.failed, writes.applied) == ({"small": 1}, {"small": 3})
    assert writes.examples["small"][0].output == '{"amount": 500}'
    assert "writes would have stopped 1 of 4 tool calls, in 1 conversation" in str(found)


def test_the_context_is_what_came_before():
    beside, answer, last = rows_of(ANSWERS)
    assert (beside["tool_history"], beside["instructions"]) == ([], "Be brief.")
    assert [call["name"] for call in answer["tool_history"]] == ["lookup", *["refund"] * 3]
    assert (last["turn"], last["tool_calls"], last["conversation"]) == (2, [], "c1")


@pytest.mark.parametrize("options", [{}, {"concurrency": 4}, {"cache": "cache.db"}], ids=str)
def test_a_parallel_call_sees_only_its_accepted_siblings(options):
    rows = rows_of(WRITES, **options)
    pending = [[call["id"] for call in row["pending_calls"]] for row in rows]
    assert pending == [[], [], [], ["r20"]]
    assert [row["results"] for row in rows[1:]] == [{"lookup": [{"orders": [1, 2, 3]}]}] * 3


def test_a_structured_answer_is_an_output_and_no_tool_call():
    messages = [
        {"role": "user", "content": "Sum up."},
        called(("f", "final_result", {"mail": "al@example.com"})),
        result("f", "Final result processed."),
    ]
    found = replay([ANSWERS, WRITES], [{"messages": messages}])
    assert (+found.gates["answers"].actions, found.gates["writes"].calls) == ({"retry": 1}, 0)


def test_a_process_pool_gives_the_same_rows():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert rows_of([ANSWERS, WRITES], executor=pool) == rows_of([ANSWERS, WRITES])


def test_the_cache_spares_a_second_scoring_and_notices_a_change():
    class Counting:
        calls = 0

        def __call__(self, output, context):
            Counting.calls += 1
            return True

    gate = Gate(Rubric([("seen", 1, Counting())]), {1: Accept()})
    for logs in (LOGS, LOGS, [{"id": "c1", "messages": MESSAGES[1:]}]):
        replay(gate, logs, cache="cache.db")
    assert Counting.calls == 6


def test_a_gates_own_hooks_and_fallbacks_do_not_run():
    seen = []
    assert replay(at("output", hooks=[seen.append]), LOGS).gates["answers"].calls == 3
    assert seen == []


def test_a_bad_row_is_named_and_the_rest_are_replayed(run, write):
    good = json.dumps(LOGS[0])
    lines = [good, good[:200], '{"id": 3}', '{"messages": [{"role": "robot"}]}', good]
    logs, gate = write("logs.jsonl", "\n".join(lines)), write("a.yaml", ANSWERS_FILE)
    done = run(f"replay {logs} --gate {gate} --json")
    found = strict_json(done.stdout)
    assert (done.exit_code, found["conversations"], found["unreadable"]) == (2, 2, 3)
    assert [row.split(":")[0] for row in found["unreadable_rows"]] == [
        f"logs.jsonl, line {line}" for line in (2, 3, 4)
    ]
    assert found["gates"]["answers"]["failed"] == {"private": 4}


def test_a_folder_is_read_file_by_file(run, write):
    Path("logs/monday").mkdir(parents=True)
    write("logs/monday/a.json", json.dumps(LOGS[0], indent=2))
    write("logs/b.jsonl", [{"system": "Be kind.", "messages": MESSAGES[1:]}])
    write("logs/notes.txt", "Not a log.")
    done = run(f"replay logs --gate {write('a.yaml', ANSWERS_FILE)} -o rows.jsonl")
    assert (done.exit_code, "In 2 conversations" in done.stdout) == (0, True)
    assert json.loads(Path("rows.jsonl").read_text().splitlines()[0])["instructions"] == "Be kind."


def test_the_rows_never_replace_the_logs(write):
    name = write("logs.jsonl", LOGS)
    with pytest.raises(ValueError, match="is an input of this command"):
        replay(ANSWERS, name, output=name)


def test_a_rubric_is_refused_with_the_remedy():
    with pytest.raises(RubricError, match="is not a gate"):
        replay([PRIVATE], LOGS)


def test_a_gate_scores_its_own_rows_again_without_seeing_the_verdicts():
    rows = rows_of([ANSWERS, WRITES])
    assert [row.result.score for row in score(WRITES, "rows.jsonl")] == [1, 0, 1, 1]
    blind = Rubric([("blind", 1, lambda _, c: "action" not in c and c["results"]["no"] == [])])
    assert [row.result.score for row in score(Gate(blind, {1: Accept()}), iter(rows))] == [1] * 3
    with pytest.raises(ValueError, match="answers at output, writes at tool_call"):
        list(score(blind, rows))


def test_the_store_keeps_one_copy_of_each_call_as_replayed():
    with Store("gate.db") as store:
        for _ in range(2):
            replay([ANSWERS, WRITES], LOGS, store=store)
        calls = list(store.decisions())
        assert {(call.mode, call.tags["conversation"]) for call in calls} == {("replayed", "c1")}
        assert (len(calls), store.tickets()) == (7, [])
        assert calls[-1].transcript["messages"][-1]["content"] == "Bye, al@example.com"


def test_a_count_of_zero_is_in_the_json(run, write):
    logs = write("logs.jsonl", [{"messages": [MESSAGES[1], MESSAGES[8]]}])
    done = run(f"replay {logs} --gate {write('a.yaml', ANSWERS_FILE)} --json")
    found = strict_json(done.stdout)["gates"]["answers"]
    assert (found["actions"]["reject"], found["failed"]) == (0, {"private": 0})


def test_two_versions_of_one_gate_can_follow_one_flag(run, write):
    old, new = (
        write("a.yaml", ANSWERS_FILE),
        write("b.yaml", ANSWERS_FILE.replace("reject", "escalate")),
    )
    done = run(f"replay {write('logs.jsonl', LOGS)} --gate {old} {new} --json --store gate.db")
    assert list(strict_json(done.stdout)["gates"]) == ["answers", "answers (gate 2)"]
    with Store("gate.db") as store:
        assert len(list(store.decisions())) == 6


def test_rows_name_their_gate_as_the_result_does():
    other = Gate(PRIVATE, {1: Accept()}, name="other")
    rows = rows_of([ANSWERS, at("input"), other])
    assert {row["gate"] for row in rows} == {"answers (output)", "answers (input)", "other"}
    assert len(list(score(ANSWERS, rows))) == 3


def test_other_logs_with_no_ids_add_their_own_calls():
    with Store("gate.db") as store:
        for question in ("Monday?", "Tuesday?", "Monday?"):
            messages = [{"role": "user", "content": question}, MESSAGES[8]]
            replay(ANSWERS, [{"messages": messages}], store=store)
        assert len({call.tags["conversation"] for call in store.decisions()}) == 2


def test_a_store_gets_what_is_new_under_a_known_id():
    revised = Gate(Rubric(PRIVATE.criteria, name="answers", version=2), {1: Accept()})
    replays = [
        (ANSWERS, MESSAGES[:9]),
        (ANSWERS, MESSAGES),
        (ANSWERS, MESSAGES[9:]),
        (revised, MESSAGES),
    ]
    with Store("gate.db") as store:
        counts = []
        for gate, messages in replays:
            replay(gate, [{"id": "c1", "messages": messages}], store=store)
            counts.append(len(list(store.decisions())))
    assert counts == [2, 3, 4, 7]


def test_a_store_gets_the_verdicts_of_a_changed_policy():
    with Store("gate.db") as store:
        for gate in (ANSWERS, at("output")):
            replay(gate, LOGS, store=store)
        assert len(list(store.decisions())) == 6


def test_a_criterion_that_applied_to_no_call_is_named():
    misspelt = Criterion("tiny", 1, checks.in_range(max=1), field="amount", tools=["refnud"])
    gate = Gate(Rubric([misspelt], name="writes"), {1: Accept(), 0: Reject()}, stage="tool_call")
    assert replay(gate, LOGS).warnings[0].startswith("in writes, tiny applied to no call")
    assert replay(WRITES, LOGS).warnings == ()


def test_logs_that_pandas_saved_as_csv_are_read():
    pytest.importorskip("pandas").DataFrame(LOGS).to_csv("logs.csv")
    assert replay(WRITES, "logs.csv") == replay(WRITES, LOGS)


def test_scoring_a_log_points_to_replay():
    with pytest.raises(ValueError, match="use `rubricgate replay`"):
        list(score(PRIVATE, LOGS))


def test_the_rows_of_a_replay_are_not_taken_for_conversations():
    found = replay(ANSWERS, rows_of(ANSWERS))
    assert (found.conversations, found.complete) == (0, False)
    assert "`replay -o` wrote" in found.unreadable_rows[0]
