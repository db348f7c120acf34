from importlib.util import find_spec

import pytest

from rubricgate.store import Store

if not find_spec("agents"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(params=["plain", "streamed"])
def run(request):
    from .drivers import run_plain, run_streamed

    return run_plain if request.param == "plain" else run_streamed


@pytest.fixture
def provider(run):
    """Each way of running gets one of the two protocols. test_outputs.py tries all four pairs."""
    from .support import Provider

    return Provider("responses" if run.__name__ == "run_plain" else "chat")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store
