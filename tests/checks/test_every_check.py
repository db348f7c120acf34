"""What holds for every check."""

import inspect
import pickle
import subprocess
import sys
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rubricgate import Criterion, Outcome, Rubric, RubricError, checks
from rubricgate.checks import Ref
from rubricgate.checks._factory import CATALOGUE

from .helpers import passes, result, status
from .samples import LABELLED_SECRETS, PERSONAL, SECRETS

TEXT_ONLY = [
    checks.not_blank(),
    checks.equals("a"),
    checks.one_of(["a", "b"]),
    checks.contains(["a b", Ref("source")], at_least=1),
    checks.starts_with("a"),
    checks.ends_with("a b"),
    checks.matches("a+"),
    checks.fuzzy_contains("abc"),
    checks.similar_to("abc"),
    checks.length(max=3),
    checks.word_count(max=3),
    checks.sentence_count(max=3),
    checks.paragraph_count(max=3),
    checks.bullet_count(max=3),
    checks.occurrences("a", max=1),
    checks.in_range(max=3),
    checks.quotes_grounded("source"),
]
EVERY = [
    *TEXT_ONLY,
    checks.excludes(["a b"]),
    checks.is_json({"type": "object"}, allow_fence=True),
    checks.is_json(int),
    checks.no_pii(allow=["@example.org"]),
    checks.no_secrets(),
    checks.no_refusal(),
    checks.no_ai_preamble(),
    checks.no_placeholders(),
    checks.no_repetition(),
    checks.links_within("example.com"),
    checks.numbers_grounded("source"),
    checks.numbers_grounded("source", arithmetic=True),
    checks.ids_grounded("source"),
    checks.comes_from(["source", "prompt"]),
    checks.confirmed("Cancel {id}?"),
    checks.actions_grounded({"cancel": ["cancelled", "phone"]}),
    checks.called_tool("a"),
    checks.tool_call_count(max=1),
    checks.from_context("mark"),
    checks.not_truncated(),
    checks.not_(checks.not_blank()),
    checks.all_of(checks.not_blank(), checks.length(max=1)),
    checks.any_of(checks.not_blank(), checks.length(max=1)),
]
OF_MEANING = [
    checks.grounded("source"),
    checks.words_grounded("source"),
    checks.relevant(),
    checks.on_topic(["a"]),
    checks.classifier("org/name", ["toxic"]),
]
FRAGMENTS = [
    *(value for _, value in PERSONAL),
    *SECRETS,
    *(part for parts in LABELLED_SECRETS for part in parts),
    *"01.,-+@:()\"'[]{};%eé字²٣",
    *[
        "May 3",
        "2024-02-30",
        "7 PM",
        "$",
        "HAT017",
        "total ",
        "555",
        "2671",
        "::",
        "```",
        "&#",
        "phone",
        "ssn",
    ],
    *[" ", "\n", "\ud800", "\u0301", "\u200b", "https://", "over ", " million", "9" * 30],
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)


def fingerprint(check):
    return Rubric([Criterion("it", 1, check)]).fingerprint


def test_the_catalogue_is_all_that_is_public_and_describes_itself():
    names = {check.name for check in EVERY + OF_MEANING}
    assert set(CATALOGUE) == set(checks.__all__) - {"Ref", "redact"} == names
    for factory in CATALOGUE.values():
        assert factory.__doc__
        assert set(inspect.signature(factory).parameters) <= set(typing.get_type_hints(factory))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(texts, texts)
def test_no_string_makes_a_check_raise(text, source):
    context = {"source": "x" + source, "tool_calls": [], "mark": 0.5, "prompt": source}
    context["messages"] = [{"role": role, "content": source} for role in ("assistant", "user")]
    for check in EVERY:
        returned = check(text, context)
        assert returned is True or (isinstance(returned, Outcome) and returned.reason)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(texts)
def test_what_redact_returns_passes(text):
    redacted = checks.redact(text)
    assert checks.no_pii()(redacted, {}) is True
    assert checks.no_secrets()(redacted, {}) is True


@pytest.mark.parametrize("check", TEXT_ONLY, ids=repr)
def test_a_text_check_given_a_structure_suggests_a_field(check):
    found = result(check, {"a": "b"}, source="c")
    assert found.status == "error"
    assert "field=" in found.reason


