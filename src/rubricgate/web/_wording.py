"""Numbers, times and sentences as the pages spell them."""

import math
from datetime import datetime, timedelta

from .._base import counted

_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def duration(span: timedelta) -> str:
    """In the largest unit that fits, rounded down."""
    if (seconds := int(span.total_seconds())) < 1:
        return "less than a second"
    return next(counted(seconds // size, unit) for unit, size in _UNITS.items() if seconds >= size)


def moment(at: datetime) -> str:
    """A time in UTC, to the minute."""
    return f"{at.day} {at:%b %Y, %H:%M} UTC"


def percent(part: float, whole: float) -> str:
    """Rounding never hides that something happened, or that something did not."""
    if not whole:
        return "–"
    share = part / whole
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def at_most(share: float) -> str:
    """A bound as a percentage. It is rounded up, so that it never looks tighter than it is."""
    scale = 1000 if share >= 0.01 else 10_000
    return f"{math.ceil(round(share * scale, 9)) * 100 / scale:g}%"


def dollars(amount: float | None) -> str:
    """With three significant digits, since an answer often costs a fraction of a cent."""
    if amount is None:
        return "–"
    return f"${amount:,.{max(2, 2 - math.floor(math.log10(amount or 1)))}f}"


def sentence(text: str) -> str:
    """A message with a capital and a full stop."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
