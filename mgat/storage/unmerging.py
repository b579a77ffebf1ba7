"""Undoing a merge.

Events are stored under the id that they came with, so removing a row of `merges` separates them.
Workers and attribution learn of it from `unmerges`, which has a row for every linked id,
because a version may hold the merged history under any of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mgat.domain.ids import compute_digest
from mgat.errors import NotFoundError
from mgat.storage.database import allocate_seq
from mgat.storage.log_writer import read_linked_ids
from mgat.storage.schema import merges, unmerges
from mgat.storage.store import Store


def unmerge_visitor(store: Store, user_id: str, visitor_id: str) -> None:
    """Make `visitor_id` a separate user again. The ids that were merged into it go with it."""
    with store.engine.begin() as connection:
        seq = allocate_seq(connection)
        user_ids = read_linked_ids(connection, user_id)
        rows = connection.execute(merges.select().where(merges.c.user_id == user_ids[0])).all()
        merge = next((row for row in rows if row.visitor_id == visitor_id), None)
        if merge is None:
            raise NotFoundError(f"Visitor {visitor_id!r} is not merged into user {user_id!r}.")
        connection.execute(merges.delete().where(merges.c.visitor_id == visitor_id))
        for descendant_id in _find_descendants(rows, visitor_id):
            update = merges.update().where(merges.c.visitor_id == descendant_id)
            connection.execute(update.values(user_id=visitor_id, seq=seq))
        positions = {"seq": seq, "merged_seq": merge.created_seq or 0}
        connection.execute(
            unmerges.insert(),
            [
                positions | {"user_id": linked_id, "detached": linked_id == visitor_id}
                for linked_id in user_ids
            ],
        )


def _find_descendants(rows: Sequence[Any], visitor_id: str) -> list[str]:
    """Return the ids in `rows` that were merged into `visitor_id`, directly or through others."""
    children = defaultdict(list)
    for row in rows:
        if row.visitor_id != visitor_id:
            children[row.parent_digest].append(row.visitor_id)
    subtree_ids = [visitor_id]
    for parent_id in subtree_ids:
        subtree_ids += children.pop(compute_digest(parent_id), [])
    return subtree_ids[1:]
