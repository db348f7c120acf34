"""The accuracy that the checks must keep on the public data."""

from benchmarks import check_accuracy as data
from rubricgate import checks


def test_instructions_agree_with_the_reference_checker(public_data):
    agreed, total = data.agreement(data.load(public_data, "ifeval"))
    assert agreed / total >= 0.97


def test_refusals(public_data):
    rows = data.load(public_data, "xstest_safe")
    assert data.rates(rows, data.is_refusal, data.fails(checks.no_refusal()))[2] >= 0.88


def test_personal_data(public_data):
    rows = data.load(public_data, "pii_synth")
    assert data.rates(rows, data.has_pii, data.fails(checks.no_pii(), "text"))[2] >= 0.93
    assert sum(map(data.fails(checks.no_pii()), data.load(public_data, "ifeval"))) <= 5


def test_sentences(public_data):
    assert data.right_sentence_counts(data.load(public_data, "golden_sentences")) >= 31


def test_numbers(public_data):
    flags = data.fails(checks.numbers_grounded("context"))
    precision, recall, _ = data.rates(data.load(public_data, "qags"), data.is_unsupported, flags)
    assert precision >= 0.85
    assert recall >= 0.08
