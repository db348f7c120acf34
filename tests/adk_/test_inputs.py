import asyncio

import pytest
from google.adk.apps.app import EventsCompactionConfig
from google.adk.sessions import DatabaseSessionService, InMemorySessionService
from google.genai import types

from rubricgate import Criterion, Escalate, Fallback, Rejected, Review, Rubric
from rubricgate.integrations.adk import gated

from .support import BAD, GOOD, Chat, Script, gate, text_of

pytestmark = pytest.mark.anyio


async def test_a_refused_message_stays_in_the_database_but_reaches_no_model(tmp_path):
    sessions = DatabaseSessionService(f"sqlite+aiosqlite:///{tmp_path}/sessions.db")
    script = Script(GOOD)
    try:
        with pytest.raises(Rejected):
            await Chat(gated(script.agent(), gate(), stage="input"), sessions=sessions).say(BAD)
        chat = Chat(gated(script.agent(), gate(), stage="input"), sessions=sessions)
        assert await chat.say() == GOOD
        assert text_of((await chat.session()).events[0]) == BAD
    finally:
        await sessions.close()
    assert len(script.requests) == 1
    assert "SECRET" not in script.sent()


async def test_an_edit_reaches_callbacks_and_later_turns_and_keeps_files():
    seen, script = [], Script(GOOD)
    agent = script.agent(
        before_agent_callback=lambda callback_context: seen.append(callback_context.user_content)
    )
    chat = Chat(gated(agent, gate(Escalate(lambda ticket: Review.edit("Edited."))), stage="input"))
    image = types.Part.from_bytes(data=b"png", mime_type="image/png")
    await chat.say(types.UserContent([BAD, image]))
    await chat.say()
    assert "SECRET" not in repr(seen) + repr(script.requests)
    assert "Edited." in script.sent()
    assert "image/png" in script.sent()


async def test_an_approved_message_stays_and_is_not_scored_again(decisions):
    script, sessions = Script(GOOD), InMemorySessionService()
    for message in BAD, "Well?":  # A new gate each time, as in another process.
        approving = gate(Escalate(lambda ticket: Review.approve()))
        await Chat(gated(script.agent(), approving, stage="input"), sessions=sessions).say(message)
    assert (BAD in script.sent(), len(decisions)) == (True, 2)


async def test_a_long_conversation_keeps_each_ruling_with_its_message():
    script = Script(GOOD)
    chat = Chat(gated(script.agent(), gate(Fallback("No.")), stage="input"))
    for turn in range(24):
        assert await chat.say(f"{BAD} {turn}" if turn % 7 == 0 else f"Hello {turn}.") is not None
    assert "SECRET" not in repr(script.requests)
    assert script.sent().count("Hello") == 20


async def test_no_output_gate_scores_the_fallback(decisions):
    agent = gated(gated(Script().agent(), gate()), gate(Fallback("No SECRET.")), stage="input")
    assert await Chat(agent).say(BAD) == "No SECRET."
    assert [decision.stage for decision in decisions] == ["input"]


async def test_a_message_whose_scoring_was_cancelled_is_withheld():
    started = asyncio.Event()

    async def slow(output, context):
        if output == BAD:
            started.set()
            await asyncio.Event().wait()
        return True

    script = Script(GOOD)
    chat = Chat(
        gated(script.agent(), gate(rubric=Rubric([Criterion("slow", 1, slow)])), stage="input")
    )
    task = asyncio.create_task(chat.say(BAD))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await chat.say() == GOOD
    assert "SECRET" not in script.sent()


async def test_compaction_does_not_summarise_a_refused_message():
    script = Script(GOOD)
    config = EventsCompactionConfig(compaction_interval=2, overlap_size=1)
    agent = gated(script.agent(), gate(Fallback("No.")), stage="input")
    chat = Chat(agent, events_compaction_config=config)
    for message in BAD, "Hello.", "Again.", BAD, "Well?":
        await chat.say(message)
    assert any(event.actions.compaction for event in (await chat.session()).events)
    assert "SECRET" not in repr(script.requests)
