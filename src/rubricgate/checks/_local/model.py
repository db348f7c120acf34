"""Runs a transformers model, in batches of inputs of like length."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from ..._base import delaying_forks
from ..._scoring import Unscorable
from .._reading import encodable
from .loading import load, read_settings
from .protocol import Input, ModelKey, Vector

_LONGEST_INPUT = 512
_SPARE_TOKENS = 12  # For special tokens, and since part of a text may tokenize differently alone.
_BATCH_TOKENS = 2048
_MOST_PADDING = 96
_MOST_REMEMBERED = 4096
_SIMILAR_WORDS = 3


class TransformersModel:
    """The `Model` of a hub name or a folder. One thread uses it."""

    def __init__(self, key: ModelKey) -> None:
        self._key = key
        self._network, tokenizer, folder = load(key)
        # The wrapper's batch calls start threads that do not survive a fork.
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in an output is only text.
        self._padding = tokenizer.pad_token_id or 0
        config = self._network.config
        self._has_segments = getattr(config, "type_vocab_size", 0) > 1
        self.labels = [str(config.id2label[index]).lower() for index in range(config.num_labels)]
        self.is_multi_label = (
            config.num_labels == 1 or config.problem_type == "multi_label_classification"
        )
        pooling = read_settings(folder / "1_Pooling" / "config.json")
        self._pools_first_token = pooling.get("pooling_mode_cls_token") or (
            pooling.get("pooling_mode") == "cls"
        )
        self._longest: int = min(
            _LONGEST_INPUT,
            tokenizer.model_max_length,
            getattr(config, "max_position_embeddings", _LONGEST_INPUT),
            read_settings(folder / "sentence_bert_config.json").get("max_seq_length")
            or _LONGEST_INPUT,
        )
        self.window = self._longest - _SPARE_TOKENS
        # A retry repeats most sentences, and a live stream is scored again at its end.
        self._remembered: OrderedDict[bytes, Vector] = OrderedDict()

    def count_tokens(self, text: str) -> int:
        return len(self._encode(text))

    def split(self, text: str, tokens: int) -> list[str]:
        offsets = self._encode(text).offsets
        if len(offsets) <= tokens:
            return [text]
        overlap = tokens // 4
        starts = range(0, len(offsets) - overlap, tokens - overlap)
        return [
            text[offsets[first][0] : offsets[min(first + tokens, len(offsets)) - 1][1]]
            for first in starts
        ]

    def similar_words(self, words: list[str], among: list[str]) -> list[str]:
        if not words or not among:
            return []
        with delaying_forks(), torch.inference_mode():
            likeness = self._word_vectors(words) @ self._word_vectors(among).T
            nearest = likeness.topk(min(_SIMILAR_WORDS, len(among))).indices
        return [among[index] for index in nearest.flatten().tolist()]

    def run(self, inputs: list[Input]) -> list[Vector]:
        digests = [hashlib.sha256(ascii(each).encode()).digest() for each in inputs]
        new = {
            digest: self._tokenizer.encode(*map(encodable, each))
            for digest, each in zip(digests, inputs, strict=True)
            if digest not in self._remembered
        }
        for batch in _batches(new):
            vectors = self._forward([new[digest] for digest in batch])
            self._remembered.update(zip(batch, vectors, strict=True))
        found = [self._remembered[digest] for digest in digests]
        for digest in digests:
            self._remembered.move_to_end(digest)
        while len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.popitem(last=False)
        return found

    def _encode(self, text: str) -> Any:
        return self._tokenizer.encode(encodable(text), add_special_tokens=False)

    def _word_vectors(self, words: list[str]) -> Any:
        """From the model's table of tokens alone, which costs next to nothing."""
        table = self._network.get_input_embeddings().weight
        tokens = [self._encode(word).ids or [self._padding] for word in words]
        vectors = torch.stack([table[ids].float().mean(0) for ids in tokens])
        return torch.nn.functional.normalize(vectors)

    def _forward(self, encodings: list[Any]) -> list[Vector]:
        length = max(map(len, encodings))
        if length > self._longest:
            raise Unscorable(f"a part of the text does not fit the model {self._key.name!r}")
        for encoding in encodings:
            encoding.pad(length, pad_id=self._padding)
        columns = {"input_ids": "ids", "attention_mask": "attention_mask"}
        if self._has_segments:
            columns["token_type_ids"] = "type_ids"
        with delaying_forks(), torch.inference_mode():
            tensors = {
                name: torch.tensor([getattr(e, part) for e in encodings], device=self._key.device)
                for name, part in columns.items()
            }
            result = self._network(**tensors)
            if self._key.task == "classify":
                rows = result.logits.float()
            else:
                rows = self._pooled(result.last_hidden_state.float(), tensors["attention_mask"])
            if not rows.isfinite().all():
                raise Unscorable(f"the model {self._key.name!r} gave no number; check its weights")
            return [array("f", row) for row in rows.tolist()]

    def _pooled(self, states: Any, mask: Any) -> Any:
        pooled = states[:, 0] if self._pools_first_token else (states * mask[..., None]).sum(1)
        return torch.nn.functional.normalize(pooled)


def _batches(encodings: dict[bytes, Any]) -> Iterator[list[bytes]]:
    """Groups of like length, since a batch is padded to its longest input."""
    batch: list[bytes] = []
    tokens = 0
    for digest in sorted(encodings, key=lambda digest: len(encodings[digest])):
        length = len(encodings[digest])
        is_full = length * (len(batch) + 1) > _BATCH_TOKENS
        if batch and (is_full or length * len(batch) - tokens > _MOST_PADDING):
            yield batch
            batch, tokens = [], 0
        batch.append(digest)
        tokens += length
    if batch:
        yield batch
