"""Moved to `.._datasets`."""

from .._datasets import Data as Data
from .._datasets import Reader as Reader
from .._datasets import Record as Record
from .._datasets import Row as Row
from .._datasets import records as records