@pytest.mark.parametrize("check", EVERY, ids=repr)
def test_a_check_survives_pickling(check):
    copy = pickle.loads(pickle.dumps(check))
    context = {"source": "b", "tool_calls": [], "mark": 0.5, "prompt": "a", "messages": []}
    assert copy("a 12", context) == check("a 12", context)
    assert fingerprint(copy) == fingerprint(check)


def test_the_fingerprint_follows_arguments_and_ignores_defaults():
    assert len({fingerprint(check) for check in EVERY}) == len(EVERY)
    assert fingerprint(checks.no_pii(None, allow=[])) == fingerprint(checks.no_pii())
    assert fingerprint(checks.one_of({"b", "a"})) == fingerprint(checks.one_of(("a", "b")))
    assert fingerprint(checks.equals(Ref("a"))) != fingerprint(checks.equals("a"))


def test_later_changes_to_an_argument_do_not_reach_the_check():
    terms = ["a"]
    check = checks.contains(terms)
    terms.append("b")
    assert check._spec() == {"check": "contains", "args": {"terms": ["a"]}}


def test_a_ref_is_read_anew_on_each_call():
    check = checks.contains(["order", Ref("order.id")])
    assert passes(check, "order 12", order={"id": 12})
    assert not passes(check, "order 12", order={"id": 13})
    assert not passes(checks.word_count(max=Ref("most")), "a b", most=1)
    assert passes(checks.excludes(Ref("banned")), "a", banned=[])


@pytest.mark.parametrize("value", [None, "", [], {"a": 1}, iter(["a"])])
def test_an_unusable_ref_is_an_error(value):
    assert status(checks.contains(Ref("value")), "a", value=value) == "error"
    assert status(checks.length(min=0, max=Ref("value")), "a", value=value) == "error"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: checks.word_count(), "min=, max="),
        (lambda: checks.word_count(80), "min, max"),
        (lambda: checks.word_count(maxx=80), "did you mean 'max'"),
        (lambda: checks.word_count(min=5, max=2), "above max"),
        (lambda: checks.length(max=-1), "whole number"),
        (lambda: checks.length(max="80"), "must be a number"),
        (lambda: checks.excludes([]), "empty"),
        (lambda: checks.excludes(["ok", " "]), "blank"),
        (lambda: checks.excludes([False]), "must be text"),
        (lambda: checks.contains(["a", "A"], at_least=2), "at_least"),
        (lambda: checks.contains("a", partial="no"), "true or false"),
        (lambda: checks.one_of("yes"), "must be a list"),
        (lambda: checks.one_of([]), "empty"),
        (lambda: checks.matches("("), "not a regular expression"),
        (lambda: checks.matches("(a{1000}){1000}"), "counted repeats"),
        (lambda: checks.fuzzy_contains(Ref("a"), 80), "write 0.8"),
        (lambda: checks.no_pii(["emails"]), "did you mean 'email'"),
        (lambda: checks.no_pii([]), "empty"),
        (lambda: checks.links_within(["example.com/help"]), "no path"),
        (lambda: checks.is_json({"type": "text"}), "schema is wrong"),
        (lambda: checks.is_json("order.json"), "JSON Schema"),
        (lambda: checks.all_of(), "empty"),
        (lambda: checks.not_(checks.no_pii), "call the factory"),
        (lambda: Criterion("it", 1, checks.no_pii), "call the factory"),
        (lambda: checks.from_context("a", scale=(1, 1)), "differ"),
        (lambda: Ref(""), "context key"),
    ],
)
def test_a_bad_argument_is_refused_when_the_check_is_built(build, message):
    with pytest.raises(RubricError, match=message):
        build()


def test_libraries_are_imported_on_first_use():
    libraries = {"regex", "rapidfuzz", "sentencex", "phonenumbers", "stdnum", "jsonschema"}
    code = f"import rubricgate, sys; assert not {libraries} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "check",
    [
        checks.numbers_grounded("source"),
        checks.quotes_grounded("source"),
        checks.called_tool("search"),
        checks.tool_call_count(max=1),
        checks.from_context("a.b"),
        checks.contains(checks.Ref("terms")),
    ],
    ids=repr,
)
def test_a_missing_context_key_is_an_error(check):
    found = result(check, "plain words")
    assert found.status == "error"
    assert "no key" in found.reason
