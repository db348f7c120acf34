"""Brings a store's schema up to date without opening it for use."""

from contextlib import closing
from typing import NamedTuple

from .. import _migrations
from .._database import Database
from .._location import locate


class Migrated(NamedTuple):
    """`found` is `None` if the location held no store."""

    name: str
    found: str | None
    now: str


def migrate_store(location: str) -> Migrated:
    with closing(Database(locate(location), create=True)) as database:
        return Migrated(database.name, database.migrate(), _migrations.HEAD)
