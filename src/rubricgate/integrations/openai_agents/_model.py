"""The model of a gated agent, through which every request passes."""

import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from agents import Model, ModelResponse, ModelRetryAdvice, ModelRetryAdviceRequest, Usage

from rubricgate import NotAccepted, RubricError

from ._answers import Ask, Reply, Request, gate_answer
from ._events import events_for
from ._history import as_ruled
from ._inputs import gate_input
from ._internals import ModelBase, with_defaults
from ._run import Hooks, Run, current_run
from ._tools import calls_for_reviewed_results, refuse_unreadable_calls

_POSITIONAL = [*inspect.signature(Model.get_response).parameters][1:]
_HISTORY_IS_KEPT = (
    "with conversation_id, previous_response_id or compaction by response id, the provider keeps "
    "the history, where a gate can neither read it nor remove a draft; pass session= instead, "
    'and give a session that compacts compaction_mode="input"'
)
_EDIT_IS_LOST = (
    "the input was edited, but nest_handoff_history would give the next agent what was typed; "
    "turn it off for an agent with an input gate"
)


class GatedModel(ModelBase):
    def __init__(self, inner: "str | Model | None", hooks: Hooks) -> None:
        self.inner: str | Model | None = inner.inner if isinstance(inner, GatedModel) else inner
        self.hooks: Hooks = inner.hooks | hooks if isinstance(inner, GatedModel) else hooks

    @property
    def model(self) -> Any:
        """The model's name, which the SDK and the gate's readers look for."""
        return getattr(self.inner, "model", None) if isinstance(self.inner, Model) else self.inner

    def resolved(self) -> Model:
        if isinstance(self.inner, Model):
            return self.inner
        run = current_run()
        if self.inner not in run.models:
            run.models[self.inner] = run.turn.config.model_provider.get_model(self.inner)
        return run.models[self.inner]

    async def end_run(self, error: BaseException | None) -> None:
        await current_run().close(error)

    async def close(self) -> None:
        if isinstance(self.inner, Model):
            await self.inner.close()

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        if isinstance(request.error, NotAccepted):
            return ModelRetryAdvice(suggested=False, replay_safety="unsafe")
        return self.resolved().get_retry_advice(request)

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        run, request = self._begin(args, options, is_streamed=False)
        reply = await self._answer_for_model(run, request)
        reply = reply or await self._answer(run, request, request.ask)
        response = reply.response or ModelResponse([], Usage(), None)
        return replace(response, output=reply.output, usage=request.usage)

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        run, request = self._begin(args, options, is_streamed=True)
        reply, ask = await self._answer_for_model(run, request), request.ask
        is_held = any(gate.is_enforcing for gate in run.gates_at("output", self.hooks))
        if reply is None and not is_held:
            streamed = Reply()
            async with aclosing(request.stream(run.items, streamed)) as events:
                async for event in events:
                    yield event

            async def ask(items: list[Any]) -> Reply:
                return streamed

        for event in events_for(reply or await self._answer(run, request, ask), request):
            yield event

    def _begin(self, args: Any, options: dict[str, Any], is_streamed: bool) -> tuple[Run, Request]:
        options |= zip(_POSITIONAL, args, strict=False)
        run, model = current_run(), self.resolved()
        if run.failure is not None:
            raise run.failure  # A retry policy of the user's must not buy more attempts.
        if not isinstance(self.inner, Model):
            options["model_settings"] = with_defaults(run.agent, self.inner, model, options)
        run.items = as_ruled(options["input"])
        for key, hook in self.hooks.items():
            gate = run.gate(key, hook)
            if gate.is_enforcing and run.turn.provider_keeps_history:
                raise RubricError(_HISTORY_IS_KEPT)
            gate.require_progress()
        return run, Request(model, options, is_streamed)

    async def _answer_for_model(self, run: Run, request: Request) -> Reply | None:
        """The reply, if the model is not to be asked."""
        try:
            reply = await gate_input(run, self.hooks, request)
        except NotAccepted as error:
            run.failure = error
            raise
        if run.input_edit and reply is None and _nests_history(run, request):
            raise RubricError(_EDIT_IS_LOST)
        if reply is None and (calls := calls_for_reviewed_results(run, request.options["tools"])):
            reply = Reply(calls)
        run.annotate(reply.output if reply else [])
        return reply

    async def _answer(self, run: Run, request: Request, ask: Ask) -> Reply:
        for gate in run.gates_at("output", self.hooks):
            ask = partial(gate_answer, gate, run, request, ask)
        try:
            reply = await ask(run.items)
        except BaseException as error:
            run.turn.context.usage.add(request.usage)
            run.failure = error if isinstance(error, NotAccepted) else None
            raise
        run.step = uuid4().hex
        run.annotate(reply.output)
        refuse_unreadable_calls(run, request.options["tools"], reply.output)
        return reply


def _nests_history(run: Run, request: Request) -> bool:
    by_default = run.turn.config.nest_handoff_history
    choices = (handoff.nest_handoff_history for handoff in request.options["handoffs"])
    return any(by_default if choice is None else choice for choice in choices)
