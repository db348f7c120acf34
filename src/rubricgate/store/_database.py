"""Connections to SQLite or PostgreSQL, at the right schema, with errors that are safe to show."""

import os
import re
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER
from typing import Any, TypeAlias, TypeVar

from sqlalchemy import URL, Connection, Engine, Table, create_engine, exc, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from .._extras import needs_extra
from . import _migrations, _sqlite
from ._encoding import key_of
from ._errors import Locked, StoreError, Unavailable, Unstorable
from ._sqlite import MEMORY, driver_of

_FORMS = "give a file's path, or a URL such as postgresql://user:password@host:5432/database"
# Also what was meant for a server but is misspelled, lest a password become a file's name.
_NOT_A_PATH = re.compile(r"^\s*[\w+]{2,}:/|\b(password|dbname)\s*=|^[^/\\]+:[^/\\]+@")


def locate(url_or_path: str | os.PathLike[str]) -> URL:
    given = os.fspath(url_or_path)
    if not given.strip():
        raise ValueError(f"the store's location is empty; {_FORMS}")
    if not _NOT_A_PATH.search(given):
        return _sqlite_url(given)
    try:
        url = make_url(given.strip())
    except (ArgumentError, ValueError):
        url = None  # Raised outside this block, so that the text is in no exception's context.
    if url is None:
        raise ValueError(f"the store's URL cannot be read; {_FORMS}")
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _sqlite_url(url.database or MEMORY)
    if backend not in ("postgresql", "postgres"):
        raise ValueError(f"a store is SQLite or PostgreSQL, not {backend}; {_FORMS}")
    if "@" in f"{url.host}{url.database}":
        raise ValueError("the store's URL has more than one @; in a password, write it as %40")
    return url.set(drivername="postgresql+psycopg")


def _sqlite_url(path: str) -> URL:
    # Absolute, since connections are opened later, perhaps from another working directory.
    database = path if path == MEMORY else str(Path(path).expanduser().absolute())
    return URL.create("sqlite", database=database)


def name_of(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))


T = TypeVar("T")

LOCK_TIMEOUT = 10
"""Seconds to wait for another writer, or for a free connection."""

MOST_IDS = 500
"""How many ids one statement may list. SQLite before 3.32 takes 999 variables."""

# libpq's own defaults wait for minutes on a host that has gone. The URL can override these.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "client_encoding": "utf8",
}


