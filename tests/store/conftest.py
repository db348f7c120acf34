import pytest

from rubricgate.store import Store
from tests.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    # Recovery from a crash would otherwise sync every file of every earlier test's database.
    with Postgres.running(fsync=False) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    """The location of a new store, on each database in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "gate.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(url):
    with Store(url) as opened:
        yield opened


@pytest.fixture
def full_store(url):
    with Store(url, keep_text="all") as opened:
        yield opened
