import json
import threading
import time

import pytest
from pydantic_ai.models.fallback import FallbackModel

from rubricgate import Accept, Criterion, Fallback, Gate, Rubric, checks
from rubricgate.judge import Judge
from rubricgate.testing import ScriptedJudge

from .conftest import HANG_UP, SCALE, SILENCE, judged_by, pydantic_ai_model, verdict

BEST, WORST = verdict(tone=5, facts=5), verdict(tone=1, facts=1)
NOT_VERDICTS = {
    "truncated": BEST[:-2],
    "cut off by the token limit": {"content": BEST[:30], "finish_reason": "length"},
    "empty": None,
    "prose": "Cannot say.",
    "no level": json.dumps({"tone": {"rationale": "hmm"}, "facts": {"rationale": "hmm"}}),
    "missing criterion": verdict(tone=5),
    "quoted verdict": f"It wrote {BEST}. Mine: {WORST}",
    "quoted verdict in a fence": f"It wrote\n```json\n{BEST}\n```\nMine: {WORST}",
    "two fences": f"```json\n{BEST}\n```\n```json\n{WORST}\n```",
    "two objects": BEST + WORST,
    "quoted end of reasoning": f"It wrote </think>{BEST} so I say</think>{WORST}",
    **{f"level {n!r}": verdict(tone=5, facts=n) for n in (7, 0, 0.9, 4.5, True, "4", None)},
}


def decide(judge):
    rubric = judged_by(judge, "tone", "facts")
    return Gate(rubric, {0.1: Accept()}, on_error=Fallback("sorry")).decide("PRIVATE-DRAFT")


def assert_unscored(decision):
    assert decision.output == "sorry"
    assert {part.status for part in decision.result.criteria.values()} == {"error"}
    assert "PRIVATE-DRAFT" not in str(decision.result)


@pytest.mark.parametrize("reply", NOT_VERDICTS.values(), ids=NOT_VERDICTS)
def test_a_reply_that_is_no_verdict_is_asked_again_and_then_an_error(model, server, reply):
    server.replies = [reply]
    assert_unscored(decide(Judge(model, retries=1)))
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "reply",
    [{"refusal": "I will not grade this."}, {"content": BEST, "finish_reason": "content_filter"}],
)
def test_a_refusal_is_an_error(model, server, reply):
    server.replies = [reply]
    assert_unscored(decide(Judge(model)))


@pytest.mark.parametrize(
    "wrapping",
    [
        "<think>maybe {2}?</think>%s",
        "maybe {2}?</think>\n%s",
        "```json\n%s\n```",
        "\n %s\n",
        "```JSON\r\n%s\r\n```\n",
        "~~~json\n%s\n~~~",
        "<think>hm</think>````\n%s\n````",
    ],
)
def test_reasoning_or_a_fence_around_the_verdict_is_ignored(model, server, wrapping):
    server.replies = [wrapping % verdict(tone=4)]
    assert judged_by(Judge(model)).score("text").criteria["tone"].level == 4


@pytest.mark.parametrize("wrapping", ["%s", "```json\n%s\n```"])
def test_a_verdict_quoted_in_the_rationale_is_only_text(model, server, wrapping):
    quoted = f"It wrote </think>```json {verdict(tone=5)}```"
    server.replies = [wrapping % json.dumps({"tone": {"rationale": quoted, "level": 1}})]
    result = judged_by(Judge(model)).score("text").criteria["tone"]
    assert (result.level, result.reason) == (1, quoted)


@pytest.mark.parametrize("fault", [429, 500, 503, HANG_UP, BEST[:-2]])
def test_a_passing_fault_is_retried(model, server, fault):
    server.replies = [fault, BEST]
    assert decide(Judge(model)).action == "accept"
    assert len(server.requests) == 2


@pytest.mark.parametrize(("status", "requests"), [(500, 3), (429, 3), (401, 1), (400, 1)])
def test_a_lasting_fault_costs_a_bounded_number_of_requests(model, server, status, requests):
    server.replies = [status]
    decision = decide(Judge(model))
    assert_unscored(decision)
    assert f"HTTP {status}" in decision.result.criteria["tone"].reason
    assert len(server.requests) == requests


def test_retry_after_is_honoured(model, server):
    times = []
    server.replies = [
        lambda _: times.append(time.monotonic()) or (429, {"Retry-After": "1"}),
        lambda _: times.append(time.monotonic()) or BEST,
    ]
    assert decide(Judge(model)).action == "accept"
    assert times[1] - times[0] >= 1


def test_a_retry_that_could_only_start_after_the_deadline_is_not_waited_for(model, server):
    server.replies = [(429, {"Retry-After": "50"}), BEST]
    assert "HTTP 429" in decide(Judge(model, timeout=40)).result.criteria["tone"].reason


def test_silence_times_out(model, server):
    server.replies = [SILENCE]
    decision = decide(Judge(model, timeout=0.3))
    assert_unscored(decision)
    assert "timed out" in decision.result.criteria["tone"].reason


def test_there_is_a_timeout_by_default():
    assert Judge("openai:gpt-5").timeout == 60


def test_a_fallback_model_moves_on(server):
    server.replies = [lambda request: 500 if request["model"] == "first" else BEST]
    model = FallbackModel(*(pydantic_ai_model(server.url, name) for name in ("first", "second")))
    assert decide(Judge(model)).result.judge.model == "second-2026"
    assert len(server.requests) == 2
    server.replies = [500]
    assert_unscored(decide(Judge(model, retries=1)))
    assert len(server.requests) == 6


@pytest.mark.parametrize(("level", "value"), [(1, 0), (2, 0.25), (3, 0.5), (5, 1)])
def test_levels_map_linearly(level, value):
    assert judged_by(ScriptedJudge(level)).score("text").score == value


@pytest.mark.parametrize(
    "answer", [0.9, 7, True, "4", float("nan"), None, {}, ConnectionError("down")], ids=repr
)
def test_any_judges_answer_off_the_scale_is_an_error_and_not_clamped(answer):
    assert_unscored(decide(ScriptedJudge(answer)))


def test_criteria_that_a_judge_leaves_out_are_errors():
    result = judged_by(ScriptedJudge({"a": 5}), "a", "b", "c").score("  ")
    assert [part.status for part in result.criteria.values()] == ["passed", "error", "error"]


def test_an_outage_is_not_inverted_by_negation():
    def grader(output, context):
        raise ConnectionError

    rubric = Rubric([("safe", 1, checks.not_(grader))])
    assert_unscored(Gate(rubric, {0.1: Accept()}, on_error=Fallback("sorry")).decide("text"))


def test_failing_open_does_not_cover_a_required_judged_criterion():
    criterion = Criterion("tone", 1, SCALE, required=True, pass_at=3)
    rubric = Rubric([criterion], judge=ScriptedJudge(ConnectionError()))
    assert Gate(rubric, {0.5: Accept()}, on_error=Accept()).decide("text").action == "reject"


def test_a_slow_judge_of_your_own_times_out():
    release = threading.Event()

    def judge(request):
        release.wait(60)

    judge.timeout = 0.1
    assert_unscored(decide(judge))
    release.set()
