from pathlib import Path

import pytest

# About the frameworks' own code, and nothing that an adapter can change.
THEIR_WARNINGS = [
    "ignore::pydantic.warnings.PydanticDeprecationWarning:litellm",
    r"ignore:\[EXPERIMENTAL\]:UserWarning",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.filterwarnings(*THEIR_WARNINGS))
