"""Bulk merging of the visitors that an import links to users."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from mgat.domain.ids import compute_digest
from mgat.storage.database import upsert_rows
from mgat.storage.schema import deletions, merges, select_rows_in
from mgat.storage.tombstones import read_deletion_times


def build_merge_row(visitor_id: str, parent_id: str, owner_id: str, seq: int) -> dict[str, Any]:
    """Return the row that merges `visitor_id` into `parent_id`, which resolves to `owner_id`."""
    return {
        "visitor_id": visitor_id,
        "user_id": owner_id,
        "seq": seq,
        "created_seq": seq,
        "parent_digest": None if parent_id == owner_id else compute_digest(parent_id),
    }


def merge_visitors(
    connection: sa.Connection, seq: int, pairs: Sequence[tuple[str, str]], import_id: str
) -> None:
    """Merge the (visitor, user) `pairs`, which have distinct visitors. Existing merges remain.

    An id that others are merged into is never treated as a visitor. The visitor of a deleted user
    is deleted as of the same time, and no merge row is stored for the pair.
    """
    visitors, users = [visitor for visitor, _ in pairs], list({user for _, user in pairs})
    owners = {
        row.visitor_id: row.user_id
        for row in select_rows_in(connection, merges.c.visitor_id, [*visitors, *users])
    }
    reserved_user_ids = {
        *users,
        *(row.user_id for row in select_rows_in(connection, merges.c.user_id, visitors)),
    }
    deletion_times = read_deletion_times(connection, [*users, *visitors])
    merge_rows, deletion_rows = [], []
    for visitor, user in pairs:
        owner = owners.get(user, user)
        if visitor in owners or visitor in reserved_user_ids or visitor in deletion_times:
            continue
        if user in deletion_times:
            deletion_rows.append(
                {"digest": compute_digest(visitor), "deleted_at": deletion_times[user]}
            )
        else:
            merge_rows.append(build_merge_row(visitor, user, owner, seq) | {"import_id": import_id})
    upsert_rows(connection, merges, merge_rows)
    upsert_rows(connection, deletions, [row | {"seq": seq} for row in deletion_rows])
