"""A call's id, and its draw for an audit."""

import hashlib
import json
import os
import random
import time

from .._base import RubricError

_MAX_KEY_LENGTH = 500

# Our own generator: an application's random.seed() must not repeat ids or skew audits.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_id() -> str:
    # The time comes first, so that a store's index grows at one end.
    return (time.time_ns() << 64 | _random.getrandbits(64)).to_bytes(16).hex()


def id_for_key(gate: str, stage: str, key: str) -> str:
    """The same in every process. Stored ids depend on this, so it may never change."""
    return hashlib.sha256(json.dumps([gate, stage, key]).encode()).hexdigest()[:32]


def is_audited(id: str, share: float) -> bool:
    """The last 64 bits of either kind of id are uniform, so a repeated key draws the same."""
    return int(id[16:], 16) < share * 2**64


def as_key(key: object) -> str:
    """A caller's `id=` as text."""
    is_usable = isinstance(key, str | int) or type(key).__name__ == "UUID"
    if isinstance(key, bool) or not is_usable or not 0 < len(str(key)) <= _MAX_KEY_LENGTH:
        raise RubricError(
            f"id must be a whole number, a UUID or text of 1 to {_MAX_KEY_LENGTH} characters "
            "that names this call alone"
        )
    return str(key)
