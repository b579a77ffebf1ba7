"""Deleting the stored events that are older than `retention_days`."""

from functools import partial
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from mgat import clock
from mgat.storage import artifact_tracking, imports
from mgat.storage.database import hold_lock, truncate_write_ahead_log
from mgat.storage.import_erasure import erase_imports, rewrite_import
from mgat.storage.schema import events
from mgat.storage.store import Store

_ROWS_PER_TRANSACTION = 10_000


def expire_events(store: Store) -> None:
    """Delete expired events. An imported event without a timestamp has its import's time."""
    if store.settings.retention_days is None:
        return
    cutoff = clock.now() - store.settings.retention_days * clock.DAY
    _expire_live_events(store, cutoff)
    erase_imports(store)
    with hold_lock(store.engine, "erasure", wait=True):
        with store.engine.connect() as connection:
            stored_imports = imports.list_imports(connection)
        for stored_import in stored_imports:
            rewrite_import(
                store,
                stored_import,
                partial(_drop_expired_rows, cutoff, stored_import.created_at),
                stored_import.erased_seq,
            )
    artifact_tracking.collect_garbage(store)


def _expire_live_events(store: Store, cutoff: int) -> None:
    """Delete posted events before `cutoff`, in short transactions so that writers can proceed."""
    is_expired, after_seq = events.c.timestamp < cutoff, 0
    while True:
        query = (
            sa.select(events.c.seq)
            .where(is_expired, events.c.seq > after_seq)
            .order_by(events.c.seq)
        )
        with store.engine.connect() as connection:
            expired_seqs = connection.scalars(query.limit(_ROWS_PER_TRANSACTION)).all()
        if not expired_seqs:
            break
        with store.engine.begin() as connection:
            connection.execute(events.delete().where(events.c.seq.in_(expired_seqs)))
        after_seq = expired_seqs[-1]
    truncate_write_ahead_log(store.engine)


def _drop_expired_rows(cutoff: int, imported_at: int, file: Path) -> pl.DataFrame | None:
    """Return the rows of `file` from `cutoff` on, or None if none has expired."""
    if file.name == imports.REJECTED_ROWS_FILE:
        rows = pl.read_csv(file, infer_schema=False, glob=False)
        return rows.clear() if len(rows) and imported_at < cutoff else None
    stored_rows = pl.scan_parquet(file, glob=False)
    has_timestamp = "timestamp" in stored_rows.collect_schema()
    time = pl.col("timestamp").fill_null(imported_at) if has_timestamp else pl.lit(imported_at)
    if stored_rows.filter(time < cutoff).head(1).collect().is_empty():
        return None
    return stored_rows.filter(time >= cutoff).collect()
