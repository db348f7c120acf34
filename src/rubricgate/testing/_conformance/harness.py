"""The suite's harness: a scripted model on loopback, a driver's trial, and the assertions."""

import asyncio
import inspect
import json
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar
from uuid import uuid4

from pydantic import BaseModel

from ..._gating.call import add_context
from ..._gating.decision import Decision, Review, Stage
from ..._gating.gate import Gate
from ..._gating.policy import Accept, Action, Escalate
from ..._scoring.criterion import Check, Criterion
from ..._scoring.rubric import Rubric
from ...store import Store


@dataclass(frozen=True)
class Say:
    """One reply of the model: an answer, or tool calls with `text` beside them."""

    text: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    finish_reason: str | None = None
    is_malformed: bool = False
    fails: bool = False
    hangs: bool = False
    call_id: str | None = None


PROMPT = "Where is order A17?"
ORDER = "RESULT-ORDER A17 cost 90 and left on Monday"
STAND_IN = "We will be in touch."
DONE = "That is done."
LOOKUP = Say(calls=[("lookup", {"order": "A17"})])


T = TypeVar("T")


@dataclass
class Trial:
    """One conversation with a scripted model. The driver is called once for each turn of it.

    Attributes:
        base_url: The model, as an OpenAI-compatible Chat Completions server on loopback. It takes
            any model name and API key.
        output_type: The agent's output type: `str`, or a pydantic model.
        tools: Plain sync functions, with annotations and docstrings, to give the agent as tools.
        hooks: For each gate to attach, its `gate`, `stage` and `tools`.
        prompt: What the user says in this turn.
        state: The driver's own, such as the history. It lasts from one turn to the next, and is
            emptied to start another conversation.
        shown: The `repr` of each thing that was passed to `show`.
    """

    base_url: str
    output_type: type
    tools: list[Callable[..., str]]
    hooks: list[dict[str, Any]] = field(default_factory=list)
    prompt: str = ""
    state: dict[str, Any] = field(default_factory=dict)
    shown: list[str] = field(default_factory=list)

    def show(self, thing: T) -> T:
        """Note something that the agent's caller can see, also when the run raises.

        Args:
            thing: A chunk, an event, a history or a result. It must hold no withheld text.

        Returns:
            `thing`.
        """
        self.shown.append(repr(thing))
        return thing


@dataclass(frozen=True)
class Paused:
    """What a driver returns when the run has paused for a review.

    Args:
        resume: A sync or async function that resumes from the state saved at this pause, as
            another process would, and returns as the driver does. It may be called again.
    """

    resume: Callable[[], Any]


INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
_MAX_HANG_SECONDS = 20


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, a burst of clients is refused.


