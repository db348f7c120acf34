import csv
import json

import pytest
from click.testing import CliRunner

from rubricgate import Criterion, Escalate, Review, Rubric, capture
from rubricgate.cli import main

from .helpers import escalate, gate_on, is_good, judged

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e\ud800"
NEWER = judged(3, version=2)
STRICT = Rubric([Criterion("good", 1, is_good, required=True)], name="reply", version=4)
BROKEN = judged(ConnectionError(), version=3)


@pytest.fixture
def run(url):
    def invoke(*arguments, code=0, input=None):
        env = {"RUBRICGATE_STORE": url, "USER": "tester"}
        result = CliRunner().invoke(main, list(map(str, arguments)), input, env, color=True)
        assert result.exit_code == code, result.output
        return result

    return invoke


def test_json_hides_an_audits_scores_until_it_is_reviewed(store, run):
    id = gate_on(store, audit=1).decide("good").id
    store.flush()
    [listed] = json.loads(run("review", "list", "--json").stdout)
    assert listed == json.loads(run("review", "show", id, "--json").stdout)
    assert [listed[name] for name in ("score", "reason", "attempts")] == [None, None, []]
    assert json.loads(run("review", "approve", id, "--json").stdout)["score"] == 1


def test_tickets_are_listed_shown_and_ruled_on(store, run):
    with capture(tags={"team": "a"}):
        first = escalate(store, "bad one", {"question": "why?"})
    second, third = escalate(store), escalate(store)
    listed = json.loads(run("review", "--tag", "team=a", "list", "--json").stdout)
    assert [ticket["id"] for ticket in listed] == [first.id]
    assert f"--after {second.id}" in run("review", "list", "--limit", 2).stderr
    shown = run("review", "show", first.id).stdout
    assert all(part in shown for part in ("| why?", "| bad one", "FAIL  good", "not good"))
    run("review", "approve", first.id, "--score", "good=1", "--note", "fine")
    run("review", "edit", second.id, "--file", "-", input="better\n")
    assert "0 to 1" in run("review", "reject", third.id, "--score", "good=4", code=2).stderr
    run("review", "reject", third.id)
    assert [ticket.review for ticket in store.tickets("resolved")] == [
        Review.approve(reviewer="tester", note="fine", scores={"good": 1}),
        Review.edit("better", reviewer="tester"),
        Review.reject(reviewer="tester"),
    ]
    assert "already approved by tester" in run("review", "reject", first.id, code=2).stderr
    assert "no ticket 'nope'" in run("review", "show", "nope", code=2).stderr


def test_a_ticket_is_withdrawn_or_rejected_with_a_message(store, run):
    dropped, told, asked = (escalate(store, policy={0: Escalate(timeout=0.01)}) for _ in range(3))
    store.flush()
    assert "withdrawn" in run("review", "withdraw", dropped.id).stdout
    assert "withdrawn" in run("review", "approve", dropped.id, code=2).stderr
    assert dropped.id in run("review", "list", "--status", "withdrawn").stdout
    assert "has gone" in run("review", "show", told.id).stdout
    run("review", "reject", told.id, "--message", "Offer a voucher.")
    run("review", input="t\nAsk first.\nr\n")
    assert "| Offer a voucher." in run("review", "show", told.id).stdout
    assert store.ticket(asked.id).review.message == "Ask first."
    assert "resolved already" in run("review", "withdraw", told.id, code=2).stderr
    late = escalate(store, policy={0: Escalate(timeout=0.01)})
    store.flush()
    assert "too late" in run("review", "approve", late.id).stdout


def test_an_open_audit_is_listed_and_shown_without_its_score(store, run):
    id = gate_on(store, audit=1).decide("good").id
    store.flush()
    assert "1.00" not in run("review", "list").stdout + run("review", "show", id).stdout


def test_an_interactive_pass_goes_through_the_queue(store, run):
    skipped, structured = escalate(store), escalate(store, {"a": 1})
    audit = gate_on(store, judged({"tone": (5, "MACHINE")}), audit=1).decide("good")
    store.flush()
    typed = ["what", "s", "e", "{oops", "e", '{"a": 2}', "m", "9", "4", "", "", "n", "ok", "a"]
    shown = run("review", input="\n".join(typed) + "\n").stdout
    assert [ticket.id for ticket in store.tickets()] == [skipped.id]
    assert store.ticket(structured.id).final_output == {"a": 2}
    expected = Review.approve(reviewer="tester", note="ok", scores={"tone": 4})
    assert store.ticket(audit.id).review == expected
    assert shown.index("Not saved") < shown.index("5: Kind.") < shown.index("MACHINE")


