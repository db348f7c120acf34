import time

from starlette.testclient import TestClient

from examples.review_service import create_app
from rubricgate import Review


def test_the_service_answers_202_and_delivers_the_review_later(store, url):
    delivered, outages = [], [ConnectionError()]

    async def deliver(ticket):
        if outages:
            raise outages.pop()
        delivered.append(ticket.final_output)

    with TestClient(create_app(url, deliver)) as client:
        assert client.post("/answers", json={"question": "Where is it?"}).status_code == 200
        assert client.post("/answers", content="{").status_code == 400
        held = client.post("/answers", json={"question": "Can I have a refund?"})
        assert (held.status_code, client.get(held.headers["location"]).status_code) == (202, 202)
        assert "guarantee" not in held.text
        assert client.get("/answers/unknown").status_code == 404

    store.resolve(held.json()["id"], Review.edit("We will look into it."))

    with TestClient(create_app(url, deliver)) as restarted:
        assert restarted.get(held.headers["location"]).json()["answer"] == "We will look into it."
        deadline = time.monotonic() + 10
        while not delivered and time.monotonic() < deadline:
            time.sleep(0.01)
    assert delivered == ["We will look into it."]
