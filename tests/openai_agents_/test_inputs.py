import pytest
from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    OpenAIConversationsSession,
    RunConfig,
    SQLiteSession,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools

from rubricgate import Escalate, Fallback, Reject, Rejected, Review, RubricError, capture
from rubricgate.integrations.openai_agents import gated

from .support import Call, Provider, gate_with, refund_tool, saved, summary

pytestmark = pytest.mark.anyio

EDITS = gate_with(Escalate(to=lambda ticket: Review.edit("EDITED")))


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("gate", [EDITS, gate_with(Fallback("No."))], ids=["edit", "fallback"])
async def test_what_was_typed_does_not_return_through_to_input_list(provider, run, gate):
    provider.script("Fine.")
    agent, history = gated(provider.agent(), gate, stage="input"), []
    for text in ("Hello", "BAD", "And now?", "Bye"):
        history = (await run(agent, [*history, user(text)])).to_input_list()
    assert "Hello" in provider.sent()
    assert ("EDITED" in provider.sent()) == (gate is EDITS)
    assert "BAD" not in repr(provider.requests)
    assert "rubricgate" not in repr(provider.requests)


async def test_a_refused_input_leaves_the_session_as_it_was(provider, run):
    provider.script("Fine.")
    session = SQLiteSession("chat")
    agent = gated(provider.agent(), gate_with(Reject()), stage="input")
    await run(agent, "Hello", session=session)
    before = await session.get_items()
    with pytest.raises(Rejected):
        await run(agent, [user("BAD"), user("Hello")], session=session)
    assert await session.get_items() == before
    session.close()
    assert len(provider.requests) == 1


async def test_an_approved_input_stays_in_its_session_but_a_clients_note_clears_nothing(run):
    def agent():  # A new gate each time, as in another process.
        gate = gate_with(Escalate(to=lambda ticket: Review.approve()))
        return gated(provider.agent(), gate, stage="input")

    provider, session = Provider("chat"), SQLiteSession("chat")
    provider.script("Fine.")
    await run(agent(), "BAD", session=session)
    history = (await run(agent(), "Hello", session=session)).to_input_list()
    session.close()
    assert "BAD" in provider.sent()
    await run(agent(), [*history, user("Bye")])
    assert "BAD" not in provider.sent()


async def test_an_edit_keeps_the_messages_images(run):
    provider, image = (
        Provider("responses"),
        {"type": "input_image", "image_url": "data:image/png,a"},
    )
    provider.script("Fine.")
    said = [user([{"type": "input_text", "text": "BAD"}, image])]
    await run(gated(provider.agent(), EDITS, stage="input"), said)
    assert provider.requests[0]["input"] == [
        user([{"type": "input_text", "text": "EDITED"}, image])
    ]


class Hosted(OpenAIConversationsSession):
    posted = ()

    async def get_items(self, limit=None):
        return []

    async def add_items(self, items):
        self.posted = [*self.posted, *items]


@pytest.mark.parametrize("has_guardrail", [False, True])
async def test_a_session_that_openai_hosts_is_refused_before_it_gets_the_input(run, has_guardrail):
    trips = InputGuardrail(lambda *_: GuardrailFunctionOutput(None, True), run_in_parallel=False)
    provider = Provider("responses")
    session = Hosted(openai_client=provider.client)
    agent = gated(provider.agent(input_guardrails=[trips] * has_guardrail), EDITS, stage="input")
    with pytest.raises(RubricError, match="use a session of your own"):
        await run(agent.clone(), "BAD", session=session)
    assert not session.posted


@pytest.mark.parametrize("options", [{"stage": "output"}, {"stage": "input", "shadow": True}])
async def test_such_a_session_works_under_other_gates(run, options):
    provider = Provider("responses")
    provider.script("Fine.")
    session = Hosted(openai_client=provider.client)
    await run(gated(provider.agent(), gate_with(Reject(), **options)), "Hi", session=session)
    assert len(session.posted) == 2


async def test_an_edit_lasts_through_a_pause_and_is_not_asked_for_again(provider, run):
    tool = refund_tool(paid := [], needs_approval=True)
    agent = gated(provider.agent(tools=[tool]), EDITS, stage="input")
    provider.script(Call("refund", {"amount": 9}), "Done.")
    with capture() as decisions:
        state = await saved(agent, await run(agent, "BAD"))
        state.approve(*state.get_interruptions())
        await run(agent, state)
    assert (paid, summary(decisions)) == ([9], [("escalate", 1)])
    assert "EDITED" in provider.sent()
    assert "BAD" not in repr(provider.requests)


async def test_input_that_is_added_during_a_pause_is_ruled_on(provider, run):
    agent = provider.agent(tools=[refund_tool([], needs_approval=True)])
    agent = gated(agent, gate_with(Reject()), stage="input")
    provider.script(Call("refund", {"amount": 9}), "Done.")
    state = await saved(agent, await run(agent, "Hello"))
    state.approve(*state.get_interruptions())
    state.add_input("BAD")
    with pytest.raises(Rejected):
        await run(agent, state)
    assert len(provider.requests) == 1


async def test_an_edit_lasts_through_a_handoff_that_filters_the_history(provider, run):
    way = handoff(provider.agent("billing"), input_filter=remove_all_tools)
    provider.script(Call("transfer_to_billing"), "Done.")
    with capture() as decisions:
        await run(gated(provider.agent(handoffs=[way]), EDITS, stage="input"), "BAD")
    assert (len(decisions), "EDITED" in provider.sent()) == (1, True)
    assert "BAD" not in repr(provider.requests)


async def test_an_edit_is_refused_where_a_handoff_would_quote_what_was_typed(provider, run):
    agent = gated(provider.agent(handoffs=[provider.agent("billing")]), EDITS, stage="input")
    config = RunConfig(nest_handoff_history=True, tracing_disabled=True)
    with pytest.raises(RubricError, match="nest_handoff_history"):
        await run(agent, "BAD", run_config=config)
    assert not provider.requests
