"""The same four checks in each peer. peers.py runs this in the peer's environment."""

import asyncio
import sys

from overhead import gate, gated, log_json, report
from workload import ANSWER, CHECKS, QUESTION, model, side_by_side


def refuse_network(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("a benchmark may not use the network")


def compare(label, peer):
    assert peer(QUESTION) == ANSWER
    times = side_by_side({"peer": peer, "gated": gated})
    report(label, times["gated"], times["peer"], "µs")


def rubricloop():
    from rubricloop import AgentResponse, CheckResult, Rule, rubric, verify

    passed, failed = CheckResult("pass", "met"), CheckResult("fail", "not met")
    rules = rubric(
        "reply",
        *(
            Rule(
                check.__name__, check.__name__, lambda o, c, f=check: passed if f(o, c) else failed
            )
            for check in CHECKS
        ),
    )

    def call(question):
        run = verify(lambda request: AgentResponse(model(question)), question, rules)
        return run.passed and run.output

    compare("rubricloop, logging off", call)


def guardrails():
    from guardrails import Guard, settings
    from guardrails.validators import FailResult, PassResult, Validator, register_validator

    settings.disable_tracing = True

    def validator(check):
        @register_validator(name=check.__name__, data_type="string")
        class Wrapped(Validator):
            def _validate(self, value, metadata):
                return PassResult() if check(value, metadata) else FailResult(error_message="no")

        return Wrapped(on_fail="exception")

    guard = Guard().use(*map(validator, CHECKS))
    log_json()
    compare("guardrails-ai, our logging on", lambda q: guard.validate(model(q)).validated_output)


def harness():
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai_harness import GuardrailResult, OutputGuardrail

    from rubricgate.integrations.pydantic_ai import GateCapability

    async def instant(messages, info):
        return ModelResponse([TextPart(ANSWER)])

    async def guard(output):
        passed = all(check(output, {}) for check in CHECKS)
        return GuardrailResult.allow() if passed else GuardrailResult.block("no")

    loop = asyncio.new_event_loop()

    def with_(*capabilities):
        agent = Agent(FunctionModel(instant), capabilities=capabilities)
        assert loop.run_until_complete(agent.run(QUESTION)).output == ANSWER
        return lambda question: loop.run_until_complete(agent.run(question))

    calls = {
        "bare": with_(),
        "peer": with_(OutputGuardrail(guard=guard)),
        "ours": with_(GateCapability(gate)),
    }
    times = side_by_side(calls, rounds=100, seconds=0.05)
    label = f"OutputGuardrail, over a bare run of {times['bare']:.0f} µs"
    report(label, times["ours"] - times["bare"], times["peer"] - times["bare"], "µs")


if __name__ == "__main__":
    sys.addaudithook(refuse_network)
    globals()[sys.argv[1]]()
