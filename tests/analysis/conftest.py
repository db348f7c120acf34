import json

import pytest
from click.testing import CliRunner

from rubricgate.cli import main


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUBRICGATE_STORE", raising=False)


@pytest.fixture
def write(tmp_path):
    """Writes text as it is, or rows as JSON Lines, and returns the file's name."""

    def write(name, content):
        text = (
            content if isinstance(content, str) else "".join(f"{json.dumps(r)}\n" for r in content)
        )
        (tmp_path / name).write_bytes(text.encode())
        return name

    return write


@pytest.fixture
def run():
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)
