"""Paginated export of one user's stored events."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from mgat import clock
from mgat.domain.events import Event
from mgat.storage import imports
from mgat.storage.database import hold_lock
from mgat.storage.deletion_journal import read_deletions
from mgat.storage.import_erasure import drop_deleted_users
from mgat.storage.log_writer import read_linked_ids
from mgat.storage.schema import events
from mgat.storage.store import Store

EventCursor = tuple[int, int]
"""An import's `seq` and an index into the user's rows in it, or a live event's `seq` and 0."""


class EventPage(NamedTuple):
    linked_ids: list[str]
    """The user id, followed by its merged visitor ids."""
    events: list[dict[str, Any]]
    next_cursor: EventCursor | None
    """The cursor for the next page, or None on the last page."""


def read_page(store: Store, user_id: str, cursor: EventCursor, limit: int) -> EventPage:
    """Return `limit` events after `cursor`, in storage order so that new events never shift a
    page."""
    with hold_lock(store.engine, "erasure", wait=True), store.engine.connect() as connection:
        linked_ids = read_linked_ids(connection, user_id)
        query = sa.select(events).where(events.c.user_id.in_(linked_ids), events.c.seq > cursor[0])
        live_rows = connection.execute(query.order_by(events.c.seq).limit(limit + 1)).mappings()
        entries = [((row["seq"], 0), _serialize_event(dict(row), None)) for row in live_rows]
        entries += islice(_iter_imported_events(store, connection, linked_ids, cursor), limit + 1)
    entries.sort(key=lambda pair: pair[0])
    next_cursor = entries[limit - 1][0] if len(entries) > limit else None
    return EventPage(linked_ids, [event for _, event in entries[:limit]], next_cursor)


def _iter_imported_events(
    store: Store, connection: sa.Connection, linked_ids: list[str], cursor: EventCursor
) -> Iterator[tuple[EventCursor, dict[str, Any]]]:
    for stored_import in imports.list_imports(connection):
        if stored_import.seq >= cursor[0]:
            rows = (
                imports.scan_events(store, stored_import)
                .filter(pl.col("user_id").is_in(linked_ids))
                .collect()
            )
            rows = drop_deleted_users(
                rows, read_deletions(connection, stored_import.erased_seq), stored_import.created_at
            )
            start = cursor[1] + 1 if stored_import.seq == cursor[0] else 0
            for row_index, row in enumerate(rows[start:].iter_rows(named=True), start):
                yield (stored_import.seq, row_index), _serialize_event(row, stored_import.id)


def _serialize_event(row: dict[str, Any], import_id: str | None) -> dict[str, Any]:
    time = None if row["timestamp"] is None else clock.format_iso(row["timestamp"])
    return {name: row[name] for name in Event._fields} | {"timestamp": time, "import_id": import_id}
