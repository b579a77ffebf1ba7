"""Database connections, and the differences between SQLite and PostgreSQL."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import batched, chain
from typing import Any

import orjson
import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.dialects import postgresql, sqlite

import mgat_migrations
from mgat import clock
from mgat.errors import ConflictError, LockLostError, MgatError
from mgat.settings import Settings
from mgat.storage import schema
from mgat.storage.advisory_locks import hold_advisory_lock, verify_locks_before_commit
from mgat.storage.urls import escape_password

UNAVAILABLE_ERRORS = (
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.TimeoutError,
    LockLostError,
)
"""The exceptions raised when the database is unreachable or cannot write."""
DATABASE_FILE = "mgat.db"
_SQLITE_BUSY_TIMEOUT_SECONDS = 30
_ROWS_PER_STATEMENT = 500


def parse_database_url(url: str) -> sa.URL:
    """Parse a database URL. `postgres://` and `postgresql://` get the psycopg driver."""
    try:
        parsed_url = sa.make_url(escape_password(url))
    except (sa.exc.ArgumentError, ValueError) as error:
        raise MgatError("A database URL looks like postgresql://user:password@host/name") from error
    if parsed_url.drivername in ("postgres", "postgresql"):
        return parsed_url.set(drivername="postgresql+psycopg")
    return parsed_url


def create_engine(settings: Settings) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(settings.home / DATABASE_FILE))
    if settings.database_url:
        url = parse_database_url(settings.database_url.get_secret_value())
    engine_options = {
        "hide_parameters": True,
        "json_serializer": _to_json,
        "json_deserializer": _from_json,
    }
    if url.get_backend_name() == "postgresql":
        # A pooler in transaction mode would send a prepared statement to another session.
        options = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "prepare_threshold": None}
        engine = sa.create_engine(
            url, connect_args=options, pool_pre_ping=True, pool_timeout=3, **engine_options
        )
        sa.event.listen(engine, "commit", verify_locks_before_commit)
        return engine
    if url.get_backend_name() != "sqlite":
        raise MgatError(f"database_url must name SQLite or PostgreSQL, not {url.drivername}")
    engine = sa.create_engine(
        url, connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_SECONDS}, **engine_options
    )
    sa.event.listen(engine, "connect", partial(_configure_sqlite, str(url.database)))
    sa.event.listen(engine, "checkout", partial(_require_same_file, str(url.database)))
    return engine


def _configure_sqlite(path: str, connection: sqlite3.Connection, record: Any) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
    with suppress(sqlite3.OperationalError):  # Another process is setting it too.
        connection.execute("PRAGMA journal_mode = WAL")
    record.info["inode"] = _get_inode(path)


def _require_same_file(path: str, connection: Any, record: Any, proxy: Any) -> None:
    """Once a restore has replaced the file, writes to the old one would be lost."""
    if record.info["inode"] != _get_inode(path):
        raise sa.exc.DisconnectionError


def _get_inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _to_json(value: Any) -> str:
    """NaN and the infinities become null: JSON lacks them, and PostgreSQL refuses them."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(_from_json(json.dumps(value)))


def _from_json(text: str | bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text, parse_constant=lambda _: None)


def migrate_schema(engine: sa.Engine) -> None:
    """Bring the schema up to date. Any number of processes may call this at once."""
    with engine.connect() as connection:
        if sa.inspect(connection).has_table("alembic_version"):
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            if revision == mgat_migrations.HEAD:
                return
            if revision and revision > mgat_migrations.HEAD:
                raise MgatError(f"The database has schema {revision}, from a newer mgat. Upgrade.")
    with hold_lock(engine, "migration", wait=True), engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN")  # The driver would commit each CREATE on its own.
        mgat_migrations.upgrade(connection)


@contextmanager
def hold_lock(engine: sa.Engine, name: str, *, wait: bool) -> Iterator[None]:
    """Hold the database-wide exclusive lock `name`. It is released if the process is killed.

    If PostgreSQL releases it early, each later commit of this thread raises `LockLostError`.
    """
    conflict_error = ConflictError(
        f"Another {name} is running on this database. Try again when it ends."
    )
    with ExitStack() as stack:
        if engine.name == "sqlite":
            lock = FileLock(f"{engine.url.database}.{name}.lock", timeout=-1 if wait else 0)
            try:
                stack.enter_context(lock)
            except Timeout:
                raise conflict_error from None
        elif not stack.enter_context(hold_advisory_lock(engine, name, wait=wait)):
            raise conflict_error
        yield


