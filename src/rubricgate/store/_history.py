"""A former module name, until its importers have moved."""

from ._reading.history import LIVE as LIVE
from ._reading.history import PAGE as PAGE
from ._reading.history import Decisions as Decisions
from ._reading.history import Reader as Reader
from ._reading.history import has_tags as has_tags
from ._reading.history import select_calls as select_calls
from ._reading.history import within as within
