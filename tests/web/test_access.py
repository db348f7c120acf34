import re

import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount
from starlette.testclient import TestClient

from rubricgate.web import create_app
from rubricgate.web._app import _VIEWS
from tests.web.helpers import BEARER, TOKEN, escalate, links, words

APPROVE = {"action": "approve"}
SAME_SITE = {"Sec-Fetch-Site": "same-origin"}


def mounted(store, prefix="/ops/quality", **access):
    return TestClient(Starlette(routes=[Mount(prefix, create_app(store, **access))]))


def staff(request):
    return request.cookies.get("staff")


async def staff_async(request):
    return staff(request)


@pytest.mark.parametrize(
    "headers",
    [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}, {"Cookie": "rubricgate="}],
)
def test_every_route_needs_the_token(store, stranger, headers):
    id = escalate(store, "a private answer")
    for method, path, _ in _VIEWS:
        response = stranger.request(method, path.format(id=id), headers=headers, json=APPROVE)
        assert response.status_code == 401, path
        assert response.headers["WWW-Authenticate"] == "Bearer"
        assert "private answer" not in response.text
    assert store.ticket(id).status == "open"


def test_the_refusal_suits_who_is_asking(stranger):
    assert "Authorization: Bearer" in stranger.get("/api/tickets").json()["error"]
    assert 'name="token"' in stranger.get("/").text
    assert "not this server's token" in words(stranger.get("/", params={"token": "é"}))
    assert not stranger.cookies


def test_a_link_signs_in_and_leaves_the_token_behind(stranger):
    response = stranger.get(f"/dashboard?days=7&token={TOKEN}", follow_redirects=False)
    assert response.headers["location"] == "/dashboard?days=7"
    cookie = response.headers["set-cookie"]
    assert TOKEN not in cookie
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert stranger.get("/").status_code == 200


def test_a_link_cannot_lead_to_another_site(stranger):
    url = f"http://testserver//elsewhere.example/?token={TOKEN}"
    assert stranger.get(url, follow_redirects=False).headers["location"] == "/elsewhere.example/"


def test_the_cookie_is_secure_over_https(stranger):
    response = stranger.get(f"https://testserver/?token={TOKEN}", follow_redirects=False)
    assert "Secure" in response.headers["set-cookie"]


@pytest.mark.parametrize(
    ("headers", "is_secure"),
    [
        ({"X-Forwarded-Proto": "https, http"}, True),
        ({"Forwarded": 'for=192.0.2.1;proto="https"'}, True),
        ({"Sec-Fetch-Site": "none", "Host": "review.example"}, True),
        ({"Sec-Fetch-Site": "none", "Host": "localhost:8400"}, False),
        ({"Host": "review.example"}, False),
    ],
)
def test_the_cookie_is_secure_behind_an_https_proxy(stranger, headers, is_secure):
    response = stranger.get(f"/?token={TOKEN}", headers=headers, follow_redirects=False)
    assert ("Secure" in response.headers["set-cookie"]) == is_secure


def test_the_printed_link_serves_as_the_token(stranger):
    pasted = f"Open http://127.0.0.1:8400/?token={TOKEN} "
    assert stranger.get("/", params={"token": pasted}).status_code == 200


def test_an_old_link_does_not_sign_a_browser_out(stranger):
    stranger.get(f"/?token={TOKEN}")
    assert stranger.get("/inbox?token=an-old-one").status_code == 200


def test_a_new_token_signs_everyone_out(store, stranger):
    stranger.get(f"/?token={TOKEN}")
    restarted = TestClient(create_app(store, token="another"), cookies=stranger.cookies)
    assert restarted.get("/").status_code == 401


@pytest.mark.parametrize("access", [{"token": TOKEN}, {"authenticate": staff}])
@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        (SAME_SITE, True),
        ({"Origin": "http://testserver"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://testserver:81"}, False),
        ({"Origin": "http://testserver:81"}, False),
        ({"Origin": "null"}, False),
        ({}, False),
    ],
)
def test_a_form_must_come_from_this_site(store, access, headers, is_allowed):
    id = escalate(store)
    browser = TestClient(create_app(store, **access), cookies={"staff": "lead"})
    browser.get(f"/?token={TOKEN}")
    response = browser.post(f"/tickets/{id}", data=APPROVE, headers=headers)
    assert response.status_code == (200 if is_allowed else 403)
    assert store.ticket(id).status == ("resolved" if is_allowed else "open")


