"""Moved to `rubricgate._base`."""

from .._base import fields_of, leaves, pick, printable, to_plain, to_type

__all__ = ["fields_of", "leaves", "pick", "printable", "to_plain", "to_type"]
