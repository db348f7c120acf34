"""What other packages of rubricgate use beyond the public names."""

from ._loading import load_as_written

__all__ = ["load_as_written"]
