"""The checks that follow a live stream, and say how much of it may go out."""

from collections.abc import Iterable

from ..._base import Mode, seconds_until
from ..._scoring import Context, Criterion, pass_at_of
from ...checks._internal import Watch, has_windows, windows_of


def is_watchable(check: object) -> bool:
    """Whether a check can be enforced before the text is whole."""
    return has_windows(check) or hasattr(check, "watch_sentences")


class Watches:
    """Those of one stream. Raises `Unscorable` if the context lacks what a check needs."""

    def __init__(self, criteria: Iterable[Criterion], context: Context) -> None:
        self._of_matches: list[Watch] = []
        self._of_sentences = []
        for criterion in criteria:
            if watch_sentences := getattr(criterion.check, "watch_sentences", None):
                self._of_sentences.append(watch_sentences(context, pass_at_of(criterion)))
            else:
                self._of_matches += map(Watch, windows_of(criterion.check, context))

    @property
    def must_cut(self) -> bool:
        return any(watch.has_match for watch in (*self._of_matches, *self._of_sentences))

    async def read(
        self, more: str, mode: Mode, deadline: float | None, *, is_last: bool
    ) -> list[int]:
        """Take more of the stream, and return the offset up to which each watch has cleared it."""
        cleared = [watch.read(more, is_last=is_last) for watch in self._of_matches]
        for watch in self._of_sentences:
            cleared.append(await watch.read(more, mode, seconds_until(deadline), is_last=is_last))
        return cleared
