"""The queries behind the web app and the terminal review: lists, search and trends."""

from .._summaries import BINS
from .backfills import BackfillPoint, backfill_points
from .filters import STATUSES, CallFilter
from .lists import (
    Listing,
    find_calls,
    find_tickets,
    latest_call,
    open_ticket_count,
    waiting_callers,
)
from .revisions import Policy, Revision, definition_of_call, gate_names, gate_revisions
from .text_search import gate_of_call
from .timeline import Timeline, timeline_of
from .trends import Breakdown, CallGroup, CriterionCount, ScoreGroup, breakdown, call_groups
from .viewings import leave_ticket, next_free_ticket, view_ticket, viewed_by_others

__all__ = [
    "BINS",
    "STATUSES",
    "BackfillPoint",
    "Breakdown",
    "CallFilter",
    "CallGroup",
    "CriterionCount",
    "Listing",
    "Policy",
    "Revision",
    "ScoreGroup",
    "Timeline",
    "backfill_points",
    "breakdown",
    "call_groups",
    "definition_of_call",
    "find_calls",
    "find_tickets",
    "gate_names",
    "gate_of_call",
    "gate_revisions",
    "latest_call",
    "leave_ticket",
    "next_free_ticket",
    "open_ticket_count",
    "timeline_of",
    "view_ticket",
    "viewed_by_others",
    "waiting_callers",
]
