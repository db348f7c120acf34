"""A faster forward pass for DeBERTa-v3 classifiers, such as the default model of `grounded`.

It gives the results of the transformers library, with less work: inputs of any lengths share one
pass without padding to the longest, the table of relative positions is projected once and only
its needed part is used, and the last layer computes only the token that is classified.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

# PyTorch keeps a compiled kernel for each shape that it meets, so shapes are rounded up to a few.
_LENGTH_STEP = 16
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
    """Gives the logits of a batch of token lists, none longer than `longest`."""

    def __init__(self, network: Any, longest: int) -> None:
        self._network = network
        self._heads = network.config.num_attention_heads
        self._reach = _rounded(longest, _LENGTH_STEP)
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
        places = []
        for ids in inputs:
            room = _rounded(len(ids), _LENGTH_STEP)
            places.append((len(tokens), len(ids), room))
            tokens += ids + [0] * (room - len(ids))
        tokens += [0] * (-len(tokens) % _TOTAL_STEP)
        network = self._network
        column = torch.tensor(tokens, device=network.device)[:, None]
        states = network.base_model.embeddings(column)[:, 0]
        layers = network.base_model.encoder.layer
        for layer, positions in zip(layers, self._positions, strict=True):
            attended = self._attend(layer.attention.self, states, places, positions)
            if layer is layers[-1]:
                firsts = [start for start, _, _ in places]
                attended, states = attended[firsts], states[firsts]
            states = layer.attention.output(attended, states)
            states = layer.output(layer.intermediate(states), states)
        return network.classifier(network.pooler(states[:, None]))

    def _attend(
        self, attention: Any, states: Any, places: list[tuple[int, int, int]], positions: Any
    ) -> Any:
        projections = attention.query_proj, attention.key_proj, attention.value_proj
        projected = [self._by_head(project(states)) for project in projections]
        attended = torch.zeros_like(states)
        for start, length, room in places:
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
