"""Alembic's script folder, and the check that a database is at the newest schema.

Two tables hold a schema number. `VERSION_TABLE` has the true one. `FORMAT_1_VERSION_TABLE` is the
only one that format 1 code reads, and stays at 0001 for as long as that code can use the store.
"""

from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from ..._base import ForkSafeLock, delaying_forks

HEAD = "0002"
VERSION_TABLE = "rubricgate_schema_version"
FORMAT_1_VERSION_TABLE = "rubricgate_alembic_version"

_alembic_lock = ForkSafeLock()  # Alembic keeps the running migration in module globals.


def schema_of(connection: Connection) -> str | None:
    """The database's schema number; `None` if it holds no store."""
    numbers = [_number_in(connection, name) for name in (VERSION_TABLE, FORMAT_1_VERSION_TABLE)]
    return max(filter(None, numbers), default=None)


def _number_in(connection: Connection, name: str) -> str | None:
    if not inspect(connection).has_table(name):
        return None
    return connection.scalar(select(table(name, column("version_num"))))


def is_known(schema: str) -> bool:
    return schema.isdecimal() and int(schema) <= int(HEAD)


@delaying_forks()
def upgrade(connection: Connection) -> None:
    """Run the migrations that are due, in the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic_lock:
        if schema_of(connection) == "0001":
            command.stamp(config, "0001")
        command.upgrade(config, "head")
