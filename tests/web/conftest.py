from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from rubricgate.web import create_app
from tests.postgres import Postgres
from tests.web.helpers import BEARER, TOKEN, Backdated
from tests.web.servers import https_proxy, program, serving


@pytest.fixture(scope="session")
def postgres():
    with Postgres.running() as server:
        yield server


@pytest.fixture
def url(request, tmp_path):
    """SQLite, unless the test is marked `on_both_databases`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return str(tmp_path / "gate.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(url):
    with Backdated(url, keep_text="all") as opened:
        yield opened


@pytest.fixture
def stranger(store):
    with TestClient(create_app(store, token=TOKEN)) as client:
        yield client


@pytest.fixture
def client(store):
    with TestClient(create_app(store, token=TOKEN), headers=BEARER) as client:
        yield client


# Not for the session: Playwright keeps an event loop running, which would break asyncio.run.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser):
    page, complaints, hosts = browser.new_page(ignore_https_errors=True), [], set()
    page.set_default_timeout(30_000)
    page.on("console", lambda m: m.type in ("error", "warning") and complaints.append(m.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.context.close()
    # Chromium also remarks on a page that is itself a refusal, which some tests ask for.
    refusals = tuple(f"status of {status} " for status in (401, 403, 409, 422, 503))
    refusals += ("net::ERR_FAILED",)  # A connection that a test has cut.
    assert [text for text in complaints if not any(r in text for r in refusals)] == []
    assert hosts == {"127.0.0.1"}


@pytest.fixture
def mount(store):
    return Mount("/review", create_app(store, token=TOKEN))


@pytest.fixture
def site(url, mount, page, tmp_path):
    """The app's address under a prefix, with `page` signed in. On PostgreSQL it is behind HTTPS."""
    with ExitStack() as stack:
        address = stack.enter_context(serving(Starlette(routes=[mount])))
        if url.startswith("postgres"):
            address = stack.enter_context(https_proxy(address, tmp_path))
        # The page closes first: what it is still loading would fail once the server has stopped.
        stack.enter_context(page)
        page.goto(f"{address}/review/?token={TOKEN}")
        yield f"{address}/review"
