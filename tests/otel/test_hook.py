"""The hook against the real SDK, read back from its in-memory exporters."""

import asyncio
import subprocess
import sys
from importlib.util import find_spec

import pytest
from langchain_core.messages import AIMessage
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE, ErrorTypeValues
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.test import TestModel

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Gate,
    Outcome,
    Reject,
    Retry,
    Rubric,
    capture,
    checks,
)
from rubricgate.integrations.otel import OpenTelemetryHook
from rubricgate.integrations.pydantic_ai import GateCapability

NAME = gen_ai_attributes.GEN_AI_EVALUATION_NAME
VALUE = gen_ai_attributes.GEN_AI_EVALUATION_SCORE_VALUE
LABEL = gen_ai_attributes.GEN_AI_EVALUATION_SCORE_LABEL
EXPLANATION = gen_ai_attributes.GEN_AI_EVALUATION_EXPLANATION

RUBRIC = Rubric(
    [
        Criterion("brief", 0.5, checks.word_count(max=3)),
        Criterion("covers", 0.5, checks.contains(["shipped", "today"], partial=True)),
    ],
    name="reply",
    version=2,
)


class Telemetry:
    def __init__(self):
        self._exporter, self._reader = InMemoryLogRecordExporter(), InMemoryMetricReader()
        self._logs, self._meters = LoggerProvider(), MeterProvider([self._reader])
        self._logs.add_log_record_processor(SimpleLogRecordProcessor(self._exporter))

    def hook(self, **options):
        return OpenTelemetryHook(logger_provider=self._logs, meter_provider=self._meters, **options)

    def gate(self, rubric=RUBRIC, otherwise=None, **options):
        policy = {1: Accept(), 0: otherwise or Reject()}
        return Gate(rubric, policy, hooks=[self.hook()], **options)

    @property
    def events(self):
        return [exported.log_record for exported in self._exporter.get_finished_logs()]

    def values(self, *keys):
        return [tuple(map(event.attributes.get, keys)) for event in self.events]

    def points(self, name):
        [resource] = self._reader.get_metrics_data().resource_metrics
        metrics = [metric for scope in resource.scope_metrics for metric in scope.metrics]
        return [point for m in metrics if m.name == name for point in m.data.data_points]


@pytest.fixture
def otel():
    return Telemetry()


def test_each_criterion_is_an_event_in_the_conventions_terms(otel):
    with capture(tags={"request": 7}):
        decision = otel.gate(name="desk").decide("shipped")

    assert {event.event_name for event in otel.events} == {"gen_ai.evaluation.result"}
    assert otel.values(NAME, VALUE, LABEL) == [("brief", 1, "pass"), ("covers", 0.5, "fail")]
    assert type(otel.events[0].attributes[VALUE]) is float
    assert {k: v for k, v in otel.events[0].attributes.items() if "gen_ai" not in k} == {
        "rubricgate.id": decision.id,
        "rubricgate.gate": "desk",
        "rubricgate.action": "reject",
        "rubricgate.attempt": 1,
        "rubricgate.shadow": False,
        "rubricgate.rubric.name": "reply",
        "rubricgate.rubric.version": "2",
        "rubricgate.rubric.fingerprint": RUBRIC.fingerprint,
        "rubricgate.tag.request": 7,
    }


def test_an_event_names_the_providers_reply_and_a_metric_does_not(otel):
    otel.gate().decide(AIMessage("shipped", response_metadata={"id": "chatcmpl-7"}))

    assert otel.values(gen_ai_attributes.GEN_AI_RESPONSE_ID) == [("chatcmpl-7",)] * 2
    [point] = otel.points("rubricgate.decisions")
    assert "chatcmpl-7" not in point.attributes.values()


def test_a_criterion_for_another_tool_is_counted_and_gives_no_event(otel):
    small = Criterion("small", 1, checks.in_range(max=9), field="amount", tools=["refund"])

    otel.gate(Rubric([small]), stage="tool_call").decide({"order": "A1"}, {"tool": "cancel"})

    [point] = otel.points("rubricgate.criteria")
    assert (point.attributes["rubricgate.status"], otel.events) == ("not_applicable", [])


@pytest.mark.parametrize("is_async", [False, True])
def test_events_belong_to_the_current_span(otel, is_async):
    gate = otel.gate()

    with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
        asyncio.run(gate.adecide("shipped")) if is_async else gate.decide("shipped")

    ids = span.get_span_context()
    assert [(e.trace_id, e.span_id) for e in otel.events] == [(ids.trace_id, ids.span_id)] * 2


def test_events_of_an_instrumented_agent_are_in_its_trace(otel):
    provider = TracerProvider()
    tracing = Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))
    model = TestModel(custom_output_text="shipped today")
    agent = Agent(model, capabilities=[tracing, GateCapability(otel.gate())])

    with provider.get_tracer("app").start_as_current_span("request") as span:
        asyncio.run(agent.run("Well?"))

    assert [event.trace_id for event in otel.events] == [span.get_span_context().trace_id] * 2


