"""Gates for a Strands agent, built on the kit alone. docs/add-a-framework.md explains it.

add_gates(agent, GateHook(answers), GateHook(refunds, stage="tool_call", tools=["refund"]))
"""

import inspect
import json
from collections import Counter
from contextlib import ExitStack, aclosing
from functools import partial
from uuid import uuid4

from pydantic import create_model
from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent
from strands.middleware import (
    ExecuteToolStage,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
    TypedEvent,
)
from strands.types.agent import ConcurrentInvocationMode

from rubricgate import RubricError, Usage
from rubricgate.integrations import kit

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "refusal": "refusal",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}
NO_TOKENS = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}


def add_gates(agent, *hooks):
    """Attach every gate of a Strands agent, each given as a `GateHook`. Call it once."""
    if agent.concurrent_invocation_mode != ConcurrentInvocationMode.THROW:
        raise RubricError("a gated agent makes one run at a time; build an agent for each run")
    if agent.model.stateful:
        raise RubricError("the provider would keep rejected drafts; give the model stateful=False")
    for hook in hooks:
        hook.require_tools(agent.tool_names)
    gates = Gates(agent, hooks)
    agent.hooks.add_callback(BeforeInvocationEvent, gates.begin)
    agent.hooks.add_callback(AfterInvocationEvent, gates.end)
    agent.add_middleware(InvokeModelStage, gates.before_model)
    for hook in hooks:
        if hook.stage == "output":
            agent.add_middleware(InvokeModelStage, partial(gates.gate_answer, hook))
    agent.add_middleware(ExecuteToolStage, gates.gate_tool)


class Step(kit.ModelStep):
    """One model request. A reply is the list of its events, the last of which has the message."""

    may_resume = True  # Strands makes a throttled request again.

    def __init__(self, request, call_model):
        self.request, self.call_model = request, call_model
        self.output_tool = output_tool_of(request.agent)
        self.tokens = Counter(NO_TOKENS)

    async def ask(self, correction):
        messages = list(self.request.messages)
        if correction and correction.feedback:
            turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
            at = turns[-correction.tool_turns] if correction.tool_turns else len(messages)
            draft = [said("assistant", correction.draft)] if correction.draft else []
            messages[at:at] = [*draft, said("user", correction.feedback)]
        reply = [event async for event in self.call_model(self.request.replace(messages=messages))]
        self.tokens.update(reply[-1].usage)
        return reply

    async def read(self, reply):
        stop, calls = reply[-1], blocks([reply[-1].message], "toolUse")
        if self.finish_reason(reply) == "content_filter":
            raise kit.Unscorable("the provider filtered the reply")
        name = self.output_tool and self.output_tool.tool_name
        answers = [call["input"] for call in calls if call["name"] == name]
        if stop.stop_reason == "cancelled" or (calls and not answers):
            return kit.TOOL_TURN
        try:
            return self.conform(answers[0] if answers else text_of(stop.message))
        except ValueError as error:
            raise kit.Malformed(f"Call {name} with arguments that fit it. {error}") from None

    def context(self, reply):
        return context_of(self.request.agent.messages)

    def conform(self, substitute):
        kind = self.output_tool.structured_output_model if self.output_tool else str
        return kit.to_type(substitute, kind)

    def finish_reason(self, reply):
        return FINISH_REASONS.get(reply[-1].stop_reason)

    def usage(self, reply):
        return Usage(reply[-1].usage["inputTokens"], reply[-1].usage["outputTokens"])

    def answer_events(self, answer):
        """A reply made from the answer alone, so that nothing unscored goes out with it."""
        if self.output_tool is None:
            text = TypedEvent({"data": answer, "delta": {"text": answer}})
            return [text, self.stop("end_turn", [{"text": answer}])]
        call = {"toolUseId": uuid4().hex, "name": self.output_tool.tool_name}
        call["input"] = answer.model_dump(mode="json", by_alias=True, round_trip=True)
        return [self.stop("tool_use", [{"toolUse": call}])]

    def stop(self, reason, content):
        message = {"role": "assistant", "content": content}
        return ModelStopReason(reason, message, dict(self.tokens), {"latencyMs": 0})


