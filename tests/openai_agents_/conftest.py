import pytest

from rubricgate.store import Store

from .drivers import run_plain, run_streamed
from .support import Provider


@pytest.fixture(params=[run_plain, run_streamed], ids=["plain", "streamed"])
def run(request):
    return request.param


@pytest.fixture(params=["chat", "responses"])
def provider(request):
    return Provider(request.param)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store
