"""Loads and runs a transformers model, without running its code or unpickling its weights."""

import hashlib
import json
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from cachetools import LRUCache
from huggingface_hub import snapshot_download
from torch.nn.functional import scaled_dot_product_attention

from ..._base.concurrency import delaying_forks
from ..._base.errors import Unscorable
from .._text.words import Span, encodable
from .model_types import Input, ModelKey, ModelUnavailable, Vector

# Settings, vocabularies and safetensors weights. Neither code nor pickles are fetched.
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]
_SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}

_MAX_INPUT_LENGTH = 512
_MAX_DETECTOR_INPUT_LENGTH = 4096
_SPARE_TOKENS = 12  # For special tokens, and since part of a text may tokenize differently alone.
_BATCH_TOKENS = 768
# PyTorch keeps a compiled kernel for each shape that it meets, so lengths are rounded up to a few.
_LENGTH_STEP = 32
_REMEMBERED_NUMBERS = 500_000


class Model:
    """A hub model or a folder, loaded with its tokenizer. One thread uses it.

    Attributes:
        labels: A classifier's labels in lower case, in the order of its outputs.
        is_multi_label: Whether each label is a yes or no of its own.
        is_detector: Whether it labels each token, and not the whole text.
        window: How many tokens of text one input can hold.
    """

    def __init__(self, key: ModelKey) -> None:
        self._key = key
        self._network, tokenizer, folder = _load(key)
        # The wrapper's batch calls start threads that do not survive a fork.
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in an output is only text.
        self._padding = tokenizer.pad_token_id or 0
        config = self._network.config
        self.labels = [str(config.id2label[index]).lower() for index in range(config.num_labels)]
        self.is_multi_label = (
            config.num_labels == 1 or config.problem_type == "multi_label_classification"
        )
        self.is_detector = key.task == "classify" and _finds_tokens(folder)
        # LettuceDetect gives its models no segment ids.
        self._has_segments = getattr(config, "type_vocab_size", 0) > 1 and not self.is_detector
        self._pooling = _pooling_of(key, folder) if key.task == "embed" else []
        most = _MAX_DETECTOR_INPUT_LENGTH if self.is_detector else _MAX_INPUT_LENGTH
        self._longest: int = min(
            most,
            tokenizer.model_max_length,
            getattr(config, "max_position_embeddings", most),
            _settings(folder / "sentence_bert_config.json").get("max_seq_length") or most,
        )
        self.window = self._longest - _SPARE_TOKENS
        can_pack = key.task == "classify" and not self.is_detector and is_deberta_v3(config)
        self._packed = PackedDeberta(self._network, self._longest) if can_pack else None
        # A retry repeats most sentences, and a live stream is scored again at its end.
        self._remembered: LRUCache[bytes, Vector] = LRUCache(
            _REMEMBERED_NUMBERS, getsizeof=lambda vector: len(vector) + 100
        )

    def count_tokens(self, text: str) -> int:
        return len(self._encode(text))

    def token_spans(self, text: str) -> list[Span]:
        return list(self._encode(text).offsets)

    def split(self, text: str, tokens: int) -> list[str]:
        """Overlapping parts that cover a text, each of at most so many tokens."""
        offsets = self.token_spans(text)
        if len(offsets) <= tokens:
            return [text]
        overlap = tokens // 4
        starts = range(0, len(offsets) - overlap, tokens - overlap)
        return [
            text[offsets[first][0] : offsets[min(first + tokens, len(offsets)) - 1][1]]
            for first in starts
        ]

    def run(self, inputs: list[Input]) -> list[Vector]:
        """For each input: its logits, or its embedding of length 1. From a detector, the chance
        that each token of its second text has the label 1.
        """
        digests = [hashlib.sha256(ascii(each).encode()).digest() for each in inputs]
        found = {each: self._remembered[each] for each in digests if each in self._remembered}
        new = {
            digest: self._tokenizer.encode(*map(encodable, each))
            for digest, each in zip(digests, inputs, strict=True)
            if digest not in found
        }
        for batch in self._batches(new):
            vectors = self._forward([new[digest] for digest in batch])
            for digest, vector in zip(batch, vectors, strict=True):
                found[digest] = self._remembered[digest] = vector
        return [found[digest] for digest in digests]

    def _encode(self, text: str) -> Any:
        return self._tokenizer.encode(encodable(text), add_special_tokens=False)

    def _padded(self, length: int) -> int:
        return min(_rounded(length, _LENGTH_STEP), self._longest)

    def _batches(self, encodings: dict[bytes, Any]) -> Iterator[list[bytes]]:
        """Groups of a bounded size, and of one padded length unless the model packs its inputs."""
        batch: list[bytes] = []
        tokens = previous = 0
        for digest in sorted(encodings, key=lambda digest: len(encodings[digest])):
            length = self._padded(len(encodings[digest]))
            is_apart = length != previous and not self._packed
            if batch and (is_apart or tokens + length > _BATCH_TOKENS):
                yield batch
                batch, tokens = [], 0
            batch.append(digest)
            tokens, previous = tokens + length, length
        if batch:
            yield batch

    def _forward(self, encodings: list[Any]) -> list[Vector]:
        if max(map(len, encodings)) > self._longest:
            raise Unscorable(f"a part of the text does not fit the model {self._key.name!r}")
        with delaying_forks(), torch.inference_mode():
            if self._packed:
                rows = self._packed([encoding.ids for encoding in encodings])
            else:
                rows = self._forward_padded(encodings)
            if not all(row.isfinite().all() for row in rows):
                raise Unscorable(f"the model {self._key.name!r} gave no number; check its weights")
            return [array("f", row.tolist()) for row in rows]

    def _forward_padded(self, encodings: list[Any]) -> Any:
        lengths = list(map(len, encodings))
        for encoding in encodings:
            encoding.pad(self._padded(max(lengths)), pad_id=self._padding)
        columns = {"input_ids": "ids", "attention_mask": "attention_mask"}
        if self._has_segments:
            columns["token_type_ids"] = "type_ids"
        result = self._network(
            **{
                name: torch.tensor([getattr(e, part) for e in encodings], device=self._key.device)
                for name, part in columns.items()
            }
        )
        if self._key.task == "embed":
            rows = zip(result.last_hidden_state.float(), lengths, strict=True)
            return [self._pooled(states[:length]) for states, length in rows]
        if not self.is_detector:
            return result.logits
        chances = result.logits.float().softmax(-1)[..., 1]
        return [
            row[[at for at, text in enumerate(encoding.sequence_ids) if text == 1]]
            for row, encoding in zip(chances, encodings, strict=True)
        ]

    def _pooled(self, states: Any) -> Any:
        ways = {
            "cls": states[0],
            "lasttoken": states[-1],
            "max": states.amax(0),
            "mean": states.mean(0),
        }
        return torch.nn.functional.normalize(torch.cat([ways[m] for m in self._pooling]), dim=0)


