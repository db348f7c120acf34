"""Finds where a drop began when that was before the watched calls, without reading them all.

It samples blocks of calls ever further back until one is at the usual level, and then bisects.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from .drops import Drop, onset
from .estimates import Tally


class Call(Protocol):
    """A first attempt. `at` is in microseconds, and `None` stands for an unknown value."""

    @property
    def at(self) -> int: ...
    @property
    def id(self) -> str: ...
    @property
    def score(self) -> float | None: ...
    @property
    def values(self) -> Sequence[float | None]: ...


Value: TypeAlias = Callable[[Call], float | None]
ReadCalls: TypeAlias = Callable[[int, tuple[int, str]], Sequence[Call]]
"""Gives up to so many calls, oldest first: the last ones before a time and an id."""

_BLOCK_SIZES = (300, 1000, 3000)


def trace_onset(
    read: ReadCalls, value: Value, seen: Sequence[Call], oldest: Call, drop: Drop, during: Tally
) -> Call | None:
    """The first call of the drop, or `None` if it is well inside `seen`.

    Args:
        seen: The watched calls, up to the one that raised the alarm.
        oldest: The first call on record.
    """
    usual, low = drop.before.mean or 0.0, during.mean or 0.0
    # Enough calls to put each level four standard errors from the middle.
    variance = during.padded()[1] * (during.count + 4)
    size = next((n for n in _BLOCK_SIZES if n * (usual - low) ** 2 >= 64 * variance), 3000)
    if drop.start >= size:
        return None

    def is_low(calls: Sequence[Call]) -> bool:
        mean = Tally.of([mark for mark in map(value, calls) if mark is not None]).mean
        return bool(calls) and (mean is None or mean < (usual + low) / 2)

    end = seen[0].at, seen[0].id
    around = [*(block := read(size, end)), *seen]
    if is_low(block) and len(block) == size:
        usual_at, step = oldest.at, max(end[0] - block[0].at, 1)
        while block[0].at > usual_at and end[0] - usual_at > 1:
            probe = max(end[0] - step, (usual_at + end[0]) // 2), ""
            if is_low(calls := read(size, probe)):
                end, block, step = probe, calls, 2 * step
            else:
                usual_at = probe[0]
        around = list(read(3 * size, end))
    known = [(call, mark) for call in around if (mark := value(call)) is not None]
    if not known:
        return None
    level = Tally(size, size * usual)
    return known[onset([mark for _, mark in known], level)][0]
