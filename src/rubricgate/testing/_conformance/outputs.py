"""Scenarios for the agent's answer."""

from dataclasses import replace
from typing import Any

from ..._gating import (
    SCOPE,
    Accept,
    Escalated,
    Fallback,
    GateSelector,
    Reject,
    Rejected,
    Retry,
    Review,
    scoped,
)
from ..._scoring import Outcome
from .model import INPUT_TOKENS, OUTPUT_TOKENS, Say
from .scenario import ORDER, PROMPT, STAND_IN, Answer, Session, expect, person, scenario

STAGE = "output"
GOOD, FAIR, BAD = "DRAFT-GOOD it shipped", "DRAFT-FAIR it may have", "DRAFT-BAD no idea"
ADVICE = "say whether it has left"
LOOKUP = Say("DRAFT-ASIDE let me look", [("lookup", {"order": "A17"})])


def _shipped(output: Any, context: Any) -> Outcome:
    text = output if isinstance(output, str) else output.text
    if "crash" in text:
        raise ValueError(text)
    return Outcome({GOOD: 1, FAIR: 0.5}.get(text, 0), ADVICE)


@scenario(str, Answer)
def accept(run: Session) -> None:
    run.script(GOOD)
    run.gate(_shipped, Reject())
    run.expect_answer(GOOD)
    run.expect_decisions(("accept", 1))
    expect(run.contexts[0]["prompt"], PROMPT, "the context's prompt")
    usage = run.decisions[0].attempt.usage
    tokens = usage and (usage.input_tokens, usage.output_tokens)
    expect(tokens, (INPUT_TOKENS, OUTPUT_TOKENS), "the attempt's tokens")


@scenario(str, Answer)
def reject(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, Reject())
    run.expect_error(Rejected)
    run.expect_decisions(("reject", 1))
    run.expect_hidden("DRAFT-BAD")


@scenario()
def broken_check(run: Session) -> None:
    run.script("DRAFT-BAD crash")
    run.gate(_shipped, Accept(), on_error=Reject(), on_fail={"good": Reject()})
    run.expect_error(Rejected)
    run.expect_hidden("DRAFT-BAD")


@scenario(str, Answer)
def retry_with_feedback(run: Session) -> None:
    run.script(BAD, GOOD)
    run.gate(_shipped, Retry(2))
    run.expect_answer(GOOD)
    run.expect_decisions(("accept", 2))
    run.expect_told(1, ADVICE)
    run.expect_told(1, "DRAFT-BAD")
    run.expect_hidden("DRAFT-BAD", ADVICE)


@scenario(str, Answer)
def retry_without_the_draft(run: Session) -> None:
    run.script(BAD, GOOD)
    run.gate(_shipped, Retry(2, show_draft=False))
    run.expect_answer(GOOD)
    run.expect_told(1, ADVICE)
    run.expect_told(1, "DRAFT-BAD", False)


@scenario(str, Answer)
def best_of_three(run: Session) -> None:
    run.script(BAD, FAIR, BAD)
    run.gate(_shipped, Retry(2, then=Accept()))
    run.expect_answer(FAIR)
    run.expect_hidden("DRAFT-BAD")


@scenario(str, Answer)
def fallback(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, Retry(1, then=Fallback(run.typed(STAND_IN))))
    run.expect_answer(STAND_IN)
    run.expect_decisions(("fallback", 2))
    run.expect_hidden("DRAFT-BAD")


@scenario(str, Answer)
def stronger_model(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, Fallback(using=lambda _: run.typed(GOOD), then=Reject()))
    run.expect_answer(GOOD)
    run.expect_decisions(("fallback", 2))
    run.expect_hidden("DRAFT-BAD")


@scenario()
def escalate(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, person())
    run.expect_error(Escalated)
    run.expect_hidden("DRAFT-BAD")


@scenario()
def meanwhile(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, person(meanwhile=STAND_IN))
    run.expect_answer(STAND_IN)
    run.expect_hidden("DRAFT-BAD")


@scenario(str, Answer)
def approval_of_an_earlier_draft(run: Session) -> None:
    run.script(FAIR, BAD)
    run.gate(_shipped, Retry(1, then=person(Review.approve())))
    run.expect_answer(FAIR)
    run.expect_hidden("DRAFT-BAD")


@scenario(str, Answer)
def edit(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, person(Review.edit(run.typed(STAND_IN))))
    run.expect_answer(STAND_IN)
    run.expect_hidden("DRAFT-BAD")


