"""Gating a stream of chunks."""

from .held import Collector, Held, areplay, hold, replay

__all__ = ["Collector", "Held", "areplay", "hold", "replay"]
