"""`grounded` with a detector that labels tokens, read as LettuceDetect reads its own."""

import pytest

from rubricgate import checks
from tests.checks.helpers import result

PASSAGES = ["The lamp costs 40 euros.", "The kettle is red."]
QUESTION = "What does the lamp cost?"
ANSWER = "The lamp costs 40 euros. The kettle is free."
# What `PromptUtils.format_context` of lettucedetect 0.2.3 gives.
PROMPTS = {
    QUESTION: (
        "Briefly answer the following question:\nWhat does the lamp cost?\nBear in mind that your "
        "response should be strictly based on the following 2 passages:\npassage 1: The lamp costs "
        "40 euros.\npassage 2: The kettle is red.\nIn case the passages do not contain the "
        'necessary information to answer the question, please reply with: "Unable to answer based '
        'on given passages."\noutput:'
    ),
    None: (
        "Summarize the following text:\npassage 1: The lamp costs 40 euros.\npassage 2: The kettle "
        "is red.\noutput:"
    ),
}


@pytest.fixture
def detector(local, tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr("rubricgate.checks._meaning.models._number_type", lambda _: torch.float32)
    text = " ".join([*PROMPTS.values(), ANSWER]).lower()
    words = sorted({*"".join(c if c.isalnum() else " " for c in text).split(), *".:,?"})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = local.BertConfig(
        vocab_size=len(tokens), num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    local.BertForTokenClassification(config).save_pretrained(tmp_path)
    local.BertTokenizer(vocab={word: n for n, word in enumerate(tokens)}).save_pretrained(tmp_path)
    return tmp_path


def mark(folder, question):
    return result(checks.grounded(model=folder), ANSWER, sources=PASSAGES, prompt=question).value


@pytest.mark.parametrize("question", PROMPTS)
def test_the_mark_is_that_of_the_answers_worst_token(local, detector, question):
    tokenizer = local.AutoTokenizer.from_pretrained(detector)
    encoded = tokenizer(PROMPTS[question], ANSWER, return_tensors="pt")
    logits = local.AutoModelForTokenClassification.from_pretrained(detector)(
        encoded.input_ids
    ).logits
    chances = logits.softmax(-1)[0, encoded.token_type_ids[0] == 1, 1][:-1]
    assert mark(detector, question) == pytest.approx(1 - chances.max().item(), abs=1e-5)


@pytest.mark.parametrize("question", PROMPTS)
def test_the_lettucedetect_package_gives_the_same_scores(detector, question):
    package = pytest.importorskip("lettucedetect.detectors.transformer")
    theirs = package.TransformerDetector(str(detector), device="cpu")
    *tokens, _closing = theirs.predict(PASSAGES, ANSWER, question, output_format="tokens")
    worst = max(token["prob"] for token in tokens)
    assert mark(detector, question) == pytest.approx(1 - worst, abs=1e-5)


def test_sources_and_answers_past_the_window_are_scored(detector):
    found = result(checks.grounded(model=detector), f"{ANSWER} " * 60, sources=PASSAGES * 300)
    assert found.status in ("passed", "failed")
    assert found.spans
