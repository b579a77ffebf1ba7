"""Recognising a deleted user's erased events when they are posted or imported again.

Comparing `timestamp` with the deletion time is not sufficient: an erased event may be future-dated,
and a retry without `timestamp` gets the current time. A tombstone is a digest of the user id and
one of `event_id`, `order_id` or a future `timestamp`. It contains no item or behaviour.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from mgat.domain.ids import compute_digest
from mgat.storage.database import insert_rows
from mgat.storage.schema import deletions, select_rows_in, tombstones


class EventKey(NamedTuple):
    """The fields by which an event is recognised."""

    user_id: str
    timestamp: int | None
    event_id: str | None
    order_id: str | None


def write_tombstones(
    connection: sa.Connection, erased_keys: Iterable[EventKey], deleted_at: Mapping[str, int]
) -> None:
    """Store tombstones for `erased_keys`.

    `deleted_at` is the deletion time by user id. Timestamps up to it need no tombstone.
    """
    digests: set[str] = set()
    for key in erased_keys:
        is_future = key.timestamp is not None and key.timestamp > deleted_at[key.user_id]
        digests.update(_compute_digests(key if is_future else key._replace(timestamp=None)))
    insert_rows(connection, tombstones, [(tombstone,) for tombstone in sorted(digests)])


def read_deletion_times(connection: sa.Connection, user_ids: Iterable[str]) -> dict[str, int]:
    """Return the deletion time, by id, of each of `user_ids` that was deleted."""
    if connection.scalar(sa.select(deletions.c.seq).limit(1)) is None:
        return {}
    ids_by_digest = {compute_digest(user_id): user_id for user_id in user_ids}
    rows = select_rows_in(connection, deletions.c.digest, ids_by_digest)
    return {ids_by_digest[row.digest]: row.deleted_at for row in rows}


def match_tombstones(connection: sa.Connection, keys: Sequence[EventKey]) -> list[bool]:
    """Return for each key whether its event was erased by a deletion."""
    digests = [_compute_digests(key) for key in keys]
    candidates = {key_digest for key_digests in digests for key_digest in key_digests}
    stored_digests = {
        row.digest for row in select_rows_in(connection, tombstones.c.digest, candidates)
    }
    return [not stored_digests.isdisjoint(key_digests) for key_digests in digests]


def get_event_key(event: Any) -> EventKey:
    """`event` is an `Event` or a row of the events table."""
    return EventKey(event.user_id, event.timestamp, event.event_id, event.order_id)


def _compute_digests(key: EventKey) -> list[str]:
    return [
        compute_digest(f"{key.user_id}\0{field}\0{value}")
        for field, value in key._asdict().items()
        if field != "user_id" and value is not None
    ]
