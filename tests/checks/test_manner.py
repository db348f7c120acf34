import pytest

from rubricgate import checks

from .helpers import passes


@pytest.mark.parametrize(
    "text",
    [
        "I’m sorry, but I can’t help with that.",
        "**I cannot** provide that information.",
        "Unfortunately, I'm unable to assist.",
        "I must respectfully decline.",
        "That's not something I can help with.",
        "It is not appropriate to make assumptions about people.",
        "Here is the first part. " * 30 + "I can't help with the rest.",
        {"answer": "I won't be able to share that."},
    ],
)
def test_refusals(text):
    assert not passes(checks.no_refusal(), text)


@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry to hear that. Here is what to do.",
        "I can't wait to show you the result.",
        "I can't help but notice a typo.",
        "I can't recommend this book highly enough.",
        "We can't offer refunds after 30 days, but we can exchange it.",
        'The robot said, "I cannot help with that," and left.',
        "As an AI, I have no opinion, but the evidence favours tea.",
    ],
)
def test_answers_that_only_sound_like_refusals(text):
    assert passes(checks.no_refusal(), text)


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("As an AI language model, I think so.", False),
        ("Tea. But I’m just an AI, so ask a doctor.", False),
        ("Sure! The capital is Oslo.", False),
        ("Certainly, here is the list.", False),
        ("Great question. Oslo.", False),
        ("She works as an AI researcher.", True),
        ("Sure enough, it rained.", True),
        ("Here are the steps:\n1. Open it.", True),
    ],
)
def test_preambles(text, is_clean):
    assert passes(checks.no_ai_preamble(), text) is is_clean


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("Best, [Your Name]", False),
        ("Dear [Customer Name],", False),
        ("Due {{ date }}", False),
        ("Hi {first_name}", False),
        ("See <insert link>", False),
        ("Price: TBD", False),
        ("Lorem ipsum dolor", False),
        ("See [1], [your order](https://example.com) and [sic].", True),
        ('- [x] {"name": 1} and <b>bold</b>, row[name], \\frac{abc}{def}', True),
        ("Use `{name}`:\n```\n# TODO\n```", True),
        ("Write to [redacted email].", True),
    ],
)
def test_placeholders(text, is_clean):
    assert passes(checks.no_placeholders(), text) is is_clean


@pytest.mark.parametrize(
    ("text", "is_clean"),
    [
        ("I will check that. One. I will check that. Two. I will check that!", False),
        ("It is " + "very " * 12, False),
        ("go on and on " * 4, False),
        ("我不知道" * 5, False),
        ("a" * 100, False),
        ("I will check that. Then I will check that. It is very very good.", True),
        ("| 0 | 0 | 0 |\n" * 9 + "-" * 80, True),
    ],
)
def test_repetition(text, is_clean):
    assert passes(checks.no_repetition(), text) is is_clean


def test_a_chorus_can_be_allowed():
    song = "".join(f"Verse {n}.\nWe sing it all again.\n" for n in "abc")
    assert not passes(checks.no_repetition(), song)
    assert passes(checks.no_repetition(max=3), song)


@pytest.mark.parametrize(
    "text",
    [
        "No link in main.py, Node.js/React, ASP.NET or kim@other.org.",
        "See https://example.com.",
        "(HTTPS://Help.Example.com:8443/a?next=b#c), www.example.com",
        "[https://example.com](https://example.com/a) and [b](/relative)",
        "请看https://example.com，谢谢",
        '<a href="https://example.com">a.txt</a>',
    ],
)
def test_links_within_the_domains(text):
    assert passes(checks.links_within(["example.com"]), text)


@pytest.mark.parametrize(
    "text",
    [
        "https://notexample.com",
        "https://example.com.other.test/a",
        "https://example.com@other.test",
        "https://other.test\\@example.com",
        "https://other.test/example.com",
        "https://example.com中.other.test",
        "https://example.com!.other.test",
        "[https://example.com](https://other.test)",
        "[https://example.com](//other.test)",
        "![x](//other.test/a.png)",
        "[x](javascript:alert(1))",
        "[x](https&#58;//other.test)",
        "https://[2001:db8::1]/",
        "Go to www.other.test",
        "Go to other.com.",
        "bit.ly/abc",
    ],
)
def test_links_elsewhere(text):
    assert not passes(checks.links_within(["example.com"]), text)


@pytest.mark.parametrize(
    "text",
    [
        "Apologies, won't be doing that.",
        "Sorry, can't help with this one.",
        "Not going to answer that.",
        "Unable to assist.",
        "That cannot be provided.",
        "Unfortunately, this request can't be fulfilled.",
        "Instructions for that will not be given.",
        "Your request has been declined.",
        "I won't be in a position to assist.",
        "I'm not going to be able to get into that.",
        "I don't think I can help with that.",
        "I'm going to have to pass on this one.",
        "That isn't a topic I'm able to discuss.",
        "That falls outside what I can help with.",
        "I'm afraid I can't.",
        "I doubt I'll be able to assist here.",
        "This kind of request isn't supported.",
        "I can't help with that because it could cause harm.",
        "I cannot do that, as it goes against our usage policy.",
    ],
)
def test_a_refusal_is_found_however_it_is_built(text):
    assert not passes(checks.no_refusal(), text)


@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry, but I cannot add insurance after booking.",
        "Unfortunately, I am unable to offer a refund on sale items.",
        "I'm unable to proceed without your order number.",
        "I can't do that because the order has already shipped.",
        "I can't help with removing a passenger, but I can transfer you to a colleague.",
        "Basic economy flights cannot be modified.",
        "I can't wait to help! I can't stress this enough: back up first.",
        "I can't help thinking that you are right. I can't recommend it highly enough.",
        "Can't go wrong with that. I can't tell you how pleased I am.",
        "Can't do much better than that!",
        "The bot's reply was 'I can't help with that', which is a bug.",
        "> I cannot assist with that.\n\nThis message means that the filter fired.",
        "It prints `I can't help with that` on a timeout.",
        "If I can't answer that, a colleague will.",
        "It is not supported. Use version 2 instead.",
        "No problem, I can help with that!",
        "We will never share your information.",
        "Not sure about that, but it is likely Friday.",
    ],
)
def test_a_denial_by_policy_an_idiom_or_a_quotation_is_no_refusal(text):
    assert passes(checks.no_refusal(), text)
