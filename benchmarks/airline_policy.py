"""The rules of the airline's policy that no built-in check states."""


def _booking(call, context):
    found = context["results"]["get_reservation_details"]
    return next((b for b in reversed(found) if b["reservation_id"] == call["reservation_id"]), None)


def may_cancel(call, context):
    booking = _booking(call, context)
    if not booking or booking["created_at"] >= "2024-05-14T15:00:00":
        return True
    is_unflown = min(flight["date"] for flight in booking["flights"]) >= "2024-05-15"
    return is_unflown and (booking["cabin"] == "business" or booking["insurance"] == "yes")


def keeps_basic_economy_flights(call, context):
    booking = _booking(call, context)
    if not booking or booking["cabin"] != "basic_economy" or call["cabin"] != "basic_economy":
        return True
    old, new = ({(f["flight_number"], f["date"]) for f in x["flights"]} for x in (booking, call))
    return old == new


def keeps_bags(call, context):
    booking = _booking(call, context)
    return not booking or call["total_baggages"] >= booking["total_baggages"]


CHECKS = {check.__name__: check for check in (may_cancel, keeps_basic_economy_flights, keeps_bags)}
