"""The public suite, on the smallest agent that can be built on the kit and the OpenAI client."""

import copy
import inspect
import json
from contextlib import suppress
from uuid import uuid4

import openai
import pytest
from pydantic import ValidationError, create_model

from rubricgate import chat_context
from rubricgate.integrations import kit
from rubricgate.testing import Paused, conformance_cases, gates_off

CLIENT = openai.OpenAI(api_key="none", max_retries=0)


class Step(kit.ModelStep):
    def __init__(self, agent):
        self.agent, self.kind = agent, agent.trial.output_type

    async def ask(self, correction):
        messages = self.agent.messages
        if correction:
            messages = correction.apply(messages, lambda by, text: {"role": by, "content": text})
        return await self.agent.complete(model="m", messages=messages)

    async def read(self, reply):
        if reply.choices[0].message.tool_calls:
            return kit.TOOL_TURN
        try:
            return self.conform(kit.answer_in(reply))
        except ValidationError as error:
            raise kit.Malformed(str(error)) from None

    def messages(self, reply):
        return [reply.choices[0].message]

    def conform(self, substitute):
        return kit.to_type(substitute, self.kind)


class Agent:
    def __init__(self, trial, complete, sync, messages):
        self.trial, self.complete, self.messages = trial, complete, messages
        self.tools = {tool.__name__: tool for tool in trial.tools}
        hooks = [kit.GateHook(**options) for options in trial.hooks]
        for hook in hooks:
            hook.require_tools(self.tools)
        self.gates = kit.AgentGates(hooks, lambda: messages, sync=sync)

    async def run(self):
        try:
            with self.gates.collecting_context():
                answer = await self.turns()
        except BaseException as error:
            await self.gates.close(error)
            raise
        finally:
            self.trial.state["history"] = self.trial.show(self.messages)
        await self.gates.close()
        return answer

    async def turns(self):
        step, gates = Step(self), self.gates
        try:
            verdict = await gates.input(conform=step.conform)
        finally:
            for message, text in gates.replacements():
                self.messages[message.position] = {"role": "user", "content": text}
        while verdict.action in ("proceed", "tool_turn"):
            if not await self.run_tools():
                return self.paused()
            gates.require_progress()
            verdict = await gates.answer(step)
            said = verdict.reply and verdict.reply.choices[0].message
            if not (said and said.tool_calls):
                break
            text = verdict.value if verdict.action == "tool_turn" else said.content
            calls = kit.to_plain(said.tool_calls)
            self.messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        answer = await step.read(verdict.reply) if verdict.action == "proceed" else verdict.unwrap()
        self.messages.append({"role": "assistant", "content": kit.as_text(answer)})
        return answer

    def paused(self):
        saved = copy.deepcopy(self.messages)
        return Paused(lambda: drive(self.trial, self.gates.sync, copy.deepcopy(saved)))

    async def run_tools(self):
        """Whether every call has its result."""
        done = {message.get("tool_call_id") for message in self.messages}
        turn, results = len(self.messages), []
        for call in [call for message in self.messages for call in message.get("tool_calls", ())]:
            if call["id"] not in done:
                results.append(result := await self.run_tool(call, turn))
                if result is not None:
                    self.messages.append({"role": "tool", "tool_call_id": call["id"], **result})
        return None not in results

    async def run_tool(self, asked, turn):
        name, gates = asked["function"]["name"], self.gates
        tool = self.tools[name]
        fields = {n: p.annotation for n, p in inspect.signature(tool).parameters.items()}
        call = kit.PendingCall(
            name,
            json.loads(asked["function"]["arguments"]),
            id=asked["id"],
            key=f"{self.trial.state.setdefault('conversation', uuid4())}:{asked['id']}",
            turn=turn,
            schema=create_model(name, **fields),
        )
        verdict = await gates.reviewed_result(call) or await gates.before_tool(call)
        if verdict.action == "proceed":
            verdict = await gates.after_tool(call, tool(**verdict.value))
        if verdict.can_resume:
            return None
        return {"content": verdict.text, kit.STATUS_KEY: "ran" if verdict.tool_ran else "refused"}


def drive(trial, sync, messages):
    async def blocking(**request):
        return CLIENT.with_options(base_url=trial.base_url).chat.completions.create(**request)

    async def awaited(**request):
        options = {"base_url": trial.base_url, "api_key": "none", "max_retries": 0}
        http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates is slow.
        async with openai.AsyncOpenAI(**options, http_client=http) as client:
            return await client.chat.completions.create(**request)

    running = Agent(trial, blocking if sync else awaited, sync, messages).run()
    return kit.run_sync(running) if sync else running


def next_turn(trial):
    return [*trial.state.get("history", ()), {"role": "user", "content": trial.prompt}]


def sync_agent(trial):
    return drive(trial, True, next_turn(trial))


async def async_agent(trial):
    return await drive(trial, False, next_turn(trial))


@pytest.mark.parametrize(
    "case", conformance_cases(sync_agent) + conformance_cases(async_agent), ids=str
)
def test_the_kit_conforms(case):
    case.run()


def test_an_agent_that_ignores_its_gates_fails_most_cases():
    def ungated(trial):
        with gates_off():
            return sync_agent(trial)

    cases = conformance_cases(ungated, stages=["input"])
    passed = []
    for case in cases:
        with suppress(AssertionError):
            case.run()
            passed.append(case.name.split("-")[-1])
    assert passed == ["retry_is_an_error", "approved_input_goes_on"]


def test_a_long_history_that_is_changed_between_turns_is_read_again():
    def context(history):
        gates = kit.AgentGates([], lambda: history, conversation="same")
        found = gates.context()
        kit.run_sync(gates.close())
        return found

    history = [{"role": ("user", "assistant")[n % 2], "content": str(n)} for n in range(60)]
    assert context(history) == chat_context(history)
    history[10]["content"] = "changed in place"
    history += [{"role": "user", "content": [{"type": "text", "text": "more"}]}, history[1]]
    assert context(history) == chat_context(history)
    history[-2]["content"][0]["text"] = "a part changed in place"
    assert context(history) == chat_context(history)
    assert context(history[8:]) == chat_context(history[8:])
