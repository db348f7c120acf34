"""Alembic's script folder, and the check that a database is at the newest schema."""

from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from ..._base.concurrency import ForkSafeLock, delaying_forks

HEAD = "0003"
VERSION_TABLE = "rubricgate_alembic_version"
# Format 2 kept its number here, and left 0001 in the table that every release reads.
_FORMAT_2_TABLE = "rubricgate_schema_version"

_alembic_lock = ForkSafeLock()  # Alembic keeps the running migration in module globals.


def schema_of(connection: Connection) -> str | None:
    """The database's schema number; `None` if it holds no store."""
    for name in (_FORMAT_2_TABLE, VERSION_TABLE):
        if inspect(connection).has_table(name):
            return connection.scalar(select(table(name, column("version_num"))))
    return None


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
        if inspect(connection).has_table(_FORMAT_2_TABLE):
            command.stamp(config, "0002")
            connection.exec_driver_sql(f"DROP TABLE {_FORMAT_2_TABLE}")
        command.upgrade(config, "head")
