"""What our other packages need of the checks, and users do not."""

from ._catalogue import CATALOGUE, BuiltIn
from ._search import Watch, has_windows, windows_of

__all__ = ["CATALOGUE", "BuiltIn", "Watch", "has_windows", "windows_of"]
