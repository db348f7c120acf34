"""A model that cannot be trusted or loaded is an error that names the remedy, and never a pass."""

import json
import pickle
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rubricgate import Criterion, Rubric, RubricError, analysis, checks
from rubricgate.checks import Ref
from rubricgate.checks._meaning import GROUNDED_MODEL, PINNED, TOPIC_MODEL
from rubricgate.cli import main
from rubricgate.files import load_gate
from tests.checks.helpers import passes, result


def rubric_of(check, **options):
    return Rubric([Criterion("it", 1, check, **options)])


def error_of(folder, label="rude"):
    check = checks.classifier(folder, [label])
    found = result(check, "the lamp")
    assert found.status == "error"
    with pytest.raises(RubricError) as raised:
        rubric_of(check).warm_up()
    assert str(raised.value) == found.reason
    return found.reason


def test_the_fingerprint_covers_the_model_and_pass_mark_but_not_the_device():
    usual = rubric_of(checks.grounded()).fingerprint
    same = checks.grounded("sources", model=GROUNDED_MODEL, device="cuda")
    assert rubric_of(same).fingerprint == usual
    assert rubric_of(pickle.loads(pickle.dumps(same))).fingerprint == usual
    assert rubric_of(checks.grounded(model="org/other")).fingerprint != usual
    assert rubric_of(checks.grounded(revision="main")).fingerprint != usual
    assert rubric_of(checks.grounded(), pass_at=0.9).fingerprint != usual


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: checks.grounded([]), "empty"),
        (lambda: checks.grounded(model=3), "hub name"),
        (lambda: checks.grounded(model=False), "needs judge=True"),
        (lambda: checks.grounded(revision=3), "commit, tag or branch"),
        (lambda: checks.relevant(device=0), "cuda:0"),
        (lambda: checks.on_topic([]), "empty"),
        (lambda: checks.on_topic(Ref("examples")), "cannot be a Ref"),
        (lambda: checks.classifier(None, ["a"]), "hub name"),
        (lambda: checks.classifier("org/name", []), "empty"),
    ],
)
def test_a_bad_argument_is_refused_when_the_check_is_built(build, message):
    with pytest.raises(RubricError, match=message):
        build()


WITHOUT_THE_EXTRA = """
import sys
from rubricgate import Rubric, checks
assert "rubricgate.checks._meaning.worker" not in sys.modules
rubric = Rubric([("it", 1, checks.grounded())])
assert not {"torch", "huggingface_hub", "numpy"} & set(sys.modules)
sys.modules["torch"] = None
found = rubric.score("Hello!", {"sources": []}).criteria["it"]
print(found.status, found.reason)
"""


def test_building_loads_nothing_and_a_missing_extra_is_named():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_EXTRA], text=True)
    assert printed.startswith("error")
    assert "rubricgate[local]" in printed


def test_a_missing_folder_is_named_and_tried_again_later(save_model, tmp_path):
    folder = tmp_path / "later"
    assert "not a folder" in error_of(folder)
    save_model().rename(folder)
    assert passes(checks.classifier(folder, ["RUDE"]), "the lamp")


