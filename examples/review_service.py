"""A web service that answers 202 when a person must look, and delivers their answer later.

    python examples/review_service.py
    curl -i localhost:8000/answers -d '{"question": "Can I have a refund?"}'
    rubricgate review --store gate.db

The service then prints the reviewed answer, and serves it at the 202's Location.
It needs the `web` extra, and no model: `draft` stands in for your agent.
"""

import asyncio
import os
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import Route
from tenacity import retry, retry_if_exception_type, wait_fixed

from rubricgate import Accept, Criterion, Escalate, Escalated, Gate, Rejected, Rubric, checks
from rubricgate.store import Store

RUBRIC = Rubric([Criterion("no_promises", 1, checks.excludes(["guarantee"]))], name="support")


async def draft(question: str) -> str:
    if "refund" in question.lower():
        return "I guarantee a full refund today."
    return "Your order ships on Friday."


async def send_to_customer(ticket):
    print(f"Answer to {ticket.id}: {ticket.final_output or 'Sorry, we cannot help with that.'!r}")


@retry(retry=retry_if_exception_type(OSError), wait=wait_fixed(1))  # Resumes at the same event.
async def deliver_reviews(store, deliver):
    """Delivers each review at least once, also those made while the service was down."""
    async for event in store.afollow("review-service"):
        ticket = event.ticket
        if (event.kind, ticket.gate, ticket.kind) == ("resolved", RUBRIC.name, "escalation"):
            await deliver(ticket)


async def ask(request):
    try:
        question = str((await request.json())["question"])
    except (ValueError, KeyError, TypeError):
        raise HTTPException(400, 'send {"question": "..."}') from None
    try:
        return JSONResponse({"status": "answered", "answer": await request.state.reply(question)})
    except Escalated as held:
        return in_review(held.ticket)
    except Rejected:  # With this policy, only if a check broke or the ticket could not be stored.
        raise HTTPException(503, "please try again later") from None


async def look_up(request):
    """A real service would also check that the ticket is this customer's, by a tag."""
    try:
        ticket = await request.state.store.aticket(request.path_params["id"])
    except KeyError:
        raise HTTPException(404) from None
    if ticket.review is None:
        return in_review(ticket)
    status = "declined" if ticket.review.action == "reject" else "answered"
    return JSONResponse({"status": status, "answer": ticket.final_output})


def in_review(ticket):
    headers = {"Location": f"/answers/{ticket.id}"}
    return JSONResponse({"status": "in review", "id": ticket.id}, 202, headers)


def create_app(location, deliver=send_to_customer):
    @asynccontextmanager
    async def lifespan(app):
        async with Store(location) as store:
            gate = Gate(RUBRIC, {1: Accept(), 0: Escalate()}, store=store)
            follower = asyncio.create_task(deliver_reviews(store, deliver))
            yield {"store": store, "reply": gate(draft)}
            follower.cancel()

    routes = [Route("/answers", ask, methods=["POST"]), Route("/answers/{id}", look_up)]
    return Starlette(routes=routes, lifespan=lifespan)


if __name__ == "__main__":
    import uvicorn

    uvicorn.run(create_app(os.environ.get("RUBRICGATE_STORE", "gate.db")))
