"""Users' regular expressions, which run under a time limit."""

import re

from .._scoring.errors import RubricError, Unscorable


class TimedPattern:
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
        try:
            self._compiled = regex.compile(pattern, flags)
        except (regex.error, ValueError, RecursionError) as error:
            raise RubricError(f"{pattern!r} is not a regular expression: {error}") from None
        self.source, self._timeout = pattern, timeout

    def is_in(self, text: str) -> bool:
        try:
            return self._compiled.search(text, timeout=self._timeout) is not None
        except TimeoutError:
            raise Unscorable(
                f"the pattern ran past its time limit of {self._timeout:g} s; "
                "simplify it, or raise timeout="
            ) from None
