"""Writing to the ordered log: live events, merges and deletions."""

from collections.abc import Sequence

import sqlalchemy as sa

from mgat import clock
from mgat.domain.events import Event
from mgat.domain.ids import compute_digest
from mgat.errors import ConflictError
from mgat.storage.attribution_schema import erase_attribution_rows
from mgat.storage.database import (
    allocate_seq,
    build_insert,
    read_seq,
    truncate_write_ahead_log,
    upsert_rows,
)
from mgat.storage.schema import deletions, events, merges, unmerges
from mgat.storage.store import Store
from mgat.storage.tombstones import (
    get_event_key,
    match_tombstones,
    read_deletion_times,
    write_tombstones,
)
from mgat.storage.visitor_merges import build_merge_row


def append_events(store: Store, batches: Sequence[Sequence[Event]]) -> list[int]:
    """Store the batches in one durable transaction, and return how many of each were kept.

    An event is left out if its `event_id` is known for that item and behaviour, if it dates
    from before its user's deletion, or if that deletion erased it.
    """
    all_events = [event for batch in batches for event in batch]
    with store.engine.begin() as connection:
        first_seq = allocate_seq(connection, len(all_events)) - len(all_events) + 1
        erased_indexes = _find_erased_events(connection, all_events)
        rows = [
            (first_seq + index, *event)
            for index, event in enumerate(all_events)
            if index not in erased_indexes
        ]
        statement = build_insert(connection, events, ("seq", *Event._fields))
        if rows and connection.exec_driver_sql(statement, rows).rowcount == len(all_events):
            return list(map(len, batches))
        stored_seqs = set(
            connection.scalars(sa.select(events.c.seq).where(events.c.seq >= first_seq))
        )
        if not stored_seqs:
            connection.rollback()  # Keeps `seq` unchanged, so the trainer sees no new data.
    counts = []
    for batch in batches:
        counts.append(len(stored_seqs.intersection(range(first_seq, first_seq + len(batch)))))
        first_seq += len(batch)
    return counts


def merge_visitor(store: Store, user_id: str, visitor_id: str) -> None:
    """Make `visitor_id` an alias of `user_id`, for past and future events."""
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        parent_id = user_id
        user_id, visitor_owner_id = (
            _resolve_user_id(connection, user_id),
            _resolve_user_id(connection, visitor_id),
        )
        if visitor_owner_id == user_id:
            return
        if visitor_owner_id != visitor_id:
            raise ConflictError(f"Visitor {visitor_id!r} is already merged into another user.")
        update_children = merges.update().where(merges.c.user_id == visitor_id)
        parent_digest = sa.func.coalesce(merges.c.parent_digest, compute_digest(visitor_id))
        connection.execute(
            update_children.values(user_id=user_id, seq=seq, parent_digest=parent_digest)
        )
        row = build_merge_row(visitor_id, parent_id, user_id, seq)
        connection.execute(merges.insert().values(row))


def delete_user(store: Store, user_id: str) -> list[str]:
    """Erase a user and their merged visitors from SQL, and return those ids. `erasure.erase_user`
    does the rest."""
    # Events have no index by user, which would slow every write, so scan before locking.
    with store.engine.connect() as connection:
        scanned_seq = read_seq(connection)
        scanned_ids = read_linked_ids(connection, user_id)
        scanned_rows = connection.execute(
            sa.select(events).where(events.c.user_id.in_(scanned_ids))
        ).all()
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        linked_ids = read_linked_ids(connection, user_id)
        if linked_ids != scanned_ids:
            scanned_seq, scanned_rows = 0, []
        if delete_parameters := [{"doomed": row.seq} for row in scanned_rows]:
            connection.execute(
                events.delete().where(events.c.seq == sa.bindparam("doomed")), delete_parameters
            )
        delete_newer = events.delete().where(
            events.c.seq > scanned_seq, events.c.user_id.in_(linked_ids)
        )
        erased_rows = [*scanned_rows, *connection.execute(delete_newer.returning(events))]
        deleted_at = clock.now()
        write_tombstones(
            connection, map(get_event_key, erased_rows), dict.fromkeys(linked_ids, deleted_at)
        )
        connection.execute(merges.delete().where(merges.c.user_id == linked_ids[0]))
        connection.execute(unmerges.delete().where(unmerges.c.user_id.in_(linked_ids)))
        erase_attribution_rows(
            connection, {compute_digest(linked_id): clock.FOREVER for linked_id in linked_ids}
        )
        deletion_rows = [
            {"digest": compute_digest(linked_id), "seq": seq, "deleted_at": deleted_at}
            for linked_id in linked_ids
        ]
        upsert_rows(connection, deletions, deletion_rows)
    truncate_write_ahead_log(store.engine)
    return linked_ids


def read_linked_ids(connection: sa.Connection, user_id: str) -> list[str]:
    """Return the user id that `user_id` resolves to, followed by its merged visitor ids."""
    user_id = _resolve_user_id(connection, user_id)
    visitors = sa.select(merges.c.visitor_id).where(merges.c.user_id == user_id)
    return [user_id, *sorted(connection.scalars(visitors))]


def _resolve_user_id(connection: sa.Connection, user_id: str) -> str:
    return (
        connection.scalar(sa.select(merges.c.user_id).where(merges.c.visitor_id == user_id))
        or user_id
    )


def _find_erased_events(connection: sa.Connection, posted_events: Sequence[Event]) -> set[int]:
    """Return the indexes of the `posted_events` that their user's deletion covers."""
    deleted_at = read_deletion_times(connection, {event.user_id for event in posted_events})
    indexes = [index for index, event in enumerate(posted_events) if event.user_id in deleted_at]
    matches = match_tombstones(
        connection, [get_event_key(posted_events[index]) for index in indexes]
    )
    return {
        index
        for index, has_tombstone in zip(indexes, matches, strict=True)
        if has_tombstone
        or posted_events[index].timestamp <= deleted_at[posted_events[index].user_id]
    }
