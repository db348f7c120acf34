import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import structlog
from hypothesis import settings

os.environ.update(
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    HF_HUB_DISABLE_TELEMETRY="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_TELEMETRY_DISABLED="1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    STRANDS_OTEL_DISABLED="1",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextmanager
def captured_logs():
    captured = structlog.testing.LogCapture()
    structlog.configure(processors=[captured])
    try:
        yield captured.entries
    finally:
        structlog.reset_defaults()


@pytest.fixture
def logs():
    """The structlog events of one test, as dicts."""
    with captured_logs() as events:
        yield events


@pytest.fixture(scope="session")
def model_url():
    """A real model behind an OpenAI-compatible endpoint."""
    url = os.environ.get("RUBRICGATE_TEST_MODEL_URL")
    if not url:
        pytest.skip("needs a real model: set RUBRICGATE_TEST_MODEL_URL to an OpenAI-compatible URL")
    return url


@pytest.fixture(scope="session")
def public_data():
    """The folder of public labelled data, which is not part of the repository."""
    folder = os.environ.get("RUBRICGATE_TEST_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set RUBRICGATE_TEST_DATA to their folder")
    return Path(folder)