class Gates:
    """The gates of one agent. Strands lets an agent make one run at a time."""

    def __init__(self, agent, hooks):
        self.agent, self.hooks = agent, hooks
        self.runs, self.answered = {}, None

    def start(self, context):
        self.runs, self.answered = {hook: hook.start(context) for hook in self.hooks}, None

    async def close(self, error=None):
        runs, self.runs = self.runs, {}
        for run in runs.values():
            await run.close(error)

    def at(self, stage, tool=None):
        hooks = [hook for hook in self.hooks if hook.stage == stage]
        return [self.runs[hook] for hook in hooks if tool is None or hook.covers(tool)]

    async def begin(self, event):
        def context():
            return context_of([*self.agent.messages, *event.messages])

        self.start(context)
        try:
            if event.messages:  # A resumed run has no input.
                await self.gate_input(event, context)
        except BaseException as error:
            await self.close(error)  # Strands does not call `end` for a run that never began.
            raise

    async def gate_input(self, event, context):
        for run in self.at("input"):
            text = "\n".join(text_of(each) for each in event.messages if each["role"] == "user")
            verdict = await run.rule(text, context, conform_edit=partial(kit.to_type, kind=str))
            value = verdict.unwrap()
            if verdict.action == "substitute":
                self.answered, event.messages = verdict, [said("user", "[withheld]")]
                return
            if verdict.is_edited:
                event.messages = [said("user", value)]

    async def end(self, event):
        # Strands does not say which exception ended a run.
        await self.close(None if event.result else RuntimeError("the run did not finish"))

    async def before_model(self, request, call_model):
        for run in self.runs.values():
            run.require_progress()
        if self.answered:
            step = Step(request, call_model)
            for event in step.answer_events(step.conform(self.answered.value)):
                yield event
        else:
            async for event in call_model(request):
                yield event

    async def gate_answer(self, hook, request, call_model):
        run = self.runs[hook]
        if run.is_enforcing and output_tool_of(self.agent) and not request.tool_choice:
            request = request.replace(tool_choice={"any": {}})  # Or it may answer in prose first.
        step = Step(request, call_model)
        verdict = await run.answer(step)
        if not run.is_enforcing:
            events = verdict.reply
        elif verdict.action == "tool_turn":
            stop = verdict.reply[-1]
            kept = [b for b in stop.message["content"] if "toolUse" in b or "reasoningContent" in b]
            events = [step.stop(stop.stop_reason, kept or [{"text": "Cancelled."}])]
        else:
            events = step.answer_events(verdict.unwrap())
        for event in events:
            yield event

    async def gate_tool(self, call, run_tool):
        if call.tool is None or call.tool is output_tool_of(self.agent):
            events = [event async for event in run_tool(call)]
        elif self.runs:
            events = await ToolStep(self, call).events(run_tool)
        else:  # As in `agent.tool.refund(...)`, outside any run.
            gates = Gates(self.agent, self.hooks)
            gates.start(lambda: context_of(self.agent.messages))
            try:
                events = await ToolStep(gates, call).events(run_tool)
            finally:
                await gates.close()
        for event in events:
            yield event


