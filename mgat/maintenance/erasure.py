"""Deleting a user from the database, the deletion journal and the imported files."""

from collections.abc import Collection

from mgat.errors import MgatError
from mgat.storage import deletion_journal, log_writer
from mgat.storage.import_erasure import apply_pending_deletions
from mgat.storage.store import Store


def erase_user(store: Store, user_id: str) -> None:
    """Delete a user from SQL and from every file."""
    finish_deletion(store, log_writer.delete_user(store, user_id))


def finish_deletion(store: Store, user_ids: Collection[str]) -> None:
    """Journal the deletion and erase the imported files, after `log_writer.delete_user`.

    Passing `user_ids` avoids hashing every id in the log.
    """
    deletion_journal.record_deletions(store, user_ids)
    if missing_import_ids := apply_pending_deletions(store, user_ids):
        raise MgatError(
            f"The user is deleted, but the files of import {missing_import_ids[0]} are missing from"
            " the"
            " artifact store. They will be cleaned once they are back."
        )
