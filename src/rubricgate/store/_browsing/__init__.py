"""The queries behind the web app and the terminal review: lists, search and trends."""

from .._monitoring import gate_names
from .._summaries import BINS
from .backfills import BackfillPoint, backfill_points
from .call_list import find_calls, latest_call
from .filters import STATUSES, CallFilter
from .listing import Listing, fetch_calls
from .revisions import Policy, Revision, definition_of_call, gate_revisions
from .text_search import gate_of_call
from .ticket_list import find_tickets, open_ticket_count, waiting_callers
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
    "fetch_calls",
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
