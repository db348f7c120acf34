import pytest

from rubricgate.files import load_rubric


@pytest.fixture
def write(tmp_path):
    def write(content, name="rubric.yaml"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load_check(write):
    """The rubric of one criterion, from the YAML of its check."""
    return lambda check, **options: load_rubric(
        write(f"only:\n  weight: 1\n  check: {check}\n"), **options
    )
