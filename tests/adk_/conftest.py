from importlib.util import find_spec
from pathlib import Path

import pytest

from rubricgate import capture
from rubricgate.store import Store

# About the frameworks' own code, and nothing that an adapter can change.
THEIR_WARNINGS = [
    "ignore::pydantic.warnings.PydanticDeprecationWarning:litellm",
    r"ignore:\[EXPERIMENTAL\]:UserWarning",
    r"ignore:\w+Agent is deprecated:DeprecationWarning",
    "ignore:The `plugins` argument is deprecated:DeprecationWarning",  # AgentTool passes it.
    "ignore:Accessing `.*` is deprecated; MCP SDK v2",
]

if not (find_spec("google") and find_spec("google.adk")):
    collect_ignore_glob = ["test_*.py"]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.filterwarnings(*THEIR_WARNINGS))


@pytest.fixture(autouse=True)
def no_google_credentials(monkeypatch):
    """Looking for credentials would ask the cloud's metadata server."""
    monkeypatch.setattr("google.auth.default", lambda *_, **__: pytest.fail("sought credentials"))
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "gate.db")
    yield store
    store.close()


@pytest.fixture
async def decisions():
    with capture() as made:
        yield made
