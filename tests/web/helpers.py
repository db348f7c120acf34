import html
import json
import re
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from markupsafe import Markup
from openai.types.chat import ChatCompletion

from rubricgate import Accept, Anchored, Criterion, Escalate, Gate, Outcome, Rubric, capture
from rubricgate.store import Store
from rubricgate.store._schema import to_micros
from rubricgate.store._store import backend_of
from rubricgate.testing import ScriptedJudge

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)

on_both_databases = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


class Backdated(Store):
    """Records calls as made at `clock`."""

    clock = None

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        backend = backend_of(self)
        backend.rows_for = partial(self._backdated_rows, backend.rows_for)

    def _backdated_rows(self, rows_for, settings):
        rows = copy(rows_for(settings))
        entry = rows.entry

        def backdated(decision, at, *arguments, **options):
            at = at if self.clock is None else to_micros(self.clock)
            return entry(decision, at, *arguments, **options)

        rows.entry = backdated
        return rows


def is_good(output, context):
    return "good" in str(output) or Outcome(False, "it is not good")


def rubric(version=1, level=2):
    """A good answer scores 0.85, and any other 0.05."""
    tone = Criterion("tone", 0.2, Anchored({1: "Rude.", 3: "Plain.", 5: "Kind."}))
    judge = ScriptedJudge({"tone": (level, "Rather curt.")})
    return Rubric([tone, ("good", 0.8, is_good)], name="reply", version=version, judge=judge)


def gate_on(store, scored_by=None, policy=None, **options):
    policy = policy or {0.8: Accept(), 0: Escalate()}
    return Gate(scored_by or rubric(), policy, store=store, **options)


def escalate(store, output="bad", context=None, tags=None, **options):
    with capture(tags=tags or {}):
        return gate_on(store, **options).decide(output, context).ticket.id


def audit(store, output="good"):
    store.clock = datetime.now(UTC).replace(microsecond=999_999)  # Else a time may read "0.85".
    return gate_on(store, audit=1.0).decide(output).id


def completion(text, input_tokens=1000, output_tokens=100):
    """A reply as OpenAI's SDK gives it."""
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    message = {"role": "assistant", "content": text}
    return ChatCompletion(
        id="1",
        created=0,
        model="gpt-4o-mini",
        object="chat.completion",
        choices=[{"index": 0, "finish_reason": "stop", "message": message}],
        usage=usage | {"total_tokens": input_tokens + output_tokens},
    )


def words(response):
    """What a page says, with no markup."""
    return Markup(re.sub(r"<script.*?</script>", "", response.text, flags=re.S)).striptags()


def links(response, containing=""):
    found = map(html.unescape, re.findall(r'(?:href|src|action)="(.*?)"', response.text))
    return [link for link in found if containing in link]


def listed(response, section="tickets"):
    """The ids in a page's list."""
    return re.findall(rf'/{section}/(\w+)[^"]*" data-row', response.text)


def field(response, name):
    """What a text area holds."""
    return html.unescape(re.search(rf'name="{name}"[^>]*>\n(.*?)</text', response.text, re.S)[1])


def figures(response):
    found = re.findall(r'<script type="application/json">(.*?)</script>', response.text)
    return [json.loads(text) for text in found]


def record(store, days_ago, outputs, scored_by=None, **options):
    store.clock = NOON - timedelta(days=days_ago)
    gate = gate_on(store, scored_by, **options)
    return [gate.decide(output).id for output in outputs]


def traces(figure):
    return {trace["name"]: trace for trace in figure["data"]}


def spells(trace):
    """The values of each unbroken stretch of a line."""
    found = [[]]
    for x, y in zip(trace["x"], trace["y"], strict=True):
        found.append([]) if x is None else found[-1].append(y)
    return sorted(found[:-1])


def total(response):
    """How many matches a list says that it has."""
    return int(re.search(r'data-total="(\d+)"', response.text)[1])


def captions(figure):
    """The time of each mark on a chart, by its text."""
    return {mark["text"]: mark["x"] for mark in figure["layout"]["annotations"]}
