"""Reads a path or URL, and names it without its password."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

MEMORY = ":memory:"

_FORMS = "give a file's path, or a URL such as postgresql://user:password@host:5432/database"
# Also what was meant for a server but is misspelled, lest a password become a file's name.
_NOT_A_PATH = re.compile(r"^\s*[\w+]{2,}:/|\b(password|dbname)\s*=|^[^/\\]+:[^/\\]+@")


def locate(url_or_path: str | os.PathLike[str]) -> URL:
    given = os.fspath(url_or_path)
    if not given.strip():
        raise ValueError(f"the store's location is empty; {_FORMS}")
    if not _NOT_A_PATH.search(given):
        return _sqlite(given)
    try:
        url = make_url(given.strip())
    except (ArgumentError, ValueError):
        url = None  # Raised outside this block, so that the text is in no exception's context.
    if url is None:
        raise ValueError(f"the store's URL cannot be read; {_FORMS}")
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _sqlite(url.database or MEMORY)
    if backend not in ("postgresql", "postgres"):
        raise ValueError(f"a store is SQLite or PostgreSQL, not {backend}; {_FORMS}")
    if "@" in f"{url.host}{url.database}":
        raise ValueError("the store's URL has more than one @; in a password, write it as %40")
    return url.set(drivername="postgresql+psycopg")


def _sqlite(path: str) -> URL:
    # Absolute, since connections are opened later, perhaps from another working directory.
    database = path if path == MEMORY else str(Path(path).expanduser().absolute())
    return URL.create("sqlite", database=database)


def name_of(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))
