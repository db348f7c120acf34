import threading

import pytest
from langchain_core.caches import InMemoryCache

from rubricgate.judge import Judge

from .conftest import SILENCE, judged_by, langchain_model, pydantic_ai_model, verdict


@pytest.mark.parametrize(
    ("levels", "median", "spread", "rationale"),
    [([3, 4, 3], 3, 1, "tone is 3"), ([5, 1, 4], 4, 4, "tone is 4"), ([5, 2], 3.5, 3, "tone is 2")],
)
def test_samples_give_the_median_and_the_spread(model, server, levels, median, spread, rationale):
    server.replies = [verdict(tone=level) for level in levels]
    result = judged_by(Judge(model, samples=len(levels))).score("text").criteria["tone"]
    assert (result.level, result.spread, result.reason) == (median, spread, rationale)


def test_one_answer_has_no_spread(model, server):
    server.replies = [verdict(tone=3)]
    assert judged_by(Judge(model)).score("text").criteria["tone"].spread is None


def test_a_mixed_panel_and_its_samples_are_all_asked_at_once(server):
    everyone = threading.Barrier(4, timeout=20)

    def answer(request):
        everyone.wait()
        return verdict(tone={"a": 2, "b": 4}[request["model"]])

    server.replies = [answer]
    panel = [pydantic_ai_model(server.url, "a"), langchain_model(server.url, "b")]
    result = judged_by(Judge(panel, samples=2, retries=0)).score("text")
    assert result.score == 0.5
    assert (result.judge.model, result.judge.input_tokens) == ("a-2026, b-2026", 400)


@pytest.mark.parametrize(
    ("valid", "asked", "complete"), [(2, 3, True), (1, 3, False), (1, 2, False), (2, 4, False)]
)
def test_more_than_half_of_the_answers_must_be_valid(model, server, valid, asked, complete):
    server.replies = [verdict(tone=5)] * valid + [500]
    result = judged_by(Judge(model, samples=asked, retries=0)).score("text")
    assert result.complete is complete
    assert complete or f"{valid} of {asked} answers" in result.criteria["tone"].reason


def test_a_silent_minority_does_not_spoil_the_verdict(model, server):
    server.replies = [SILENCE, verdict(tone=5)]
    assert judged_by(Judge(model, samples=3, timeout=3)).score("text").score == 1


def test_a_langchain_cache_does_not_repeat_a_bad_reply(server):
    server.replies = ["Cannot say.", verdict(tone=5)]
    model = langchain_model(server.url, cache=InMemoryCache())
    assert judged_by(Judge(model)).score("text").score == 1
