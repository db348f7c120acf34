"""`run`: from inputs and an agent to a file of outputs."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from rubricgate import (
    Accept,
    Escalate,
    Fallback,
    Gate,
    Retry,
    Rubric,
    add_context,
    analysis,
    checks,
    current_attempt,
)

RUBRIC = Rubric([("polite", 1, checks.contains("please"))])
RUBRIC_FILE = "criteria: {polite: {weight: 1, check: {contains: please}}}\n"
INPUTS = [{"id": f"q{n}", "question": f"{n}?"} for n in range(6)]


def saved(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


class Flaky:
    def __init__(self, *failing):
        self.failing, self.asked = failing, []

    def __call__(self, question):
        self.asked.append(question)
        if question in self.failing:
            raise TimeoutError("no reply")
        return f"{question} please"


def plain(question):
    return f"{question} please"


async def awaited(question):
    await asyncio.sleep(0.02 if question == "0?" else 0)
    return f"{question} please"


def streamed(question):
    yield from (question, " please")


async def streamed_async(question):
    yield question
    yield " please"


@pytest.mark.parametrize("agent", [plain, awaited, streamed, streamed_async])
def test_outputs_are_saved_in_order_and_feed_check(agent):
    result = analysis.run(RUBRIC, INPUTS, agent, "out.jsonl")
    assert (result.calls, result.errors) == (6, 0)
    assert [(row["id"], row["output"]) for row in saved()] == [
        (row["id"], plain(row["question"])) for row in INPUTS
    ]
    assert analysis.check(RUBRIC, "out.jsonl", min_mean=1)


def test_calls_overlap_up_to_the_limit():
    together, in_flight, most = threading.Barrier(3, timeout=10), [], []

    def agent(question):
        in_flight.append(question)
        most.append(len(in_flight))
        together.wait()
        in_flight.remove(question)
        return "please"

    seen = []
    result = analysis.run(
        RUBRIC, INPUTS, agent, "out.jsonl", concurrency=3, progress=lambda *now: seen.append(now)
    )
    assert (result.errors, max(most)) == (0, 3)
    assert seen == [(done, 6) for done in range(1, 7)]


@pytest.mark.anyio
async def test_it_runs_inside_an_event_loop():
    assert analysis.run(RUBRIC, INPUTS, awaited, "out.jsonl").errors == 0


def test_a_failed_call_is_a_row_that_never_passes_and_is_made_again():
    assert analysis.run(RUBRIC, INPUTS, Flaky("2?"), "out.jsonl").errors == 1
    assert saved()[2]["error"] == "TimeoutError: no reply"
    checked = analysis.check(RUBRIC, "out.jsonl", min_mean=0, cache="cache.db")
    assert (checked.complete, checked.errors) == (False, 1)
    assert "the agent failed: TimeoutError" in checked.advice

    result = analysis.run(RUBRIC, INPUTS, mended := Flaky(), "out.jsonl")
    assert (result.calls, result.errors, result.resumed, mended.asked) == (6, 0, 5, ["2?"])
    assert [row["id"] for row in saved()] == [row["id"] for row in INPUTS]


def test_a_resumed_run_keeps_labels_and_redoes_changed_and_torn_rows(write):
    analysis.run(RUBRIC, INPUTS, Flaky(), "out.jsonl")
    write("out.jsonl", [row | {"good": True} for row in saved()])
    Path("out.jsonl").write_bytes(Path("out.jsonl").read_bytes()[:-30])
    changed = [{"id": "q0", "question": "new?"}, *INPUTS[1:]]
    analysis.run(RUBRIC, changed, agent := Flaky(), "out.jsonl")
    assert sorted(agent.asked) == ["5?", "new?"]
    assert [row.get("good") for row in saved()] == [None, True, True, True, True, None]


@pytest.mark.parametrize(
    ("inputs", "agent", "message"),
    [(INPUTS, awaited, "another agent"), (INPUTS[1:], plain, "'q0', which the inputs lack")],
)
def test_another_runs_file_is_left_alone(inputs, agent, message):
    analysis.run(RUBRIC, INPUTS, plain, "out.jsonl")
    before = saved()
    with pytest.raises(ValueError, match=message):
        analysis.run(RUBRIC, inputs, agent, "out.jsonl")
    assert saved() == before
    assert analysis.run(RUBRIC, inputs, agent, "out.jsonl", overwrite=True).resumed == 0


@pytest.mark.parametrize("content", ["notes", '{"id": 1, "output": "mine"}'])
def test_a_file_of_the_users_own_is_left_alone(write, content):
    with pytest.raises(ValueError, match="not written by `run`"):
        analysis.run(RUBRIC, INPUTS, plain, write("out.jsonl", content))
    assert Path("out.jsonl").read_text() == content


def test_a_missing_argument_is_found_before_any_call():
    with pytest.raises(ValueError, match=r"row 7: the agent needs 'question'.*'qestion'"):
        analysis.run(RUBRIC, [*INPUTS, {"qestion": "?"}], agent := Flaky(), "out.jsonl")
    assert agent.asked == []


def test_a_tables_cells_become_arguments_and_the_rest_is_context(write):
    class Answer(BaseModel):
        text: str

    def agent(question: str, times: int = 1):
        return Answer(text=question * times)

    write("in.csv", "March\n\nID;Question;times;expected\na;はい;2;x\nb;no;;y\n")
    result = analysis.run(RUBRIC, "in.csv", agent, "out.jsonl")
    assert [(row["output"], row["expected"]) for row in saved()] == [
        ({"text": "はいはい"}, "x"),
        ({"text": "no"}, "y"),
    ]
    assert "no parameter for expected" in result.warnings[0]


def doubled(price: float):
    return price * 2


def test_a_number_is_read_as_people_write_it(write):
    analysis.run(RUBRIC, write("in.csv", "id;price\na;1,5\nb;\uff12\n"), doubled, "out.jsonl")
    assert [row["output"] for row in saved()] == [3, 4]


@pytest.mark.parametrize("cell", ["$1.5", "1,200", "n/a"])
def test_a_cell_that_is_no_clear_number_is_refused(write, cell):
    with pytest.raises(ValueError, match=r"line 2: price is .*(valid number|thousands)"):
        analysis.run(RUBRIC, write("in.csv", f"id;price\na;{cell}\n"), doubled, "out.jsonl")


def test_checks_get_the_inputs_and_not_the_runs_own_key():
    analysis.run(RUBRIC, ["hi"], plain, "out.jsonl")
    rubric = Rubric([("context", 1, lambda _, context: dict(context) == {"question": "hi"})])
    assert analysis.check(rubric, "out.jsonl", min_mean=1)


def test_a_gated_agent_gives_its_drafts_and_opens_no_ticket():
    tickets = []
    gate = Gate(RUBRIC, {1: Accept(), 0: Escalate(tickets.append)})
    agent = gate(lambda question: "please" if question < "3" else "no")
    assert analysis.run(gate, INPUTS, agent, "out.jsonl").errors == 0
    assert analysis.check(gate, "out.jsonl", min_accepted=0.5).actions["escalate"] == 0.5
    assert tickets == []


def test_a_gate_inside_the_agent_still_acts():
    inner = Gate(RUBRIC, {1: Accept()})(lambda question: "no")
    analysis.run(RUBRIC, INPUTS[:1], lambda question: inner(question), "out.jsonl")
    assert saved()[0]["error"].startswith("Rejected: ")


def test_attempts_records_whole_episodes_that_feed_tune(write):
    gate = Gate(RUBRIC, {1: Accept(), 0: Retry(2)})

    def agent(question, feedback=None):
        assert (feedback is None) == (current_attempt().number == 1)
        return "please" if feedback or question == "0" else "no"

    analysis.run(gate, [{"question": str(n)} for n in range(30)], agent, "out.jsonl", attempts=True)
    rows = saved()
    assert [(row["episode"], row["attempt"]) for row in rows] == [
        (episode, attempt) for episode in range(1, 31) for attempt in (1, 2, 3)
    ]
    write("labelled.jsonl", [row | {"good": row["output"] == "please"} for row in rows])
    assert analysis.tune(gate, "labelled.jsonl").threshold == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_each_attempt_keeps_its_own_context_and_a_scored_fallback_is_recorded(is_async):
    def agent(question, feedback=None):
        add_context(sources=[f"passage {current_attempt().number}"], api_key="hidden")
        return "please"

    async def async_agent(question, feedback=None):
        return agent(question)

    def stronger(decision):
        return "strong, please"

    gate = Gate(RUBRIC, {1: Accept(), 0: Retry(1, then=Fallback(using=stronger, then=Escalate()))})
    analysis.run(gate, ["hi"], async_agent if is_async else agent, "out.jsonl", attempts=True)
    assert [(row["sources"], row["output"], row.get("from_fallback")) for row in saved()] == [
        (["passage 1"], "please", None),
        (["passage 2"], "please", None),
        (["passage 2"], "strong, please", True),
    ]
    assert "hidden" not in Path("out.jsonl").read_text()


def reply(finish_reason, **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", **message},
    }
    return ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])


def test_an_sdks_reply_gives_its_text_and_finish_reason_or_an_error():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    replies = {
        "cut": reply("length", content="It sh"),
        "filtered": reply("content_filter"),
        "tool": reply("tool_calls", tool_calls=[call]),
    }
    analysis.run(RUBRIC, list(replies), lambda question: replies[question], "out.jsonl")
    cut, filtered, tool = saved()
    assert (cut["output"], cut["finish_reason"]) == ("It sh", "length")
    assert "error" in filtered
    assert "tool call" in tool["error"]


def test_a_gate_before_a_tool_is_never_taken_off():
    ran = []
    tool = Gate(RUBRIC, {1: Accept()}).before(lambda question: ran.append(question))
    assert analysis.run(RUBRIC, ["no"], tool, "out.jsonl").errors == 1
    assert ran == []


def test_an_episode_that_was_cut_short_is_made_again(write):
    agent = lambda question, feedback=None: "please"  # noqa: E731
    analysis.run(RUBRIC, INPUTS, agent, "out.jsonl", attempts=2)
    whole = saved()
    write("out.jsonl", whole[:-1])
    assert analysis.run(RUBRIC, INPUTS, agent, "out.jsonl", attempts=2).resumed == 5
    assert saved() == whole


AGENT = """\
import os, time