class Database:
    def __init__(self, url: URL, *, create: bool) -> None:
        self.name = name_of(url)
        self.is_sqlite = url.drivername == "sqlite"
        self._url = url
        self._create = create
        self._is_ready = False
        self._file: _sqlite.SqliteFile | None = None
        self._reopening = threading.Lock()
        self._make_engine()
        if self.name != MEMORY:
            if self.is_sqlite:
                self._file = _sqlite.SqliteFile(Path(self.name), self._engine, create=create)
            _sqlite.reset_in_children(self)

    def _make_engine(self) -> None:
        url = self._url
        self._engine: Engine = (
            _sqlite.sqlite_engine(url, LOCK_TIMEOUT) if self.is_sqlite else _postgres_engine(url)
        )
        self._dispose = weakref.finalize(self, self._engine.dispose)
        self._dispose.atexit = False

    def reset(self) -> None:
        """Leave the parent's connections to the parent, after a fork."""
        self._reopening = threading.Lock()
        self._engine.dispose(close=False)
        if not self.is_sqlite:  # An engine holds a lock while it makes its first connection.
            self._dispose.detach()
            self._make_engine()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self.prepare()
        with self._connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction, committed unless the block raises."""
        with ExitStack() as stack:
            connection = self._begin(stack)
            yield connection
            connection.commit()
            if self._file is not None and self._file.has_changed():
                raise Unavailable(f"the store at {self.name} was deleted or replaced in mid-write")

    def close(self) -> None:
        if self.name != MEMORY:
            self._engine.dispose()

    def prepare(self) -> None:
        """Set up an empty database, bring a SQLite file up to date, and refuse all else."""
        if self._file is not None:
            self._follow_file(self._file)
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
        # A database that is empty later on is being restored, and new tables would spoil that.
        self._create = self._create and self.is_sqlite

    def _follow_file(self, file: _sqlite.SqliteFile) -> None:
        with self._reopening:
            if file.has_changed():
                file.reopen()
            if not file.is_open:  # Anything may have happened to it since it was last open.
                self._is_ready = False
                file.require()

    def migrate(self) -> str | None:
        """Bring the schema up to date, one process at a time. Returns the schema that it found."""
        return Retrying(
            retry=retry_if_exception_type(Locked),
            stop=stop_after_delay(LOCK_TIMEOUT if self.is_sqlite else 3 * LOCK_TIMEOUT),
            wait=wait_fixed(0.5),
            reraise=True,
        )(self._try_to_migrate)

    def _try_to_migrate(self) -> str | None:
        with self._connect() as connection:
            if self.is_sqlite:
                self._known_schema(connection)
                _sqlite.use_write_ahead_log(connection, LOCK_TIMEOUT)
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(key_of("rubricgate"))))
                # Live calls queue behind a migration that waits for a table, so it backs off.
                connection.exec_driver_sql("SET LOCAL lock_timeout = '400ms'")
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

    def _begin(self, stack: ExitStack) -> Connection:
        """A connection in a transaction, which `stack` will give back."""
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            # The connection is given back between tries, since a fork waits for it.
            try:
                with ExitStack() as attempt:
                    connection = attempt.enter_context(self.read())
                    self._ask_for_lock(connection)
                    stack.push(attempt.pop_all())
                    return connection
            except Locked:
                if time.monotonic() > deadline:
                    raise

    def _ask_for_lock(self, connection: Connection) -> None:
        if self.is_sqlite:  # It only waits its turn if it asks for the write lock before it reads.
            with _sqlite.waiting_briefly(connection):
                connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s'")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        guard = _sqlite.using_sqlite() if self.is_sqlite else nullcontext()
        try:
            with guard, self._closing_after_close(), self._engine.connect() as connection:
                yield connection
                if self._file is not None:
                    self._file.note_open_files()
        except exc.SQLAlchemyError as error:
            kind = _kind_of(error)
            if kind is not Locked:
                self._is_ready = False  # It may be a backup of an older format now, or empty.
            raise kind(f"cannot use the store at {self.name}: {self._cause_of(error)}") from None

    @contextmanager
    def _closing_after_close(self) -> Iterator[None]:
        """A connection that is in use during `close` goes back to a pool that nobody will close."""
        pool = self._engine.pool
        try:
            yield
        finally:
            if pool is not self._engine.pool:
                pool.dispose()

    def _cause_of(self, error: exc.SQLAlchemyError) -> str:
        # A driver's later lines quote the row.
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        return cause.replace(self._url.password, "***") if self._url.password else cause


def _kind_of(error: exc.SQLAlchemyError) -> type[StoreError]:
    cause = getattr(error, "orig", None)
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")
    if code.startswith(("55P03", "SQLITE_BUSY")):
        return Locked
    # PostgreSQL's class 54 is a value past a limit, and P0 is an error raised by a trigger.
    if isinstance(error, exc.DataError | exc.IntegrityError) or code.startswith(("54", "P0")):
        return Unstorable
    return Unavailable if isinstance(error, exc.OperationalError | exc.TimeoutError) else StoreError


def in_chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """`items` in runs that one statement can list."""
    return (items[start : start + MOST_IDS] for start in range(0, len(items), MOST_IDS))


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


Row: TypeAlias = tuple[Any, ...]
"""Values in their table's column order, spelled as they are stored."""

_MOST_ROWS = 512
_WORTH_COPYING = 8


def insert_each(connection: Connection, rows: Iterable[tuple[Table, Row]]) -> None:
    by_table = defaultdict(list)
    for table, row in rows:
        by_table[table].append(row)
    for table, listed in by_table.items():
        insert(connection, table, listed)


def insert(connection: Connection, table: Table, rows: Sequence[Row]) -> int:
    """Write rows in bulk, leaving alone any that is there already, and return how many were new.

    Rows may stop short of the last columns, which are null. They go straight to the driver:
    SQLAlchemy's `on_conflict_do_nothing` took twice as long on SQLite, and 25 times on PostgreSQL.
    """
    if not rows:
        return 0
    width = len(rows[0])
    target = f"{table.name} ({', '.join(table.columns.keys()[:width])})"
    is_sqlite = connection.dialect.name == "sqlite"
    if not is_sqlite and len(rows) >= _WORTH_COPYING and _copy(connection, target, rows):
        return len(rows)
    # Many rows a statement, since executemany queues for the GIL after every row, with the write
    # lock held. Powers of two keep the driver's cache of compiled statements small.
    slots = f"({','.join(['?' if is_sqlite else '%s'] * width)})"
    most = _MOST_ROWS
    if is_sqlite:
        most = min(most, driver_of(connection).getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // width)
    start = added = 0
    while left := len(rows) - start:
        count = 1 << min(most, left).bit_length() - 1
        added += connection.exec_driver_sql(
            f"INSERT INTO {target} VALUES {','.join([slots] * count)} ON CONFLICT DO NOTHING",
            tuple(chain.from_iterable(rows[start : start + count])),
            execution_options={"preserve_rowcount": True},
        ).rowcount
        start += count
    return added


def _copy(connection: Connection, target: str, rows: Sequence[Row]) -> bool:
    """PostgreSQL's fast way in. It cannot skip a duplicate, so then it writes nothing."""
    import psycopg

    driver: Any = connection.connection.driver_connection
    try:
        with driver.transaction(), driver.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.errors.UniqueViolation:
        return False
    except psycopg.Error as error:
        if driver.broken:
            connection.invalidate()
        raise DBAPIError.instance(None, None, error, psycopg.Error) from None
    return True