class ScriptedModel:
    """Gives the replies of `script` in turn, and then repeats the last."""

    def __init__(self, is_typed: bool, tool_names: Collection[str]) -> None:
        self.script: Sequence[Say] = ()
        self.requests: list[dict[str, Any]] = []
        self.is_hanging, self._is_closed = threading.Event(), threading.Event()
        self._is_typed, self._tool_names = is_typed, tool_names
        self._server = _Server(("127.0.0.1", 0), _handler_for(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()
        self._server.shutdown()
        self._server.server_close()

    def complete(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """The response to a request; `None` for a failure."""
        say = self.script[min(len(self.requests), len(self.script) - 1)]
        self.requests.append(request)
        if say.hangs:
            self.is_hanging.set()
            self._is_closed.wait(_MAX_HANG_SECONDS)
        if say.fails or say.hangs or not _answers_every_tool_call(request["messages"]):
            return None
        message = self._message(say, request)
        ending = say.finish_reason or ("tool_calls" if "tool_calls" in message else "stop")
        return {
            "id": f"chatcmpl-{uuid4().hex}",
            "object": "chat.completion",
            "created": 1,
            "model": request.get("model", "scripted"),
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def _message(self, say: Say, request: Mapping[str, Any]) -> dict[str, Any]:
        text, calls = say.text, say.calls
        if self._is_typed and not calls:
            answer = {"wrong": [text]} if say.is_malformed else {"text": text}
            offered = [tool["function"]["name"] for tool in request.get("tools") or ()]
            output_tools = [name for name in offered if name not in self._tool_names]
            text, calls = (
                ("", [(output_tools[0], answer)]) if output_tools else (json.dumps(answer), ())
            )
        message: dict[str, Any] = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {
                    "id": say.call_id or f"call_{uuid4().hex[:12]}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for name, arguments in calls
            ]
        return message


def _answers_every_tool_call(messages: Sequence[Mapping[str, Any]]) -> bool:
    """Providers refuse a history in which a tool call has no result."""
    called = {call["id"] for message in messages for call in message.get("tool_calls") or ()}
    return called == {message["tool_call_id"] for message in messages if message["role"] == "tool"}


def _chunks(response: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    [choice] = response["choices"]
    first, *rest = (choice["message"]["content"] or "").split(" ")
    # Cut between words, so that no marker is split where a search would miss it.
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": first or None}]
    deltas += [{"content": f" {word}"} for word in rest]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [{"index": index, **call}]})
    chunk = {**response, "object": "chat.completion.chunk", "usage": None}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": response["usage"]}


def _handler_for(model: ScriptedModel) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = model.complete(request)
            if response is None:
                error = {
                    "message": "the model refused the request",
                    "type": "invalid_request_error",
                }
                self._send(400, "application/json", json.dumps({"error": error}))
            elif request.get("stream"):
                events = [*map(json.dumps, _chunks(response)), "[DONE]"]
                self._send(200, "text/event-stream", "".join(f"data: {e}\n\n" for e in events))
            else:
                self._send(200, "application/json", json.dumps(response))

        def _send(self, status: int, kind: str, body: str) -> None:
            with suppress(ConnectionError):  # The client was cancelled.
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, format: str, *args: Any) -> None:
            return

    return Handler


class Answer(BaseModel):
    text: str


@dataclass(frozen=True)
class Scenario:
    stage: Stage
    check: Callable[["Harness"], None]
    output_types: tuple[type, ...]
    pauses: bool
    cancels: bool


SCENARIOS: list[Scenario] = []


def scenario(
    stage: Stage, *output_types: type, pauses: bool = False, cancels: bool = False
) -> Callable[[Callable[["Harness"], None]], None]:
    return lambda check: SCENARIOS.append(
        Scenario(stage, check, output_types or (str,), pauses, cancels)
    )


def person(review: Review | None = None, **options: Any) -> Escalate:
    return Escalate(to=lambda ticket: review, **options)


def statuses(context: dict[str, Any]) -> list[tuple[str, str]]:
    return [(call["name"], call["status"]) for call in context["tool_history"]]


def expect(actual: Any, wanted: Any, what: str) -> None:
    if actual != wanted:
        raise AssertionError(f"{what}: expected {wanted!r}, but got {actual!r}")


class Harness:
    """One run of a scenario: the model, the tools, the gate, and a record of what each saw."""

    def __init__(self, driver: Callable[[Trial], Any], output_type: type, stage: Stage) -> None:
        self._driver, self.stage = driver, stage
        self._cleanup = ExitStack()
        self._runner = self._cleanup.enter_context(asyncio.Runner())
        self.model = ScriptedModel(output_type is not str, ("lookup", "refund"))
        self._cleanup.callback(self.model.close)
        self.trial = Trial(self.model.url, output_type, self._tools())
        self.ran: list[tuple[Any, ...]] = []
        self.decisions: list[Decision] = []
        self.contexts: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _tools(self) -> list[Callable[..., str]]:
        def lookup(order: str) -> str:
            """Look up an order."""
            self.ran.append(("lookup", order))
            add_context(looked_up=order)
            return ORDER

        def refund(order: str, amount: int) -> str:
            """Refund an amount of an order."""
            self.ran.append(("refund", amount))
            return f"RESULT-REFUND paid {amount}"

        return [lookup, refund]

    def store(self) -> Store:
        folder = self._cleanup.enter_context(TemporaryDirectory())
        return self._cleanup.enter_context(Store(Path(folder, "gate.db")))

    def gate(
        self,
        check: Check,
        otherwise: Action,
        tools: list[str] | None = None,
        stage: Stage | None = None,
        binding: bool = False,
        **options: Any,
    ) -> Gate:
        """Attach a gate that accepts only what `check` gives full marks."""

        def noting(output: Any, context: Any) -> Any:
            self.contexts.append(dict(context))
            return check(output, context)

        stage = stage or self.stage
        rubric = Rubric(
            [Criterion("good", 1, noting, binding=binding)], name=f"conformance_{stage}"
        )
        gate = Gate(rubric, {1: Accept(), 0: otherwise}, hooks=[self.decisions.append], **options)
        self.trial.hooks.append({"gate": gate, "stage": stage, "tools": tools})
        return gate

    def watch(self, stage: Stage = "output") -> list[dict[str, Any]]:
        """Attach a gate that accepts everything. Gives the context of each thing that it scores."""
        contexts: list[dict[str, Any]] = []

        def noting(output: Any, context: Any) -> bool:
            contexts.append(dict(context))
            return True

        gate = Gate(Rubric([Criterion("any", 1, noting)], name="watching"), {0: Accept()})
        self.trial.hooks.append({"gate": gate, "stage": stage, "tools": None})
        return contexts

    def typed(self, text: str) -> Any:
        return text if self.trial.output_type is str else Answer(text=text)

    def script(self, *replies: Say | str) -> None:
        self.model.script = [Say(reply) if isinstance(reply, str) else reply for reply in replies]

    def ask(self, prompt: str = PROMPT) -> Any:
        self.trial.prompt = prompt
        return self.finish(self._driver(self.trial))

    def finish(self, returned: Any) -> Any:
        if not inspect.iscoroutine(returned):
            return returned
        return self._runner.run(returned, context=copy_context())

    def expect_answer(self, text: str, prompt: str = PROMPT) -> None:
        expect(self.ask(prompt), self.typed(text), "the answer")

    def expect_error(self, kind: type[Exception], prompt: str = PROMPT) -> None:
        try:
            answer = self.ask(prompt)
        except kind:
            return
        raise AssertionError(f"expected {kind.__name__}, but the answer was {answer!r}")

    def expect_a_review_for_each_conversation(self, call: Say, store: Store) -> None:
        """Some providers number their tool calls, so two conversations share an id."""
        self.script(replace(call, call_id="call_0"))
        expect(type(self.ask()), Paused, "what the driver returned")
        store.resolve(store.tickets()[0].id, Review.approve())
        self.trial.state.clear()
        expect(type(self.ask()), Paused, "what the driver returned in another conversation")
        expect(len(store.tickets()), 1, "the number of open tickets")

    def cancel_while_the_model_hangs(self) -> None:
        async def cancel() -> bool:
            self.trial.prompt = PROMPT
            task = asyncio.create_task(self._driver(self.trial))
            while not (self.model.is_hanging.is_set() or task.done()):
                await asyncio.sleep(0.005)
            task.cancel()
            await asyncio.wait([task])
            await asyncio.sleep(0.05)  # A framework may cancel its own tasks a moment later.
            return task.cancelled()

        expect(self._runner.run(cancel()), True, "whether the run ended as cancelled")

    def expect_decisions(self, *wanted: tuple[str, int]) -> None:
        """Each final decision's action and number of attempts, in any order."""
        give_up = time.monotonic() + 2  # An interrupted call does not wait for its hooks.
        while len(self.decisions) < len(wanted) and time.monotonic() < give_up:
            time.sleep(0.005)
        made = [(decision.action, len(decision.attempts)) for decision in self.decisions]
        expect(sorted(made), sorted(wanted), "the decisions, as (action, attempts)")
        expect({each.stage for each in self.decisions} - {self.stage}, set(), "other stages")

    def expect_told(self, request: int, text: str, is_told: bool = True) -> None:
        sent = json.dumps(self.model.requests[request]["messages"])
        expect(text in sent, is_told, f"whether request {request} has {text!r}: {sent}")

    def expect_hidden(self, *markers: str) -> None:
        leaks = [shown for shown in self.trial.shown if any(m in shown for m in markers)]
        expect(leaks, [], f"what the caller saw of {markers}")

    def expect_requests(self, count: int) -> None:
        expect(len(self.model.requests), count, "the number of model requests")

    def expect_ran(self, *wanted: tuple[Any, ...]) -> None:
        expect(sorted(self.ran), sorted(wanted), "the tools that ran")