def _load(key: ModelKey) -> tuple[Any, Any, Path]:
    """The network, its tokenizer and their folder. A model in the cache needs no connection."""
    folder = Path(key.name).expanduser()
    if folder.is_dir():
        return _load_folder(key, folder)
    if folder.is_absolute() or folder.exists() or key.name.startswith("."):
        raise ModelUnavailable(f"the model {key.name!r} is not a folder; correct model=")
    try:
        return _load_folder(key, _snapshot(key, local_files_only=True))
    except ModelUnavailable:  # It is not in the cache, or only part of it is.
        return _load_folder(key, _snapshot(key, local_files_only=False))


def _settings(path: Path) -> Any:
    """The contents of a JSON file that a model may not have."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _pooling_of(key: ModelKey, folder: Path) -> list[str]:
    """How a sentence-transformers model makes one vector of its tokens. The default is the mean."""
    settings = _settings(folder / "1_Pooling" / "config.json")
    stated = settings.get("pooling_mode") or [
        name.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for name, is_on in settings.items()
        if name.startswith("pooling_mode_") and is_on
    ]
    modes = [stated] if isinstance(stated, str) else list(stated) or ["mean"]
    layers = [module["type"].rpartition(".")[2] for module in _settings(folder / "modules.json")]
    known = {"cls", "lasttoken", "max", "mean", "Normalize", "Pooling", "Transformer"}
    if unknown := [name for name in (*modes, *layers) if name not in known]:
        raise ModelUnavailable(
            f"the model {key.name!r} makes its embedding with {unknown[0]!r}, which is not "
            "supported; choose one that pools by the mean, the maximum, or the first or last token"
        )
    return modes


def _finds_tokens(folder: Path) -> bool:
    architectures = _settings(folder / "config.json").get("architectures") or ()
    return any(name.endswith("ForTokenClassification") for name in architectures)


def _snapshot(key: ModelKey, *, local_files_only: bool) -> Path:
    try:
        folder = snapshot_download(
            key.name,
            revision=key.revision,
            allow_patterns=_FILES,
            ignore_patterns=_OTHER_RUNTIMES,
            local_files_only=local_files_only,
        )
    except Exception as error:
        raise ModelUnavailable(
            f"the model {key.name!r} is not a folder, and could not be downloaded "
            f"({type(error).__name__}); check its name and revision, run `rubricgate warm-up "
            "RUBRIC` where the hub can be reached, or give model= a folder"
        ) from error
    return Path(folder)


def _load_folder(key: ModelKey, folder: Path) -> tuple[Any, Any, Path]:
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise ModelUnavailable(
            f"the model {key.name!r} lacks config.json or model.safetensors, and pickled weights "
            "are never loaded; choose another, or save it again with save_pretrained"
        )
    try:
        loader: Any = transformers.AutoModel
        if key.task == "classify" and _finds_tokens(folder):
            loader = transformers.AutoModelForTokenClassification
        elif key.task == "classify":
            loader = transformers.AutoModelForSequenceClassification
        with _without_progress_bars():
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
            network, report = loader.from_pretrained(
                folder,
                use_safetensors=True,
                dtype=_number_type(key.device),
                output_loading_info=True,
                **_SAFELY,
            )
        network.to(key.device).eval()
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
    boolean_fields: Any = transformers.utils.logging
    was_enabled = boolean_fields.is_progress_bar_enabled()
    boolean_fields.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            boolean_fields.enable_progress_bar()


_PACKED_STEP = 16
_TOTAL_STEP = 64


def is_deberta_v3(config: Any) -> bool:
    """Whether a model has exactly the architecture that `PackedDeberta` computes."""
    return bool(
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and getattr(config, "position_buckets", 0) > 0
        and sorted(config.pos_att_type or ()) == ["c2p", "p2c"]
        and not config.position_biased_input
        and not config.type_vocab_size
        and not getattr(config, "conv_kernel_size", 0)
    )


class PackedDeberta:
    """A faster forward pass for DeBERTa-v3 classifiers, such as the default model of `grounded`.

    It gives the library's logits for token lists of up to `longest`, with less work: inputs of any
    lengths share one pass without padding to the longest, the table of relative positions is
    projected once, and the last layer computes only the token that is classified.
    """

    def __init__(self, network: Any, longest: int) -> None:
        self._network = network
        self._heads = network.config.num_attention_heads
        self._reach = _rounded(longest, _PACKED_STEP)
        encoder = network.base_model.encoder
        with torch.inference_mode():
            table = encoder.get_rel_embedding()
            # A row for each distance between two tokens, from -reach to reach.
            buckets = encoder.get_rel_pos(torch.empty(self._reach + 1, 1))[0, :, 0]
            rows = torch.cat([-buckets.flip(0), buckets[1:]]) + len(table) // 2
            rows = rows.clamp(0, len(table) - 1)
            self._scale = (3 * table.shape[1] / self._heads) ** -0.5
            self._positions = [
                (
                    self._by_head(attention.key_proj(table)[rows.flip(0)] * self._scale).clone(),
                    self._by_head(attention.query_proj(table)[rows] * self._scale).clone(),
                )
                for attention in (layer.attention.self for layer in encoder.layer)
            ]

    def __call__(self, inputs: list[list[int]]) -> Any:
        tokens: list[int] = []
        spans = []
        for ids in inputs:
            room = _rounded(len(ids), _PACKED_STEP)
            spans.append((len(tokens), len(ids), room))
            tokens += ids + [0] * (room - len(ids))
        tokens += [0] * (-len(tokens) % _TOTAL_STEP)
        network = self._network
        column = torch.tensor(tokens, device=network.device)[:, None]
        states = network.base_model.embeddings(column)[:, 0]
        layers = network.base_model.encoder.layer
        for layer, positions in zip(layers, self._positions, strict=True):
            attended = self._attend(layer.attention.self, states, spans, positions)
            if layer is layers[-1]:
                firsts = [start for start, _, _ in spans]
                attended, states = attended[firsts], states[firsts]
            states = layer.attention.output(attended, states)
            states = layer.output(layer.intermediate(states), states)
        return network.classifier(network.pooler(states[:, None]))

    def _attend(
        self, attention: Any, states: Any, spans: list[tuple[int, int, int]], positions: Any
    ) -> Any:
        projections = attention.query_proj, attention.key_proj, attention.value_proj
        projected = [self._by_head(project(states)) for project in projections]
        attended = torch.zeros_like(states)
        for start, length, room in spans:
            query, key, value = (each[:, start : start + room] for each in projected)
            near = slice(self._reach - room, self._reach + room)
            bias = _by_distance(query, positions[0][:, near])
            bias = bias + _by_distance(key, positions[1][:, near]).transpose(1, 2)
            bias[:, :, length:] = -torch.inf
            self._by_head(attended)[:, start : start + room] = scaled_dot_product_attention(
                query[None], key[None], value[None], bias[None], scale=self._scale
            )[0]
        return attended

    def _by_head(self, states: Any) -> Any:
        return states.view(len(states), self._heads, -1).transpose(0, 1)


def _by_distance(tokens: Any, positions: Any) -> Any:
    """At [head, i, j], the product of token i and the position j - i rows from the middle one."""
    heads, length, _ = tokens.shape
    products = torch.bmm(tokens, positions.transpose(1, 2))
    strides = (2 * length * length, 2 * length - 1, 1)
    return products.as_strided((heads, length, length), strides, length)


def _rounded(number: int, step: int) -> int:
    return number + -number % step