def answer(question, feedback=None):
    print("thinking")
    with open("asked.txt", "a") as file:
        file.write(question)
    if question >= "3" and os.environ.get("HANG"):
        time.sleep(600)
    if question == "fail":
        raise OSError("down")
    return "please"
"""
COMMAND = "run r.yaml in.jsonl --agent my_agent:answer -o out.jsonl --json"


@pytest.fixture
def project(write, monkeypatch):
    write("my_agent.py", AGENT), write("r.yaml", RUBRIC_FILE), write("in.jsonl", INPUTS)
    monkeypatch.syspath_prepend(".")
    yield
    sys.modules.pop("my_agent", None)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_command_resumes_after_a_signal(project, run, monkeypatch, how):
    monkeypatch.setenv("HANG", "1")
    out, line = Path("out.jsonl"), [sys.executable, "-m", "rubricgate", *COMMAND.split()]
    # A suite that runs in the background passes on an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        signal.signal(signal.SIGINT, previous)
        while process.poll() is None and not (out.exists() and out.read_text().count("\n") == 3):
            time.sleep(0.02)
        process.send_signal(how)
        assert process.wait(30) == (2 if how == signal.SIGINT else -how)
    monkeypatch.delenv("HANG")
    Path("asked.txt").unlink()
    result = json.loads(run(COMMAND).stdout)
    assert (result["calls"], result["errors"], result["resumed"]) == (6, 0, 3)
    assert sorted(Path("asked.txt").read_text().replace("?", "")) == ["3", "4", "5"]


def test_the_command_exits_2_after_a_failed_call(project, run, write):
    write("in.jsonl", [{"question": "fail"}, *INPUTS])
    result = run(COMMAND)
    assert result.exit_code == 2
    assert json.loads(result.stdout)["errored"] == [{"id": 1, "error": "OSError: down"}]


@pytest.mark.parametrize(("flag", "rows"), [("--attempts", 12), ("--attempts 3", 18)])
def test_attempts_takes_its_number_from_the_policy_or_the_flag(project, run, write, flag, rows):
    write("r.yaml", RUBRIC_FILE + "policy: {1: accept, 0: {retry: 1}}\n")
    assert run(f"{COMMAND} {flag}").exit_code == 0
    assert len(saved()) == rows


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--attempts", "no policy that retries"),
        ("-o in.jsonl --overwrite", "is an input"),
        ("-o out.csv", "out.jsonl"),
        ("-o no/out.jsonl", "its folder does not exist"),
        ("--agent my_agent:anser", "'answer'"),
        ("--agent my_agent:os", "must be a function"),
    ],
)
def test_a_slip_is_explained(project, run, more, message):
    result = run(f"{COMMAND} {more}")
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_input_named_feedback_is_saved_and_a_retrys_feedback_is_not():
    analysis.run(RUBRIC, [{"feedback": "Slow."}], lambda feedback: "please", "given.jsonl")
    assert saved("given.jsonl")[0]["feedback"] == "Slow."
    analysis.run(RUBRIC, ["hi"], lambda question, feedback=None: "no", "out.jsonl", attempts=2)
    assert ["feedback" in row for row in saved()] == [False, False]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_that_hangs_fails_alone(is_async):
    released = threading.Event()

    def sync(question):
        return released.wait() if question == "hang" else "Done."

    async def awaited(question):
        return await asyncio.Event().wait() if question == "hang" else "Done."

    inputs = [{"question": "hang"}, {"question": "go"}]
    agent = awaited if is_async else sync
    result = analysis.run(RUBRIC, inputs, agent, "out.jsonl", timeout=1, concurrency=1)
    released.set()
    assert [(each.id, each.error[:12]) for each in result.errored] == [(1, "TimeoutError")]
