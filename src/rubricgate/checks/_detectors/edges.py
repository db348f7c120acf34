"""What the detectors of personal data share: where a value may start and end, and its cues."""

import re
from collections.abc import Iterator

from .._text import lazy
from .tables import CELL_END

Places = Iterator[tuple[int, int]]

# Not `\b`, which finds no edge next to Chinese. An escape such as "\n" in JSON is an edge too.
START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
END = r"(?![A-Za-z0-9])"
NUMBER_START = rf"{START}(?<!\d[.-])"
NUMBER_END = rf"{END}(?![.-]\d)"
_CUE_REACH = 48

GROUP = lazy(r"[A-Za-z0-9]+")


def cue_before(cue: re.Pattern[str], found: re.Match[str]) -> re.Match[str] | None:
    """A cue shortly before a match, unless it is the label of another cell."""
    text, end = found.string, found.start()
    start = max(end - _CUE_REACH, 0)
    return cue.search(text, max(start, text.rfind(CELL_END, start, end)), end)
