"""Reading the events that came after a version, in bounded memory."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from mgat import clock
from mgat.errors import MgatError
from mgat.storage.database import hold_lock
from mgat.storage.deletion_journal import read_deletions
from mgat.storage.schema import events, imports, select_rows_in
from mgat.storage.store import Store

if TYPE_CHECKING:
    import polars as pl

COLUMNS = ("user_id", "item_id", "behavior", "timestamp")
_PAGE_SIZE = 50_000


def iter_posted_pages(store: Store, after_seq: int, until_seq: int) -> Iterator[Sequence[Any]]:
    """Yield pages of rows of `seq` and `COLUMNS`, in log order."""
    query = sa.select(events.c.seq, *events.c[COLUMNS]).order_by(events.c.seq).limit(_PAGE_SIZE)
    while True:
        with store.engine.connect() as connection:
            rows = connection.execute(
                query.where(events.c.seq.between(after_seq + 1, until_seq))
            ).all()
        if not rows:
            return
        yield rows
        after_seq = rows[-1].seq


def count_imported_events(store: Store, import_id: str) -> int:
    with store.engine.connect() as connection:
        summary = connection.scalar(sa.select(imports.c.summary).where(imports.c.id == import_id))
    return int(summary["rows_kept"]) if summary else 0


def read_posted_events(
    store: Store, user_ids: list[str], behaviors: list[str], until_seq: int
) -> pl.DataFrame:
    """Return the `COLUMNS` of the events posted under `user_ids` up to `until_seq`."""
    import polars as pl

    from mgat.storage.imports import EVENT_SCHEMA

    conditions = events.c.seq <= until_seq, events.c.behavior.in_(behaviors)
    with store.engine.connect() as connection:
        matches = select_rows_in(connection, events.c.user_id, user_ids, *conditions)
        rows = list(map(attrgetter(*COLUMNS), matches))
    return pl.DataFrame(rows, {name: EVENT_SCHEMA[name] for name in COLUMNS}, orient="row")


def read_imported_events(
    store: Store,
    import_id: str,
    behaviors: list[str],
    limit: int,
    user_ids: list[str] | None = None,
) -> pl.DataFrame:
    """Return the `COLUMNS` of an import's latest `limit` events, of `user_ids` if specified.

    Deleted users and held-out purchases are excluded.
    """
    import polars as pl

    try:
        return _read_imported_events(store, import_id, behaviors, limit, user_ids)
    except MgatError, OSError, pl.exceptions.PolarsError:  # An erasure may be moving the files.
        with hold_lock(store.engine, "erasure", wait=True):
            return _read_imported_events(store, import_id, behaviors, limit, user_ids)


def _read_imported_events(
    store: Store, import_id: str, behaviors: list[str], limit: int, user_ids: list[str] | None
) -> pl.DataFrame:
    import polars as pl

    from mgat.storage.import_erasure import drop_deleted_users
    from mgat.storage.imports import EVENT_SCHEMA, find_import, scan_usable_events

    with store.engine.connect() as connection:
        if (stored_import := find_import(connection, import_id)) is None:
            return pl.DataFrame(schema=EVENT_SCHEMA).select(COLUMNS)
        deletion_times = read_deletions(connection, stored_import.erased_seq)
    rows = scan_usable_events(store, stored_import).filter(pl.col("behavior").is_in(behaviors))
    if user_ids is not None:
        rows = rows.filter(pl.col("user_id").is_in(user_ids))
    rows = rows.select(COLUMNS)
    if stored_import.summary["rows_kept"] > limit:
        rows = rows.top_k(limit, by="timestamp")
    remaining_rows = drop_deleted_users(
        rows.collect(engine="streaming"), deletion_times, stored_import.created_at
    )
    return remaining_rows.with_columns(pl.col("timestamp").fill_null(clock.UNTIMED))
