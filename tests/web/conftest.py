import pytest
from starlette.testclient import TestClient

from rubricgate.web import create_app
from tests.postgres import Postgres
from tests.web.helpers import BEARER, TOKEN, Backdated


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
