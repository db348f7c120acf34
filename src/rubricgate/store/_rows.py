"""A former module name, until its importers have moved."""

from .._gating import Gate, settings_of
from ._encoding import tag_key as tag_key
from ._writing.policies import Policy


def Setup(gate: Gate) -> Policy:
    return Policy(settings_of(gate))
