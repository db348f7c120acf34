"""Turns a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that the named extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] == "rubricgate":
            raise
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with rubricgate[{extra}]: "
            f'run pip install ".[{extra}]" in a clone, '
            f'or pip install "rubricgate[{extra}] @ git+URL" with its git URL',
            name=error.name,
        ) from error
