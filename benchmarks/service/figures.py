"""Compares what the clients, the workers, the reviewer and the store each saw."""

from collections import Counter

from .traffic import ADDRESS, EDIT, GOOD, JUDGE_SECONDS, RUDE


def counts(seen):
    calls, decided = _calls(seen), _decided(seen)
    judged = [r.number for r in seen.requests if r.route == "judged" and r.number in calls]
    return {
        "requests": len(seen.requests),
        "clients that may leave": sum(r.leaves_after is not None for r in seen.requests),
        "calls cancelled before a score": sum(not call["decisions"] for call in calls.values()),
        "calls decided": len(decided),
        "decisions stored": len(seen.decisions),
        "counted as dropped": _dropped(seen),
        "stored as interrupted": sum(decision.interrupted for decision in seen.decisions),
        "tickets": len(seen.tickets),
        "rejected": sum(decision["action"] == "reject" for decision in decided),
        "judged calls": len(judged),
        "judge requests": sum(seen.provider.values()),
        "answered 429": seen.provider["refused"],
    }


def faults(seen):
    """Each of these must be 0."""
    calls, decided = _calls(seen), _decided(seen)
    actions = {decision["id"]: decision["action"] for decision in decided}
    escalated = {id for id, action in actions.items() if action == "escalate"}
    announced = Counter(id for journal in seen.journals for id in journal["announced"])
    tickets = {ticket.id for ticket in seen.tickets}
    # A reviewed ticket is kept, though its commit was never confirmed and its call was rejected.
    unconfirmed = {t.id for t in seen.tickets if t.review and actions.get(t.id) == "reject"}
    events = {("opened", id) for id in tickets}
    events |= {("resolved", ticket.id) for ticket in seen.tickets if ticket.review}
    stayed = [request for request in seen.requests if request.leaves_after is None]
    return {
        "calls neither stored nor counted as dropped": abs(
            len(decided) - len(seen.decisions) - _dropped(seen)
        ),
        "clients that stayed and had no single decision": sum(
            len(_actions(calls.get(request.number))) != 1 for request in stayed
        ),
        "rows that differ from what the caller got": sum(
            actions.get(decision.id) != decision.action for decision in seen.decisions
        ),
        "tickets lost": len((escalated | set(announced)) - tickets),
        "tickets not announced exactly once": sum(
            announced[id] != 1 for id in tickets - unconfirmed
        ),
        "events that the follower missed": len(events - seen.followed),
        "waiting callers that missed their review": sum(
            seen.received[request.number] != EDIT
            for request in stayed
            if request.route == "judged" and _actions(calls.get(request.number)) == ["escalate"]
        ),
        "calls not scored in full": sum(decision["has_error"] for decision in decided),
        "good answers withheld": sum(
            not request.is_bad and seen.received[request.number].strip() != GOOD
            for request in stayed
        ),
        "bad answers let out": sum(
            ADDRESS in text or RUDE in text for text in seen.received.values()
        ),
    }


def times(seen):
    """Seconds, by kind. A call's added latency leaves out the agent's and the provider's time."""
    calls = _calls(seen)

    def added(route, action, provider_seconds=0.0):
        return [
            call["seconds"] - call["agent_seconds"] - provider_seconds
            for request in seen.requests
            if request.route == route and (call := calls.get(request.number)) and call["seconds"]
            if _actions(call) == [action]
        ]

    return {
        "added, rules": added("rules", "accept"),
        "added, live stream": added("live", "accept"),
        "added, opening a ticket": added("rules", "escalate"),
        "added, judged": added("judged", "accept", JUDGE_SECONDS),
        "loop lag, workers": [lag for journal in seen.journals for lag in journal["lags"]],
        "loop lag, clients": seen.client_lags,
    }


def warnings(seen):
    return sum((Counter(journal["warnings"]) for journal in seen.journals), Counter())


def _calls(seen):
    return {int(n): call for journal in seen.journals for n, call in journal["calls"].items()}


def _actions(call):
    return [decision["action"] for decision in call["decisions"]] if call else []


def _decided(seen):
    return [decision for call in _calls(seen).values() for decision in call["decisions"]]


def _dropped(seen):
    return sum(journal["dropped"] for journal in seen.journals)
