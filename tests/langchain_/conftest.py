import pytest

from rubricgate.store import Store

from .support import ainvoke, invoke


@pytest.fixture(params=[invoke, ainvoke])
def run(request):
    """Calls a runnable, once sync and once async."""
    return request.param


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store
