"""The public suite, on the smallest agent that can be built on the kit and the OpenAI client."""

import copy
import inspect
import json
from contextlib import suppress
from uuid import uuid4

import openai
import pytest
from pydantic import ValidationError, create_model

from rubricgate.integrations import kit
from rubricgate.testing import Paused, conformance_cases, gates_off

CLIENT = openai.OpenAI(api_key="none", max_retries=0)


def context_of(messages):
    prompts = [message["content"] for message in messages if message["role"] == "user"]
    asked = [call for message in messages for call in message.get("tool_calls", ())]
    names = {call["id"]: call["function"]["name"] for call in asked}
    return {
        "prompt": prompts[-1],
        "messages": messages,
        "sources": kit.sources_in(messages),
        "tool_calls": [
            {"name": names[call["id"]], "args": json.loads(call["function"]["arguments"])}
            for call in asked
        ],
        "tool_results": [
            {"name": names[message["tool_call_id"]], "content": message["content"]}
            for message in messages
            if message["role"] == "tool"
        ],
    }


class Step(kit.ModelStep):
    def __init__(self, agent):
        self.agent, self.kind = agent, agent.trial.output_type

    async def ask(self, correction):
        messages = list(self.agent.messages)
        if correction and correction.feedback:
            turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
            at = turns[-correction.tool_turns] if correction.tool_turns else len(messages)
            draft = [{"role": "assistant", "content": correction.draft}] if correction.draft else []
            messages[at:at] = [*draft, {"role": "user", "content": correction.feedback}]
        return await self.agent.complete(model="m", messages=messages)

    async def read(self, reply):
        message = reply.choices[0].message
        if message.tool_calls:
            return kit.TOOL_TURN
        try:
            return kit.to_type(kit.answer_in(reply), self.kind)
        except ValidationError as error:
            raise kit.Malformed(str(error)) from None

    def context(self, reply):
        return context_of(self.agent.messages)

    def conform(self, substitute):
        return kit.to_type(substitute, self.kind)


class Agent:
    def __init__(self, trial, complete, sync, messages):
        self.trial, self.complete, self.sync, self.messages = trial, complete, sync, messages
        self.tools = {tool.__name__: tool for tool in trial.tools}
        [options] = trial.hooks
        self.hook = kit.GateHook(**options)
        self.hook.require_tools(self.tools)

    async def run(self):
        self.gated = self.hook.start(lambda: context_of(self.messages), sync=self.sync)
        try:
            with self.gated.collecting_context():
                answer = await self.turns()
        except BaseException as error:
            await self.gated.close(error)
            raise
        finally:
            self.trial.show(self.messages)
        await self.gated.close()
        self.trial.state["history"] = self.messages
        return answer

    async def turns(self):
        step, last = Step(self), self.messages[-1]
        if self.hook.stage == "input":
            verdict = await self.gated.rule(last["content"], lambda: context_of(self.messages))
            if verdict.action != "proceed":
                self.messages.pop()
                return verdict.unwrap()
            last["content"] = verdict.value
        while await self.run_tools():
            self.gated.require_progress()
            if self.hook.stage == "output":
                verdict = await self.gated.answer(step)
            else:
                verdict = kit.Verdict("proceed", reply=await step.ask(None))
            answer = verdict.unwrap()
            calls = verdict.reply and verdict.reply.choices[0].message.tool_calls
            if not calls:
                answer = await step.read(verdict.reply) if verdict.reply else answer
                self.messages.append({"role": "assistant", "content": str(answer)})
                return answer
            self.messages.append({"role": "assistant", "tool_calls": kit.to_plain(calls)})
        saved = copy.deepcopy(self.messages)
        return Paused(lambda: drive(self.trial, self.sync, copy.deepcopy(saved)))

    async def run_tools(self):
        """Whether every call has its result."""
        done = {message.get("tool_call_id") for message in self.messages}
        turn, results = len(self.messages), []
        for call in [call for message in self.messages for call in message.get("tool_calls", ())]:
            if call["id"] not in done:
                results.append(result := await self.run_tool(call, turn))
                if result is not None:
                    self.messages.append(
                        {"role": "tool", "tool_call_id": call["id"], "content": result}
                    )
        return None not in results

    async def run_tool(self, call, turn):
        name, gated = call["function"]["name"], self.gated
        tool = self.tools[name]
        fields = {n: p.annotation for n, p in inspect.signature(tool).parameters.items()}
        model = create_model(name, **fields)
        arguments = dict(model(**json.loads(call["function"]["arguments"])))
        if not self.hook.covers(name):
            return tool(**arguments)
        key = f"{self.trial.state.setdefault('conversation', uuid4())}:{call['id']}"
        about = {"context": lambda: context_of(self.messages), "tool": name, "key": key}
        if self.hook.stage == "tool_result":
            verdict = await gated.recall(key, tool=name)
            verdict = verdict or await gated.rule(tool(**arguments), **about)
        else:
            edit = {"schema": model.model_json_schema(), "conform_edit": lambda e: dict(model(**e))}
            verdict = await gated.claim(await gated.rule(arguments, turn=turn, **about, **edit))
            if verdict.action == "proceed":
                return tool(**verdict.value)
        return {"wait": None, "refuse": verdict.message}.get(verdict.action, verdict.value)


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
