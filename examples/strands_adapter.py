"""Gates for a Strands agent, built on the kit alone. docs/add-a-framework.md explains it.

add_gates(agent, GateHook(answers), GateHook(refunds, stage="tool_call", tools=["refund"]))

It needs `strands-agents[openai]`, and has these limits:

- Strands wraps an output gate's `Rejected` or `Escalated` in an `EventLoopException`.
- Model middleware added before `add_gates` can change an answer after it is scored. Tool middleware
  added after it can change the arguments.
- Model and tool events are held until their step ends, in shadow mode too.
- An edit of the input replaces its files too, and calls get no `conversation` tag.
- It is not tested with background tasks, `BidiAgent`, swarms or graphs.
"""

from collections import Counter
from contextlib import aclosing
from uuid import uuid4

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
    agent.add_middleware(InvokeModelStage, gates.gate_model)
    agent.add_middleware(ExecuteToolStage, gates.gate_tool)


class Step(kit.ModelStep):
    """One model request. A reply is the list of its events, the last of which has the message."""

    may_resume = True  # Strands makes a throttled request again.

    def __init__(self, request, call_model):
        self.request, self.call_model = request, call_model
        self.output_tool = output_tool_of(request.agent)
        self.tokens = Counter(NO_TOKENS)

    async def ask(self, correction):
        messages = self.request.messages
        messages = correction.apply(messages, said) if correction else list(messages)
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

    def messages(self, reply):
        return [reply[-1].message]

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

    def tool_turn(self, verdict):
        """The reply's tool calls, with its text only if the gates accepted that."""
        stop, kinds = verdict.reply[-1], {"toolUse"}
        kinds |= {"text"} if verdict.value else set()
        kinds |= set() if verdict.follows_feedback else {"reasoningContent"}
        kept = [block for block in stop.message["content"] if block.keys() & kinds]
        return self.stop(stop.stop_reason, kept or [{"text": "Cancelled."}])

    def stop(self, reason, content):
        message = {"role": "assistant", "content": content}
        return ModelStopReason(reason, message, dict(self.tokens), {"latencyMs": 0})


class Gates:
    """The gates of one agent. Strands lets an agent make one run at a time."""

    def __init__(self, agent, hooks):
        self.agent, self.hooks = agent, hooks
        self.run, self.answered = None, None

    def start(self, history):
        instructions = {"instructions": self.agent.system_prompt}
        return kit.AgentGates(self.hooks, history, keys=lambda: instructions)

    async def begin(self, event):
        event.messages = list(event.messages or ())
        self.run = self.start(lambda: [*self.agent.messages, *event.messages])
        try:
            verdict = await self.run.input()
            verdict.unwrap()
        except BaseException as error:
            await self.end(event, error)  # Strands does not call `end` for a run that never began.
            raise
        for message, text in self.run.replacements():
            at = message.position - len(self.agent.messages)
            messages = self.agent.messages if at < 0 else event.messages
            messages[at] = message.origin | said("user", text)
        self.answered = verdict if verdict.action == "substitute" else None
        self.run.history = lambda: self.agent.messages

    async def end(self, event, error=None):
        run, self.run = self.run, None
        # Strands does not say which exception ended a run.
        await run.close(error or (None if event.result else RuntimeError("the run did not finish")))

    async def gate_model(self, request, call_model):
        self.run.require_progress()
        is_acting = self.run.enforcing("output")
        if is_acting and output_tool_of(self.agent) and not request.tool_choice:
            request = request.replace(tool_choice={"any": {}})  # Or it may answer in prose first.
        step = Step(request, call_model)
        verdict = self.answered or await self.run.answer(step)
        if verdict.action == "tool_turn":
            events = [step.tool_turn(verdict)]
        elif is_acting or self.answered:
            events = step.answer_events(step.conform(verdict.unwrap()))
        else:
            events = verdict.reply
        for event in events:
            yield event

    async def gate_tool(self, call, run_tool):
        if call.tool is None or call.tool is output_tool_of(self.agent):
            events = [event async for event in run_tool(call)]
        elif self.run:
            events = await gated_tool(self.run, call, run_tool)
        else:  # As in `agent.tool.refund(...)`, outside any run.
            run = self.start(lambda: self.agent.messages)
            try:
                events = await gated_tool(run, call, run_tool)
            finally:
                await run.close()
        for event in events:
            yield event


async def gated_tool(gates, call, run_tool):
    """The events of one tool call, or of what the model gets in its place."""
    pending = pending_call(call)
    verdict = await gates.reviewed_result(pending) or await gates.before_tool(pending)
    if verdict.action == "proceed":
        use = call.tool_use | {"input": kit.to_plain(verdict.value)}
        with gates.collecting_context():
            async with aclosing(run_tool(call.replace(tool_use=use))) as running:
                events = [event async for event in running]
        if not isinstance(events[-1], ToolResultEvent):
            return events  # The tool has paused the run itself.
        verdict = await gates.after_tool(pending, value_of(events[-1].tool_result))
    if verdict.action == "proceed":
        events[-1].tool_result["content"][:0] = [{"text": verdict.note}] if verdict.note else []
        # What a tool streams is not scored.
        return events[-1:] if gates.enforcing("tool_result", tool=pending.name) else events
    if verdict.can_resume:
        # A new name each time, since Strands does not stop twice for an answered interrupt.
        call.interrupt(f"review-{uuid4().hex}", reason={"ticket": verdict.ticket.id})
    result = {
        "toolUseId": pending.id,
        "status": "success" if verdict.action == "substitute" else "error",
        "content": [{"text": verdict.text}],
        kit.STATUS_KEY: "ran" if verdict.tool_ran else "refused",
    }
    return [ToolResultEvent(result)]


def pending_call(call):
    use, latest = call.tool_use, call.agent.messages[-1:]
    is_from_model = any(each["toolUseId"] == use["toolUseId"] for each in blocks(latest, "toolUse"))
    turn = latest[0]["tracking_id"] if is_from_model else object()
    return kit.PendingCall(
        call.tool.tool_name,
        use["input"],
        id=use["toolUseId"],
        # Some providers repeat call ids, so the key also names the reply that made the call.
        key=f"{turn}:{use['toolUseId']}" if is_from_model else None,
        turn=turn,
        schema=call.tool.tool_spec["inputSchema"]["json"],
    )


def output_tool_of(agent):
    tools = agent.tool_registry.dynamic_tools.values()
    return next((tool for tool in tools if tool.tool_type == "structured_output"), None)


def value_of(tool_result):
    is_text = all("text" in block for block in tool_result["content"])
    return text_of(tool_result) if is_text else tool_result["content"]


def blocks(messages, kind):
    return [block[kind] for message in messages for block in message["content"] if kind in block]


def text_of(message):
    return "\n".join(blocks([message], "text"))


def said(role, text):
    return {"role": role, "content": [{"text": text}]}