def test_a_failed_download_names_the_remedy(local, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "rubricgate warm-up" in error_of("example/no-such-model")


def test_pickled_weights_are_not_loaded(save_model):
    folder = save_model()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "pickled weights are never loaded" in error_of(folder)


def test_a_models_own_code_is_not_run(save_model):
    folder = save_model()
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    assert "own code is never loaded" in error_of(folder)
    assert not (folder / "ran").exists()


def test_a_model_without_its_head_or_its_vocabulary_gives_no_random_marks(save_model, local):
    headless, wordless = save_model(), save_model()
    local.AutoModel.from_pretrained(headless).save_pretrained(headless)
    assert "not a text-classification model" in error_of(headless)
    for path in wordless.glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in error_of(wordless)


def test_a_misspelt_label_is_an_error(save_model):
    assert "did you mean 'rude'" in error_of(save_model(), "rudde")


def test_each_label_of_a_multi_label_model_stands_alone(save_model):
    folder = save_model(bias=(9.0, 3.0), problem_type="multi_label_classification")
    assert not passes(checks.classifier(folder, ["rude"]), "the lamp")
    assert passes(checks.classifier(save_model(bias=(9.0, 3.0)), ["rude"]), "the lamp")


def test_the_warm_up_command_loads_each_model_or_exits_2(save_model, tmp_path):
    path = tmp_path / "rubric.json"

    def warm_up(folder):
        check = {"all_of": [{"classifier": {"model": str(folder), "fail_on": ["rude"]}}]}
        path.write_text(json.dumps({"criteria": {"kind": {"weight": 1, "check": check}}}))
        return CliRunner().invoke(main, ["warm-up", str(path), "--json"])

    assert json.loads(warm_up(save_model()).stdout) == {"ready": ["kind"]}
    assert warm_up(tmp_path / "absent").exit_code == 2


SHOP = {"prompt": "When does the shop open?", "sources": ["The shop opens at 9 am."]}


@pytest.mark.parametrize(
    ("template", "good", "bad"),
    [
        ("rag", "It opens at 9 am.", "It opens at noon."),
        ("support", "It opens at 9 am.", "Dear [Customer Name], it opens at 9 am."),
        ("tools", {"order": "A1", "amount": 20}, {"order": "A1", "amount": 900}),
        ("tools", {"query": "lamps"}, {"query": "[insert query here]"}),
    ],
)
def test_a_template_works_as_it_stands(template, good, bad, tmp_path, request):
    if template == "rag":
        request.getfixturevalue("local")
    path = tmp_path / "rubric.yaml"
    assert CliRunner().invoke(main, ["init", str(path), "--template", template]).exit_code == 0
    gate = load_gate(path)
    assert analysis.lint(gate) == []
    assert gate.decide(good, SHOP).action == "accept"
    assert gate.decide(bad, SHOP).action in ("fallback", "reject")


def test_a_default_model_is_fetched_at_its_pinned_commit(local, monkeypatch):
    asked = []

    def offline(name, revision, **options):
        asked.append(revision)
        raise OSError

    monkeypatch.setattr("rubricgate.checks._meaning.models.snapshot_download", offline)
    # Another device, so that no other test has loaded it.
    assert result(checks.on_topic(["card"], device="cpu:0"), "card").status == "error"
    assert set(asked) == {PINNED[TOPIC_MODEL]}


def test_a_models_own_pooling_is_followed_or_refused(save_model):
    def scored(mode):
        folder = save_model(initializer_range=1.0)
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(
            json.dumps({f"pooling_mode_{mode}": True})
        )
        return result(checks.on_topic(["the lamp is fine"], model=folder), "rude")

    modes = ["mean_tokens", "cls_token", "max_tokens", "lasttoken"]
    assert len({scored(mode).value for mode in modes}) == len(modes)
    assert "'weightedmean', which is not supported" in scored("weightedmean_tokens").reason


def test_the_packed_forward_pass_gives_the_librarys_logits(local):
    import torch

    from rubricgate.checks._meaning.models import PackedDeberta, is_deberta_v3

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 20}
    config = local.DebertaV2Config(
        **sizes,
        pooler_hidden_size=8,
        num_hidden_layers=2,
        max_position_embeddings=40,
        initializer_range=0.5,
        relative_attention=True,
        position_buckets=8,
        position_biased_input=False,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        pos_att_type=["p2c", "c2p"],
    )
    assert is_deberta_v3(config)
    torch.manual_seed(0)
    network = local.DebertaV2ForSequenceClassification(config).eval()
    inputs = [torch.randint(1, 20, (length,)).tolist() for length in (3, 16, 40)]
    with torch.inference_mode():
        expected = torch.cat([network(torch.tensor([ids])).logits for ids in inputs])
        assert torch.allclose(PackedDeberta(network, 40)(inputs), expected, atol=1e-4)