def truncate_write_ahead_log(engine: sa.Engine) -> bool:
    """Truncate SQLite's write-ahead log, which still contains deleted rows.

    Return False if a reader is using it. The timeout is short, because this call blocks writers.
    """
    if engine.name != "sqlite":
        return True
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA busy_timeout = 100")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(
                f"PRAGMA busy_timeout = {_SQLITE_BUSY_TIMEOUT_SECONDS * 1000}"
            )


def upsert_rows(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        statement = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
        key = [column.name for column in table.primary_key]
        changes = {name: statement.excluded[name] for name in rows[0] if name not in key}
        connection.execute(statement.on_conflict_do_update(index_elements=key, set_=changes), rows)


def build_insert(
    connection: sa.Connection,
    table: sa.Table,
    columns: Collection[str],
    update: str | None = None,
    row_count: int = 1,
) -> str:
    """Return an INSERT for the driver, since SQLAlchemy's work per row would triple the time.

    A row that violates a unique constraint is skipped, unless `update` gives the SET clause for a
    conflict on the primary key.
    """
    names = ",".join(f'"{name}"' for name in columns)
    values = ",".join([f"({build_placeholders(connection, len(columns))})"] * row_count)
    key = ",".join(table.primary_key.columns.keys())
    action = f"({key}) DO UPDATE SET {update}" if update else "DO NOTHING"
    return f"INSERT INTO {table.name} ({names}) VALUES {values} ON CONFLICT {action}"


def insert_rows(
    connection: sa.Connection,
    table: sa.Table,
    rows: Iterable[Sequence[Any]],
    *,
    columns: Collection[str] = (),
    update: str | None = None,
    returning: str | None = None,
) -> list[Any]:
    """Insert values of `columns`, by default all. Return the written rows' column `returning`."""
    returned_values: list[Any] = []
    # Many rows share a statement, because SQLite's driver reacquires the GIL after each statement.
    for batch in batched(rows, _ROWS_PER_STATEMENT, strict=False):
        statement = build_insert(connection, table, columns or table.c.keys(), update, len(batch))
        statement += f" RETURNING {returning}" if returning else ""
        result = connection.exec_driver_sql(statement, tuple(chain.from_iterable(batch)))
        returned_values += result.scalars().all() if returning else []
    return returned_values


def build_placeholders(connection: sa.Connection, count: int) -> str:
    return ",".join(["?" if connection.dialect.name == "sqlite" else "%s"] * count)


def read_seq(connection: sa.Connection) -> int:
    """Return the position of the log's last change."""
    return int(connection.execute(sa.select(schema.head.c.seq)).scalar_one())


_NOW = sa.bindparam("now", type_=sa.BigInteger)
_ALLOCATE_SEQ = (
    schema.head.update()
    .values(
        seq=sa.case((schema.head.c.seq < _NOW, _NOW), else_=schema.head.c.seq)
        + sa.bindparam("count")
    )
    .returning(schema.head.c.seq)
)


def allocate_seq(connection: sa.Connection, count: int = 1) -> int:
    """Allocate `count` log positions and return the last. Call it first in a transaction.

    The head row stays locked until the commit, so changes commit in `seq` order and a reader that
    has seen one has seen all before it. A PostgreSQL sequence would not guarantee that.

    Positions are at least the current time in microseconds. So a restored database never reuses
    one, and a position permanently identifies one state of the log, in cache keys too.
    """
    now = timestamp_to_seq(clock.now()) if count else 0
    seq: int = connection.execute(_ALLOCATE_SEQ, {"now": now, "count": count}).scalar_one()
    if count:
        connection.exec_driver_sql(f"INSERT INTO commits VALUES ({seq})")
    return seq


def timestamp_to_seq(timestamp: int) -> int:
    """Return a lower bound on the `seq` of changes made from `timestamp` on."""
    return timestamp * 1000
