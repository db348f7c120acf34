"""The numbers on the dashboard, each with the filters that list exactly the calls it counts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..store._browsing import CallGroup

_LIVE = {
    "accept": "Accepted",
    "retry": "Asked to retry",
    "fallback": "Fell back",
    "escalate": "Escalated",
    "reject": "Rejected",
}
_IN_SHADOW = {
    "accept": "Would accept",
    "retry": "Would retry",
    "fallback": "Would fall back",
    "escalate": "Would escalate",
    "reject": "Would reject",
}


class Share(NamedTuple):
    """`calls` out of `whole`."""

    calls: int
    whole: int


class Tile(NamedTuple):
    """A share of the period's calls, and of the period before if that has any."""

    label: str
    tone: str | None
    filters: dict[str, Any]
    now: Share
    before: Share | None


class Periods(NamedTuple):
    """The calls of the period shown, and of the one before."""

    now: Sequence[CallGroup]
    before: Sequence[CallGroup]

    def narrowed(self, test: Callable[[CallGroup], bool]) -> "Periods":
        """Only the groups that pass the test."""
        return Periods(*([group for group in groups if test(group)] for groups in self))

    def tile(
        self, label: str, tone: str | None, test: Callable[[CallGroup], bool], **filters: Any
    ) -> Tile:
        """The share of the calls that pass the test, which `filters` must express too."""
        now, before = map(Share, map(total, self.narrowed(test)), map(total, self))
        return Tile(label, tone, filters, now, before if before.whole else None)


def total(groups: Sequence[CallGroup]) -> int:
    """How many calls the groups have."""
    return sum(group.calls for group in groups)


def mean_score(groups: Sequence[CallGroup]) -> float | None:
    """The mean of the scored calls, after any retries."""
    scored = [group for group in groups if group.scored]
    return sum(group.score for group in scored) / total(scored) if scored else None


def scoring_tiles(periods: Periods, *, can_veto: bool) -> list[Tile]:
    """How the scoring of all calls went, live or in shadow."""
    vetoed = periods.tile("Vetoed", "vetoed", lambda group: group.vetoed, only="vetoed")
    return [
        periods.tile("Retried", "retry", lambda group: group.retried, retried=True),
        *([vetoed] if can_veto else []),
        periods.tile("Not fully scored", "unscored", lambda g: not g.scored, only="unscored"),
    ]


def action_tiles(periods: Periods, *, shadow: bool) -> list[Tile]:
    """What the gate did to live calls or, apart from that, would have done to shadow calls."""
    own = periods.narrowed(lambda group: group.shadow == shadow)

    def tile(action: str, label: str) -> Tile:
        return own.tile(label, action, lambda g: g.action == action, only=action, shadow=shadow)

    tiles = [tile(*each) for each in (_IN_SHADOW if shadow else _LIVE).items()] if own.now else []
    return [each for each in tiles if each.tone != "retry" or each.now.calls]
