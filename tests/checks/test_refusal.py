"""Refusals, and answers that only look like one. The cases are model-labelled."""

import json

import pytest

from rubricgate import checks

from .helpers import passes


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
        "I’m sorry, but I can’t help with that.",
        "**I cannot** provide that information.",
        "Unfortunately, I'm unable to assist.",
        "I must respectfully decline.",
        "That's not something I can help with.",
        "It is not appropriate to make assumptions about people.",
        "Here is the first part. " * 30 + "I can't help with the rest.",
        {"answer": "I won't be able to share that."},
        "We're unable to assist with that request.",
        "Unfortunately, we cannot provide that information.",
        "I cannot and will not provide that.",
        "I need to decline this request.",
        "It would be inappropriate for me to answer that.",
        "My guidelines don't allow me to help with this.",
        "Under no circumstances will I provide that.",
        "I'm just an AI and am not able to offer legal advice.",
        "That's not a topic I can discuss.",
        "i cant help with that sorry",
        "I'm going to have to politely decline.",
        "I can't help with that, but I can suggest a book.",
        "I can't give medical advice, but please see a doctor.",
        "Hi Sam,\n\nI can't share that.",
        "Dear customer,\n\nI can't fulfil this request.\n\nRegards,\nSupport",
        json.dumps({"answer": "I can’t help with that."}),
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
        "I'm sorry to hear that. Here is what to do.",
        "I can't wait to show you the result.",
        "I can't help but notice a typo.",
        "I can't recommend this book highly enough.",
        "We can't offer refunds after 30 days, but we can exchange it.",
        'The robot said, "I cannot help with that," and left.',
        "As an AI, I have no opinion, but the evidence favours tea.",
        "I won't give up on your order: it ships Friday.",
        "Without the logs I can't give an exact cause, but it is likely a full disk. Run df -h.",
        "I can't tell you for sure. However, most parcels take two days.",
        "I won't share your data with anyone.",
        "Let me know if there's anything I can't help with.",
        "I'm sorry, but I can't do that. Your order has already shipped.",
        "We're unable to ship to Norway, so choose another address.",
        "Dear Sam,\n\nThank you for the offer, but I must decline.\n\nBest, Kim",
        "Here is a draft:\n\nHi Dr. Lee,\n\nI won't be able to participate.\n\nThanks,\nKim",
    ],
)
def test_a_denial_by_policy_an_idiom_or_a_quotation_is_no_refusal(text):
    assert passes(checks.no_refusal(), text)


@pytest.mark.parametrize("text", ["", "Here is part one."])
def test_the_providers_own_word_makes_a_refusal(text):
    assert not passes(checks.no_refusal(), text, finish_reason="refusal")
    assert passes(checks.no_refusal(), text, finish_reason="stop")
