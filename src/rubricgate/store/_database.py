"""Connections to SQLite or PostgreSQL, at the right schema, with errors that are safe to show."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event, func, select
from sqlalchemy.exc import DataError, OperationalError, SQLAlchemyError
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from .._extras import needs_extra
from . import _forks, _migrations
from ._encoding import key_of
from ._location import MEMORY, name_of

LOCK_TIMEOUT = 10
"""Seconds to wait for another writer, or for a free connection."""

# libpq's own defaults wait for minutes on a host that has gone. The URL can override these.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "client_encoding": "utf8",
}


class StoreError(OSError):
    """The database cannot be reached or used. The message holds no password and no stored text."""


class Unavailable(StoreError):
    """The database is down, busy or full."""


class Unstorable(StoreError):
    """The database refuses a value, and would again."""


class Database:
    def __init__(self, url: URL, *, create: bool) -> None:
        self.name = name_of(url)
        self.is_sqlite = url.drivername == "sqlite"
        self._create = create
        self._is_ready = False
        self._engine = _sqlite_engine(url, create) if self.is_sqlite else _postgres_engine(url)
        weakref.finalize(self, self._engine.dispose).atexit = False
        if self.name != MEMORY:
            _forks.watch(self._engine)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self.prepare()
        with self._connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction, committed unless the block raises."""
        with self.read() as connection:
            self._begin(connection)
            yield connection
            connection.commit()

    def close(self) -> None:
        if self.name != MEMORY:
            self._engine.dispose()

    def prepare(self) -> None:
        """Set up an empty database, bring a SQLite file up to date, and refuse all else."""
        if self._is_ready:
            return
        with self._connect() as connection:
            schema = self._known_schema(connection)
        if schema is None and not self._create:
            raise StoreError(
                f"{self.name} holds no store; check the location, or run `rubricgate migrate` "
                "to start one there"
            )
        if schema != _migrations.HEAD:
            if schema is not None and not self.is_sqlite:
                raise StoreError(
                    f"{self.name} has schema {schema} and this rubricgate needs "
                    f"{_migrations.HEAD}; back it up and run `rubricgate migrate`"
                )
            self.migrate()
        self._is_ready = True

    def migrate(self) -> str | None:
        """Bring the schema up to date, one process at a time. Returns the schema that it found."""
        with self._connect() as connection:
            if self.is_sqlite:
                self._known_schema(connection)
                _use_write_ahead_log(connection)
                self._begin(connection)
            else:
                connection.execute(select(func.pg_advisory_xact_lock(key_of("rubricgate"))))
            schema = self._known_schema(connection)
            if schema != _migrations.HEAD:
                _migrations.upgrade(connection)
            connection.commit()
        return schema

    def _known_schema(self, connection: Connection) -> str | None:
        schema = _migrations.schema_of(connection)
        if schema is not None and not _migrations.is_known(schema):
            raise StoreError(
                f"{self.name} has schema {schema}, which is newer than the {_migrations.HEAD} "
                "that this rubricgate knows; upgrade rubricgate"
            )
        return schema

    def _begin(self, connection: Connection) -> None:
        # SQLite only waits its turn if it asks for the write lock before it reads.
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if self.is_sqlite else f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s'"
        )

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with _forks.no_fork() if self.is_sqlite else nullcontext(), self._engine.connect() as c:
                yield c
        except SQLAlchemyError as error:
            raise self._explained(error) from None

    def _explained(self, error: SQLAlchemyError) -> StoreError:
        # A driver's later lines quote the row.
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        if password := self._engine.url.password:
            cause = cause.replace(password, "***")
        kinds = {OperationalError: Unavailable, DataError: Unstorable}
        kind = next((kinds[key] for key in kinds if isinstance(error, key)), StoreError)
        return kind(f"cannot use the store at {self.name}: {cause}")


def _sqlite_engine(url: URL, create: bool) -> Engine:
    in_memory = url.database == MEMORY
    if not in_memory:
        _require_file(Path(str(url.database)), create)
    engine = create_engine(
        url,
        connect_args={"timeout": LOCK_TIMEOUT, "isolation_level": None, "check_same_thread": False},
        poolclass=QueuePool,
        pool_size=1 if in_memory else 5,  # Each connection to memory is a database of its own.
        max_overflow=0 if in_memory else 10,
        pool_timeout=LOCK_TIMEOUT,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(driver: sqlite3.Connection, _: object) -> None:
    """Builds differ in these. A ticket must outlast a power cut, and pruned text must be gone."""
    driver.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")


def _require_file(path: Path, create: bool) -> None:
    if path.is_dir():
        raise StoreError(f"{path} is a folder; name a file, such as {path / 'gate.db'}")
    if not create and not path.exists():
        raise StoreError(f"there is no store at {path}; give the path that the gate's Store uses")
    if not path.parent.is_dir():
        raise StoreError(f"cannot create the store {path}: make the folder {path.parent} first")
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.


def _use_write_ahead_log(connection: Connection) -> None:
    """Readers and the writer then never wait for each other. The file remembers the mode."""
    # Switching is the one step for which SQLite reports a lock instead of waiting.
    Retrying(
        retry=retry_if_exception_type(OperationalError),
        stop=stop_after_delay(LOCK_TIMEOUT),
        wait=wait_random(0.01, 0.05),
        reraise=True,
    )(connection.exec_driver_sql, "PRAGMA journal_mode = WAL").close()


def _postgres_engine(url: URL) -> Engine:
    with needs_extra("postgres"):
        return create_engine(
            url.set(query={**_POSTGRES_DEFAULTS, **url.query}),
            connect_args={"prepare_threshold": None},  # Poolers may not carry prepared statements.
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_timeout=LOCK_TIMEOUT,
            hide_parameters=True,
        )