def test_stored_text_cannot_drive_the_terminal(store, run):
    with capture(tags={ESCAPES: ESCAPES}):
        rubric = judged({"tone": (1, ESCAPES)})
        ticket = escalate(store, ESCAPES, {ESCAPES: ESCAPES}, rubric=rubric, name=ESCAPES)
    shown = run("review", "list").output + run("review", input="q\n").output
    store.resolve(ticket.id, Review.edit(ESCAPES, reviewer=ESCAPES, note=ESCAPES))
    shown += run("review", "show", ticket.id).output + run("export").output
    shown += run("review", "approve", ticket.id, code=2).output
    assert shown.replace("\n", "").isprintable()
    assert "\x1b" not in run("export", "--format", "csv").output


def test_an_export_is_exact_as_json_lines_and_inert_as_csv(store, run, tmp_path):
    outputs = ["=1+1", " @SUM(A1)", "-2", "plain, with\nlines"]
    for output in outputs:
        ticket = escalate(store, output, {"+name": -1})
        store.resolve(ticket.id, Review.approve(scores={"good": 1}))
    assert [json.loads(line)["output"] for line in run("export").stdout.splitlines()] == outputs
    path = tmp_path / "reviews.csv"
    assert "4 escalated" in run("export", "-o", path).stderr
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["output"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2", outputs[3]]
    assert (rows[0]["'+name"], rows[0]["human.good"], rows[0]["good"]) == ("-1", "1", "true")


def test_backfill_and_prune_say_what_they_did(full_store, run):
    gate_on(full_store).decide("good")
    full_store.flush()
    assert json.loads(run("backfill", f"{__name__}:NEWER", "--json").stdout)["scored"] == 1
    assert "ConnectionError" in run("backfill", f"{__name__}:BROKEN", code=2).stdout
    assert "--gate" in run("backfill", f"{__name__}:NEWER", "--gate", "typo", code=2).stderr
    assert "say what to drop" in run("prune", code=2).stderr
    assert "such as 12h" in run("prune", "--text-older-than", "soon", code=2).stderr
    assert json.loads(run("prune", "--rows-older-than", "1d", "--json").stdout)["rows"] == 0
    assert json.loads(run("prune", "--text-older-than", "0h", "--json").stdout)["text"] == 1


def test_backfill_ends_with_both_means_over_the_calls_that_both_rubrics_scored(full_store, run):
    for output in ("good", "good", "good", "bad"):
        gate_on(full_store).decide(output)
    gate_on(full_store, BROKEN).decide("good")
    gate_on(full_store, NEWER).decide("good")
    gate_on(full_store, name="other").decide("bad")
    full_store.flush()
    run("backfill", f"{__name__}:NEWER", "--gate", "other")
    for _ in range(2):
        last = run("backfill", f"{__name__}:NEWER", "--gate", "reply").stdout.splitlines()[-1]
        assert last.startswith("On 4 calls")
        assert "was 0.750 and is now 0.625. The dashboard" in last


def test_backfill_counts_the_vetoes_that_it_finds(full_store, run):
    for output in ("good", "bad", "bad"):
        gate_on(full_store).decide(output)
    full_store.flush()
    assert "now vetoes 2 of them, against 0" in run("backfill", f"{__name__}:STRICT").stdout


def test_a_gate_that_the_store_never_saw_is_an_error_that_names_the_nearest(store, run):
    assert "no calls yet" in run("review", "list", "--gate", "reply", code=2).stderr
    gate_on(store).decide("good")
    store.flush()
    for line in ("review", "review list", "report", "drift", "export", "backfill R", "calibrate R"):
        words = line.replace("R", f"{__name__}:NEWER").split()
        assert "did you mean 'reply'?" in run(*words, "--gate", "repl", code=2).stderr
    assert "did you mean" in run("review", "--gate", "repl", "list", code=2).stderr
    assert "No open tickets" in run("review", "list", "--gate", "reply").stdout


def test_an_export_needs_a_format_that_it_can_tell(store, run, tmp_path):
    store.resolve(escalate(store).id, Review.approve())
    path = tmp_path / "reviews.xlsx"
    assert "--format" in run("export", "-o", path, code=2).stderr
    assert not path.exists()
    run("export", "-o", path, "--format", "jsonl")
    assert json.loads(path.read_text())["output"] == "bad"


def test_an_export_that_is_empty_or_fails_keeps_the_earlier_file(store, run, tmp_path, monkeypatch):
    path = tmp_path / "reviews.jsonl"
    path.write_text("earlier")
    assert "left as it was" in run("export", "-o", path, code=2).stderr
    store.resolve(escalate(store).id, Review.approve())
    monkeypatch.setattr("rubricgate.store._export.calibration_row", lambda ticket: 1 / 0)
    run("export", "-o", path, code=2)
    assert path.read_text() == "earlier"


def test_only_migrate_makes_a_store_where_there_is_none(run):
    for command in (["review"], ["review", "list"], ["export"], ["prune", "--rows-older-than=1d"]):
        assert "no store" in run(*command, code=2).stderr
    assert "Set up" in run("migrate").stdout
    assert "already" in run("migrate").stdout
    assert "No open tickets" in run("review", "list").stdout
