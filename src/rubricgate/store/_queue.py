"""A former module name, until its importers have moved."""

from ._encoding import as_key as as_key
from ._errors import NotFound as NotFound
from ._errors import require_choice as require_choice
from ._review.queue import KINDS as KINDS
