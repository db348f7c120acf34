"""The same rubric files give one support agent the same decisions in every framework."""

import asyncio
from dataclasses import dataclass, field
from importlib import import_module

import pytest

from rubricgate import Escalated, Review
from rubricgate.files import load_gate
from rubricgate.store import Store
from rubricgate.testing import Paused, Trial
from rubricgate.testing._conformance.harness import Say, ScriptedModel
from tests.adk_.conftest import THEIR_WARNINGS

pytestmark = pytest.mark.filterwarnings(*THEIR_WARNINGS)

ANSWERS = """
name: answer
criteria:
  grounded: {weight: 0.6, check: {numbers_grounded: sources}}
  brief: {weight: 0.4, check: {word_count: {max: 12}}}
  no_promises: {weight: 0, required: true, check: {excludes: [guarantee]}}
policy:
  1: accept
  0: {retry: 1, then: {fallback: "We will be in touch."}}
on_fail:
  no_promises: escalate
"""
# A gate serves one stage, so the refund tool has a file of its own.
REFUNDS = """
name: refund
stage: tool_call
tools: [refund]
criteria:
  small: {weight: 1, field: amount, check: {in_range: {max: 100}}}
policy:
  1: accept
  0: {retry: 1, then: escalate}
"""

# The package that each needs, and its conformance driver, which runs the real OpenAI client.
FRAMEWORKS = {
    "pydantic-ai": ("pydantic_ai", "tests.pydantic_ai_.drivers", "run"),
    "langchain": ("langchain_openai", "tests.langchain_.drivers", "streamed"),
    "openai-agents": ("agents", "tests.openai_agents_.drivers", "plain"),
    "adk": ("google.adk", "tests.adk_.drivers", "adk"),
    "strands": ("strands", "tests.conformance.test_strands", "streamed"),
}

LOOKUP = Say(calls=[("lookup", {"order": "A17"})])
TRUE, FALSE, PAID = Say("It arrives in 3 days."), Say("It arrives in 5 days."), Say("It is paid.")


def refund_of(amount):
    return Say(calls=[("refund", {"order": "A17", "amount": amount})])


@dataclass
class Case:
    replies: list[Say]
    answer: str | type[Exception]
    decisions: list[tuple[str, str, list[float]]]  # The gate, its action and each attempt's score.
    paid: list[int] = field(default_factory=list)
    review: Review | None = None


PAID_IS_ACCEPTED = ("answer", "accept", [1])
CASES = {
    "accept": Case([TRUE], TRUE.text, [("answer", "accept", [1])]),
    "retry": Case([FALSE, TRUE], TRUE.text, [("answer", "accept", [0.4, 1])]),
    "fallback": Case([FALSE, FALSE], "We will be in touch.", [("answer", "fallback", [0.4, 0.4])]),
    "escalate": Case([Say("I guarantee 3 days.")], Escalated, [("answer", "escalate", [1])]),
    "refund-accept": Case(
        [refund_of(90), PAID], PAID.text, [("refund", "accept", [1]), PAID_IS_ACCEPTED], [90]
    ),
    "refund-retry": Case(
        [refund_of(900), refund_of(90), PAID],
        PAID.text,
        [("refund", "accept", [0, 1]), PAID_IS_ACCEPTED],
        [90],
    ),
    "refund-edited": Case(
        [refund_of(900), refund_of(800), PAID],
        PAID.text,
        [("refund", "escalate", [0, 0]), PAID_IS_ACCEPTED],
        [80],
        Review.edit({"order": "A17", "amount": 80}),
    ),
    "refund-refused": Case(
        [refund_of(900), refund_of(800), Say("I cannot pay that.")],
        "I cannot pay that.",
        [("refund", "escalate", [0, 0]), ("answer", "accept", [1])],
        review=Review.reject(),
    ),
}


@pytest.fixture(params=FRAMEWORKS)
def driver(request):
    package, module, name = FRAMEWORKS[request.param]
    pytest.importorskip(package)
    return getattr(import_module(module), name)


@pytest.fixture
def model():
    scripted = ScriptedModel(is_typed=False, tool_names=["lookup", "refund"])
    yield scripted
    scripted.close()


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as opened:
        yield opened


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_framework_decides_alike(driver, case, model, store, tmp_path):
    looked_up, paid = [], []

    def lookup(order: str) -> str:
        """Look up an order."""
        looked_up.append(order)
        return "It cost 90 dollars and arrives in 3 days."

    def refund(order: str, amount: int) -> str:
        """Refund an amount of an order."""
        paid.append(amount)
        return "Refunded."

    trial = Trial(model.url, str, [lookup, refund], prompt="Help me with order A17.")
    for name, text in {"answers.yaml": ANSWERS, "refunds.yaml": REFUNDS}.items():
        (tmp_path / name).write_text(text, "utf-8")
        gate = load_gate(tmp_path / name, store=store)
        trial.hooks.append({"gate": gate, "stage": gate.stage or "output"})
    model.script = [LOOKUP, *case.replies]

    async def converse():
        try:
            answer = await driver(trial)
        except Escalated:
            return Escalated
        assert isinstance(answer, Paused) == (case.review is not None)
        if case.review is None:
            return answer
        [ticket] = await store.atickets()
        assert (ticket.tool, ticket.output, paid) == ("refund", {"order": "A17", "amount": 800}, [])
        await store.aresolve(ticket.id, case.review)
        return await answer.resume()

    assert asyncio.run(converse()) == case.answer
    assert (looked_up, paid) == (["A17"], case.paid)
    assert len(model.requests) == len(model.script)
    store.flush()
    assert [
        (each.gate, each.action, [attempt.result.score for attempt in each.attempts])
        for each in store.decisions()
    ] == case.decisions
    assert not [shown for shown in trial.shown if "5 days" in shown or "guarantee" in shown]