class ToolStep:
    """One tool call, with the gates on its arguments and on its result."""

    def __init__(self, gates, call):
        self.call, self.name, self.runs = call, call.tool.tool_name, list(gates.runs.values())
        self.before = gates.at("tool_call", self.name)
        self.after = gates.at("tool_result", self.name)
        # Some providers repeat call ids, so the key also names the reply that made the call.
        call_id, latest = call.tool_use["toolUseId"], call.agent.messages[-1:]
        is_from_model = any(each["toolUseId"] == call_id for each in blocks(latest, "toolUse"))
        self.turn = latest[0]["tracking_id"] if is_from_model else None
        self.key = self.turn and f"{self.turn}:{call_id}"

    async def events(self, run_tool):
        for index, run in reversed(list(enumerate(self.after))):
            if verdict := await run.recall(self.key, tool=self.name):  # It ran before a pause.
                later = self.after[index + 1 :] if verdict.action == "proceed" else []
                return await self.gate_result([self.result_for(run, verdict)], later)
        if refusal := await self.gate_arguments():
            return [refusal]
        with ExitStack() as stack:
            for run in self.runs:
                stack.enter_context(run.collecting_context())
            async with aclosing(run_tool(self.call)) as running:
                events = [event async for event in running]
        return await self.gate_result(events, self.after)

    async def gate_arguments(self):
        """The result to give in the tool's place, or `None` if the tool may run."""
        verdicts, schema = {}, self.call.tool.tool_spec["inputSchema"]["json"]
        for run in self.before:
            validate, use = validator_of(self.call.tool, schema), self.call.tool_use
            try:
                arguments = validate(use["input"])
            except ValueError as error:
                if not run.is_enforcing:
                    continue
                return result(self.call, "error", str(error))
            verdict = await self.rule(run, arguments, schema=schema, conform_edit=validate)
            if verdict.action != "proceed":
                return self.result_for(run, verdict)
            if verdict.is_edited:
                self.call = self.call.replace(tool_use=use | {"input": kit.to_plain(verdict.value)})
            verdicts[run] = verdict
        for run, verdict in verdicts.items():  # Last, so that a pause spends no approval.
            if (verdict := await run.claim(verdict)).action != "proceed":
                return self.result_for(run, verdict)
        return None

    async def gate_result(self, events, runs):
        if any(run.is_enforcing for run in runs):
            events = events[-1:]  # What the tool streamed is unscored, so it is dropped.
        for run in runs if isinstance(events[-1], ToolResultEvent) else ():
            verdict = await self.rule(run, value_of(events[-1].tool_result))
            if verdict.action != "proceed":
                return [self.result_for(run, verdict)]
            if verdict.is_edited:
                events = [self.result_for(run, verdict)]
        return events

    async def rule(self, run, value, **options):
        context = partial(context_of, self.call.agent.messages)
        return await run.rule(
            value, context, tool=self.name, key=self.key, turn=self.turn, **options
        )

    def result_for(self, run, verdict):
        if verdict.action == "wait" and self.key and run.gate.store is not None:
            # A new name each time, since Strands does not stop twice for an answered interrupt.
            self.call.interrupt(f"review-{uuid4().hex}", reason={"ticket": verdict.ticket.id})
        if verdict.action in ("wait", "refuse"):
            return result(self.call, "error", verdict.message)
        return result(self.call, "success", verdict.value)


def result(call, status, value):
    text = value if isinstance(value, str) else json.dumps(kit.to_plain(value))
    key = call.tool_use["toolUseId"]
    return ToolResultEvent({"toolUseId": key, "status": status, "content": [{"text": text}]})


def validator_of(tool, schema):
    """Strands validates inside the tool, which is too late: "900" must be scored as 900."""
    if not hasattr(tool, "__wrapped__"):
        return partial(kit.to_type, kind=dict)  # No signature, as with an MCP tool.
    fields = {
        name: (object if p.annotation is p.empty else p.annotation, default_of(p))
        for name, p in inspect.signature(tool.__wrapped__, eval_str=True).parameters.items()
        if name in schema["properties"]
    }
    model = create_model(tool.tool_name, **fields)
    return lambda arguments: dict(model.model_validate(arguments))


def default_of(parameter):
    return ... if parameter.default is parameter.empty else parameter.default


def output_tool_of(agent):
    tools = agent.tool_registry.dynamic_tools.values()
    return next((tool for tool in tools if tool.tool_type == "structured_output"), None)


def context_of(messages):
    """The standard keys. Tool calls and their results are those since the prompt."""
    prompt, plain, calls, results = "", [], [], []
    for message in messages:
        if text := text_of(message):
            plain.append({"role": message["role"], "content": text})
        if message["role"] == "user" and not blocks([message], "toolResult"):
            prompt, calls, results = text, [], []
        for use in blocks([message], "toolUse"):
            calls.append({"name": use["name"], "args": use["input"], "id": use["toolUseId"]})
        names = {call["id"]: call["name"] for call in calls}
        for each in blocks([message], "toolResult"):
            key = each["toolUseId"]
            results.append({"name": names.get(key), "content": value_of(each), "id": key})
            plain.append({"role": "tool", "content": text_of(each)})
    tools = {"tool_calls": calls, "tool_results": results}
    return {"prompt": prompt, "messages": plain, "sources": kit.sources_in(messages), **tools}


def value_of(tool_result):
    is_text = all("text" in block for block in tool_result["content"])
    return text_of(tool_result) if is_text else tool_result["content"]


def blocks(messages, kind):
    return [block[kind] for message in messages for block in message["content"] if kind in block]


def text_of(message):
    return "\n".join(blocks([message], "text"))


def said(role, text):
    return {"role": role, "content": [{"text": text}]}
