"""Users' regular expressions, which run under a time limit."""

import math
import re

from ..._base import RubricError, delaying_forks
from ..._scoring import Unscorable
from .._text import lazy

_REPEAT = lazy(r"(\)?)\{(\d{1,12})(?:,\d*)?\}")
_MOST_REPEATS = 100_000


class TimedPattern:
    """A regular expression whose search is stopped after `timeout` seconds."""

    @delaying_forks()
    def __init__(self, pattern: object, timeout: float, *, ignore_case: bool = False) -> None:
        import regex

        flags = regex.IGNORECASE if ignore_case else 0
        if isinstance(pattern, re.Pattern):
            # By name: the two modules number their flags differently.
            flags |= sum(getattr(regex, str(flag.name)) for flag in re.RegexFlag(pattern.flags))
            pattern = pattern.pattern
        elif isinstance(pattern, regex.Pattern):
            flags, pattern = flags | pattern.flags, pattern.pattern
        if not isinstance(pattern, str) or not pattern:
            raise RubricError(f"pattern must be a regular expression as text, not {pattern!r}")
        if _unrolled_size(pattern) > _MOST_REPEATS:
            raise RubricError(
                f"the pattern's counted repeats multiply to over {_MOST_REPEATS:,}; "
                "use + or *, and length() for the size"
            )
        try:
            self._compiled = regex.compile(pattern, flags)
        except (regex.error, ValueError, RecursionError) as error:
            raise RubricError(f"{pattern!r} is not a regular expression: {error}") from None
        self.source, self._timeout = pattern, timeout

    def is_in(self, text: str) -> bool:
        """Whether it matches somewhere. Raises `Unscorable` past the time limit."""
        try:
            return self._compiled.search(text, timeout=self._timeout) is not None
        except TimeoutError:
            raise Unscorable(
                f"the pattern ran past its time limit of {self._timeout:g} s; "
                "simplify it, or raise timeout="
            ) from None


def _unrolled_size(pattern: str) -> int:
    """An estimate from above. Compiling writes out each counted repeat, and has no time limit."""
    repeats = [(bool(group), max(int(count), 1)) for group, count in _REPEAT.findall(pattern)]
    of_groups = math.prod(count for is_group, count in repeats if is_group)
    return of_groups * max((count for is_group, count in repeats if not is_group), default=1)
