"""Detecting that the database accepts reads but no writes, as when its disk is full."""

import secrets
import sqlite3

from mgat.storage.schema import readers
from mgat.storage.store import Store

PROBE_BYTES = 1 << 20
"""A few bytes would fit into pages that are already allocated, even on a full disk."""
_SQLITE_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
# disk_full, io_error and read_only_sql_transaction.
_POSTGRESQL_CODES = ("53100", "58030", "25006")


def is_write_failure(error: BaseException) -> bool:
    """Whether the driver's `error` says that storage is full, faulty or read-only."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in _SQLITE_CODES or getattr(error, "sqlstate", None) in _POSTGRESQL_CODES


def probe_write(store: Store) -> None:
    """Commit the insertion and deletion of `PROBE_BYTES`, or raise the database's error."""
    row_id, padding = f"probe-{secrets.token_hex(8)}", secrets.token_hex(PROBE_BYTES // 2)
    with store.engine.begin() as connection:
        connection.execute(readers.insert().values(id=row_id, version_id=padding, seen_at=0))
        connection.execute(readers.delete().where(readers.c.id == row_id))