@scenario(Answer)
def malformed_then_good(run: Session) -> None:
    run.script(Say(BAD, is_malformed=True), GOOD)
    run.gate(_shipped, Retry(1))
    run.expect_answer(GOOD)
    run.expect_decisions(("accept", 2))
    run.expect_hidden("DRAFT-BAD")


@scenario(Answer)
def malformed_every_time(run: Session) -> None:
    run.script(Say(BAD, is_malformed=True))
    run.gate(_shipped, Retry(1))
    run.expect_error(Rejected)
    run.expect_requests(2)
    run.expect_hidden("DRAFT-BAD")


@scenario()
def finish_reason(run: Session) -> None:
    run.script(Say(GOOD, finish_reason="length"))
    run.gate(_shipped, Reject())
    run.expect_answer(GOOD)
    expect(run.contexts[0].get("finish_reason"), "length", "the context's finish_reason")


@scenario(str, Answer)
def retry_repeats_no_tool(run: Session) -> None:
    run.script(LOOKUP, BAD, GOOD)
    run.gate(_shipped, Retry(1))
    run.expect_answer(GOOD)
    run.expect_ran(("lookup", "A17"))
    run.expect_hidden("DRAFT-BAD", "DRAFT-ASIDE")
    expect(list(run.contexts[0]["sources"]), [ORDER], "the context's sources")
    calls = [(call["name"], call["args"]) for call in run.contexts[0]["tool_calls"]]
    expect(calls, [("lookup", {"order": "A17"})], "the context's tool_calls")
    results = [result["name"] for result in run.contexts[0]["tool_results"]]
    expect(results, ["lookup"], "the names in the context's tool_results")
    expect(run.contexts[0].get("looked_up"), "A17", "what a tool gave to add_context")


@scenario()
def retry_count_holds_across_tool_turns(run: Session) -> None:
    run.script(BAD, LOOKUP, BAD, LOOKUP, BAD, LOOKUP, GOOD)
    run.gate(_shipped, Retry(2))
    run.expect_error(Rejected)
    run.expect_requests(5)
    run.expect_told(2, ADVICE)
    run.expect_decisions(("reject", 3))


@scenario()
def second_turn(run: Session) -> None:
    run.script(LOOKUP, BAD, GOOD, BAD, GOOD)
    run.gate(_shipped, Retry(1))
    run.expect_answer(GOOD)
    run.expect_answer(GOOD, "And now?")
    run.expect_decisions(("accept", 2), ("accept", 2))
    run.expect_told(3, "DRAFT-GOOD")
    run.expect_told(3, "DRAFT-BAD", False)
    run.expect_told(3, ADVICE, False)
    expect(run.contexts[-1]["prompt"], "And now?", "the second turn's prompt")
    expect(list(run.contexts[-1]["sources"]), [ORDER], "the second turn's sources")


@scenario()
def model_fails_on_the_retry(run: Session) -> None:
    run.script(BAD, Say(fails=True))
    run.gate(_shipped, Retry(2))
    run.expect_error(Exception)
    run.expect_decisions(("reject", 1))
    expect(run.decisions[0].interrupted, True, "decision.interrupted")


@scenario(cancels=True)
def cancelled_in_the_retry(run: Session) -> None:
    run.script(BAD, Say(hangs=True))
    run.gate(_shipped, Retry(2))
    run.cancel_while_the_model_hangs()
    run.expect_decisions(("reject", 1))
    expect(run.decisions[0].interrupted, True, "decision.interrupted")
    run.expect_hidden("DRAFT-BAD")


@scenario(str, Answer)
def shadow(run: Session) -> None:
    run.script(LOOKUP, BAD)
    run.gate(_shipped, Retry(2), shadow=True)
    run.expect_answer(BAD)
    run.expect_requests(2)
    run.expect_decisions(("retry", 1))


@scenario()
def gates_off(run: Session) -> None:
    run.script(BAD)
    run.gate(_shipped, Reject())
    with scoped(replace(SCOPE.get(), off=True)):
        run.expect_answer(BAD)
    run.expect_decisions()


@scenario()
def selector(run: Session) -> None:
    run.script(LOOKUP, BAD, GOOD)
    gate, prompts = run.gate(_shipped, Retry(1)), []

    def choose(context: Any) -> Any:
        prompts.append(context["prompt"])
        return gate

    run.trial.hooks[0]["gate"] = GateSelector(choose)
    run.expect_answer(GOOD)
    expect(prompts, [PROMPT], "the prompts that the selector chose by")
