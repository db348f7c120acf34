"""Finds a model's files and loads them, without running its code or unpickling its weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from .positions import project_positions_once
from .protocol import ModelKey, ModelUnavailable

# Settings, vocabularies and safetensors weights. Neither code nor pickles are fetched.
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]
_SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def load(key: ModelKey) -> tuple[Any, Any, Path]:
    """The network, its tokenizer and their folder. A model in the cache needs no connection."""
    folder = Path(key.name).expanduser()
    if folder.is_dir():
        return _load_folder(key, folder)
    if folder.is_absolute() or folder.exists() or key.name.startswith("."):
        raise ModelUnavailable(f"the model {key.name!r} is not a folder; correct model=")
    try:
        return _load_folder(key, _snapshot(key.name, local_files_only=True))
    except ModelUnavailable:  # It is not in the cache, or only part of it is.
        return _load_folder(key, _snapshot(key.name, local_files_only=False))


def read_settings(path: Path) -> dict[str, Any]:
    """The contents of a JSON file that a model may not have."""
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _snapshot(name: str, *, local_files_only: bool) -> Path:
    try:
        folder = snapshot_download(
            name,
            allow_patterns=_FILES,
            ignore_patterns=_OTHER_RUNTIMES,
            local_files_only=local_files_only,
        )
    except Exception as error:
        raise ModelUnavailable(
            f"the model {name!r} is not a folder, and could not be downloaded "
            f"({type(error).__name__}); check its name, run `rubricgate warm-up RUBRIC` where the "
            "hub can be reached, or give model= a folder"
        ) from error
    return Path(folder)


def _load_folder(key: ModelKey, folder: Path) -> tuple[Any, Any, Path]:
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise ModelUnavailable(
            f"the model {key.name!r} lacks config.json or model.safetensors, and pickled weights "
            "are never loaded; choose another, or save it again with save_pretrained"
        )
    is_classifier = key.task == "classify"
    loader = (
        transformers.AutoModelForSequenceClassification if is_classifier else transformers.AutoModel
    )
    try:
        with _without_progress_bars():
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
            network, report = loader.from_pretrained(
                folder,
                use_safetensors=True,
                dtype=_number_type(key.device),
                output_loading_info=True,
                **_SAFELY,
            )
        project_positions_once(network.to(key.device).eval())
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ModelUnavailable(
            f"the model {key.name!r} could not be loaded on {key.device!r} ({cause}); "
            "check model= and device=. A model that needs its own code is never loaded"
        ) from error
    _require_whole(key, report["missing_keys"], tokenizer)
    return network, tokenizer, folder


def _require_whole(key: ModelKey, missing_weights: list[str], tokenizer: Any) -> None:
    """The library makes up what a folder lacks, and the marks would then be random."""
    # An embedding does not pass through the pooler.
    if any(key.task == "classify" or "pooler" not in name for name in missing_weights):
        kind = "text-classification" if key.task == "classify" else "sentence-embedding"
        raise ModelUnavailable(f"the model {key.name!r} is not a {kind} model; choose one that is")
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise ModelUnavailable(
            f"the model {key.name!r} has no tokenizer.json; save its tokenizer beside it"
        )


def _number_type(device: str) -> Any:
    """16 bits take half the time on a processor made for them, and far longer on any other."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_native = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if device == "cpu" and is_native else torch.float32


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    switches: Any = transformers.utils.logging
    was_enabled = switches.is_progress_bar_enabled()
    switches.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            switches.enable_progress_bar()