def test_events_are_about_the_attempt_that_was_acted_on(otel):
    drafts = iter(["shipped", "no idea at all, sorry"])

    otel.gate(otherwise=Retry(1, then=Accept(), feedback=False)).run(lambda: next(drafts))

    assert otel.values("rubricgate.attempt", VALUE) == [(1, 1), (1, 0.5)]
    assert [point.sum for point in otel.points("rubricgate.attempts")] == [2]


@pytest.mark.parametrize(
    ("check", "kind"),
    [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda *_: "yes", ErrorTypeValues.OTHER.value)],
)
def test_a_criterion_that_could_not_be_scored_has_an_error_and_no_score(otel, check, kind):
    otel.gate(Rubric([Criterion("broken", 1, check)])).decide("shipped")

    assert otel.values(ERROR_TYPE, VALUE, LABEL) == [(kind, None, None)]
    assert otel.events[0].severity_number.name == "WARN"
    assert otel.points("rubricgate.score") == []
    [counted] = otel.points("rubricgate.criteria")
    assert counted.attributes["rubricgate.status"] == "error"


def test_a_skipped_criterion_has_neither_a_score_nor_an_error(otel):
    criteria = [
        Criterion("brief", 0.5, checks.word_count(max=1)),
        Criterion("kind", 0.5, Anchored({1: "rude", 5: "warm"})),
    ]
    otel.gate(Rubric(criteria, judge=lambda _: {}), lazy_judge=True).decide("two words")

    assert otel.values(LABEL, VALUE, ERROR_TYPE)[1] == ("skipped", None, None)


@pytest.mark.parametrize("log_text", [False, True])
def test_text_is_sent_only_if_the_hook_is_asked_to(otel, log_text):
    criteria = [
        Criterion("quotes", 0.4, lambda output, _: Outcome(False, output)),
        Criterion("raises", 0.3, lambda output, _: {}[output]),
        Criterion("judged", 0.3, Anchored({1: "rude", 5: "warm"})),
    ]
    rubric = Rubric(criteria, judge=lambda request: {"judged": (3, request.output)})
    gate = Gate(rubric, {1: Accept()}, hooks=[otel.hook(log_text=log_text)], log_text=True)

    gate.decide("SECRET", {"prompt": "SECRET"})

    assert ["SECRET" in repr([e.body, dict(e.attributes)]) for e in otel.events] == [log_text] * 3
    assert [EXPLANATION in event.attributes for event in otel.events] == [log_text] * 3
    assert "SECRET" not in repr(otel.points("rubricgate.criteria"))


def test_metrics_have_a_series_for_each_action_and_none_for_each_call(otel):
    gate = otel.gate()
    for number, text in enumerate(["shipped today", "shipped", "late", "shipped"]):
        with capture(tags={"request": number}):
            gate.decide(text)

    counts = {
        p.attributes["rubricgate.action"]: p.value for p in otel.points("rubricgate.decisions")
    }
    assert counts == {"accept": 1, "reject": 3}
    _, rejected = otel.points("rubricgate.score")
    buckets = dict(zip(rejected.explicit_bounds, rejected.bucket_counts, strict=False))
    assert {bound: count for bound, count in buckets.items() if count} == {0.5: 1, 0.8: 2}
    assert [
        (point.attributes[NAME], point.value)
        for point in otel.points("rubricgate.criteria")
        if point.attributes["rubricgate.status"] == "failed"
    ] == [("covers", 3)]


def test_a_shadow_gates_actions_are_kept_apart(otel):
    otel.gate(shadow=True).decide("late")

    [point] = otel.points("rubricgate.decisions")
    assert point.attributes["rubricgate.shadow"] is True


def test_a_tool_gate_names_its_stage_and_tool(otel):
    otel.gate(stage="tool_call").decide("late", {"tool": "refund"})

    [point] = otel.points("rubricgate.decisions")
    assert point.attributes["rubricgate.stage"] == "tool_call"
    assert point.attributes[gen_ai_attributes.GEN_AI_TOOL_NAME] == "refund"


def python(code):
    if find_spec("opentelemetry.logs"):  # From 1.46, where the older name warns.
        code = code.replace("._logs", ".logs").replace("_logs as logs", "logs")
    return subprocess.run([sys.executable, "-Werror", "-c", code], capture_output=True, text=True)


def test_it_is_silent_without_the_sdk_and_follows_providers_that_are_set_later():
    done = python("""
import sys
from importlib.util import find_spec
from rubricgate import Accept, Criterion, Gate, Rubric, checks
from rubricgate.integrations.otel import OpenTelemetryHook

rubric = Rubric([Criterion("said", 1, checks.not_blank())])
gate = Gate(rubric, {1: Accept()}, hooks=[OpenTelemetryHook()])
gate.decide("before")
assert "opentelemetry.sdk" not in sys.modules

from opentelemetry import _logs as logs, metrics
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

exporter, reader, provider = InMemoryLogRecordExporter(), InMemoryMetricReader(), LoggerProvider()
provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
logs.set_logger_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
gate.decide("after")
assert len(exporter.get_finished_logs()) == 1
assert "rubricgate.decisions" in reader.get_metrics_data().to_json()
""")

    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_missing_extra_is_named():
    done = python(
        "import sys; sys.modules['opentelemetry'] = None; import rubricgate.integrations.otel"
    )

    assert 'pip install ".[otel]"' in done.stderr
