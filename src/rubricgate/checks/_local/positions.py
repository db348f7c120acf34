"""Spares a DeBERTa model the part of its work that is the same for every input."""

from collections.abc import Callable
from typing import Any

import torch


def project_positions_once(network: Any) -> None:
    """Each layer projects a fixed table of 512 positions anew on every call.

    That is a third of the cost of a short input. The results are unchanged, and a model of any
    other kind is left alone.
    """
    encoder: Any = getattr(network.base_model, "encoder", None)
    if not hasattr(encoder, "get_rel_embedding"):
        return
    with torch.inference_mode():
        if (table := encoder.get_rel_embedding()) is None:
            return
        encoder.get_rel_embedding = lambda: table
        for name, layer in encoder.named_modules():
            if name.endswith(("query_proj", "key_proj")):
                layer.forward = _remembering(layer.forward, table.unsqueeze(0))


def _remembering(project: Callable[[Any], Any], table: Any) -> Callable[[Any], Any]:
    projected = project(table)

    def forward(states: Any) -> Any:
        is_table = states.data_ptr() == table.data_ptr() and states.shape == table.shape
        return projected if is_table else project(states)

    return forward
