"""Criteria for some tools only, what the model is told, and masking what was scored."""

import pytest

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Outcome,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    capture,
    chat_context,
    checks,
)
from rubricgate._gating.gate import Replayer
from rubricgate._scoring.judging import AskJudge, JudgeRequest
from rubricgate.store import Store

SMALL = Criterion("small", 1, checks.in_range(max=100), field="amount", tools=["refund"])
KNOWN = Criterion("known", 0, checks.one_of(["A1"]), field="order", tools=["cancel"], required=True)
WRITES = Rubric([SMALL, KNOWN])
POLICY = {1: Accept(), 0: Reject()}


def test_a_criterion_for_other_tools_is_out_of_the_score():
    result = WRITES.score({"order": "A1"}, {"tool": "cancel"})
    assert (result.score, result.ceiling, result.complete) == (1, 1, True)
    assert [part.status for part in result.criteria.values()] == ["not_applicable", "passed"]
    assert WRITES.score({"amount": 900}, {"tool": "refund"}).score == 0


def test_a_required_criterion_for_other_tools_leaves_no_doubt():
    rubric = Rubric([SMALL, KNOWN, ("broken", 0, lambda output, context: 1 / 0)])
    gate = Gate(rubric, POLICY, on_fail={"known": Reject()}, stage="tool_call")
    assert gate.decide({"amount": 5}, {"tool": "refund"}).action == "accept"


def test_a_call_that_names_no_tool_does_not_pass_for_want_of_one():
    decision = Gate(WRITES, POLICY, stage="tool_call").decide({"amount": 900})
    assert decision.action == "reject"
    assert "no key 'tool'" in decision.result.criteria["small"].reason
    with pytest.raises(RubricError, match="would pass everything"):
        Gate(WRITES, POLICY).decide({"amount": 900})


def test_an_argument_named_tool_does_not_hide_the_function():
    @Gate(WRITES, POLICY).before
    def refund(amount: int, tool: str): ...

    with pytest.raises(Rejected):
        refund(900, tool="search")


def test_a_gate_passes_other_tools_unrecorded():
    gate = Gate(Rubric([("no", 1, lambda *_: False)]), POLICY, stage="tool_call", tools=["refund"])
    with capture() as decisions:
        assert gate.decide({}, {"tool": "search"}).delivered
        assert gate.before(abs)(-1) == 1
    assert decisions == []


def told(action, *outcomes):
    criteria = [(f"c{n}", 1, lambda *_, mark=mark: mark) for n, mark in enumerate(outcomes)]
    gate = Gate(Rubric(criteria, normalize=True), {1: Accept(), 0: action}, stage="tool_call")
    return gate.begin({"tool": "refund"}).submit({}).feedback


ASK = Outcome(False, "ask the user first", remedy="do_first")
NEVER = Outcome(False, "not their order", remedy="not_allowed")


@pytest.mark.parametrize("action", [Retry(), Reject()])
def test_the_model_is_told_the_reasons_and_the_step_that_fits(action):
    assert told(action, ASK).splitlines() == [
        "The tool did not run, because of this:",
        "- c0: ask the user first",
        "Do that first. Only then call the tool again.",
    ]
    assert told(action, ASK, NEVER).splitlines()[1:] == [
        "- c1: not their order",
        "Do not make this call again. Tell the user that it cannot be done.",
    ]
    assert "arguments" not in told(action, Outcome(False, "ask the user first"))


def test_the_model_reads_a_reviewers_message_and_not_their_note():
    review = Review.reject(message="Offer a voucher.", note="Looks like fraud.")
    feedback = told(Escalate(lambda ticket: review), NEVER)
    assert "Offer a voucher." in feedback
    assert "fraud" not in feedback


def test_an_own_checks_reason_is_logged_only_as_its_summary(logs):
    marks = [Outcome(False, "remove kim"), Outcome(False, "remove kim", summary="names someone")]
    inside = checks.all_of(checks.no_pii(), lambda *_: marks[0])
    criteria = [("a", 1, lambda *_: marks[0]), ("b", 0, lambda *_: marks[1]), ("c", 0, inside)]
    assert "remove kim" in Gate(Rubric(criteria), POLICY).decide("text").feedback
    assert "kim" not in str(logs)
    assert logs[0]["criteria"]["b"]["reason"] == "names someone"


@pytest.mark.parametrize(("cap", "paid"), [(100, [100]), (500, [])])
def test_a_capped_call_runs_only_if_it_is_then_accepted(cap, paid):
    capped = Fallback(using=lambda d: d.attempt.output | {"amount": cap}, then=Fallback("No."))
    ran = []

    @Gate(WRITES, {1: Accept(), 0: capped}).before
    def refund(order: str, amount: int):
        ran.append(amount)

    assert (refund("A1", 900), ran) == (None if paid else "No.", paid)


def cap_in_place(decision):
    decision.attempt.output["amount"] = 100
    return decision.attempt.output


def edit_in_place(ticket):
    ticket.output["amount"] = 100
    return Review.edit(ticket.output)


@pytest.mark.parametrize(
    "action", [Fallback(using=cap_in_place, then=Reject()), Escalate(to=edit_in_place)]
)
def test_arguments_that_are_changed_in_place_are_what_runs(action):
    ran = []

    def refund(order: str, amount: int):
        ran.append(amount)

    capped = Gate(WRITES, {1: Accept(), 0: action})
    capped.before(refund)("A1", 900)
    assert ran == [100]

    not_100 = Gate(Rubric([("odd", 1, lambda arguments, _: arguments["amount"] != 100)]), POLICY)
    with pytest.raises(Rejected):
        not_100.before(capped.before(refund))("A1", 900)
    assert ran == [100]


