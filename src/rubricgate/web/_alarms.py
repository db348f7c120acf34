"""A revision's drift alarms, gathered into the events that a person would speak of."""

from datetime import datetime
from typing import NamedTuple

from ..analysis._internal import Alarm, watch
from ..store import Store
from ..store._browsing import Revision
from ..store._monitoring import streams


class Incident(NamedTuple):
    """Alarms that overlap in time, and have either all ended or not.

    Attributes:
        is_outage: More calls could not be scored. Otherwise, scores fell.
        alarms: In the order in which they began.
    """

    is_outage: bool
    alarms: list[Alarm]

    @property
    def began(self) -> datetime:
        """When the first of its alarms began."""
        return self.alarms[0].began

    @property
    def ended(self) -> datetime | None:
        """When the last of its alarms ended, or `None` while they last."""
        return max((alarm.ended for alarm in self.alarms if alarm.ended), default=None)


def incidents(store: Store, gate: str, revision: Revision) -> list[Incident]:
    """From all of the revision's calls, so that the period shown cannot hide one."""
    own = [stream for stream in streams(store, gate, None) if stream.revision == revision.id]
    watched = watch(store, own, None).revisions
    alarms = [alarm for part in watched for alarm in (*part.alarms, *part.recovered)]
    found: list[Incident] = []
    for alarm in sorted(alarms, key=lambda alarm: alarm.began):
        if known := next((each for each in found if _belongs(alarm, each)), None):
            known.alarms.append(alarm)
        else:
            found.append(Incident(alarm.kind == "unscored", [alarm]))
    return found


def _belongs(alarm: Alarm, incident: Incident) -> bool:
    if incident.is_outage != (alarm.kind == "unscored"):
        return False
    if incident.ended is None or alarm.ended is None:
        return incident.ended == alarm.ended
    return alarm.began <= incident.ended
