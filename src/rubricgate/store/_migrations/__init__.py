"""Alembic's script folder, and the check that a database is at the newest schema."""

import threading
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

HEAD = "0001"
VERSION_TABLE = "rubricgate_alembic_version"

_alembic_lock = threading.Lock()  # Alembic keeps the running migration in module globals.


def schema_of(connection: Connection) -> str | None:
    """The database's schema number; `None` if it holds no store."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(select(table(VERSION_TABLE, column("version_num"))))


def is_known(schema: str) -> bool:
    return schema.isdecimal() and int(schema) <= int(HEAD)


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, "head")
