"""Connections to SQLite or PostgreSQL, at the right schema, with errors that are safe to show."""

import asyncio
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    QueuePool,
    Table,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed, wait_random

from .._base.concurrency import in_thread, reset_in_children
from .._base.errors import suggest
from .._extras import needs_extra
from .._gating.publishing import warn
from . import _migrations
from ._schema import key_of


class StoreError(OSError):
    """The database cannot be reached or used. The message holds no password and no stored text."""


class Unavailable(StoreError):
    """The database is down, busy or full."""


class Locked(Unavailable):
    """Another connection holds a lock that is needed."""


class Unstorable(StoreError):
    """The database refuses a value, and would again."""


class NotFound(KeyError):
    def __str__(self) -> str:
        kind, id = self.args
        return f"the store has no {kind} {id!r}; check that the id is whole, and from this store"


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{what} cannot be {value!r}; {suggest(value, choices)}")


def warn_unavailable(error: BaseException) -> None:
    cause = str(error) if isinstance(error, StoreError) else type(error).__name__
    warn("rubricgate.store_unavailable", error=cause)


MEMORY = ":memory:"

# SQLite tracks its file locks per process. A child that inherited an open connection would believe
# that it holds its parent's locks, even on connections of its own, and could corrupt the file. So a
# fork waits for SQLite's connections to come back, and closes them.
_MAX_WAIT = 15.0
_sqlite_engines: WeakSet[Engine] = WeakSet()
_connect_lock = threading.Lock()
_returned = threading.Condition()
_in_use = 0


@contextmanager
def using_sqlite() -> Iterator[None]:
    """Hold while using a SQLite connection."""
    global _in_use
    with _connect_lock, _returned:
        _in_use += 1
    try:
        yield
    finally:
        with _returned:
            _in_use -= 1
            _returned.notify_all()


def _close_sqlite() -> None:
    with _returned:
        _returned.wait_for(lambda: _in_use <= 0, _MAX_WAIT)
    for engine in _sqlite_engines:
        engine.dispose()


def _before_fork() -> None:
    _connect_lock.acquire()
    _close_sqlite()


def _after_fork() -> None:
    global _returned, _in_use
    _returned, _in_use = threading.Condition(), 0
    _connect_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_connect_lock.release, after_in_child=_after_fork
    )


LOCK_POLL = 0.02
"""Seconds for which one try at the write lock waits."""


def sqlite_engine(url: URL, timeout: float) -> Engine:
    in_memory = url.database == MEMORY
    engine = create_engine(
        url,
        connect_args={"timeout": timeout, "isolation_level": None, "check_same_thread": False},
        poolclass=QueuePool,
        pool_size=1 if in_memory else 5,  # Each connection to memory is a database of its own.
        max_overflow=0 if in_memory else 15,
        pool_timeout=timeout,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure)
    return engine


def _configure(driver: sqlite3.Connection, _: object) -> None:
    """Builds differ in these. A ticket must outlast a power cut, and pruned text must be gone."""
    driver.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")


