"""Garbage collection of artifact directories that the database no longer references.

A key is added to `garbage_candidates` before its directory is stored, and in the transaction that
drops its reference. `collect_garbage` removes only those directories, if unreferenced. So a crash
at any point leaks no directory, and another database's directories are never removed.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import sqlalchemy as sa

from mgat.storage.advisory_locks import verify_held_locks
from mgat.storage.database import allocate_seq, hold_lock, insert_rows
from mgat.storage.schema import garbage_candidates, imports, versions
from mgat.storage.store import Store


@contextmanager
def store_artifacts(store: Store, staged_by_key: Mapping[str, Path]) -> Iterator[None]:
    """Store staged directories under their keys. The body's transaction must reference them."""
    with lock_artifacts(store):
        with store.engine.begin() as connection:
            mark_for_collection(connection, staged_by_key)
        for key, directory in staged_by_key.items():
            store.artifacts.commit_directory(directory, key)
        yield


def mark_for_collection(connection: sa.Connection, keys: Iterable[str]) -> None:
    """Mark `keys` for the next `collect_garbage`, which spares those that are referenced then."""
    insert_rows(connection, garbage_candidates, [(key,) for key in keys])


def collect_garbage(store: Store) -> None:
    """Remove the marked directories that the database does not reference."""
    with lock_artifacts(store):
        with store.engine.connect() as connection:
            marked_keys = set(connection.scalars(sa.select(garbage_candidates)))
            unreferenced_keys = marked_keys - read_referenced_keys(connection)
        if not marked_keys:
            return
        removed_keys = set()
        for key in unreferenced_keys:
            verify_held_locks()  # Without the lock, another process may be storing `key`.
            if store.artifacts.remove_directory(key):
                removed_keys.add(key)
        # Read the references again: a key may have been dereferenced and marked in the meantime.
        with store.engine.begin() as connection:
            allocate_seq(connection, 0)
            resolved_keys = removed_keys | (marked_keys & read_referenced_keys(connection))
            connection.execute(
                garbage_candidates.delete().where(garbage_candidates.c.key.in_(resolved_keys))
            )


def lock_artifacts(store: Store) -> AbstractContextManager[None]:
    """Hold the exclusive artifact lock of `store`. Acquire the erasure lock first."""
    return hold_lock(store.engine, "folders", wait=True)


def read_referenced_keys(connection: sa.Connection) -> set[str]:
    keys = {f"versions/{version_id}" for version_id in connection.scalars(sa.select(versions.c.id))}
    for import_id, directory in connection.execute(sa.select(imports.c.id, imports.c.folder)):
        keys |= {directory, f"undo/{import_id}"}
    return keys