def test_json_sent_as_a_plain_form_is_refused(store, stranger):
    id = escalate(store)
    stranger.get(f"/?token={TOKEN}")
    headers = {"Content-Type": "text/plain"}
    path = f"/api/tickets/{id}/review"
    assert stranger.post(path, content='{"action":"approve"}', headers=headers).status_code == 403
    assert stranger.get(path).status_code == 405
    assert store.ticket(id).status == "open"


@pytest.mark.parametrize("authenticate", [staff, staff_async])
def test_the_host_admits_and_names_the_reviewer(store, authenticate):
    by_form, by_api = escalate(store), escalate(store)
    host = mounted(store, authenticate=authenticate)
    assert host.get("/ops/quality/").status_code == 401
    assert "error" in host.get("/ops/quality/api/tickets").json()

    host.cookies["staff"] = "lead"
    assert "Reviewing as lead" in words(host.get(f"/ops/quality/tickets/{by_form}"))
    claim = APPROVE | {"reviewer": "someone else"}
    response = host.post(f"/ops/quality/tickets/{by_form}", data=claim, headers=SAME_SITE)
    assert response.url.path == f"/ops/quality/tickets/{by_api}"
    host.post(f"/ops/quality/api/tickets/{by_api}/review", json=claim)
    assert [ticket.review.reviewer for ticket in store.tickets("resolved")] == ["lead", "lead"]


def test_a_host_that_answers_true_admits_nobody(store):
    with pytest.raises(TypeError, match="reviewer's name or None, not bool"):
        mounted(store, authenticate=lambda request: True).get("/ops/quality/")


@pytest.mark.parametrize("prefix", ["/ops/quality", "/api", "/a%20b"])
def test_every_link_stays_under_the_prefix_and_leads_somewhere(store, prefix):
    escalate(store)
    host = mounted(store, prefix.replace("%20", " "), token=TOKEN)
    assert host.get(f"{prefix}/?token={TOKEN}").status_code == 200
    seen, waiting = set(), {f"{prefix}/"}
    while waiting:
        seen.add(address := waiting.pop())
        assert address.startswith(f"{prefix}/")
        response = host.head(address) if "/static/" in address else host.get(address)
        assert response.status_code == 200, address
        new = {link.partition("&")[0] for link in links(response) if link[0] != "#"}
        waiting |= new - seen  # One filter each, since filters combine into hundreds of lists.
    sections = {re.split("[/?]", address.removeprefix(prefix))[1] for address in seen}
    assert sections == {"", "inbox", "static", "tickets", "dashboard", "decisions", "calibration"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"token": TOKEN, "authenticate": staff}, "exactly one of"),
        ({"token": ""}, "a token is ASCII text"),
        ({"token": "two words"}, "a token is ASCII text"),
        ({"token": TOKEN, "max_body_size": 0}, "number of bytes"),
    ],
)
def test_there_is_no_unguarded_app(store, options, message):
    with pytest.raises(ValueError, match=message):
        create_app(store, **options)


@pytest.mark.parametrize("path", ["/", "/missing", "/api/tickets", "/static/page.js"])
def test_every_answer_carries_a_strict_policy(client, path):
    headers = client.get(path).headers
    policy = headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
    assert "unsafe" not in policy
    assert headers["Cache-Control"] == ("no-cache" if "static" in path else "no-store")


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_over_the_limit_is_refused(store, client, is_chunked):
    id = escalate(store)
    body = b'{"action": "edit", "output": "%s"}' % (b"x" * 2**21)
    path = f"/api/tickets/{id}/review"
    response = client.post(path, content=iter([body]) if is_chunked else body)
    assert response.status_code == 413
    assert "2,097,152 bytes" in response.json()["error"]
    assert store.ticket(id).status == "open"

    roomy = TestClient(create_app(store, token=TOKEN, max_body_size=len(body)), headers=BEARER)
    assert len(roomy.post(path, content=body).json()["final_output"]) == 2**21


def test_the_host_may_send_strangers_to_its_sign_in(store):
    def redirect(request):
        raise HTTPException(303, headers={"Location": "/login"})

    response = mounted(store, authenticate=redirect).get("/ops/quality/", follow_redirects=False)
    assert (response.status_code, response.headers["location"]) == (303, "/login")