def test_the_record_keeps_the_arguments_that_a_fallback_then_changed_in_place():
    policy = {1: Accept(), 0: Fallback(using=cap_in_place, then=Reject())}
    decision = Gate(WRITES, policy).decide({"amount": 900}, {"tool": "refund"})
    assert [attempt.result.response["amount"] for attempt in decision.attempts] == [900, 100]


def test_a_nested_change_in_place_leaves_the_first_attempt_on_record():
    def cap(decision):
        decision.attempt.output["items"][0]["amount"] = 100
        return decision.attempt.output

    small = Rubric([Criterion("small", 1, checks.in_range(max=100), field="items.*.amount")])
    policy = {1: Accept(), 0: Fallback(using=cap, then=Reject())}
    decision = Gate(small, policy, stage="tool_call").decide({"items": [{"amount": 900}]})
    assert [each.result.response["items"][0]["amount"] for each in decision.attempts] == [900, 100]


def test_a_last_fallback_that_returns_the_refused_arguments_does_not_run_them():
    echo = Fallback(using=lambda decision: decision.attempt.output)
    policy = {1: Accept(), 0: Fallback(using=lambda _: {"amount": 500}, then=echo)}

    @Gate(WRITES, policy).before
    def refund(amount: int):
        return "paid"

    assert refund(900) == {"amount": 500}


def test_a_masked_input_goes_on():
    mask = Fallback(using=lambda decision: checks.redact(decision.attempt.output), then=Reject())
    gate = Gate(Rubric([("p", 1, checks.no_pii())]), {1: Accept(), 0: mask}, stage="input")
    assert gate.decide("I am kim@example.org").output == "I am [redacted email]"


def test_a_ticket_keeps_the_conversation_once_and_a_judge_gets_only_the_turn():
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
    context = chat_context(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": '{"order": "A1"}'},
        ]
    )
    asked, tickets = [], []
    scale = Criterion("kind", 1, Anchored({0: "No.", 1: "Yes."}))
    rubric = Rubric([scale], judge=lambda request: asked.append(request) or {"kind": (0, "")})
    Gate(rubric, {1: Accept(), 0: Escalate(tickets.append)}).decide("Hi", context)

    assert set(asked[0].context) == {"prompt", "messages", "tool_calls", "tool_results"}
    assert set(context) - set(tickets[0].context) == {"instructions", "user_messages", "results"}
    assert Rubric([("same", 1, lambda _, c: c == context)]).score("", tickets[0].context).score == 1


@pytest.mark.parametrize(("verdict", "status"), [((1, ""), "passed"), ((7, ""), "error")])
def test_a_check_can_ask_the_judge_about_each_element(verdict, status):
    def check(output, context):
        question = Criterion("claim", 1, Anchored({0: "No.", 1: "Yes."}))
        return AskJudge(JudgeRequest(output, {}, (question,)), lambda answer: answer["claim"][0])

    check.uses_judge, asked = True, []
    criteria = [Criterion("c", 1, check, field="*")]
    rubric = Rubric(criteria, judge=lambda r: asked.append(r.output) or {"claim": verdict})
    assert rubric.score(["a", "b"]).criteria["c"].status == status
    assert asked == (["a", "b"] if status == "passed" else ["a"])
    with pytest.raises(RubricError, match="no judge"):
        Gate(Rubric(criteria), POLICY)


def test_a_replay_acts_on_nothing_and_is_recorded_only_where_it_is_told(logs):
    touched = []
    with Store(":memory:") as own, Store(":memory:") as given:
        policy = {1: Accept(), 0: Escalate(touched.append)}
        gate = Gate(WRITES, policy, stage="tool_call", store=own, hooks=[touched.append])
        decision = Replayer(gate, given).decide({"amount": 900}, {"tool": "refund"})

        assert (decision.action, decision.mode, decision.ticket) == ("escalate", "replayed", None)
        assert (touched, logs, len(own.decisions())) == ([], [], 0)
        assert given.decision(decision.id).action == "escalate"


LOOKED_UP = Criterion("looked_up", 1, checks.called_tool("get_order", same="order"))


def test_before_reads_the_conversation_of_the_gated_call_around_it():
    call = {"id": "1", "function": {"name": "get_order", "arguments": '{"order": "A1"}'}}
    messages = [
        {"role": "user", "content": "Cancel it."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Found."},
    ]

    @Gate(Rubric([LOOKED_UP]), {1: Accept(), 0: Fallback("No.")}).before
    def cancel(order: str):
        return "Done."

    with Gate(Rubric([("p", 1, checks.no_pii())]), POLICY).begin(chat_context(messages)):
        assert [cancel("A1"), cancel("B2")] == ["Done.", "No."]
    with pytest.raises(Rejected, match="could not be fully scored"):
        cancel("A1")


def test_before_reads_the_conversation_of_a_frameworks_run():
    from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    steps = [ToolCallPart(name, {"order": "A1"}) for name in ("cancel", "get_order", "cancel")]
    parts, cancelled = iter([*steps, TextPart("Done.")]), []

    def get_order(order: str):
        return "Found."

    @Gate(Rubric([LOOKED_UP]), {1: Accept(), 0: Fallback("Look it up first.")}).before
    def cancel(context: RunContext, order: str):
        cancelled.append(context.run_step)

    model = FunctionModel(lambda messages, info: ModelResponse([next(parts)]))
    Agent(model, tools=[get_order, cancel]).run_sync("Cancel it.")
    assert cancelled == [3]


def test_a_check_gets_the_text_of_an_mcp_result():
    rubric = Rubric([("discreet", 1, lambda output, context: "secret" not in output)])
    result = {"content": [{"type": "text", "text": "A secret."}], "isError": False}
    assert Gate(rubric, POLICY, stage="tool_result").decide(result).action == "reject"
