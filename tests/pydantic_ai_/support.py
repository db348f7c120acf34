from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import Agent

from rubricgate import Accept, Criterion, Gate, Outcome, Reject, Rubric
from rubricgate.integrations.pydantic_ai import GateCapability

BAD, GOOD = "DRAFT no idea", "it has shipped"
ADVICE = "say where the parcel is"


class Answer(BaseModel):
    text: str


class Handover(BaseModel):
    text: str
    team: str = "support"


class Traces:
    def __init__(self):
        self.provider, exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(exporter))
        self.spans = exporter.get_finished_spans

    def __str__(self):
        return "".join(span.to_json() for span in self.spans())


def gate_of(otherwise=None, check=None, **options):
    check = check or (lambda output, _: Outcome("DRAFT" not in str(output), ADVICE))
    policy = {1: Accept(), 0: otherwise or Reject()}
    return Gate(Rubric([Criterion("good", 1, check)]), policy, **options)


def agent_of(script, otherwise=None, *, check=None, beside=(), **options):
    """`beside` lists more capabilities, which come before the gate's."""
    gated = GateCapability(gate_of(otherwise, check))
    return Agent(script.model, capabilities=[*beside, gated], **options)


async def events_of(agent, prompt="Where is it?", **options):
    async with agent.run_stream_events(prompt, **options) as events:
        return [event async for event in events]
