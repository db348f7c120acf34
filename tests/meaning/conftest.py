import pytest

WORDS = ["fine", "rude", "lamp", "the", "is"]


@pytest.fixture(scope="session")
def local():
    """The `local` extra's inference library."""
    pytest.importorskip("torch", reason="needs the local extra")
    return pytest.importorskip("transformers", reason="needs the local extra")


@pytest.fixture
def save_model(local, tmp_path):
    """Saves a real, tiny classifier with random weights, and gives its folder."""

    def save(labels=("fine", "rude"), bias=(9.0, -9.0), finds=None, **settings):
        import torch

        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        vocabulary = {token: index for index, token in enumerate(tokens)}
        config = local.BertConfig(
            vocab_size=len(tokens),
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=8,
            id2label=dict(enumerate(labels)),
            **settings,
        )
        torch.manual_seed(0)
        network = local.BertForSequenceClassification(config)
        if finds:
            make_it_find(network, vocabulary[finds])
        network.classifier.bias.data = torch.tensor(bias)
        folder = tmp_path / f"model-{len(list(tmp_path.iterdir()))}"
        network.save_pretrained(folder)
        local.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
        return folder

    return save


def make_it_find(network, token):
    """Sets the weights so that this token, anywhere in a text, raises the last label."""
    import torch

    for name, weights in network.named_parameters():
        weights.data.fill_("LayerNorm.weight" in name)
    attention = network.bert.encoder.layer[0].attention
    for layer in (attention.self.value, attention.output.dense, network.bert.pooler.dense):
        layer.weight.data = torch.eye(8)
    network.bert.embeddings.word_embeddings.weight.data[token, 0] = 1
    network.classifier.weight.data[-1, 0] = 9