def driver_of(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


@contextmanager
def waiting_briefly(connection: Connection) -> Iterator[None]:
    """Within the block, a statement gives up on a lock after `LOCK_POLL`."""
    driver = driver_of(connection)
    [(usual,)] = driver.execute("PRAGMA busy_timeout")
    driver.execute(f"PRAGMA busy_timeout = {int(LOCK_POLL * 1000)}").close()
    try:
        yield
    finally:
        driver.execute(f"PRAGMA busy_timeout = {usual}").close()


def use_write_ahead_log(connection: Connection, timeout: float) -> None:
    """Readers and the writer then never wait for each other. The file remembers the mode."""
    # Switching is the one step for which SQLite reports a lock instead of waiting.
    Retrying(
        retry=retry_if_exception_type(OperationalError),
        stop=stop_after_delay(timeout),
        wait=wait_random(0.01, 0.05),
        reraise=True,
    )(connection.exec_driver_sql, "PRAGMA journal_mode = WAL").close()


def let_others_write() -> None:
    """SQLite's lock has no queue, so a long job must pause for writers that poll for it."""
    time.sleep(2 * LOCK_POLL)


class SqliteFile:
    """The database file and its two side files.

    A connection goes on writing to a file that was deleted, where no other process can see it.
    So the files that the connections opened are compared with those now at the path.
    """

    def __init__(self, path: Path, engine: Engine, *, create: bool) -> None:
        self._paths = [path, Path(f"{path}-wal"), Path(f"{path}-shm")]
        self._create = create
        self._connections: set[int] = set()
        self._opened: list[int | None] = [None] * 3
        self.require()
        event.listen(engine, "connect", self._on_connect)
        event.listen(engine, "close", self._on_close)
        with _connect_lock:
            _sqlite_engines.add(engine)

    def require(self) -> None:
        """Make the file if it is missing and that is allowed, or say what is wrong."""
        path = self._paths[0]
        if path.is_dir():
            raise StoreError(f"{path} is a folder; name a file, such as {path / 'gate.db'}")
        if not self._create and not path.exists():
            raise StoreError(
                f"there is no store at {path}; give the path that the gate's Store uses"
            )
        if not path.parent.is_dir():
            raise StoreError(f"cannot create the store {path}: make the folder {path.parent} first")
        earlier = self._inodes()
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.
            self._remove_side_files(earlier)

    def _remove_side_files(self, inodes: list[int | None]) -> None:
        """SQLite would apply a former file's log to the new file, and so corrupt it."""
        for path, inode in zip(self._paths[1:], inodes[1:], strict=True):
            if inode is not None and inode == _inode(path):
                path.unlink(missing_ok=True)

    @property
    def is_open(self) -> bool:
        return bool(self._connections)

    def has_changed(self) -> bool:
        """Whether a file that is open here is no longer the one at its path."""
        opened = self._opened
        pairs = zip(self._paths, opened, strict=True)
        differs = any(inode is not None and inode != _inode(path) for path, inode in pairs)
        return differs and opened is self._opened  # Unless the last connection closed just now.

    def note_open_files(self) -> None:
        """Call with a connection open, after using it: side files appear with a statement."""
        if None in (opened := self._opened):
            opened[:] = [was or now for was, now in zip(opened, self._inodes(), strict=True)]

    def reopen(self) -> None:
        """Close the old files, so that the next connection opens those at the path."""
        opened = self._opened
        with _connect_lock:  # No store of this process opens a connection meanwhile.
            _close_sqlite()
            warn("rubricgate.store_replaced", path=str(self._paths[0]))
            if opened[0] not in (None, _inode(self._paths[0])):
                self._remove_side_files(opened)
            self._opened = [None] * 3

    def _inodes(self) -> list[int | None]:
        return [_inode(path) for path in self._paths]

    def _on_connect(self, driver: object, _: object) -> None:
        self._connections.add(id(driver))
        self.note_open_files()

    def _on_close(self, driver: object, _: object) -> None:
        self._connections.discard(id(driver))
        if not self._connections:
            self._opened = [None] * 3


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


_FORMS = "give a file's path, or a URL such as postgresql://user:password@host:5432/database"
# Also matches a misspelled server URL, so that a password never becomes a file name.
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

MAX_IDS = 500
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
    """Gives out connections, and checks the schema before the first and after a failure."""

    def __init__(self, url: URL, *, create: bool) -> None:
        self.name = name_of(url)
        self.is_sqlite = url.drivername == "sqlite"
        self._url = url
        self._create = create
        self._is_ready = False
        self._file: SqliteFile | None = None
        self._reopening = threading.Lock()
        self._make_engine()
        if self.name != MEMORY:
            if self.is_sqlite:
                self._file = SqliteFile(Path(self.name), self._engine, create=create)
            reset_in_children(self)

    def _make_engine(self) -> None:
        url = self._url
        self._engine: Engine = (
            sqlite_engine(url, LOCK_TIMEOUT) if self.is_sqlite else _postgres_engine(url)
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

    def _follow_file(self, file: SqliteFile) -> None:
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
                use_write_ahead_log(connection, LOCK_TIMEOUT)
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
        if self.is_sqlite:  # SQLite waits for the write lock only if nothing has been read yet.
            with waiting_briefly(connection):
                connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s'")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        guard = using_sqlite() if self.is_sqlite else nullcontext()
        try:
            with guard, self._disposing_stale_pool(), self._engine.connect() as connection:
                yield connection
                if self._file is not None:
                    self._file.note_open_files()
        except exc.SQLAlchemyError as error:
            kind = _kind_of(error)
            if kind is not Locked:
                self._is_ready = False  # It may be a backup of an older format now, or empty.
            raise kind(f"cannot use the store at {self.name}: {self._cause_of(error)}") from None

    @contextmanager
    def _disposing_stale_pool(self) -> Iterator[None]:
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


async def in_application_thread(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run a store's method on its own threads, so that an outage takes none of asyncio's."""
    job = partial(fn, *args, **kwargs)
    return await asyncio.wrap_future(in_thread(job, limit=8, pool_of=in_application_thread))


def in_chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """`items` in chunks small enough for one statement."""
    return (items[start : start + MAX_IDS] for start in range(0, len(items), MAX_IDS))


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
"""Values in their table's column order, encoded as they are stored."""

_MAX_ROWS = 512
_WORTH_COPYING = 8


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
    most = _MAX_ROWS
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
    """Insert with COPY. It cannot skip a duplicate, so then it writes nothing and is `False`."""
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
