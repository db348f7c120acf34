"""Turns a missing or unsupported optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata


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


def require_release(package: str, minor: str) -> None:
    """Refuse an untested release of a framework whose private parts an adapter uses.

    The cap in an extra does not bind someone who installs the framework separately.
    """
    if not (installed := metadata.version(package)).startswith(f"{minor}."):
        raise ImportError(
            f"rubricgate is tested with {package} {minor}, and {installed} could bypass a gate; "
            f'run pip install "{package}=={minor}.*"'
        )
